// Layer normalisation and the softmax's gradient, given the sums over a row.
#pragma once

// `unit` is an element after standardisation, and `slope` its gradient. The two means are those of
// slope, if the row was centred, and of slope * unit.
template <class T>
DNN_FORMULA T standardized_backward(T unit, T slope, float mean_slope, float mean_product,
                                    float inverse_deviation) {
  return (slope - mean_slope - unit * mean_product) * inverse_deviation;
}

// `expected` is the sum of y * dy over the row.
template <class T>
DNN_FORMULA T softmax_backward(T y, T dy, T expected) {
  return y * (dy - expected);
}
