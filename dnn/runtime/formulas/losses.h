// Elementwise losses with their slopes. Needs elementary.h.
#pragma once

// Mirrored about zero, so that a confident, correct logit subtracts no two large numbers.
template <class T>
DNN_FORMULA void sigmoid_loss(T logit, T target, T& loss, T& slope) {
  const T odds = exp_of_negative(-magnitude(logit));
  const T doubt = odds / (odds + 1.0f);
  const T miss = logit > 0.0f ? 1.0f - target : target;
  loss = magnitude(logit) * miss + log1p_of_fraction(odds);
  slope = logit > 0.0f ? miss - doubt : doubt - miss;
}
