// Activations and their gradients. Needs choices.h and elementary.h.
#pragma once

// Comparisons with NaN are false, so this order of the branches passes NaN on.
template <class T>
DNN_FORMULA T relu(T x) {
  return T{} > x ? T{} : x;
}

template <class T>
DNN_FORMULA T relu_backward(T y, T dy) {
  return y > 0.0f ? dy : T{};
}

template <class T>
DNN_FORMULA T hyperbolic_tangent(T x) {
  const T e = expm1_of_negative(magnitude(x) * -2.0f);
  const T size = magnitude(e / (e + 2.0f));
  return as_float(as_bits(size) | (as_bits(x) & 0x80000000u));
}

template <class T>
DNN_FORMULA T hyperbolic_tangent_backward(T y, T dy) {
  return dy * (1.0f - y * y);
}

template <class T>
DNN_FORMULA T sigmoid(T x) {
  const T odds = exp_of_negative(-magnitude(x));
  return (x > 0.0f ? constant<T>(1.0f) : odds) / (odds + 1.0f);
}

// The standard normal distribution function. `bell` is set to exp(-x^2 / 2).
//
// The tail is `bell` times a polynomial in t, fitted to a relative error of 1.5e-7 up to |x| = 14.
template <class T>
DNN_FORMULA T normal_cdf(T x, T& bell) {
  bell = exp_of_negative(x * x * -0.5f);
  const T t = 1.0f / (magnitude(x) * 0.3f + 1.0f);
  T series = t * 0.0356780803f - 0.157216816f;
  series = series * t + 0.206377122f;
  series = series * t - 0.0537053559f;
  series = series * t + 0.128573109f;
  series = series * t + 0.0999100123f;
  series = series * t + 0.120754514f;
  series = series * t + 0.119629262f;
  const T tail = series * t * bell;
  return x > 0.0f ? 1.0f - tail : tail;
}

template <class T>
DNN_FORMULA T activated(T x, Activation activation) {
  T bell;
  switch (activation.kind) {
    case Activation::relu:
      return relu(x);
    case Activation::relu6:
      return x > 6.0f ? constant<T>(6.0f) : relu(x);
    case Activation::leaky_relu:
      return x < 0.0f ? x * activation.slope : x;
    case Activation::elu:
      return x > 0.0f ? x : expm1_of_negative(-magnitude(x));
    case Activation::tanh:
      return hyperbolic_tangent(x);
    case Activation::gelu:
      return x * normal_cdf(x, bell);
    case Activation::silu:
      return x * sigmoid(x);
    default:
      return x;
  }
}

// Whether the gradient is found from the input, because the output does not determine it.
DNN_FORMULA bool keeps_input(Activation activation) { return activation.kind >= Activation::gelu; }

// `kept` is the input if `keeps_input`, and otherwise the output.
template <class T>
DNN_FORMULA T activated_backward(T kept, T dy, Activation activation) {
  T gate, bell;
  switch (activation.kind) {
    case Activation::relu:
      return relu_backward(kept, dy);
    case Activation::relu6:
      return kept < 6.0f ? relu_backward(kept, dy) : T{};
    case Activation::leaky_relu:
      return kept < 0.0f ? dy * activation.slope : dy;
    case Activation::elu:
      return kept > 0.0f ? dy : dy * (kept + 1.0f);
    case Activation::tanh:
      return hyperbolic_tangent_backward(kept, dy);
    case Activation::gelu:
      gate = normal_cdf(kept, bell);
      return dy * (gate + kept * bell * 0.398942280f);
    case Activation::silu:
      gate = sigmoid(kept);
      return dy * gate * (kept * (1.0f - gate) + 1.0f);
    default:
      return dy;
  }
}

template <class T>
DNN_FORMULA T activated_backward_from_input(T x, T dy, Activation activation) {
  return activated_backward(keeps_input(activation) ? x : activated(x, activation), dy, activation);
}
