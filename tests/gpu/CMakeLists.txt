kiln_add_test(gpu_kernels kernels.c rig.c)
