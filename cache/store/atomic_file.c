#include "cache/store/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/store/index.h"
#include "common/os.h"
#include "common/units.h"

#define LONGEST_BODY (64 * NT_MIB)

static char *read_body(int fd, size_t *length)
{
    nt_atomic_file_header header;
    errno = ENOENT;
    if (nt_read_at(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, NT_ATOMIC_FILE_MAGIC, NT_MAGIC_BYTES) != 0 ||
        header.format != NT_STORE_FORMAT || header.length > LONGEST_BODY)
        return NULL;
    char *body = calloc(1, (size_t)header.length + 1);
    if (!body)
        return NULL;
    errno = ENOENT;
    if (nt_read_at(fd, body, header.length, sizeof header) != header.length ||
        nt_checksum(body, header.length, 0) != header.checksum) {
        free(body);
        return NULL;
    }
    *length = header.length;
    return body;
}

void *nt_atomic_file_read(const char *directory, nt_key key, nt_store_file kind, size_t *length)
{
    nt_path path = nt_store_path(directory, key, kind, 0);
    int fd = nt_store_open(&path, O_RDONLY);
    *length = 0;
    if (fd < 0)
        return NULL;
    char *body = read_body(fd, length);
    int code = errno;
    close(fd);
    errno = code;
    return body;
}

nt_status nt_atomic_file_write(const char *directory, nt_key key, nt_store_file kind,
                               const void *body, size_t length)
{
    nt_path path = nt_store_path(directory, key, kind, 0);
    nt_path temporary = nt_store_path(directory, key, NT_FILE_TEMPORARY, nt_random());
    if (length > LONGEST_BODY)
        return nt_fail(NT_ERR_NO_SPACE, "cannot write %s: %s is too much for a note", path.text,
                       NT_SIZE(length));
    nt_atomic_file_header header = {.format = NT_STORE_FORMAT,
                                    .length = (uint32_t)length,
                                    .checksum = nt_checksum(body, length, 0)};
    memcpy(header.magic, NT_ATOMIC_FILE_MAGIC, NT_MAGIC_BYTES);

    nt_index_add(directory, NULL, nt_round_up(sizeof header + length, NT_STORE_PAGE_BYTES));
    int fd = nt_store_open(&temporary, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return nt_fail_errno(errno, "cannot write %s", path.text);
    nt_status status = NT_OK;
    if (!nt_write_at(fd, &header, sizeof header, 0) ||
        !nt_write_at(fd, body, length, sizeof header) || rename(temporary.text, path.text) < 0) {
        status = nt_fail_errno(errno, "cannot write %s", path.text);
        unlink(temporary.text);
    }
    close(fd);
    return status;
}
