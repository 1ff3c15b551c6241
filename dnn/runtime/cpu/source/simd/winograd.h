// Winograd's F(2x2, 3x3): 16 multiplications for a patch of 2 x 2 outputs, rather than 36.
//
//   patch = A' [(G kernel G') * (B' window B)] A,  summed over channels before A' and A.
//
// The factors are 1, -1 and 1/2, and each sum over channels has a ninth of the direct one's terms,
// so the rounding error is of the same size. No input reaches an output whose window lacks it.
#pragma once

// Applies a transform of one axis, f(inputs, outputs), to the columns and then to the rows of a
// square. Its entries come from get(row, column), and go to put(row, column, value).
template <int In, int Out, class Transform, class Get, class Put>
DNN_INLINE void transform_square(const Transform& f, const Get& get, const Put& put) {
  Vector half[In][Out], in[In], out[Out];
  DNN_UNROLL for (int j = 0; j < In; ++j) {
    DNN_UNROLL for (int i = 0; i < In; ++i) in[i] = get(i, j);
    f(in, half[j]);
  }
  DNN_UNROLL for (int i = 0; i < Out; ++i) {
    DNN_UNROLL for (int j = 0; j < In; ++j) in[j] = half[j][i];
    f(in, out);
    DNN_UNROLL for (int j = 0; j < Out; ++j) put(i, j, out[j]);
  }
}

// B', G and A', and the adjoints of the last two.
DNN_INLINE void from_window(const Vector* d, Vector* v) {
  v[0] = d[0] - d[2], v[1] = d[1] + d[2], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
}
DNN_INLINE void from_kernel(const Vector* g, Vector* u) {
  const Vector ends = (g[0] + g[2]) * 0.5f, middle = g[1] * 0.5f;
  u[0] = g[0], u[1] = ends + middle, u[2] = ends - middle, u[3] = g[2];
}
DNN_INLINE void to_patch(const Vector* m, Vector* y) {
  y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] + m[3];
}
DNN_INLINE void to_kernel(const Vector* u, Vector* g) {
  const Vector mean = (u[1] + u[2]) * 0.5f;
  g[0] = u[0] + mean, g[1] = (u[1] - u[2]) * 0.5f, g[2] = u[3] + mean;
}
DNN_INLINE void from_patch(const Vector* y, Vector* m) {
  m[0] = y[0], m[1] = y[0] + y[1], m[2] = y[0] - y[1], m[3] = y[1];
}

// c[Rows, Vectors] (+)= a[Rows, depth] @ b[depth, Vectors]. The depth is short here, so this is
// the register tile without its lists and its finish.
struct PlainProduct {
  Index depth, a_row_step, a_step, b_step, c_step;
  bool accumulate;

  template <int Rows, int Vectors>
  DNN_INLINE void tile(const float* a, const float* b, float* c) const {
    Vector sums[Rows][Vectors] = {};
    if (depth < 1) __builtin_unreachable();
    _Pragma("GCC unroll 4") for (Index left = depth; left > 0; --left) {
      Vector right[Vectors];
      DNN_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * kLanes);
      DNN_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vector value = broadcast(a[r * a_row_step]);
        DNN_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += value * right[v];
      }
      a += a_step, b += b_step;
    }
    DNN_UNROLL for (int r = 0; r < Rows; ++r) {
      DNN_UNROLL for (int v = 0; v < Vectors; ++v) {
        float* to = c + r * c_step + v * kLanes;
        store(to, accumulate ? load(to) + sums[r][v] : sums[r][v]);
      }
    }
  }

  // Takes an even number of rows, and whole vectors of columns.
  template <int Vectors = kTileVectors>
  DNN_INLINE void panel(Index rows, Index width, const float* a, const float* b, float* c) const {
    if constexpr (Vectors > 1) {
      if (width <= (Vectors - 1) * kLanes) return panel<Vectors - 1>(rows, width, a, b, c);
    }
    Index row = 0;
    for (; rows - row >= 6 && rows - row != 8; row += 6) {
      tile<6, Vectors>(a + row * a_row_step, b, c + row * c_step);
    }
    for (; rows - row >= 4; row += 4) tile<4, Vectors>(a + row * a_row_step, b, c + row * c_step);
    if (row < rows) tile<2, Vectors>(a + row * a_row_step, b, c + row * c_step);
  }
};

