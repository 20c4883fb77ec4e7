target_sources(kiln_core PRIVATE
  builtin.c case.c datasets.c from_graph.c nntest.c report.c runner.c)
