// Exponentials and logarithms, accurate to a few units in the last place.
//
// Every header in this folder is written for a type T that is a float or a vector of floats, and
// includes nothing, so that a GPU compiler can read it too. Whoever includes one first defines
// DNN_FORMULA (the function qualifiers) and, for T, square_root, as_bits and as_float.
#pragma once

template <class T>
DNN_FORMULA T constant(float value) {
  return value - T{};
}

template <class T>
DNN_FORMULA T magnitude(T x) {
  return as_float(as_bits(x) & 0x7FFFFFFFu);
}

// Splits exp(x) into power * (1 + excess), where power is a power of two, for x <= 0.
template <class T>
DNN_FORMULA void split_exp(T x, T& power, T& excess) {
  // From here down the exponent field of `power` is zero, which makes the result exactly 0.
  x = x < -88.0f ? constant<T>(-88.0f) : x;
  // Adding 1.5 * 2^23 + 127 rounds to an integer, and leaves its exponent field in the low bits.
  const T rounded = x * 1.44269504f + 12583039.0f;
  const T n = rounded - 12583039.0f;
  const T r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts
  // Fitted to a relative error of 2e-8 in `excess`, which is below that of its rounding.
  T series = r * 0.00138825143f + 0.00836655777f;
  series = series * r + 0.0416672006f;
  series = series * r + 0.166665435f;
  series = series * r + 0.49999997f;
  excess = series * (r * r) + r;
  power = as_float(as_bits(rounded) << 23);
}

// exp(x) for x <= 0.
template <class T>
DNN_FORMULA T exp_of_negative(T x) {
  T power, excess;
  split_exp(x, power, excess);
  return power * excess + power;
}

// exp(x) - 1 for x <= 0.
template <class T>
DNN_FORMULA T expm1_of_negative(T x) {
  T power, excess;
  split_exp(x, power, excess);
  return power * excess + (power - 1.0f);
}

// log(1 + x) for 0 <= x <= 1, as the series of 2 * atanh(x / (2 + x)).
template <class T>
DNN_FORMULA T log1p_of_fraction(T x) {
  const T s = x / (x + 2.0f);
  const T square = s * s;
  T series = square * (2.0f / 13) + 2.0f / 11;
  series = series * square + 2.0f / 9;
  series = series * square + 2.0f / 7;
  series = series * square + 2.0f / 5;
  series = series * square + 2.0f / 3;
  return (series * square + 2.0f) * s;
}
