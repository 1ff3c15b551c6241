// Reductions of one float32 tile. A tile is short enough to be summed in float32.
#pragma once

template <Fold Kind>
struct FloatFolder {
  using Total = std::conditional_t<Kind == Fold::sum, double, float>;
  static constexpr float kIdentity = Kind == Fold::sum   ? 0
                                     : Kind == Fold::max ? -INFINITY
                                                         : INFINITY;

  template <class T>
  static DNN_INLINE T combine(T a, T b) {
    if constexpr (Kind == Fold::sum) return a + b;
    if constexpr (Kind == Fold::max) return maximum(a, b);
    if constexpr (Kind == Fold::min) return minimum(a, b);
  }

  // For a row's last vector, which overlaps the one before it.
  static DNN_INLINE Vector only_last(Vector x, Index lanes) {
    return (Mask)lane_numbers() >= std::int32_t(kLanes - lanes) ? x : broadcast(kIdentity);
  }

  static DNN_INLINE float across_lanes(Vector x) {
    typedef float Quad __attribute__((vector_size(16)));
    Quad quads[kLanes / 4];
    std::memcpy(quads, &x, sizeof x);
    Quad q = quads[0];
    DNN_UNROLL for (int i = 1; i < kLanes / 4; ++i) q = combine(q, quads[i]);
    q = combine(q, Quad{q[2], q[3], q[2], q[3]});
    return combine(q, Quad{q[1], q[1], q[1], q[1]})[0];
  }

  // Folds `count` vectors that lie `step` apart, in four chains to hide the latency.
  static DNN_INLINE Vector fold_vectors(const float* x, Index count, Index step) {
    Vector total = load(x);
    Index i = 1;
    if (count >= 4) {
      Vector b = load(x + step), c = load(x + 2 * step), d = load(x + 3 * step);
      for (i = 4; i + 4 <= count; i += 4) {
        const float* next = x + i * step;
        total = combine(total, load(next)), b = combine(b, load(next + step));
        c = combine(c, load(next + 2 * step)), d = combine(d, load(next + 3 * step));
      }
      total = combine(combine(total, b), combine(c, d));
    }
    DNN_NO_UNROLL for (; i < count; ++i) total = combine(total, load(x + i * step));
    return total;
  }

  static void each_row(char* to, const char* table, Index rows, Index columns) {
    Total* totals = reinterpret_cast<Total*>(to);
    const float* x = reinterpret_cast<const float*>(table);
    if (columns < kLanes) {
      for (Index row = 0; row < rows; ++row, x += columns) {
        float total = x[0];
        for (Index j = 1; j < columns; ++j) total = combine(total, x[j]);
        totals[row] = combine<Total>(totals[row], total);
      }
      return;
    }
    const Index rest = columns % kLanes;
    for (Index row = 0; row < rows; ++row, x += columns) {
      Vector total = fold_vectors(x, columns / kLanes, kLanes);
      if (rest) total = combine(total, only_last(load(x + columns - kLanes), rest));
      totals[row] = combine<Total>(totals[row], across_lanes(total));
    }
  }

  static DNN_INLINE void add_to_totals(Total* totals, Vector x) {
    if constexpr (Kind == Fold::sum) {
      // GCC would add a vector of twice the width by way of the stack.
      float lanes[kLanes];
      store(lanes, x);
      DNN_NO_UNROLL for (int lane = 0; lane < kLanes; ++lane) totals[lane] += lanes[lane];
    } else {
      store(totals, combine(load(totals), x));
    }
  }

  // Takes kLanes rows as one, which is a whole number of vectors.
  static void each_narrow_column(Total* totals, const float* x, Index rows, Index columns) {
    const auto add_rows = [=](const float* from, Index count) {
      for (Index j = 0; j < columns; ++j) {
        float total = kIdentity;
        DNN_NO_UNROLL for (Index i = 0; i < count; ++i) {
          total = combine(total, from[i * columns + j]);
        }
        totals[j] = combine<Total>(totals[j], total);
      }
    };
    const Index lines = rows / kLanes, width = columns * kLanes;
    if (lines > 0) {
      float line[kLanes * kLanes];
      for (Index j = 0; j < width; j += kLanes) store(line + j, fold_vectors(x + j, lines, width));
      add_rows(line, kLanes);
    }
    add_rows(x + lines * width, rows % kLanes);
  }

  static void each_column(char* to, const char* table, Index rows, Index columns) {
    Total* totals = reinterpret_cast<Total*>(to);
    const float* x = reinterpret_cast<const float*>(table);
    if (columns < kLanes) return each_narrow_column(totals, x, rows, columns);
    if (Kind == Fold::sum && rows == 1) {
      for (Index j = 0; j < columns; ++j) totals[j] += x[j];
      return;
    }
    Index j = 0;
    for (; j + kLanes <= columns; j += kLanes) {
      add_to_totals(totals + j, fold_vectors(x + j, rows, columns));
    }
    if (j == columns) return;
    const Index last = columns - kLanes;
    add_to_totals(totals + last, only_last(fold_vectors(x + last, rows, columns), columns - j));
  }

  static constexpr Folder folder() { return {each_row, each_column}; }
};
