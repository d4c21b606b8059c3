#include "bench/origin/content.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/origin/request.h"
#include "bench/origin/tls.h"
#include "tests/support/pattern.h"

static const char synthetic[] = "/synthetic/";
static const char filled[] = "/filled/";

static bool open_synthetic(content *self, const settings *rules, const char *numbers)
{
    static const time_t start_of_2020 = 1577836800;
    char *end = NULL;
    self->size = strtoull(numbers, &end, 10);
    if (*end != '/')
        return false;
    self->seed = strtoull(end + 1, &end, 10) + rules->version;
    self->modified = start_of_2020 + (time_t)rules->version;
    snprintf(self->tag, sizeof self->tag, "%" PRIx64 "-%" PRIx64, self->size, self->seed);
    return *end == '/' || *end == '\0';
}

static bool open_file(content *self, const settings *rules, const char *encoded_path)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", rules->root, encoded_path);
    char *below_root = path + strlen(rules->root);
    percent_decode(below_root);
    if (!rules->root[0] || strstr(below_root, "/../"))
        return false;

    struct stat about;
    self->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (self->fd < 0 || fstat(self->fd, &about) < 0 || !S_ISREG(about.st_mode)) {
        content_close(self);
        return false;
    }
    self->size = self->stored_bytes = (uint64_t)about.st_size;
    self->modified = about.st_mtim.tv_sec;
    /* In the form of an object store's digest, which a client need not wait on. */
    const uint64_t spread = 0x9e3779b97f4a7c15;
    uint64_t modified_ns = (uint64_t)(about.st_mtim.tv_sec * 1000000000 + about.st_mtim.tv_nsec);
    snprintf(self->tag, sizeof self->tag, "%016" PRIx64 "%016" PRIx64, about.st_ino * spread,
             modified_ns * spread);
    return true;
}

static bool open_filled(content *self, const settings *rules, const char *encoded_path)
{
    off_t hole = open_file(self, rules, encoded_path) ? lseek(self->fd, 0, SEEK_HOLE) : -1;
    if (hole < 0)
        content_close(self);
    self->stored_bytes = (uint64_t)hole;
    self->seed = self->size;
    return hole >= 0;
}

bool content_is_index(const char *encoded_path)
{
    return strncmp(encoded_path, synthetic, strlen(synthetic)) == 0 &&
           encoded_path[strlen(encoded_path) - 1] == '/';
}

bool content_open(content *self, const settings *rules, const char *encoded_path)
{
    *self = (content){.fd = -1};
    if (strncmp(encoded_path, synthetic, strlen(synthetic)) == 0)
        return open_synthetic(self, rules, encoded_path + strlen(synthetic));
    if (strncmp(encoded_path, filled, strlen(filled)) == 0)
        return open_filled(self, rules, encoded_path + strlen(filled) - 1);
    return open_file(self, rules, encoded_path);
}

void content_close(content *self)
{
    if (self->fd >= 0)
        close(self->fd);
    self->fd = -1;
}

static size_t send_synthetic(const content *self, int socket, uint64_t offset, size_t length)
{
    _Alignas(64) unsigned char buffer[CONTENT_STEP_BYTES];
    nt_pattern_fill(buffer, self->seed, offset, length);
    /* In a file's hole, each byte is 1 to 1.375 as FP8, and each pair under 0.008 as bfloat16. */
    for (size_t i = 0, end = self->fd < 0 ? 0 : length; i < end; i++)
        buffer[i] = (buffer[i] & 0x83) | 0x38;
    return send_bytes(socket, buffer, length, 0);
}

static size_t send_file(const content *self, int socket, uint64_t offset, size_t length)
{
    if (tls_is_in_use() && length > 0) {
        unsigned char buffer[CONTENT_STEP_BYTES];
        ssize_t got = pread(self->fd, buffer, length, (off_t)offset);
        return got > 0 ? send_bytes(socket, buffer, (size_t)got, 0) : 0;
    }
    off_t at = (off_t)offset;
    off_t end = at + (off_t)length;
    while (at < end && sendfile(socket, self->fd, &at, (size_t)(end - at)) > 0)
        continue;
    return (size_t)at - offset;
}

bool content_send(const content *self, int socket, uint64_t offset, size_t length)
{
    /* Counted first, so that a client never holds bytes that the counter lacks. */
    bool is_counted = offset > 0 || length > 1; /* a lone first byte only asks for the headers */
    counted.bytes += is_counted ? length : 0;
    size_t stored = nt_min(length, nt_less(self->stored_bytes, offset));
    size_t sent = send_file(self, socket, offset, stored);
    if (sent == stored && stored < length)
        sent += send_synthetic(self, socket, offset + stored, length - stored);
    uint64_t seen = counted.bytes;
    while (is_counted &&
           !atomic_compare_exchange_weak(&counted.bytes, &seen, nt_less(seen, length - sent)))
        continue;
    return sent == length;
}
