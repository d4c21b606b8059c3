#include "monitor/tensorboard.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/os.h"
#include "common/private_fds.h"
#include "common/text.h"

/* ---- Protocol buffers. Floats and fixed numbers are little-endian, as are our machines. */

typedef enum wire_type {
    VARINT = 0,
    FIXED_64 = 1,
    DELIMITED = 2,
    FIXED_32 = 5
} wire_type;

/* The numbers of the fields. */
enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_FILE_VERSION = 3,
    EVENT_SUMMARY = 5,
    SUMMARY_VALUE = 1,
    VALUE_TAG = 1,
    VALUE_SIMPLE_VALUE = 2
};

typedef struct message {
    size_t length;
    uint8_t bytes[NT_MAX_SCALARS * (sizeof(nt_scalar) + 8) + 64];
} message;

static void put_bytes(message *into, const void *bytes, size_t length)
{
    assert(length <= sizeof into->bytes - into->length);
    memcpy(into->bytes + into->length, bytes, length);
    into->length += length;
}

static void put_varint(message *into, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_bytes(into, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put_bytes(into, &(uint8_t){(uint8_t)value}, 1);
}

static void put_key(message *into, unsigned field, wire_type type)
{
    put_varint(into, field << 3 | type);
}

static void put_delimited(message *into, unsigned field, const void *bytes, size_t length)
{
    put_key(into, field, DELIMITED);
    put_varint(into, length);
    put_bytes(into, bytes, length);
}

static message new_event(uint64_t step)
{
    message event = {0};
    double seconds = (double)nt_wall_us() / 1e6;
    put_key(&event, EVENT_WALL_TIME, FIXED_64);
    put_bytes(&event, &seconds, sizeof seconds);
    put_key(&event, EVENT_STEP, VARINT);
    put_varint(&event, step);
    return event;
}

/* ---- Records */

/* CRC-32C, a bit at a time, which is fast enough for a few hundred bytes a report. */
static void put_checksum(message *into, const void *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    uint32_t masked = (crc >> 15 | crc << 17) + 0xa282ead8;
    put_bytes(into, &masked, sizeof masked);
}

typedef struct addition {
    const char *path;
    int flags;
    message record;
} addition;

static nt_status add_to_file(void *argument)
{
    const addition *self = argument;
    const message *record = &self->record;
    struct stat before;
    nt_status status = NT_OK;
    int fd = nt_fd_above_standard(open(self->path, O_WRONLY | O_CLOEXEC | self->flags, 0666));
    if (fd < 0 || fstat(fd, &before) < 0) {
        status = nt_fail_errno(errno, "cannot open the event file %s", self->path);
    } else if (!nt_write_at(fd, record->bytes, record->length, (uint64_t)before.st_size)) {
        status = nt_fail_errno(errno, "cannot write to the event file %s", self->path);
        if (ftruncate(fd, before.st_size) < 0) /* a reader stops for good at half a record */
            status = nt_fail(status, "%s, and its end is damaged", nt_last_error());
    }
    if (fd >= 0)
        close(fd);
    return status;
}

/* Apart, or a program that took the descriptor over meanwhile would get the record in its file. */
static nt_status write_record(const char *path, int flags, const message *event)
{
    addition made = {.path = path, .flags = flags};
    uint64_t length = event->length;
    put_bytes(&made.record, &length, sizeof length);
    put_checksum(&made.record, &length, sizeof length);
    put_bytes(&made.record, event->bytes, event->length);
    put_checksum(&made.record, event->bytes, event->length);
    return nt_run_with_private_fds("nt-tensorboard", add_to_file, &made);
}

/* TensorBoard reads a directory's files in the order of their names, each to its end. */
static char *name_file(const char *directory)
{
    static _Atomic unsigned files_made;
    char host[256] = "";
    (void)gethostname(host, sizeof host - 1);
    char *absolute = realpath(directory, NULL); /* the program may change its directory */
    if (!absolute) {
        nt_error_set_errno(errno, "cannot find the directory %s", directory);
        return NULL;
    }
    char *path = nt_text_format("%s/events.out.tfevents.%010" PRIu64 ".%s.%d.%u.nettensors",
                                absolute, nt_wall_us() / 1000000, host, getpid(), files_made++);
    free(absolute);
    return path;
}

char *nt_tensorboard_create(const char *directory)
{
    static const char version[] = "brain.Event:2";
    char *path = nt_make_directories(directory) == NT_OK ? name_file(directory) : NULL;
    message event = new_event(0);
    put_delimited(&event, EVENT_FILE_VERSION, version, strlen(version));
    if (path && write_record(path, O_CREAT | O_EXCL, &event) == NT_OK)
        return path;
    free(path);
    return NULL;
}

nt_status nt_tensorboard_append(const char *path, uint64_t step, const nt_scalar *scalars,
                                size_t count)
{
    message summary = {0};
    for (size_t i = 0; i < count; i++) {
        message value = {0};
        put_delimited(&value, VALUE_TAG, scalars[i].tag, strlen(scalars[i].tag));
        put_key(&value, VALUE_SIMPLE_VALUE, FIXED_32);
        put_bytes(&value, &scalars[i].value, sizeof scalars[i].value);
        put_delimited(&summary, SUMMARY_VALUE, value.bytes, value.length);
    }
    message event = new_event(step);
    put_delimited(&event, EVENT_SUMMARY, summary.bytes, summary.length);
    return write_record(path, 0, &event);
}
