// Optimizer updates for one weight. See elementary.h for what the includer defines.
#pragma once

// Whether x, or else its square, is a finite float.
template <class T>
DNN_FORMULA auto is_finite(T x, bool squared) {
  return magnitude(x) <= (squared ? 1.8446743e19f : 3.4028235e38f);
}

// The rates are 1 - beta, which the caller works out in double precision.
template <class T>
DNN_FORMULA void adam_moments(T grad, T& m, T& v, float rate_1, float rate_2) {
  m += (grad - m) * rate_1;
  v += (grad * grad - v) * rate_2;
}

// AMSGrad's running maximum. A NaN in either argument is kept.
template <class T>
DNN_FORMULA T adam_peak(T v_hat, T v) {
  const T larger = v_hat > v ? v_hat : v;
  return v_hat == v_hat ? larger : v_hat;
}

template <class T>
DNN_FORMULA T adam_step(T weight, T m, T v, float alpha, float epsilon) {
  return weight - m * alpha / (square_root(v) + epsilon);
}

template <class T>
DNN_FORMULA T sgd_step(T weight, T grad, float rate) {
  return weight - grad * rate;
}

template <class T>
DNN_FORMULA T momentum_step(T weight, T grad, T& velocity, float rate, float momentum,
                            bool nesterov) {
  velocity = velocity * momentum - grad * rate;
  return weight + (nesterov ? velocity * momentum - grad * rate : velocity);
}
