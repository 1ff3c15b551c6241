// Elementary functions over their whole domains, with NumPy's results at the edges. They take a
// denormal number for zero. Needs elementary.h.
#pragma once

template <class T>
DNN_FORMULA T infinity() {
  return as_float(as_bits(T{}) | 0x7F800000u);
}

// Both pass NaN on from either side.
template <class T>
DNN_FORMULA T maximum(T a, T b) {
  return a != a ? a : a > b ? a : b;
}

template <class T>
DNN_FORMULA T minimum(T a, T b) {
  return a != a ? a : a < b ? a : b;
}

template <class T>
DNN_FORMULA T sign(T x) {
  return x > 0.0f ? constant<T>(1.0f) : x < 0.0f ? constant<T>(-1.0f) : magnitude(x);
}

template <class T>
DNN_FORMULA T round_down(T x) {
  // From 2^23 on every float is an integer, so adding that rounds to one.
  const T size = magnitude(x);
  const T rounded = size < 8388608.0f ? (size + 8388608.0f) - 8388608.0f : size;
  const T nearest = as_float(as_bits(rounded) | (as_bits(x) & 0x80000000u));
  return nearest > x ? nearest - 1.0f : nearest;
}

// exp(x) - less, where `less` is 0 or 1.
template <class T>
DNN_FORMULA T exp_minus(T x, float less) {
  T power, excess;
  split_exp(x > 89.0f ? constant<T>(89.0f) : x, power, excess);
  // The power of two overflows before the result does, so a large result is found at half its size.
  const T half = as_float(as_bits(power) - 0x00800000u);
  power = x > 64.0f ? half : power;
  const T result = power * excess + (power - less);
  return x > 64.0f ? result + result : result;
}

template <class T>
DNN_FORMULA T exponential(T x) {
  return exp_minus(x, 0.0f);
}

template <class T>
DNN_FORMULA T exponential_minus_one(T x) {
  return x == 0.0f ? x : exp_minus(x, 1.0f);
}

template <class T>
DNN_FORMULA T logarithm(T x) {
  // x = 2^n * m, with m from sqrt(1/2), whose bits are 0x3F3504F3, to sqrt(2).
  const auto shifted = as_bits(x) + (0x3F800000u - 0x3F3504F3u);
  const T n = as_float((shifted >> 23) | 0x4B000000u) - (8388608.0f + 127.0f);
  const T m = as_float((shifted & 0x007FFFFFu) + 0x3F3504F3u);
  const T result = n * 0.693359375f + (log1p_of_fraction(m - 1.0f) - n * 2.12194440e-4f);
  const T edge = x == 0.0f ? -infinity<T>() : as_float(as_bits(x) | 0x7FC00000u);
  return x == infinity<T>() ? x : x > 0.0f ? result : edge;
}

template <class T>
DNN_FORMULA T logarithm_of_one_plus(T x) {
  const T sum = x + 1.0f;
  // What the sum lost in rounding, times the logarithm's slope. It is NaN at -1 and at infinity.
  const T correction = (x - (sum - 1.0f)) / sum;
  return sum == 1.0f ? x : logarithm(sum) + (correction == correction ? correction : T{});
}

template <class T>
DNN_FORMULA T softplus(T x) {
  return (x > 0.0f ? x : T{}) + log1p_of_fraction(exp_of_negative(-magnitude(x)));
}

// Up to here the products with the first three parts of pi / 2 are exact.
constexpr float kMaxReducedAngle = 6000.0f;

// sin(x + quarters * pi / 2), for |x| <= kMaxReducedAngle.
template <class T>
DNN_FORMULA T shifted_sine(T x, unsigned quarters) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const T rounded = x * 0.636619772f + 12582912.0f;
  const T n = rounded - 12582912.0f;
  T r = (x - n * 1.5703125f) - n * 4.837512969970703125e-4f;
  r = (r - n * 7.54953362047672271728515625e-8f) - n * 2.56334407e-12f;
  const T square = r * r;
  T odd = square * (1.0f / 362880) - 1.0f / 5040;
  odd = odd * square + 1.0f / 120;
  odd = odd * square - 1.0f / 6;
  T even = square * (-1.0f / 3628800) + 1.0f / 40320;
  even = even * square - 1.0f / 720;
  even = even * square + 1.0f / 24;
  even = even * square - 0.5f;
  const auto quadrant = as_bits(rounded) + quarters;
  const T value = (quadrant & 1u) != 0u ? even * square + 1.0f : (odd * square + 1.0f) * r;
  return as_float(as_bits(value) ^ ((quadrant & 2u) << 30));
}
