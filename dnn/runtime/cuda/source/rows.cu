// Kernels that work by rows: softmax, attention's weights, layer normalisation and embeddings.

// A thread's part of a row, which `width` threads share. That is a power of two.
struct RowShare {
  Index row, at, end;
  int lane, width;

  // Every thread of the block must call these two.
  template <class Term, class Combine>
  __device__ Pair reduce(Pair start, Term term, Combine combine) const {
    for (Index j = lane; j < end; j += width) start = combine(start, term(j));
    return across_threads(start, lane, width, 1, combine);
  }

  template <class Term>
  __device__ Pair sum(Term term) const {
    return reduce(Pair{0, 0}, term, Add());
  }
};

// Threads beyond the last row get an empty share, since they must still reach every barrier.
template <class Body>
DEVICE void for_rows(Index rows, Index size, int width, Body body) {
  const int height = BLOCK / width;
  for (Index top = Index(blockIdx.x) * height; top < rows; top += Index(gridDim.x) * height) {
    const Index row = top + threadIdx.x / width;
    body(RowShare{row, row * size, row < rows ? size : 0, int(threadIdx.x % width), width});
  }
}

// The softmax of the columns that pass `seen`, and zero for the others. `y` may be `x`.
template <class Seen>
DEVICE void softmax_row(RowShare r, const float* x, float* y, Seen seen) {
  const auto logit = [=](Index j) { return seen(j) ? x[r.at + j] : -infinity(); };
  const auto candidate = [=](Index j) { return Pair{logit(j), 0}; };
  const float peak = float(r.reduce(Pair{-infinity(), 0}, candidate, Larger()).first);
  const auto term = [=](Index j) { return seen(j) ? exp_of_negative(x[r.at + j] - peak) : 0.0f; };
  const float total = float(r.sum([=](Index j) { return Pair{term(j), 0}; }).first);
  for (Index j = r.lane; j < r.end; j += r.width) y[r.at + j] = seen(j) ? term(j) / total : 0.0f;
}

KERNEL softmax(const float* x, float* y, Index rows, Index size, int width) {
  const auto all = [](Index) { return true; };
  for_rows(rows, size, width, [=](RowShare r) { softmax_row(r, x, y, all); });
}

// Turns logits of (batch, heads, targets, sources) into weights. `mask` may be null.
KERNEL attention_weights(float* scores, const bool* mask, Index sample_step, Index head_step,
                         Index target_step, Index source_step, Index heads, Index targets,
                         Index behind, Index ahead, Index rows, Index sources, int width) {
  for_rows(rows, sources, width, [=](RowShare r) {
    Index sample = r.row;
    const Index target = peel(sample, targets), head = peel(sample, heads);
    const Index at = sample * sample_step + head * head_step + target * target_step;
    softmax_row(r, scores, scores, [=](Index j) {
      return j >= target - behind && j <= target + ahead && (!mask || mask[at + j * source_step]);
    });
  });
}

// Turns the gradients of the weights into those of q . k.
KERNEL attention_slopes(const float* weights, float* slopes, float scale, Index rows, Index sources,
                        int width) {
  for_rows(rows, sources, width, [=](RowShare r) {
    const auto product = [=](Index j) { return Pair{weights[r.at + j] * slopes[r.at + j], 0}; };
    const float expected = float(r.sum(product).first);
    for (Index i = r.at + r.lane; i < r.at + r.end; i += width) {
      slopes[i] = softmax_backward(weights[i], slopes[i], expected) * scale;
    }
  });
}

// Writes each row's mean and inverse deviation. Double precision has the range for any square.
KERNEL row_scales(const float* x, float* scales, float epsilon, bool centered, Index rows,
                  Index size, int width) {
  for_rows(rows, size, width, [=](RowShare r) {
    const double total = r.sum([=](Index j) { return Pair{x[r.at + j], 0}; }).first;
    const double mean = centered ? total / size : 0;
    const auto square = [=](Index j) {
      const double deviation = x[r.at + j] - mean;
      return Pair{deviation * deviation, 0};
    };
    const double variance = r.sum(square).first / size;
    if (r.lane > 0 || r.end == 0) return;
    scales[2 * r.row] = float(mean);
    scales[2 * r.row + 1] = float(1 / sqrt(variance + epsilon));
  });
}

DEVICE float standardized(const float* x, const float* scales, Index i, Index row) {
  return (x[i] - scales[2 * row]) * scales[2 * row + 1];
}

// `gamma` and `beta` may be null.
KERNEL layer_norm(const float* x, const float* scales, const float* gamma, const float* beta,
                  float* y, Index count, Index size) {
  GRID_LOOP(i, count) {
    Index row = i;
    const Index c = peel(row, size);
    y[i] = standardized(x, scales, i, row) * (gamma ? gamma[c] : 1.0f) + (beta ? beta[c] : 0.0f);
  }
}

KERNEL layer_norm_backward(const float* x, const float* scales, const float* gamma, const float* dy,
                           float* dx, bool centered, Index rows, Index size, int width) {
  for_rows(rows, size, width, [=](RowShare r) {
    const auto slope = [=](Index j) { return dy[r.at + j] * (gamma ? gamma[j] : 1.0f); };
    const auto unit = [=](Index j) { return standardized(x, scales, r.at + j, r.row); };
    const Pair sums = r.sum([=](Index j) { return Pair{slope(j), slope(j) * unit(j)}; });
    const float mean_slope = centered ? float(sums.first / size) : 0.0f;
    for (Index j = r.lane; j < r.end; j += width) {
      dx[r.at + j] = standardized_backward(unit(j), slope(j), mean_slope, float(sums.second / size),
                                           scales[2 * r.row + 1]);
    }
  });
}

KERNEL layer_norm_parts(double* partial, Index rows, Index channels, Index parts, const float* x,
                        const float* scales, const float* dy) {
  first_stage(partial, rows, channels, parts, [=](Index i, Index) {
    return Pair{dy[i] * standardized(x, scales, i, i / channels), dy[i]};
  });
}

KERNEL layer_norm_finish(const double* partial, Index channels, Index parts, float* dgamma,
                         float* dbeta) {
  second_stage(partial, channels, parts, [=](Index c, Pair sum) {
    dgamma[c] = float(sum.first);
    dbeta[c] = float(sum.second);
  });
}

KERNEL gather_rows(const float* table, const Index* indices, float* y, Index elements, Index count,
                   Index size) {
  GRID_LOOP(i, elements) {
    const Index row = indices[i / size];
    y[i] = row >= 0 && row < count ? table[row * size + i % size] : not_a_number();
  }
}

// `order` sorts the indices stably. Each element of the table finds its own run of them.
KERNEL scatter_rows(const float* dy, const Index* indices, const Index* order, float* table,
                    Index elements, Index given, Index size) {
  GRID_LOOP(i, elements) {
    Index row = i, low = 0;
    const Index c = peel(row, size);
    for (Index high = given; low < high;) {
      const Index middle = (low + high) / 2;
      indices[order[middle]] < row ? low = middle + 1 : high = middle;
    }
    float sum = 0;
    for (; low < given && indices[order[low]] == row; ++low) sum += dy[order[low] * size + c];
    table[i] = sum;
  }
}
