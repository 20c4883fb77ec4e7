foreach(name compile tilings)
  kiln_add_test(cuda_${name} ${name}.c)
  target_link_libraries(test_cuda_${name} PRIVATE kiln_operator_cases)
endforeach()

kiln_add_test(cuda_driver driver.c stand_in.c ../gpu/rig.c)
target_link_libraries(test_cuda_driver PRIVATE kiln_test_scarcity kiln_operator_cases)
