if(NT_SANITIZE)
    return()
endif()

# An ordinary program, which knows nothing of nettensors.
add_executable(memory_guest guest.c host.c mappings.c outputs.c races.c random.c)
target_include_directories(memory_guest PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(memory_guest PRIVATE Threads::Threads)
set_target_properties(memory_guest PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

nt_add_pytest(preload_memory)
nt_add_pytest(preload_programs)
nt_add_pytest(preload_loaders)
