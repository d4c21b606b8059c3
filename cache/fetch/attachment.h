/* A remote file's entry in the store: opening it, replacing a damaged one, and closing the least
 * recently used when descriptors run short. Leases end with their descriptor, so such a file is
 * unmapped first, and its next access opens the entry again. */
#ifndef NT_CACHE_FETCH_ATTACHMENT_H
#define NT_CACHE_FETCH_ATTACHMENT_H

#include "common/error.h"

typedef struct nt_remote_file nt_remote_file;

/* Divides RLIMIT_NOFILE between connections and entries. Fails if it is too low for one file. */
nt_status nt_attachment_budget(const char *name);

/* The entries that a limit of `descriptors` has room for, or 0 if that is too few to work with. */
uint64_t nt_attachment_entries_within(uint64_t descriptors);

/* How many entries are open before idle ones are closed, and whether there are fewer. */
uint64_t nt_attachment_capacity(void);
bool nt_attachment_has_room(void);

/* NT_CONNECTIONS, or fewer if descriptors are short. */
uint64_t nt_remote_files_connections(void);

/* Opens the entry, or a new one in the place of a damaged one, if it is time to. Call it before
 * looking at `file->entry`, unless the file has requests or mapped blocks. */
void nt_remote_file_attach(nt_remote_file *file);

/* Closes the entry, of which nothing may be mapped. A forked child that has not inherited the
 * descriptors only forgets them. */
void nt_remote_file_detach(nt_remote_file *file, bool has_descriptors);

#endif
