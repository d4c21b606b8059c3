nt_add_sources(nt_core *.c core/*.c pool/*.c host/*.c file/*.c device/*.c frameworks/*.c)
add_subdirectory(device/backends)
