kiln_add_test(source test_source.c)
target_link_libraries(test_source PRIVATE kiln_test_support)
