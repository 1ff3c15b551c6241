// Cross-entropies from logits, each with its slope.
#pragma once

// The largest logit's term of a softmax is exactly 1. Summing the rest apart from it keeps the
// digits of a tiny loss, and of a tiny slope.
struct SoftmaxRow {
  Index peak;
  float rest;
};

// The first position that holds `value`, or 0 if none does.
DNN_INLINE Index position_of(float value, const float* x, Index size) {
  Index j = 0;
  while (j + 2 * kLanes <= size &&
         !any_lane((load(x + j) == value) | (load(x + j + kLanes) == value))) {
    j += 2 * kLanes;
  }
  while (j < size && x[j] != value) ++j;
  return j < size ? j : 0;
}

// Writes exp(logit - largest logit) to `terms`.
DNN_INLINE SoftmaxRow softmax_terms(const float* logits, Index classes, float* terms) {
  const float largest = largest_in(logits, classes);
  const Index peak = position_of(largest, logits, classes);
  Vector rest{};
  for_vectors({0, classes}, [=, &rest](Index j, auto lanes) {
    prefetch(logits + j, classes);  // The next row arrives while this one is computed.
    const Vector term = exp_of_negative(load(logits + j, lanes) - largest);
    stream(terms + j, term, lanes);
    const Mask is_peak = lane_numbers() == std::uint32_t(peak - j);
    rest += is_peak ? Vector{} : keep_lanes(term, lanes);
  });
  // The last term is zero unless the largest logit is not finite, and then it spreads the NaN.
  return {peak, sum_lanes(rest) + (largest - largest)};
}

float loss_for_label(const float* logits, Index classes, Index label, float* slope) {
  const SoftmaxRow row = softmax_terms(logits, classes, slope);
  const float scale = 1 / (1 + row.rest);
  const float at_label = label == row.peak ? -row.rest * scale : slope[label] * scale - 1;
  for_vectors({0, classes}, [=](Index j, auto lanes) {
    store(slope + j, load(slope + j, lanes) * scale, lanes);
  });
  slope[label] = at_label;
  return (logits[row.peak] - logits[label]) + std::log1p(row.rest);
}

float loss_for_targets(const float* logits, Index classes, const float* targets, float* slope) {
  const SoftmaxRow row = softmax_terms(logits, classes, slope);
  const float largest = logits[row.peak];
  Vector gaps{}, others{};
  for_vectors({0, classes}, [=, &gaps, &others](Index j, auto lanes) {
    const Vector target = load(targets + j, lanes);
    // A class that is masked with a logit of -inf costs nothing while its target is zero.
    gaps += target == 0.0f ? Vector{} : target * (largest - load(logits + j, lanes));
    others += lane_numbers() == std::uint32_t(row.peak - j) ? Vector{} : target;
  });
  const float other_mass = sum_lanes(others), mass = other_mass + targets[row.peak];
  const float scale = mass / (1 + row.rest);
  for_vectors({0, classes}, [=](Index j, auto lanes) {
    store(slope + j, load(slope + j, lanes) * scale - load(targets + j, lanes), lanes);
  });
  slope[row.peak] = other_mass - row.rest * scale;
  return sum_lanes(gaps) + mass * std::log1p(row.rest);
}

void softmax_cross_entropy(const SoftmaxLoss& p) {
  const Index classes = p.table.channels;
  parallel_ranges(p.table.rows, 1, 8.0 * p.table.size(), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index at = row * classes;
      p.losses[row] = p.labels
                          ? loss_for_label(p.logits + at, classes, p.labels[row], p.slope + at)
                          : loss_for_targets(p.logits + at, classes, p.targets + at, p.slope + at);
    }
  });
}

void sigmoid_cross_entropy(Index size, const float* logits, const float* targets, float* losses,
                           float* slopes) {
  parallel_vectors(size, 8.0 * size, [=](Index i, auto lanes) {
    Vector loss, slope;
    sigmoid_loss(load(logits + i, lanes), load(targets + i, lanes), loss, slope);
    store(losses + i, loss, lanes);
    store(slopes + i, slope, lanes);
  });
}
