target_sources(kiln_core PRIVATE
  api.c compiler.c conv_direct.c conv_fuse.c conv_lower.c conv_pack.c conv_patch.c conv_wgmma.c
  device.c prefetch.c queue.c sequence.c tensor_map.c timing.c)

kiln_embed(kiln_core kiln_cuda_files
  kernels/conv_direct.cu kernels/conv_patch.cu kernels/conv_wgmma.cu kernels/epilogue.cuh
  kernels/hopper.cuh kernels/mma.cuh kernels/prelude.h)
