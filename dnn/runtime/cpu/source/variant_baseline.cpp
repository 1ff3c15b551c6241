// The kernels for any processor: SSE2 on x86-64, NEON on aarch64.
#include "variant_prelude.h"

namespace dnn::baseline {
constexpr int kLanes = 4;
#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif
#include "variant.h"
}  // namespace dnn::baseline
