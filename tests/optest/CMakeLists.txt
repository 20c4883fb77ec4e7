kiln_add_test(optest optest.c)
target_link_libraries(test_optest PRIVATE kiln_test_support)
