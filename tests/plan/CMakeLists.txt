kiln_add_test(packing packing.c)
target_link_libraries(test_packing PRIVATE kiln_test_support)

kiln_add_test(placement placement.c)
target_link_libraries(test_placement PRIVATE kiln_test_graphs)

kiln_add_test(random_plans random_plans.c)
target_link_libraries(test_random_plans PRIVATE kiln_test_graphs)