// A 3 x 3 convolution of stride 1, from `source` images to `target` ones.
class Winograd {
 public:
  Winograd(Index batch, ImageShape source, ImageShape target, Index top, Index left)
      : source_(source),
        target_(target),
        top_(top),
        left_(left),
        down_(divide_up(target.height, 2)),
        across_(divide_up(target.width, 2)),
        patches_(batch * down_ * across_),
        source_step_(round_up(source.channels, kLanes)),
        target_step_(round_up(target.channels, kLanes)) {}

  static Winograd forward(const ConvShape& s) {
    return {s.batch, input_shape(s), output_shape(s), s.rows.pad_before, s.columns.pad_before};
  }

  static Winograd adjoint(const ConvShape& s) {
    return {s.batch, output_shape(s), input_shape(s), 2 - s.rows.pad_before,
            2 - s.columns.pad_before};
  }

  // Whether it applies, and costs less than the direct sum. Costs are in multiply-adds.
  bool suits(const ConvShape& s) const {
    constexpr double kTransformCost = 80, kWeightCost = 400, kDirectCost = 1.15;
    double direct = kDirectCost * s.batch * s.channels * s.filters;
    for (const Axis& axis : {s.rows, s.columns}) {
      if (axis.taps != 3 || axis.stride != 1 || axis.dilation != 1) return false;
      direct *= std::max<Index>(0, 3 * axis.output - axis.pad_before - axis.pad_after);
    }
    const double weights = double(s.channels) * s.filters;
    const double patch = 16 * weights + kTransformCost * (s.channels + s.filters);
    return std::min(s.channels, s.filters) >= kLanes &&
           patches_ * patch + kWeightCost * weights < direct;
  }

  // Convolves, unless `target` is null. Given `other`, which is shaped like the target, it also
  // finds the gradient of sum(other * target) for a kernel that is mirrored and transposed.
  void run(const float* source, Panels kernel, Finish finish, float* target,
           const float* other = nullptr, float* dkernel = nullptr) const {
    const Index size = source_.channels * target_.channels;
    const int threads = threads_for(kMultiplyAddWork * 16 * patches_ * size);
    const Index block = (dkernel ? 8 : 4) * kTileRows;
    const Index most = dkernel && size > 1024 ? threads : pieces_for(threads);
    const Index tasks = std::min(most, divide_up(patches_, kTileRows));
    const Buffer weights(target ? 16 * PackedPanels::floats(source_.channels, kernel.columns) : 0);
    if (target) transform_kernel(kernel, weights.data());
    const Index window_plane = plane(block, source_step_), patch_plane = plane(block, target_step_);
    const Index sum_plane = plane(target_step_, source_step_);
    const Buffer scratch(threads * 16 * (window_plane + patch_plane));
    const Buffer sums(dkernel ? checked_product({tasks, 16, sum_plane}) : 0);
    parallel_tasks(tasks, threads, [&](Index task, int seat) {
      const Planes windows{scratch.data() + seat * 16 * (window_plane + patch_plane), window_plane};
      const Planes patches{windows.data + 16 * window_plane, patch_plane};
      const Range share = piece(patches_, task, tasks, 2);
      for (Index first = share.begin; first < share.end; first += block) {
        const Range range{first, std::min(first + block, share.end)};
        read_windows(range, source, windows);
        if (target) {
          const float* third = other ? other : finish.addend_of(target);
          const Ahead ahead[] = {next(range, source, source_, 3), next(range, target, target_, 1),
                                 next(range, third, target_, 1)};
          multiply_weights(range.size(), windows, weights.data(), patches, ahead);
          write_patches(range, patches, finish, target);
        }
        if (!dkernel) continue;
        read_patches(range, other, patches);
        multiply_patches(range.size(), patches, windows,
                         {sums.data() + task * 16 * sum_plane, sum_plane}, first > share.begin);
      }
    });
    if (dkernel) write_kernel({sums.data(), sum_plane}, tasks, dkernel);
  }

