kiln_add_test(vision test_vision.c)
