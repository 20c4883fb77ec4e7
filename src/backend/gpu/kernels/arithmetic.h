/* Arithmetic on `number`. Integers wrap, and dividing one by zero gives 0. */
#include "operands.h"

#ifdef ON_INTEGERS
#define LARGEST_NUMBER LARGEST_LONG
#define SMALLEST_NUMBER (-LARGEST_LONG - 1)
#define WRAPPING(a, operator, b) ((long)((ulong)(a) operator(ulong)(b)))

FUNCTION long larger(long a, long b) {
    return GREATER(a, b);
}

FUNCTION long smaller(long a, long b) {
    return LESSER(a, b);
}

FUNCTION long quotient(long a, long b) {
    return b != 0 && b != -1 ? a / b : WRAPPING(a, *, b);
}

FUNCTION long truncated_rest(long a, long b) {
    return b != 0 && b != -1 ? a % b : 0;
}

FUNCTION long raised(long base, long exponent) {
    long result = exponent >= 0 || base == 1 || base == -1;
    for (ulong bits = exponent; bits; bits >>= 1) {
        result = bits & 1 ? WRAPPING(result, *, base) : result;
        base = WRAPPING(base, *, base);
    }
    return result;
}
#else
#define LARGEST_NUMBER FLOAT_INFINITY
#define SMALLEST_NUMBER (-FLOAT_INFINITY)
#define WRAPPING(a, operator, b) ((a) operator(b))
#define larger(a, b) fmax(a, b)
#define smaller(a, b) fmin(a, b)
#ifndef quotient /* the prelude has its own if the compiler's is not exact enough */
#define quotient(a, b) ((a) / (b))
#endif
#define truncated_rest(a, b) fmod(a, b)
#define raised(a, b) pow(a, b)
#endif

FUNCTION number floored_rest(number a, number b) {
    const number rest = truncated_rest(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
