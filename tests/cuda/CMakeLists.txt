foreach(name compile tilings)
  kiln_add_test(cuda_${name} ${name}.c)
  target_link_libraries(test_cuda_${name} PRIVATE kiln_operator_cases)
endforeach()