 private:
  // A matrix for each of the 16 products.
  struct Planes {
    float* data;
    Index step;

    DNN_INLINE float* at(int i, int j) const { return data + (4 * i + j) * step; }
  };

  // An odd number of cache lines, so that the planes do not compete for the same sets.
  static Index plane(Index rows, Index columns) {
    return (divide_up(rows * columns, kCacheLine) | 1) * kCacheLine;
  }

  // Memory that is fetched during the products, since the transforms would only wait for it.
  struct Ahead {
    std::uintptr_t start, step;

    DNN_INLINE void fetch(Index sixteenth) const {
      for (auto at = sixteenth * step; at < (sixteenth + 1) * step; at += 4 * kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(start + at), 0, 2);
      }
    }
  };

  // About what the patches after `range` are the first to use, if they reach so many lines on.
  Ahead next(Range range, const float* pixels, ImageShape image, Index lines) const {
    const double share = double(image.size()) / (down_ * across_);
    const Index start = Index(range.end * share) + lines * image.width * image.channels;
    return {std::uintptr_t(pixels) + 4 * start, std::uintptr_t(range.size() * share / 4)};
  }

  // Calls body(slot, corner, inside) for a square of `Side` pixels at each patch, moved up and
  // left. `corner` is a flat index, and inside(row, column) tells which pixels the image has.
  template <int Side, class Body>
  __attribute__((flatten, noinline)) void for_squares(Range range, ImageShape image, Index top,
                                                      Index left, const Body body) const {
    Index column = range.begin % across_, line = range.begin / across_;
    Index row = line % down_, start = line / down_ * image.size();
    for (Index slot = 0; slot < range.size(); ++slot) {
      const Index y = 2 * row - top, x = 2 * column - left;
      const Index corner = start + (y * image.width + x) * image.channels;
      if (y >= 0 && x >= 0 && y + Side <= image.height && x + Side <= image.width) {
        body(slot, corner, [](int, int) { return true; });
      } else {
        unsigned rows = 0, columns = 0;
        DNN_UNROLL for (int i = 0; i < Side; ++i) {
          rows |= (std::size_t(y + i) < std::size_t(image.height)) << i;
          columns |= (std::size_t(x + i) < std::size_t(image.width)) << i;
        }
        body(slot, corner, [=](int i, int j) { return (rows >> i & 1) && (columns >> j & 1); });
      }
      if (++column < across_) continue;
      column = 0;
      if (++row == down_) row = 0, start += image.size();
    }
  }

  template <int Side, auto Transform>
  void read(Range range, ImageShape image, Index top, Index left, const float* pixels,
            Planes to) const {
    const Index channels = image.channels, line = image.width * channels;
    const Index step = round_up(channels, kLanes);
    for_squares<Side>(range, image, top, left, [=](Index slot, Index corner, auto inside) {
      for_whole_vectors(channels, [&](Index c) {
        const auto get = [&](int i, int j) {
          return inside(i, j) ? load(pixels + (corner + c + i * line + j * channels)) : Vector{};
        };
        float* out = to.data + slot * step + c;
        transform_square<Side, 4>([](auto... a) { Transform(a...); }, get,
                                  [&](int, int, Vector v) { store(out, v), out += to.step; });
      });
    });
  }

  void read_windows(Range range, const float* source, Planes to) const {
    read<4, from_window>(range, source_, top_, left_, source, to);
  }

  void read_patches(Range range, const float* other, Planes to) const {
    read<2, from_patch>(range, target_, 0, 0, other, to);
  }

  void write_patches(Range range, Planes from, const Finish finish, float* target) const {
    const Index channels = target_.channels, line = target_.width * channels, step = target_step_;
    for_squares<2>(range, target_, 0, 0, [=](Index slot, Index corner, auto inside) {
      for_whole_vectors(channels, [&](Index c) {
        const Vector bias = finish.bias ? load(finish.bias + c) : Vector{};
        const auto place = [&](int i, int j) {
          return target + (corner + c + i * line + j * channels);
        };
        Vector sums[4];
        transform_square<4, 2>(
            [](auto... a) { to_patch(a...); },
            [&](int i, int j) { return load(from.at(i, j) + slot * step + c); },
            [&](int i, int j, Vector sum) {
              if (finish.accumulate && inside(i, j)) sum += load(finish.addend_of(place(i, j)));
              sums[2 * i + j] = sum + bias;
            });
        activate_all(sums, finish.activation);
        DNN_UNROLL for (int n = 0; n < 4; ++n) {
          if (inside(n / 2, n % 2)) store(place(n / 2, n % 2), sums[n]);
        }
      });
    });
  }

  // From panels with a row for each (tap, channel), to those with one for each (product, channel).
  void transform_kernel(Panels kernel, float* weights) const {
    const Index size = source_.channels * kernel.row_step;
    const Index panels = divide_up(target_.channels, kPanelWidth);
    parallel_ranges(panels, 1, 16.0 * panels * size, [=](Range range) {
      for (Index panel = range.begin; panel < range.end; ++panel) {
        const float* from = kernel.data + panel * kernel.panel_step;
        float* to = weights + panel * 16 * size;
        for (Index at = 0; at < size; at += kLanes) {
          transform_square<3, 4>(
              [](auto... a) { from_kernel(a...); },
              [&](int i, int j) { return load(from + (3 * i + j) * size + at); },
              [&](int i, int j, Vector u) { store(to + (4 * i + j) * size + at, u); });
        }
      }
    });
  }

  // An odd count leaves a spare row, whose results nothing reads.
  __attribute__((noinline)) void multiply_weights(Index count, Planes windows, const float* weights,
                                                  Planes patches, const Ahead (&ahead)[3]) const {
    const Panels b = packed_panels(weights, 16 * source_.channels, target_.channels);
    const PlainProduct product{source_.channels, source_step_, 1, b.row_step, target_step_, false};
    for (Index n = 0; n < 16; ++n) {
      for (const Ahead& memory : ahead) memory.fetch(n);
      const float* panel = b.from_row(n * source_.channels).data;
      for (Index column = 0; column < b.columns; column += kPanelWidth, panel += b.panel_step) {
        product.panel(round_up(count, 2), b.columns - column, windows.data + n * windows.step,
                      panel, patches.data + n * patches.step + column);
      }
    }
  }

  __attribute__((noinline)) void multiply_patches(Index count, Planes patches, Planes windows,
                                                  Planes sums, bool accumulate) const {
    const PlainProduct product{count, 1, target_step_, source_step_, source_step_, accumulate};
    for (Index n = 0; n < 16; ++n) {
      for (Index column = 0; column < source_.channels; column += kPanelWidth) {
        product.panel(round_up(target_.channels, 2), source_.channels - column,
                      patches.data + n * patches.step, windows.data + n * windows.step + column,
                      sums.data + n * sums.step + column);
      }
    }
  }

  void write_kernel(Planes sums, Index copies, float* dkernel) const {
    const Index rows = target_.channels, columns = source_.channels, step = source_step_;
    parallel_ranges(rows, 1, 16.0 * copies * rows * columns, [=](Range range) {
      for (Index row = range.begin; row < range.end; ++row) {
        for_whole_vectors(columns, [&](Index c) {
          const auto total = [&](int i, int j) {
            const float* first = sums.at(i, j) + row * step + c;
            Vector sum = load(first);
            for (Index copy = 1; copy < copies; ++copy) sum += load(first + copy * 16 * sums.step);
            return sum;
          };
          const auto put = [&](int i, int j, Vector g) {
            store(dkernel + ((8 - 3 * i - j) * rows + row) * columns + c, g);
          };
          transform_square<4, 3>([](auto... a) { to_kernel(a...); }, total, put);
        });
      }
    });
  }

  ImageShape source_, target_;
  Index top_, left_;                 // the padding before the source
  Index down_, across_, patches_;    // of an image, and of the batch
  Index source_step_, target_step_;  // the channels, in whole vectors
};
