nt_add_test(tracker)
