kiln_add_test(cpu_threads test_threads.c)
