// Cross-entropies from logits, each with its slope.

// Of two (logit, class) pairs, the larger logit, or the earlier class in a tie.
struct Larger {
  __device__ Pair operator()(Pair a, Pair b) const {
    return b.first > a.first || (b.first == a.first && b.second < a.second) ? b : a;
  }
};

// `width` threads, a power of two, share a row. One of `labels` and `targets` is null.
//
// The largest logit's term of a softmax is exactly 1. Summing the rest apart from it keeps the
// digits of a tiny loss, and of a tiny slope.
KERNEL softmax_cross_entropy(const float* logits, const Index* labels, const float* targets,
                             float* losses, float* slopes, Index rows, Index classes, int width) {
  const int lane = threadIdx.x % width, height = BLOCK / width;
  for (Index top = Index(blockIdx.x) * height; top < rows; top += Index(gridDim.x) * height) {
    // Threads beyond the last row read nothing, but must still reach every barrier.
    const Index row = top + threadIdx.x / width, at = row * classes;
    const Index end = row < rows ? classes : 0;
    const Index label = labels && row < rows ? labels[row] : 0;
    const auto target = [=](Index j) { return labels ? float(j == label) : targets[at + j]; };

    float largest = -infinity();
    Index peak = 0;
    for (Index j = lane; j < end; j += width) {
      if (logits[at + j] > largest) largest = logits[at + j], peak = j;
    }
    const Pair best = across_threads(Pair{largest, double(peak)}, lane, width, 1, Larger());
    largest = float(best.first), peak = Index(best.second);

    float terms = 0, gaps = 0, others = 0;
    for (Index j = lane; j < end; j += width) {
      const float gap = largest - logits[at + j], weight = target(j);
      // At the peak the gap is zero, or else a NaN that must spread.
      terms += j == peak ? gap : exp_of_negative(-gap);
      // A class that is masked with a logit of -inf costs nothing while its target is zero.
      if (weight != 0) gaps += weight * gap;
      if (j != peak) others += weight;
    }
    const Pair sums = across_threads(Pair{terms, others}, lane, width, 1, Add());
    gaps = float(across_threads(Pair{gaps, 0}, lane, width, 1, Add()).first);
    if (row >= rows) continue;

    const float rest = label < 0 || label >= classes ? not_a_number() : float(sums.first);
    const float other_mass = float(sums.second), mass = other_mass + target(peak);
    const float scale = mass / (1 + rest);
    for (Index j = lane; j < end; j += width) {
      slopes[at + j] = j == peak ? other_mass - rest * scale
                                 : exp_of_negative(logits[at + j] - largest) * scale - target(j);
    }
    if (lane == 0) losses[row] = gaps + mass * log1pf(rest);
  }
}

KERNEL sigmoid_cross_entropy(const float* logits, const float* targets, float* losses,
                             float* slopes, Index size) {
  GRID_LOOP(i, size) sigmoid_loss(logits[i], targets[i], losses[i], slopes[i]);
}
