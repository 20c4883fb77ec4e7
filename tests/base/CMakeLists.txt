kiln_add_test(base_files test_files.c)
target_link_libraries(test_base_files PRIVATE kiln_test_support)
target_link_options(test_base_files PRIVATE LINKER:--wrap=open)
