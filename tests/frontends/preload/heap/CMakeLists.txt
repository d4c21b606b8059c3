nt_add_test(heap_reclaim)

if(NOT TARGET nettensors_preload)
    return()
endif()

# The programs that the tests run under the preload. Only heap_linked knows of nettensors.
add_library(heap_early SHARED early.c)
add_library(heap_plug_in MODULE plug_in.c)
add_executable(heap_calls calls.c)
add_executable(heap_sizes sizes.c)
add_executable(heap_footprint footprint.c)
add_executable(heap_reuse reuse.c)
add_executable(heap_life life.c ${PROJECT_SOURCE_DIR}/tests/support/pattern.c)
add_executable(heap_linked linked.c ${PROJECT_SOURCE_DIR}/tests/support/pattern.c)
add_executable(heap_own_malloc own_malloc.c)
target_link_libraries(heap_life PRIVATE heap_early)
target_link_libraries(heap_linked PRIVATE nettensors heap_early)
set_target_properties(heap_own_malloc PROPERTIES ENABLE_EXPORTS ON)

foreach(target heap_early heap_plug_in heap_calls heap_sizes heap_reuse heap_life heap_linked
               heap_own_malloc heap_footprint)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
    target_compile_options(${target} PRIVATE -fno-builtin) # every call is to be made as written
    target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
endforeach()

nt_add_pytest(preload_heap)
nt_add_pytest(preload_run)
nt_add_pytest(preload_cpython)
