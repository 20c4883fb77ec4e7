target_sources(kiln_core PRIVATE
  budget.c cache.c deconv.c fp16_range.c long_reductions.c lower.c program.c rehearsal.c rewrites.c
  run.c session.c source.c stopwatch.c tuner.c waves.c weights.c wide_layers.c
  portable/conv.c portable/detection.c portable/draft.c portable/elementwise.c portable/gemm.c
  portable/lines.c portable/panels.c portable/picture.c portable/remap.c portable/window.c
  portable/winograd.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cl kernels/*.h)
kiln_embed(kiln_core kiln_gpu_portable_files ${kernels})
