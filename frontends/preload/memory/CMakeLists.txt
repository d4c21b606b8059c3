nt_add_sources(nt_preload_shared *.c)
