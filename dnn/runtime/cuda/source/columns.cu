// Sums down the columns of a table, and batch normalisation.
//
// A sum takes two launches. The first leaves `parts` rows of partial sums, and the second adds them
// up. The order depends on the shape alone, so results repeat bit for bit.

// A block takes up to 32 neighbouring columns, and spreads its remaining threads over the rows.
template <class Term, class Store>
DEVICE void sum_columns(Index rows, Index channels, Index parts, Term term, Store store) {
  const int width = int(least(channels, 32)), height = BLOCK / width;
  const int line = threadIdx.x / width;
  const Index tiles = (channels + width - 1) / width;
  for (Index task = blockIdx.x; task < tiles * parts; task += gridDim.x) {
    const Index part = task / tiles, c = task % tiles * width + threadIdx.x % width;
    Pair sum{0, 0};
    if (line < height && c < channels) {
      for (Index row = part * height + line; row < rows; row += parts * height) {
        sum = Add()(sum, term(row * channels + c, c));
      }
    }
    sum = across_threads(sum, line, height, width, Add());
    if (line == 0 && c < channels) store(part * channels + c, sum);
  }
}

template <class Term>
DEVICE void first_stage(double* partial, Index rows, Index channels, Index parts, Term term) {
  sum_columns(rows, channels, parts, term, [=](Index i, Pair sum) {
    partial[2 * i] = sum.first;
    partial[2 * i + 1] = sum.second;
  });
}

template <class Store>
DEVICE void second_stage(const double* partial, Index channels, Index parts, Store store) {
  const auto term = [=](Index i, Index) { return Pair{partial[2 * i], partial[2 * i + 1]}; };
  sum_columns(parts, channels, 1, term, store);
}

KERNEL total_parts(double* partial, Index rows, Index channels, Index parts, const float* x) {
  first_stage(partial, rows, channels, parts, [=](Index i, Index) { return Pair{x[i], 0}; });
}

KERNEL total_finish(const double* partial, Index channels, Index parts, float* total) {
  second_stage(partial, channels, parts, [=](Index c, Pair sum) { total[c] = float(sum.first); });
}

// Deviations from the first row, so that a large mean cancels nothing.
KERNEL moments_parts(double* partial, Index rows, Index channels, Index parts, const float* x) {
  first_stage(partial, rows, channels, parts, [=](Index i, Index c) {
    const double deviation = x[i] - x[c];
    return Pair{deviation, deviation * deviation};
  });
}

KERNEL moments_finish(const double* partial, Index channels, Index parts, const float* x,
                      Index rows, float* mean, float* variance) {
  second_stage(partial, channels, parts, [=](Index c, Pair sum) {
    const double shift = sum.first / rows, spread = sum.second / rows - shift * shift;
    mean[c] = rows ? float(x[c] + shift) : not_a_number();
    variance[c] = float(spread < 0 ? 0 : spread);
  });
}

DEVICE float inverse_deviation(float variance, float epsilon) {
  return 1.0f / square_root(variance + epsilon);
}

// `gamma`, `beta` and `addend` may be null. Given `dy`, the result is instead the gradient before
// the activation.
KERNEL batch_norm(const float* x, const float* mean, const float* variance, const float* gamma,
                  const float* beta, const float* addend, const float* dy, float* y, Index size,
                  Index channels, float epsilon, int kind, float slope) {
  const Activation activation{Activation::Kind(kind), slope};
  GRID_LOOP(i, size) {
    const Index c = i % channels;
    const float scale = (gamma ? gamma[c] : 1.0f) * inverse_deviation(variance[c], epsilon);
    float z = (x[i] - mean[c]) * scale + (beta ? beta[c] : 0.0f);
    if (addend) z += addend[i];
    y[i] = dy ? activated_backward_from_input(z, dy[i], activation) : activated(z, activation);
  }
}

KERNEL batch_norm_parts(double* partial, Index rows, Index channels, Index parts, const float* x,
                        const float* mean, const float* dy) {
  first_stage(partial, rows, channels, parts,
              [=](Index i, Index c) { return Pair{dy[i], dy[i] * (x[i] - mean[c])}; });
}

KERNEL batch_norm_finish(const double* partial, Index channels, Index parts, const float* variance,
                         float epsilon, Index rows, float* dgamma, float* dbeta) {
  second_stage(partial, channels, parts, [=](Index c, Pair sum) {
    dbeta[c] = float(sum.first);
    dgamma[c] = rows ? float(sum.second * inverse_deviation(variance[c], epsilon)) : 0.0f;
  });
}

// `share` is 1 / rows if the statistics came from the batch, and otherwise 0.
KERNEL batch_norm_backward(const float* x, const float* mean, const float* variance,
                           const float* gamma, const float* dy, const float* dgamma,
                           const float* dbeta, float* dx, Index size, Index channels,
                           float epsilon, float share) {
  GRID_LOOP(i, size) {
    const Index c = i % channels;
    const float inverse = inverse_deviation(variance[c], epsilon);
    float slope = dy[i];
    if (share != 0) slope -= (dbeta[c] + (x[i] - mean[c]) * inverse * dgamma[c]) * share;
    dx[i] = slope * ((gamma ? gamma[c] : 1.0f) * inverse);
  }
}
