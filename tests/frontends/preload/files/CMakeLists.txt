nt_add_pytest(link_command)

if(TARGET nettensors_preload)
    add_library(via_syscall MODULE via_syscall.c)
    set_target_properties(via_syscall PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

    nt_add_pytest(links_by_program)
    nt_add_pytest(links_descriptors)
    nt_add_pytest(links_names)
    nt_add_pytest(links_origin)
    nt_add_pytest(links_signals)
    nt_add_pytest(links_syscall)
endif()
