foreach(name verify statistics)
  kiln_add_test(measure_${name} test_${name}.c)
  target_link_libraries(test_measure_${name} PRIVATE kiln_test_support)
endforeach()
