kiln_add_test(passes passes.c)
target_link_libraries(test_passes PRIVATE kiln_test_graphs)
