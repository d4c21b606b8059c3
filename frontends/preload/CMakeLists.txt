# A sanitizer takes the same functions as the preload does, so those builds have none.
if(NT_SANITIZE)
    return()
endif()

# All but the heap. A fortified header would define the very functions that we do.
add_library(nt_preload_shared OBJECT fork.c preload.c start.c summary.c syscall.c threads.c)
target_include_directories(nt_preload_shared PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nt_preload_shared PUBLIC nettensors Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(nt_preload_shared PUBLIC -U_FORTIFY_SOURCE)

add_library(nettensors_preload MODULE)
add_library(nettensors_preload_noheap MODULE no_heap.c)
foreach(preload nettensors_preload nettensors_preload_noheap)
    target_link_libraries(${preload} PRIVATE nt_preload_shared)
    target_link_options(${preload} PRIVATE LINKER:-z,now)
    # CMake ends a build tree's own path with a colon, which has the loader search the current directory.
    set_target_properties(${preload} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
    add_dependencies(${preload} nt_modules)
    install(TARGETS ${preload} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endforeach()

nt_add_directories(heap files memory)
