/* The order of fork handlers. The first that is registered runs innermost, and whichever library's
 * constructor comes first, the order is: jemalloc, the library, everybody else. So the library's
 * handlers have the heap, and the program's have both the heap and remote memory. */
#include "frontends/preload/memory/handler.h"
#include "frontends/preload/preload.h"

static void start_child(void)
{
    preload_threads_forget();
    preload_summary_start_afresh();
}

/* What each object's own copy of pthread_atfork calls. */
PRELOAD_API int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                                  void *object);

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void *object)
{
    static atomic_bool is_hooked;
    if (!atomic_exchange(&is_hooked, true)) {
        preload_handler_start(); /* the library's constructors come here before ours run */
        (void)preload_hook_fork_at_once(NULL, NULL, start_child);
        ntx_fork_install();
    }
    return NEXT(__register_atfork)(prepare, parent, child, object);
}

int preload_hook_fork_at_once(void (*prepare)(void), void (*parent)(void), void (*child)(void))
{
    return NEXT(__register_atfork)(prepare, parent, child, NULL);
}
