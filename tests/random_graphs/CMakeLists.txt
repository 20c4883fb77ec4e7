# The generator also serves the tests of the passes and of the planner.
add_library(kiln_test_graphs STATIC
  exported.c generator.c judge.c layers.c rare.c shapes.c sketch.c)
target_link_libraries(kiln_test_graphs PUBLIC kiln_test_support)

# test_random_graphs [DEVICE [FIRST_SEED [COUNT [THREADS]]]]; with no arguments, a batch on the CPU.
kiln_add_test(random_graphs main.c)
target_link_libraries(test_random_graphs PRIVATE kiln_test_graphs)

function(kiln_add_random_graph_test device count)
  add_test(NAME random_graphs_${device} COMMAND test_random_graphs ${device} 1 ${count})
  get_test_property(random_graphs ENVIRONMENT environment)
  set_tests_properties(random_graphs_${device} PROPERTIES SKIP_RETURN_CODE 77
                       ENVIRONMENT "${environment}")
endfunction()

kiln_add_random_graph_test(reference 50)
kiln_add_random_graph_test(cuda 10)
kiln_add_random_graph_test(opencl 1) # OpenCL compilers for CPUs take a while over each kernel
