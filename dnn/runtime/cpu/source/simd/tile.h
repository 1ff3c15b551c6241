// The register tile behind every matrix product and convolution. For each row (a, c) it computes
//
//   c[j] = sum over runs, and over k < run.length, of a[run.a + k * a_step] * B[run.b + k][j].
//
// Rows are pointers and the sum is a list of offsets, so a convolution reads its windows in place.
#pragma once

// A tile one vector wide needs more rows to hide the latency of a multiply-add.
constexpr int kNarrowTileRows = 8;

struct Run {
  Index a, b, length;
};

struct Terms {
  const Run* runs;
  Index count, a_step;
};

// What happens to a sum on its way to memory, in this order.
struct Finish {
  const float* bias = nullptr;
  bool accumulate = false;
  Activation activation = {};
  // With `accumulate`, how many bytes from each result lies what is added to it.
  std::uintptr_t distance = 0;

  // Adds `addend`, which is laid out like `results`, instead of what those hold.
  void add(const float* addend, const float* results) {
    accumulate = true;
    distance = std::uintptr_t(addend) - std::uintptr_t(results);
  }

  DNN_INLINE const float* addend_of(const float* result) const {
    return reinterpret_cast<const float*>(std::uintptr_t(result) + distance);
  }
};

__attribute__((noinline)) Vector activated_apart(Vector x, Activation activation) {
  return activated(x, activation);
}

// Chooses the activation once for several vectors. The cheap ones keep them in registers.
template <int Count>
DNN_INLINE void activate_all(Vector (&sums)[Count], Activation activation) {
  if (activation.kind == Activation::linear) return;
  if (activation.kind == Activation::relu) {
    DNN_UNROLL for (int i = 0; i < Count; ++i) sums[i] = relu(sums[i]);
  } else if (activation.kind == Activation::relu6) {
    DNN_UNROLL for (int i = 0; i < Count; ++i) sums[i] = activated(sums[i], {Activation::relu6});
  } else {
    DNN_UNROLL for (int i = 0; i < Count; ++i) sums[i] = activated_apart(sums[i], activation);
  }
}

// Takes rows one at a time and multiplies them a tile at a time. The last ones wait for flush().
class Product {
 public:
  // With a `lookahead`, the terms are one run.
  Product(Terms terms, Panels b, Finish finish, Lookahead* lookahead = nullptr)
      : terms_(terms),
        b_(b),
        finish_(finish),
        lookahead_(lookahead),
        height_(b.columns <= kLanes ? kNarrowTileRows : kTileRows) {}

  DNN_INLINE void add_row(const float* a, float* c) {
    a_[rows_] = a;
    c_[rows_] = c;
    if (++rows_ == height_) full_tiles();
  }

  // Adds `count` evenly spaced rows.
  DNN_INLINE void add_rows(const float* a, Index a_step, float* c, Index c_step, Index count) {
    for (Index row = 0; row < count;) {
      if (rows_ > 0 || height_ != kTileRows || count - row < kTileRows) {
        add_row(a + row * a_step, c + row * c_step);
        ++row;
        continue;
      }
      DNN_UNROLL for (int r = 0; r < kTileRows; ++r, ++row) {
        a_[r] = a + row * a_step, c_[r] = c + row * c_step;
      }
      rows_ = kTileRows;
      full_tiles();
    }
  }

  void flush() {
    if (rows_ == 0) return;
    // Tiles have even heights; a spare row repeats a real one, and is not stored.
    if (rows_ % 2) a_[rows_] = a_[0];
    Index column = rows_ == 1 ? wide_tiles() : 0;
    const float* panel = b_.data + column / kPanelWidth * b_.panel_step;
    for (; column < b_.columns; column += kPanelWidth, panel += b_.panel_step) {
      choose_tile<kTileVectors>(panel, column, std::min(kPanelWidth, b_.columns - column));
    }
    rows_ = 0;
  }

