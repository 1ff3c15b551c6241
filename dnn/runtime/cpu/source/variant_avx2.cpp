// The kernels for x86-64 processors with AVX2 and FMA.
#include "variant_prelude.h"

#if defined(__x86_64__)

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

namespace dnn::avx2 {
constexpr int kLanes = 8;
constexpr int kRegisters = 16;
#include "variant.h"
}  // namespace dnn::avx2

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
