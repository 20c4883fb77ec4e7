/* For plain loops that are worth compiling more than once. */
#ifndef KILN_BASE_VECTORS_H
#define KILN_BASE_VECTORS_H

/* The loader picks the widest that the processor has, before ThreadSanitizer is ready for that. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define KILN_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define KILN_WIDEST_VECTORS
#endif

#endif
