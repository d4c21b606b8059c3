#include "cache/origin/mount/kind.h"

/* By number: linux/magic.h lacks those that are not part of Linux. */
static const struct {
    uint32_t magic;
    nt_mount_kind kind;
} kinds[] = {
    {0x00006969, {.network_name = "NFS"}},
    {0x0bd00bd0, {.network_name = "Lustre"}},
    {0x47504653, {.network_name = "GPFS"}},
    {0x19830326, {.network_name = "BeeGFS"}},
    {0x00c36400, {.network_name = "CephFS"}},
    {0xaad7aaea, {.network_name = "PanFS"}},
    {0x18031977, {.network_name = "WekaFS"}},
    {0x5346414f, {.network_name = "AFS"}},
    {0x6b414653, {.network_name = "AFS"}},
    {0xff534d42, {.network_name = "SMB", .renumbers_inodes = true}},
    {0xfe534d42, {.network_name = "SMB", .renumbers_inodes = true}},
    {0x01021997, {.network_name = "9P", .renumbers_inodes = true}},
    {0x65735546, {.network_name = "FUSE", .renumbers_inodes = true, .splits_reads = true}},
    {0x00004d44, {.renumbers_inodes = true}}, /* FAT */
    {0x2011bab0, {.renumbers_inodes = true}}, /* exFAT */
};

nt_mount_kind nt_mount_kind_of(const struct statfs *system)
{
    for (size_t i = 0; i < NT_COUNT_OF(kinds); i++) {
        if (kinds[i].magic == (uint32_t)system->f_type)
            return kinds[i].kind;
    }
    return (nt_mount_kind){0};
}
