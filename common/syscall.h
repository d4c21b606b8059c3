/* System calls that no other library can see. The preload takes the place of the C library's
 * syscall, so that would lead back into it. */
#ifndef NT_COMMON_SYSCALL_H
#define NT_COMMON_SYSCALL_H

#include <errno.h>
#include <sys/syscall.h>

enum {
    NT_SYSCALL_MAX_ERRNO = 4095
};

static inline long nt_syscall6(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    long result = number;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    long result = x0;
#else
#error "nettensors runs on x86-64 and aarch64"
#endif
    if (result >= 0 || result < -NT_SYSCALL_MAX_ERRNO)
        return result;
    errno = (int)-result;
    return -1;
}

/* As syscall: a number and up to six arguments. -1 with errno. */
#define nt_syscall(...) NT_SYSCALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define NT_SYSCALL_PADDED(number, a, b, c, d, e, f, ...)                                           \
    nt_syscall6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

#endif
