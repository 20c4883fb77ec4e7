kiln_add_test(source test_source.c)
