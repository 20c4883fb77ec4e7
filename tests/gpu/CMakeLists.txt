kiln_add_test(gpu_kernels kernels.c rig.c)
kiln_add_test(gpu_programs programs.c rig.c)
