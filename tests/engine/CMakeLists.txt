foreach(name engine overflow allocation device_memory)
  kiln_add_test(engine_${name} test_${name}.c)
  target_link_libraries(test_engine_${name} PRIVATE kiln_test_support)
endforeach()
target_link_options(test_engine_allocation PRIVATE
  -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign)
