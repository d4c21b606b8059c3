target_sources(nt_core PRIVATE budget.c error.c fork.c lock.c log.c module.c options.c os.c
                               stats.c text.c units.c version.c)
