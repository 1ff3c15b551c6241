// Kernels that take one row of a table at a time: layer normalisation, softmax and embeddings.
#pragma once

// Combines the lanes as a tree, which takes less time than a chain.
template <class Combine>
DNN_INLINE float across_lanes(Vector x, const Combine& combine) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  std::memcpy(quads, &x, sizeof x);
  DNN_UNROLL for (int half = kLanes / 8; half > 0; half /= 2) {
    DNN_UNROLL for (int i = 0; i < half; ++i) quads[i] = combine(quads[i], quads[i + half]);
  }
  return combine(combine(quads[0][0], quads[0][2]), combine(quads[0][1], quads[0][3]));
}

struct Plus {
  template <class T>
  DNN_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

// Ignores a NaN in `b`.
struct Larger {
  template <class T>
  DNN_INLINE T operator()(T a, T b) const {
    return b > a ? b : a;
  }
};

// The sum of term(j, lanes) over a row. A long row is added up in stretches, to keep its digits.
template <class Term>
__attribute__((flatten)) DNN_INLINE float row_sum(Index size, const Term term) {
  constexpr Index kStretch = 128 * kLanes;
  Vector total{};
  for (Index j = 0; j < size;) {
    const Index end = std::min(size, j + kStretch);
    Vector even{}, odd{};
    for (; j + 2 * kLanes <= end; j += 2 * kLanes) {
      even += term(j, Whole{});
      odd += term(j + kLanes, Whole{});
    }
    for_vectors({j, end}, [&](Index i, auto lanes) { even += keep_lanes(term(i, lanes), lanes); });
    total += even + odd;
    j = end;
  }
  return across_lanes(total, Plus());
}

// Ignores a NaN, unless it comes first.
DNN_INLINE float largest_in(const float* x, Index size) {
  if (size < kLanes) return *std::max_element(x, x + size);
  Vector even = broadcast(x[0]), odd = Larger()(even, load(x + size - kLanes));
  Index j = 0;
  for (; j + 2 * kLanes <= size; j += 2 * kLanes) {
    even = Larger()(even, load(x + j)), odd = Larger()(odd, load(x + j + kLanes));
  }
  if (j + kLanes <= size) even = Larger()(even, load(x + j));
  return across_lanes(Larger()(even, odd), Larger());
}

struct RowScale {
  float mean, inverse_deviation;

