/* What NVRTC declares by itself, for clang-tidy, which cannot read a current toolkit's headers. */
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __grid_constant__
#define __CUDACC_VER_MAJOR__ 13
#undef __CUDA_ARCH__
#define __CUDA_ARCH__ 900

#include <__clang_cuda_builtin_vars.h>

typedef __SIZE_TYPE__ size_t;

template <typename T> struct __align__(2 * sizeof(T)) Vector2 {
    T x, y;
};
template <typename T> struct __align__(4 * sizeof(T)) Vector4 {
    T x, y, z, w;
};
typedef Vector2<unsigned> uint2;
typedef Vector4<unsigned> uint4;
typedef Vector2<float> float2;
typedef Vector4<float> float4;

template <typename T, typename Value> __device__ T atomicAdd(T *, Value);
template <typename T, typename Value> __device__ T atomicMax(T *, Value);
template <typename T, typename Value> __device__ T atomicMin(T *, Value);
template <typename T, typename Value> __device__ T atomicOr(T *, Value);

__device__ float atan(float), cos(float), rint(float), sin(float);
__device__ float ceil(float), erf(float), exp(float), expm1(float), fabs(float), floor(float),
    log(float), log1p(float), rsqrt(float), sqrt(float), tanh(float), trunc(float);
__device__ float fmax(float, float), fmaxf(float, float), fmin(float, float), fminf(float, float),
    fmod(float, float), pow(float, float), fma(float, float, float), fmaf(float, float, float);
__device__ bool isinf(float), isnan(float);
__device__ float __int_as_float(int), __uint_as_float(unsigned);
__device__ unsigned __float_as_uint(float);
__device__ size_t __cvta_generic_to_shared(const void *);
__device__ int __clz(unsigned), __popc(unsigned);
__device__ void __syncwarp();
template <typename A, typename B> __device__ decltype(A() + B()) min(A, B);
template <typename A, typename B> __device__ decltype(A() + B()) max(A, B);
template <typename T> __device__ T __shfl_sync(unsigned, T, int);
template <typename T> __device__ T __shfl_xor_sync(unsigned, T, int);
