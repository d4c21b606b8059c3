/* The file offset of a remote descriptor, which all who hold the descriptor share.
 *
 * It lies in the socket's options, and none of those can be changed atomically. So it is moved
 * under a record lock, whose two system calls cost more than a whole small read of a local file. A
 * thread that reads on and on therefore becomes the offset's owner, and moves it without the lock
 * until somebody else takes it back: a biased lock.
 *
 *     SO_MAX_PACING_RATE  the offset; while it is owned, as it was less than 2 GiB ago
 *     SO_PEEK_OFF         while it is owned, its low 31 bits. Only the owner writes them
 *     SO_INCOMING_CPU     FREE, OWNED, REVOKING; or, once revoked, the low bits that were taken
 *
 *   1. All but the owner's low bits are written under the lock.
 *   2. The owner writes its low bits, and then reads the state. A revoker writes the state, and
 *      then reads the low bits. So either the revoker sees a move, or the owner sees the revoker,
 *      and learns from the bits that were taken whether its move counted.
 *   3. Only the owner makes the state FREE again, so a former owner's write never lands on a later
 *      owner's.
 *   4. Every single write leaves the offset right, since its writer may be killed. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_OFFSET_H
#define NT_FRONTENDS_PRELOAD_FILES_OFFSET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Gives a new socket the offset 0. False with errno. */
bool preload_offset_init(int fd);

/* The rest take the descriptor's preload_descriptor_id too. */

/* As lseek, in a file of `size` bytes. */
off_t preload_offset_seek(int fd, uint64_t id, off_t offset, int whence, off_t size);

/* Where this thread left the offset, if it has been its owner since; else UINT64_MAX. */
uint64_t preload_offset_owned(uint64_t id);

/* Moves the offset forward, if this thread owns it and it is at `from`. It need not step in. */
bool preload_offset_move(int fd, uint64_t id, uint64_t from, uint64_t to);

/* These two are called once stepped in. */

/* Moves the offset over as many of `*length` bytes as a file of `size` has left, in one step for
 * all who share it. Returns where they start, and their number in `*length`. */
uint64_t preload_offset_claim(int fd, uint64_t id, uint64_t size, size_t *length);

/* Moves the offset back from `end` to `offset`, unless another has moved it since. Keeps errno. */
void preload_offset_unclaim(int fd, uint64_t id, uint64_t end, uint64_t offset);

#endif
