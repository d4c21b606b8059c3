#include "cache/mapping/interpose.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "cache/mapping/pages.h"
#include "common/fork.h"
#include "common/os.h"

typedef struct dl_phdr_info loaded_object;

/* A child that was forked amid a walk would wait for good in its first dlopen: glibc does not reset
 * the lock of dl_iterate_phdr. */
static nt_lock walk_lock = NT_LOCK_INIT(NT_RANK_INTERPOSE);

NT_HOLD_ACROSS_FORK(walk_lock, NULL)

static int walk(int (*visit)(loaded_object *object, size_t size, void *context), void *context)
{
    nt_lock_take(&walk_lock);
    int result = dl_iterate_phdr(visit, context);
    nt_lock_drop(&walk_lock);
    return result;
}

/* ---- Reading an object */

/* 0 if it has no such entry. */
static uint64_t dynamic_value(const loaded_object *object, Elf64_Sxword tag)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const Elf64_Dyn *entry = (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag == tag)
                return entry->d_un.d_val;
        }
    }
    return 0;
}

/* The loader adds the object's base to these in place, but only where they are writable. */
static void *dynamic_table(const loaded_object *object, Elf64_Sxword tag)
{
    uintptr_t value = dynamic_value(object, tag);
    return (void *)(value != 0 && value < object->dlpi_addr ? value + object->dlpi_addr : value);
}

/* The start of DT_GNU_HASH. A Bloom filter follows, then the buckets, then the chains. */
typedef struct gnu_hash_table {
    uint32_t bucket_count;
    uint32_t first_symbol;
    uint32_t filter_words;
    uint32_t filter_shift;
} gnu_hash_table;

static uint32_t gnu_hash(const char *name)
{
    uint32_t hash = 5381;
    for (; *name; name++)
        hash = hash * 33 + (unsigned char)*name;
    return hash;
}

/* The symbols that a lookup can find. */
typedef struct symbol_table {
    Elf64_Sym *all;
    const char *names;
    const uint32_t *buckets;
    uint32_t bucket_count; /* 0 if the object has no such table */
    const uint32_t *chains;
    uint32_t first_symbol;
} symbol_table;

static symbol_table symbols_of(const loaded_object *object)
{
    const gnu_hash_table *hashes = dynamic_table(object, DT_GNU_HASH);
    symbol_table table = {.all = dynamic_table(object, DT_SYMTAB),
                          .names = dynamic_table(object, DT_STRTAB)};
    if (!hashes || !table.all || !table.names)
        return table;
    table.buckets = (const void *)((const uint64_t *)(hashes + 1) + hashes->filter_words);
    table.bucket_count = hashes->bucket_count;
    table.chains = table.buckets + hashes->bucket_count;
    table.first_symbol = hashes->first_symbol;
    return table;
}

/* STN_UNDEF after the last. */
static uint32_t next_in_bucket(const symbol_table *table, uint32_t index)
{
    return table->chains[index - table->first_symbol] & 1 ? STN_UNDEF : index + 1;
}

/* NULL unless the symbol defines one. */
static nt_function *function_of(const loaded_object *object, const Elf64_Sym *symbol)
{
    bool is_defined = symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
    return is_defined ? (nt_function *)(object->dlpi_addr + symbol->st_value) : NULL;
}

static uintptr_t page_of(uintptr_t address)
{
    return nt_round_down(address, nt_page_bytes());
}

/* As the loader leaves it. */
static int protection_at(const loaded_object *object, uintptr_t address)
{
    int protection = PROT_NONE;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_GNU_RELRO && address >= page_of(start) &&
            address < page_of(start + segment->p_memsz))
            return PROT_READ;
        if (segment->p_type == PT_LOAD && address - start < segment->p_memsz)
            protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

/* ---- Finding */

/* Objects come in the order of their loading, which for those of the start is that of a lookup. */
static int find_in(loaded_object *object, size_t size, void *context)
{
    (void)size;
    nt_interposer *one = context;
    symbol_table table = symbols_of(object);
    uint32_t i = table.bucket_count > 0 ? table.buckets[gnu_hash(one->name) % table.bucket_count]
                                        : STN_UNDEF;
    for (; i != STN_UNDEF && !one->original; i = next_in_bucket(&table, i)) {
        if (!strcmp(table.names + table.all[i].st_name, one->name))
            one->original = function_of(object, &table.all[i]);
    }
    return one->original != NULL;
}