  DNN_INLINE Vector standardized(Vector x) const { return (x - mean) * inverse_deviation; }
};

// For a row whose squares overflow float32.
__attribute__((noinline)) RowScale wide_row_scale(const RowNormalization& p, const float* x) {
  const Index size = p.table.channels;
  const double mean = p.centered ? std::accumulate(x, x + size, 0.0) / size : 0;
  double squares = 0;
  for (Index j = 0; j < size; ++j) squares += (x[j] - mean) * (x[j] - mean);
  return {float(mean), float(1 / std::sqrt(squares / size + p.epsilon))};
}

DNN_INLINE RowScale row_scale(const RowNormalization& p, const float* x) {
  const Index size = p.table.channels;
  const auto value = [=](Index j, auto lanes) { return load(x + j, lanes); };
  const float mean = p.centered ? row_sum(size, value) / size : 0;
  const float squares = row_sum(size, [=](Index j, auto lanes) {
    const Vector deviation = load(x + j, lanes) - mean;
    return deviation * deviation;
  });
  if (!(squares <= std::numeric_limits<float>::max())) return wide_row_scale(p, x);
  return {mean, 1 / __builtin_sqrtf(squares / size + p.epsilon)};
}

// Calls body(row, scale). The scales of several rows come first, so that their latencies overlap.
template <class Body>
DNN_INLINE void for_scaled_rows(const RowNormalization& p, Range rows, const Body& body) {
  constexpr Index kAhead = 4;
  for (Index top = rows.begin; top < rows.end; top += kAhead) {
    const Index count = std::min(kAhead, rows.end - top);
    RowScale scales[kAhead];
    for (Index i = 0; i < count; ++i) scales[i] = row_scale(p, p.x + (top + i) * p.table.channels);
    for (Index i = 0; i < count; ++i) body(top + i, scales[i]);
  }
}

void layer_norm(const RowNormalization& p, const float* beta, float* y) {
  const Index size = p.table.channels;
  parallel_ranges(p.table.rows, 1, 2.0 * p.table.size(), [&](Range rows) {
    for_scaled_rows(p, rows, [&](Index row, RowScale scale) {
      const float *x = p.x + row * size, *gamma = p.gamma;
      for_vectors({0, size}, [=, to = y + row * size](Index j, auto lanes) {
        Vector z = scale.standardized(load(x + j, lanes));
        if (gamma) z *= load(gamma + j, lanes);
        stream(to + j, beta ? z + load(beta + j, lanes) : z, lanes);
      });
    });
  });
}

// Adds one row's share of dgamma and dbeta to `sums`, and writes its dx unless that is null.
DNN_INLINE void layer_norm_row_backward(const RowNormalization& p, RowScale scale, const float* x,
                                        const float* dy, float* dx, SumPair<float> sums) {
  const Index size = p.table.channels;
  const auto slope = [=, gamma = p.gamma](Index j, auto lanes) {
    return gamma ? load(dy + j, lanes) * load(gamma + j, lanes) : load(dy + j, lanes);
  };
  const auto unit = [=](Index j, auto lanes) { return scale.standardized(load(x + j, lanes)); };
  const auto product = [=](Index j, auto lanes) { return slope(j, lanes) * unit(j, lanes); };
  const float mean_slope = dx && p.centered ? row_sum(size, slope) / size : 0;
  const float mean_product = dx ? row_sum(size, product) / size : 0;
  for_vectors({0, size}, [=](Index j, auto lanes) {
    const Vector given = load(dy + j, lanes), z = unit(j, lanes), dz = slope(j, lanes);
    add_to(sums.first + j, given * z);
    add_to(sums.second + j, given);
    if (!dx) return;
    const float inverse = scale.inverse_deviation;
    stream(dx + j, standardized_backward(z, dz, mean_slope, mean_product, inverse), lanes);
  });
}

void layer_norm_backward(const RowNormalization& p, const float* dy, float* dx, float* dgamma,
                         float* dbeta) {
  const Index size = p.table.channels;
  const Lines lines(p.table, size);
  const ChannelSums sums(lines, [&](Range rows, SumPair<float> block, SumPair<double> totals) {
    for_scaled_rows(p, rows, [&](Index row, RowScale scale) {
      const Index at = row * size;
      layer_norm_row_backward(p, scale, p.x + at, dy + at, dx ? dx + at : nullptr, block);
    });
    add_to(totals.first, block.first, size);
    add_to(totals.second, block.second, size);
  });
  for (Index c = 0; c < size; ++c) {
    dgamma[c] = float(sums.first(c));
    dbeta[c] = float(sums.second(c));
  }
}

DNN_INLINE void scale_row(float* row, Index size, float factor) {
  for_vectors({0, size}, [=](Index j, auto lanes) {
    store(row + j, load(row + j, lanes) * factor, lanes);
  });
}

void softmax(Table table, const float* logits, float* probabilities) {
  const Index size = table.channels;
  parallel_ranges(table.rows, 1, 6.0 * table.size(), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float* x = logits + row * size;
      float* y = probabilities + row * size;
      const float peak = largest_in(x, size);
      const float total = row_sum(size, [=](Index j, auto lanes) {
        const Vector term = exp_of_negative(load(x + j, lanes) - peak);
        stream(y + j, term, lanes);
        return term;
      });
      for_vectors({0, size}, [=](Index j, auto lanes) {
        store(y + j, load(y + j, lanes) / total, lanes);
      });
    }
  });
}

void gather_rows(Table result, const Index* indices, const float* table, float* y) {
  const Index size = result.channels;
  parallel_ranges(result.rows, 1, result.size(), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      std::memcpy(y + row * size, table + indices[row] * size, size * sizeof(float));
    }
  });
}

// Each task owns some rows of the table and reads all the indices, so every sum is in their order.
void scatter_rows(Table given, const Index* indices, const float* dy, Index count, float* table) {
  const Index size = given.channels;
  const int threads = threads_for(double(count) * size + given.size());
  parallel_tasks(threads, threads, [&](Index task, int) {
    const Range own = piece(count, task, threads);
    std::fill_n(table + own.begin * size, own.size() * size, 0.0f);
    for (Index row = 0; row < given.rows; ++row) {
      if (indices[row] < own.begin || indices[row] >= own.end) continue;
      float* to = table + indices[row] * size;
      for_vectors({0, size}, [=, from = dy + row * size](Index j, auto lanes) {
        store(to + j, load(to + j, lanes) + load(from + j, lanes), lanes);
      });
    }
  });
}
