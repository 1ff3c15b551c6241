// Arithmetic on sizes and ranges.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <new>

namespace dnn {

using Index = std::ptrdiff_t;

inline Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
inline Index round_up(Index a, Index multiple) { return divide_up(a, multiple) * multiple; }

// The size of something about to be allocated, which a caller's arguments could make overflow.
inline Index checked_product(std::initializer_list<Index> factors) {
  Index product = 1;
  for (Index factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product)) throw std::bad_alloc();
  }
  return product;
}

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
};

// One of `parts` nearly equal pieces of [0, count), cut at multiples of `step`.
inline Range piece(Index count, Index part, Index parts, Index step = 1) {
  const Index steps = divide_up(count, step);
  const Index begin = steps * part / parts * step, end = steps * (part + 1) / parts * step;
  return {begin < count ? begin : count, end < count ? end : count};
}

inline Range piece(Range whole, Index part, Index parts) {
  const Range own = piece(whole.size(), part, parts);
  return {whole.begin + own.begin, whole.begin + own.end};
}

}  // namespace dnn