 private:
  DNN_INLINE void full_tiles() {
    if (b_.columns <= kLanes) return flush();
    const float* panel = b_.data;
    Index column = 0;
    for (; column + kPanelWidth <= b_.columns; column += kPanelWidth, panel += b_.panel_step) {
      if (lookahead_ && lookahead_->pending() && terms_.runs->length > 0) {
        const Fetch fetch = lookahead_->take(terms_.runs->length);
        tile<kTileRows, kTileVectors, true>(panel, column, kPanelWidth, fetch);
      } else {
        tile<kTileRows, kTileVectors>(panel, column, kPanelWidth);
      }
    }
    if (column < b_.columns) choose_tile<kTileVectors>(panel, column, b_.columns - column);
    rows_ = 0;
  }

  // A single row reads several panels at once, to keep enough sums in flight. Returns how many
  // columns that covered.
  __attribute__((noinline)) Index wide_tiles() const {
    constexpr int kPanels = 8 / kTileVectors;
    const Index a_step = terms_.a_step, b_step = b_.row_step, panel_step = b_.panel_step;
    Index column = 0;
    for (; column + kPanels * kPanelWidth <= b_.columns; column += kPanels * kPanelWidth) {
      Vector sums[kPanels][kTileVectors] = {};
      for (const Run* run = terms_.runs; run != terms_.runs + terms_.count; ++run) {
        const float* b = b_.data + column / kPanelWidth * panel_step + run->b * b_step;
        for (Index i = run->a, left = run->length; left > 0; --left, i += a_step, b += b_step) {
          const Vector left_value = broadcast(a_[0][i]);
          DNN_UNROLL for (int p = 0; p < kPanels; ++p) {
            DNN_UNROLL for (int v = 0; v < kTileVectors; ++v) {
              sums[p][v] += left_value * load(b + p * panel_step + v * kLanes);
            }
          }
        }
      }
      if (finish_.activation.kind <= Activation::relu) {
        DNN_UNROLL for (int p = 0; p < kPanels; ++p) {
          Vector row[1][kTileVectors];
          DNN_UNROLL for (int v = 0; v < kTileVectors; ++v) row[0][v] = sums[p][v];
          finish_in_registers(row, column + p * kPanelWidth, Whole{});
        }
        continue;
      }
      float spilled[1][kPanelWidth];
      DNN_UNROLL for (int p = 0; p < kPanels; ++p) {
        DNN_UNROLL for (int v = 0; v < kTileVectors; ++v) store(*spilled + v * kLanes, sums[p][v]);
        finish_from_memory(spilled, column + p * kPanelWidth, kPanelWidth);
      }
    }
    return column;
  }

  template <int Vectors>
  DNN_INLINE void choose_tile(const float* panel, Index column, Index width) const {
    if constexpr (Vectors > 1) {
      if (width <= (Vectors - 1) * kLanes) return choose_tile<Vectors - 1>(panel, column, width);
    } else {
      if (rows_ > kTileRows) return tile<kNarrowTileRows, 1>(panel, column, width);
    }
    if (rows_ > 4) return tile<kTileRows, Vectors>(panel, column, width);
    if (rows_ > 2) return tile<4, Vectors>(panel, column, width);
    tile<2, Vectors>(panel, column, width);
  }

