// The CRC-32 of zlib, by carry-less multiplication, which is several times faster than its tables.
#include "bindings.h"

#if defined(__x86_64__)
#include <wmmintrin.h>
#endif

namespace dnn {
namespace {

#if defined(__x86_64__)

using Byte = unsigned char;

std::uint32_t bit_by_bit(std::uint32_t remainder, const Byte* data, Index size) {
  for (Index i = 0; i < size; ++i) {
    remainder ^= data[i];
    for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0xEDB88320u;
  }
  return remainder;
}

// Folds each 64 bytes onto the next 64, which keeps the message's remainder.
__attribute__((target("pclmul"))) std::uint32_t folded(std::uint32_t remainder, const Byte* data,
                                                       Index size) {
  if (size < 64) return bit_by_bit(remainder, data, size);
  // x^480 and x^544 modulo the polynomial, with their bits reversed.
  const __m128i powers = _mm_set_epi64x(0x1C6E41596, 0x154442BD4);
  const __m128i* next = reinterpret_cast<const __m128i*>(data);
  __m128i parts[4];
  for (__m128i& part : parts) part = _mm_loadu_si128(next++);
  parts[0] ^= _mm_cvtsi32_si128(int(remainder));
  for (size -= 64; size >= 64; size -= 64) {
    for (__m128i& part : parts) {
      part = _mm_clmulepi64_si128(part, powers, 0x00) ^ _mm_clmulepi64_si128(part, powers, 0x11) ^
             _mm_loadu_si128(next++);
    }
  }
  remainder = bit_by_bit(0, reinterpret_cast<const Byte*>(parts), 64);
  return bit_by_bit(remainder, reinterpret_cast<const Byte*>(next), size);
}

#endif

// Returns None where the processor lacks the instruction.
PyObject* crc32([[maybe_unused]] Arguments args) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("pclmul")) {
    const auto start = std::uint32_t(to_integer(args[1], "start", 0, UINT32_MAX));
    Py_buffer view;
    if (PyObject_GetBuffer(args[0], &view, PyBUF_SIMPLE) != 0) throw PythonError();
    const std::uint32_t remainder =
        compute(view.len / 4.0, folded, ~start, static_cast<const Byte*>(view.buf), view.len);
    PyBuffer_Release(&view);
    return PyLong_FromUnsignedLong(~remainder);
  }
#endif
  return Py_NewRef(Py_None);
}

}  // namespace

std::vector<Binding> checksum_bindings() { return {{"crc32", 2, crc32}}; }

}  // namespace dnn
