/* Seeded random numbers, so that a failing run can be repeated. */
#ifndef NT_TESTS_CACHE_DICE_H
#define NT_TESTS_CACHE_DICE_H

#include <stdint.h>

/* A number below `sides`. `*dice` starts as any seed. */
static inline uint64_t roll(uint64_t *dice, uint64_t sides)
{
    uint64_t mixed = *dice += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return (mixed ^ mixed >> 32) % sides;
}

#endif
