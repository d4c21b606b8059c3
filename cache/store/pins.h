/* The blocks of an entry that the user wants kept on disk. They outlast processes and repairs. */
#ifndef NT_CACHE_STORE_PINS_H
#define NT_CACHE_STORE_PINS_H

#include "cache/store/entry.h"

/* Adds the entry's pins to `pins`. */
nt_status nt_pins_read(const nt_entry *entry, nt_spans *pins);

nt_status nt_pins_add(const nt_entry *entry, const nt_spans *more);
nt_status nt_pins_drop(const nt_store *store, nt_key key);

#endif
