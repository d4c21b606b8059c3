add_library(nt_standin_driver SHARED devices.c memory.c state.c streams.c)
target_include_directories(nt_standin_driver PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nt_standin_driver PUBLIC Threads::Threads)
set_target_properties(nt_standin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

foreach(major 12 13)
    add_library(nt_standin_${major} SHARED runtime.c)
    target_compile_definitions(nt_standin_${major} PRIVATE RUNTIME_VERSION=${major}000)
    target_link_libraries(nt_standin_${major} PUBLIC nt_standin_driver)
    set_target_properties(nt_standin_${major} PROPERTIES OUTPUT_NAME cudart SUFFIX .so.${major})
endforeach()

set_target_properties(nt_standin_driver nt_standin_12 nt_standin_13 PROPERTIES
                      C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin/standin)

# A program that links this has the runtime in the process, though it calls only the driver's half.
add_library(nt_cuda_standin INTERFACE)
target_link_libraries(nt_cuda_standin INTERFACE -Wl,--no-as-needed nt_standin_13)
