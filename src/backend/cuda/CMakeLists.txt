target_sources(kiln_core PRIVATE
  api.c compiler.c conv_direct.c conv_feed.c conv_fuse.c conv_lower.c conv_pack.c conv_patch.c
  conv_single.c conv_wgmma.c device.c function.c lower.c matmul.c prefetch.c queue.c sequence.c
  tensor_map.c timing.c)

kiln_embed(kiln_core kiln_cuda_files
  kernels/attention.cu kernels/conv_direct.cu kernels/conv_patch.cu kernels/conv_single.cu
  kernels/conv_wgmma.cu kernels/epilogue.cuh kernels/feed.cuh kernels/hopper.cuh kernels/matmul.cu
  kernels/matrices.cuh kernels/mma.cuh kernels/prelude.h kernels/prologue.cuh)
