#include "model/read_headers.h"

#include <stdlib.h>

#include "cache/api/cache.h"
#include "common/array.h"
#include "model/formats/formats.h"

/* The cache fetches whole blocks, so nothing is saved by asking for less of a file. */
#define FIRST_READ_BYTES (64 * NT_KIB)

/* A header on its way. */
typedef struct header_read {
    const nt_header_source *source; /* NULL once it is parsed */
    uint8_t *start;
    size_t length;
    nt_input_piece *pieces;
    size_t piece_count;
} header_read;

static void clear(header_read *r)
{
    for (size_t i = 0; i < r->piece_count; i++)
        free(r->pieces[i].bytes);
    free(r->pieces);
    free(r->start);
    *r = (header_read){0};
}

/* Puts a range in the next batch, once its `into` is set. */
static nt_status ask(nt_header_totals *totals, const header_read *r, nt_file_range range)
{
    totals->bytes += range.length;
    if (totals->bytes > NT_MAX_MODEL_HEADER_BYTES)
        return nt_fail(NT_ERR_FORMAT, "the model's headers together are past the limit of %d MiB",
                       NT_MAX_MODEL_HEADER_BYTES >> 20);
    if (nt_array_reserve(&totals->ranges, sizeof *totals->ranges, totals->range_count) != NT_OK)
        return nt_failure();
    totals->ranges[totals->range_count++] =
        (nt_range){r->source->address + range.offset, range.length, NULL};
    return NT_OK;
}

static nt_status ask_for_start(nt_header_totals *totals, header_read *r, uint64_t length)
{
    length = nt_min(length, r->source->bytes);
    if (ask(totals, r, (nt_file_range){r->length, length - r->length}) != NT_OK)
        return nt_failure();
    uint8_t *start = realloc(r->start, nt_max(length, 1));
    if (!start)
        return nt_fail_heap();
    totals->ranges[totals->range_count - 1].into = start + r->length;
    r->start = start;
    r->length = length;
    return NT_OK;
}

static nt_status ask_for_piece(nt_header_totals *totals, header_read *r, nt_file_range range)
{
    if (ask(totals, r, range) != NT_OK ||
        nt_array_reserve(&r->pieces, sizeof *r->pieces, r->piece_count) != NT_OK)
        return nt_failure();
    uint8_t *bytes = malloc(nt_max(range.length, 1));
    if (!bytes)
        return nt_fail_heap();
    totals->ranges[totals->range_count - 1].into = bytes;
    r->pieces[r->piece_count++] = (nt_input_piece){range, bytes};
    return NT_OK;
}

static nt_status begin(nt_header_totals *totals, header_read *r)
{
    if (!r->source->key)
        return ask_for_start(totals, r, FIRST_READ_BYTES);
    uint64_t length = nt_min(r->source->bytes, NT_CHUNK_END_BYTES);
    if (ask_for_start(totals, r, length) != NT_OK)
        return nt_failure();
    return ask_for_piece(totals, r, (nt_file_range){r->source->bytes - length, length});
}

/* Some parsers know only a lower bound. Growing by three quarters reaches 10 MB in seven rounds at
 * worst, and never fetches twice the bytes of a header of 2 MiB or more. */
static uint64_t next_length(const header_read *r, const nt_header *header)
{
    uint64_t wanted = header->wanted_bytes;
    if (header->format == NT_FORMAT_GGUF || header->format == NT_FORMAT_TORCH_LEGACY)
        wanted = nt_max(wanted + wanted / 4, r->length + r->length / 4 * 3 + 256 * NT_KIB);
    return nt_round_up(wanted, FIRST_READ_BYTES);
}

static int by_start_then_longest(const void *left, const void *right)
{
    const nt_file_range *a = &((const nt_input_piece *)left)->range;
    const nt_file_range *b = &((const nt_input_piece *)right)->range;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->length < b->length) - (a->length > b->length);
}

/* Sorts them, and drops those that lie within others. */
static void order_pieces(header_read *r)
{
    if (r->piece_count == 0)
        return;
    qsort(r->pieces, r->piece_count, sizeof *r->pieces, by_start_then_longest);
    size_t kept = 1;
    for (size_t i = 1; i < r->piece_count; i++) {
        nt_file_range last = r->pieces[kept - 1].range;
        if (r->pieces[i].range.offset + r->pieces[i].range.length > last.offset + last.length)
            r->pieces[kept++] = r->pieces[i];
        else
            free(r->pieces[i].bytes);
    }
    r->piece_count = kept;
}

static nt_status parse(nt_header_totals *totals, header_read *r)
{
    const nt_header_source *source = r->source;
    nt_header *header = source->header;
    order_pieces(r);
    nt_input input = {r->start,    r->length, source->bytes, source->name,
                      source->key, r->pieces, r->piece_count};
    nt_status status = nt_header_parse(&input, header);
    if (status != NT_OK && source->key)
        return nt_fail(status, "cannot read the chunk of '%.200s' in %s: %s", source->key,
                       source->name, nt_last_error());
    if (status != NT_OK)
        return nt_fail(status, "cannot read %s: %s", source->name, nt_last_error());
    if (nt_header_is_waiting(header)) {
        if (header->wanted_bytes)
            status = ask_for_start(totals, r, next_length(r, header));
        for (size_t i = 0; status == NT_OK && i < header->wanted_count; i++)
            status = ask_for_piece(totals, r, header->wanted[i]);
        nt_header_free(header);
        return status;
    }
    clear(r);
    totals->tensor_count += header->tensor_count;
    if (totals->tensor_count > NT_MAX_TENSORS)
        return nt_fail(NT_ERR_FORMAT, "the model is past the limit of %d tensors", NT_MAX_TENSORS);
    return NT_OK;
}

nt_status nt_read_headers(const nt_header_source *sources, size_t count, nt_header_totals *totals)
{
    header_read *reads = calloc(count + 1, sizeof *reads);
    if (!reads)
        return nt_fail_heap();
    size_t done = totals->range_count;
    nt_status status = NT_OK;
    for (size_t i = 0; status == NT_OK && i < count; i++) {
        reads[i].source = &sources[i];
        status = begin(totals, &reads[i]);
    }
    while (status == NT_OK && done < totals->range_count) {
        status = nt_cache_read(totals->ranges + done, totals->range_count - done, NULL, NULL);
        for (; done < totals->range_count; done++)
            totals->ranges[done].into = NULL;
        for (size_t i = 0; status == NT_OK && i < count; i++)
            status = reads[i].source ? parse(totals, &reads[i]) : NT_OK;
    }
    for (; done < totals->range_count; done++)
        totals->ranges[done].into = NULL;
    for (size_t i = 0; i < count; i++)
        clear(&reads[i]);
    free(reads);
    return status;
}
