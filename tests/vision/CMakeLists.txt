kiln_add_test(vision test_vision.c)
target_link_libraries(test_vision PRIVATE kiln_test_support)
