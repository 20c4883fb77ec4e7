foreach(name cache drivers kernels programs rewrites)
  kiln_add_test(gpu_${name} ${name}.c rig.c)
  target_link_libraries(test_gpu_${name} PRIVATE kiln_test_support)
endforeach()
target_link_libraries(test_gpu_drivers PRIVATE kiln_test_scarcity kiln_operator_cases)

kiln_add_test(gpu_detection detection.c ../engine/cuda_caller.c)
target_link_libraries(test_gpu_detection PRIVATE kiln_operator_cases)