  template <int Rows, int Vectors, bool Fetches = false>
  __attribute__((noinline, flatten)) void tile(const float* panel, Index column, Index width,
                                               Fetch fetch = {}) const {
    Vector sums[Rows][Vectors];
    const float* a[Rows];
    DNN_UNROLL for (int r = 0; r < Rows; ++r) {
      a[r] = a_[r];
      DNN_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Vector{};
    }
    // The results' places arrive during the sum.
    DNN_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r >= rows_) break;
      DNN_UNROLL for (int j = 0; j < Vectors * kLanes; j += kCacheLine) prefetch(c_[r], column + j);
    }
    const Index a_step = terms_.a_step, b_step = b_.row_step;
    for (const Run* run = terms_.runs; run != terms_.runs + terms_.count; ++run) {
      const float* b = panel + run->b * b_step;
      for (Index i = run->a, left = run->length; left > 0; --left, i += a_step, b += b_step) {
        if constexpr (Fetches) {
          __builtin_prefetch(reinterpret_cast<const void*>(fetch.address), 0, 2);
          fetch.address += fetch.step;
          asm("" : "+r"(i));  // Or else GCC gives each row a pointer of its own to advance.
        }
        Vector right[Vectors];
        DNN_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * kLanes);
        DNN_UNROLL for (int r = 0; r < Rows; ++r) {
          const Vector left_value = broadcast(a[r][i]);
          DNN_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += left_value * right[v];
        }
      }
    }
    if (rows_ == Rows && finish_.activation.kind <= Activation::relu6) {
      if (width == Vectors * kLanes) return finish_in_registers(sums, column, Whole{});
      return finish_in_registers(sums, column, width - (Vectors - 1) * kLanes);
    }
    float spilled[Rows][kPanelWidth];
    DNN_UNROLL for (int r = 0; r < Rows; ++r) {
      DNN_UNROLL for (int v = 0; v < Vectors; ++v) store(spilled[r] + v * kLanes, sums[r][v]);
    }
    finish_from_memory(spilled, column, width);
  }

  // `last` is the lane count of each row's last vector.
  template <int Rows, int Vectors, class Lanes>
  DNN_INLINE void finish_in_registers(Vector (&sums)[Rows][Vectors], Index column,
                                      Lanes last) const {
    const auto read = [&](const float* row, int v) {
      return v + 1 < Vectors ? load(row + v * kLanes) : load(row + v * kLanes, last);
    };
    const auto each = [&](auto body) {
      DNN_UNROLL for (int r = 0; r < Rows; ++r) {
        float* c = c_[r] + column;
        DNN_UNROLL for (int v = 0; v < Vectors; ++v) body(sums[r][v], c, v);
      }
    };
    if (finish_.bias) {
      Vector bias[Vectors];
      DNN_UNROLL for (int v = 0; v < Vectors; ++v) bias[v] = read(finish_.bias + column, v);
      each([&](Vector& sum, float*, int v) { sum += bias[v]; });
    }
    if (finish_.accumulate) {
      each([&](Vector& sum, float* c, int v) { sum += read(finish_.addend_of(c), v); });
    }
    if (finish_.activation.kind == Activation::relu) {
      each([](Vector& sum, float*, int) { sum = relu(sum); });
    } else if (finish_.activation.kind == Activation::relu6) {
      each([](Vector& sum, float*, int) { sum = activated(sum, {Activation::relu6}); });
    }
    each([&](Vector& sum, float* c, int v) {
      v + 1 < Vectors ? store(c + v * kLanes, sum) : store(c + v * kLanes, sum, last);
    });
  }

  __attribute__((noinline)) void finish_from_memory(const float (*sums)[kPanelWidth], Index column,
                                                    Index width) const {
    fully_specialised(finish_.activation, [&](auto chosen) {
      for_vectors({0, width}, [=, finish = finish_, rows = rows_](Index j, auto lanes) {
        const Vector bias = finish.bias ? load(finish.bias + column + j, lanes) : Vector{};
        for (int r = 0; r < rows; ++r) {
          float* c = c_[r] + column + j;
          Vector sum = load(sums[r] + j) + bias;
          if (finish.accumulate) sum += load(finish.addend_of(c), lanes);
          store(c, activated(sum, chosen()), lanes);
        }
      });
    });
  }

  Terms terms_;
  Panels b_;
  Finish finish_;
  Lookahead* lookahead_;
  int height_, rows_ = 0;
  const float* a_[kNarrowTileRows];
  float* c_[kNarrowTileRows];
};
