target_sources(kiln_core PRIVATE
  builder.c clone.c emit.c graph.c metadata.c ops.c ops/activation.c ops/binary.c ops/conv.c
  ops/detection.c ops/gather.c ops/grid_sample.c ops/loops.c ops/matmul.c ops/movement.c ops/pool.c ops/reduce.c
  ops/resize.c ops/rules.c ops/top_k.c ops/picture.c seed.c)