void nt_interpose_find(nt_interposer *all, size_t count)
{
    for (size_t i = 0; i < count; i++)
        walk(find_in, &all[i]);
}

/* ---- Writing */

typedef struct interposing {
    const nt_interposer *all;
    size_t count;
    bool has_failed;
} interposing;

/* In one store, since other threads go on calling and binding. */
static void overwrite(interposing *work, const loaded_object *object, uint64_t *word,
                      uint64_t value)
{
    int protection = protection_at(object, (uintptr_t)word);
    void *page = (void *)page_of((uintptr_t)word);
    bool is_locked = !(protection & PROT_WRITE);
    if (is_locked && !nt_pages_protect(page, nt_page_bytes(), protection | PROT_WRITE)) {
        work->has_failed = true;
        return;
    }
    atomic_store((_Atomic uint64_t *)word, value);
    if (is_locked)
        nt_pages_protect(page, nt_page_bytes(), protection);
}

/* By the address, so as to take the function's other names too. */
static void redirect_symbols(interposing *work, const loaded_object *object,
                             const nt_interposer *one)
{
    symbol_table table = symbols_of(object);
    for (uint32_t bucket = 0; bucket < table.bucket_count; bucket++) {
        for (uint32_t i = table.buckets[bucket]; i != STN_UNDEF; i = next_in_bucket(&table, i)) {
            if (function_of(object, &table.all[i]) == one->original)
                overwrite(work, object, &table.all[i].st_value,
                          (uintptr_t)one->replacement - object->dlpi_addr);
        }
    }
}

static int redirect_definitions(loaded_object *object, size_t size, void *context)
{
    (void)size;
    interposing *work = context;
    for (const nt_interposer *one = work->all; one < work->all + work->count; one++) {
        if (one->original && protection_at(object, (uintptr_t)one->original) & PROT_EXEC)
            redirect_symbols(work, object, one);
    }
    return 0;
}

/* What a relocation wrote may lie between a sanitizer's variables. */
__attribute__((no_sanitize("address", "thread"))) static void
redirect_table(interposing *work, const loaded_object *object, Elf64_Sxword tag,
               Elf64_Sxword bytes_tag)
{
    const Elf64_Rela *relocations = dynamic_table(object, tag);
    size_t count = relocations ? dynamic_value(object, bytes_tag) / sizeof *relocations : 0;
    size_t first = tag == DT_RELA ? dynamic_value(object, DT_RELACOUNT) : 0; /* with a symbol */
    for (size_t i = first; i < count; i++) {
        uint64_t *word = (uint64_t *)(object->dlpi_addr + relocations[i].r_offset);
        if (ELF64_R_SYM(relocations[i].r_info) == STN_UNDEF || (uintptr_t)word % sizeof *word != 0)
            continue;
        for (const nt_interposer *one = work->all; one < work->all + work->count; one++) {
            if (one->original && *word == (uintptr_t)one->original)
                overwrite(work, object, word, (uintptr_t)one->replacement);
        }
    }
}

static int redirect_references(loaded_object *object, size_t size, void *context)
{
    (void)size;
    redirect_table(context, object, DT_JMPREL, DT_PLTRELSZ);
    redirect_table(context, object, DT_RELA, DT_RELASZ);
    return 0;
}

/* An object is listed before it is relocated, and its protection is the loader's until then. */
static void wait_for_loader(void)
{
    Dl_info unused;
    (void)dladdr(&unused, &unused); /* takes the lock that dlopen holds */
}

bool nt_interpose(const nt_interposer *all, size_t count)
{
    interposing work = {all, count, false};
    walk(redirect_definitions, &work);
    if (work.has_failed)
        return false;
    /* A later dlopen binds to the replacements, and so leaves nothing to write. */
    wait_for_loader();
    walk(redirect_references, &work);
    return !work.has_failed;
}
