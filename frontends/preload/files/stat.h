/* stat, access and their kin. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_STAT_H
#define NT_FRONTENDS_PRELOAD_FILES_STAT_H

#include <stdbool.h>
#include <sys/stat.h>

/* As preload_failed_on_url, and the origin has that file. If it has not, errno says why. */
bool preload_missed_file(long result, int directory, const char *path, bool follows);

/* What fstatat, statx and faccessat return, given the `result` of the real call and its errno. */
int preload_after_stat(int result, int directory, const char *path, struct stat *about, int flags);
int preload_after_statx(int result, int directory, const char *path, struct statx *about,
                        int flags);
int preload_after_access(int result, int directory, const char *path, int mode, int flags);

#endif
