nt_add_test(units)
nt_add_test(options LIBRARIES nt_test_support)
nt_add_test(accounting LIBRARIES nt_test_support)

nt_add_program(write_tables write_tables.c)
