target_sources(nt_core PRIVATE alloc.c array.c bins.c block.c constant.c draft.c file.c gc.c host.c index.c init.c
                               npy.c point.c pool.c pressure.c query.c remote.c slab.c tag.c
                               thread.c upkeep.c warmth.c workspace.c)
add_subdirectory(device)
