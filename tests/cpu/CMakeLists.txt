foreach(name layers sessions threads)
  kiln_add_test(cpu_${name} test_${name}.c)
  target_link_libraries(test_cpu_${name} PRIVATE kiln_test_support)
endforeach()
