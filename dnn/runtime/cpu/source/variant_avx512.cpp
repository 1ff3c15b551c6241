// The kernels for x86-64 processors with AVX-512.
#include "variant_prelude.h"

#if defined(__x86_64__)

#include <immintrin.h>
#define DNN_MASKED_MOVES

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512vl,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512dq,avx512vl,fma")
#endif

namespace dnn::avx512 {
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
#include "variant.h"
}  // namespace dnn::avx512

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
