// Depthwise convolution and its gradients, vectorised across channels.
#pragma once

constexpr int kPixels = 6;

// Takes pixels from a Stencil as Product does, and hands them to body(terms, a, c, count) a few at
// a time. Spare places repeat the first pixel.
template <class Target, class Body>
class PixelQueue {
 public:
  PixelQueue(Terms terms, Target*, Body body) : terms_(terms), body_(body) {}

  DNN_INLINE void add_rows(const float* a, Index a_step, Target* c, Index c_step, Index rows) {
    const Run last = terms_.count ? terms_.runs[terms_.count - 1] : Run{};
    for (Index row = 0; row < rows; ++row) {
      // A flush reads many short streams in turn, which the processor's prefetcher does not follow.
      const Index later = row + 2 * kPixels;
      prefetch(a, later * a_step + last.a + last.length, a_step);
      prefetch(c, later * c_step, c_step);
      a_[count_] = a + row * a_step;
      c_[count_] = c + row * c_step;
      if (++count_ == kPixels) flush();
    }
  }

  __attribute__((noinline, flatten)) void flush() {
    if (count_ == 0) return;
    for (int r = count_; r < kPixels; ++r) a_[r] = a_[0], c_[r] = c_[0];
    // Copies, which the compiler can keep in registers.
    const float* a[kPixels];
    DNN_UNROLL for (int r = 0; r < kPixels; ++r) a[r] = a_[r];
    const Body body = body_;
    body(terms_, a, c_, count_);
    count_ = 0;
  }

 private:
  // The floats need not exist.
  static DNN_INLINE void prefetch(const float* base, Index start, Index floats) {
    for (Index i = start; i < start + std::min<Index>(floats, 2048); i += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(base) + 4 * i), 0, 2);
    }
  }

  Terms terms_;
  Body body_;
  int count_ = 0;
  const float* a_[kPixels];
  Target* c_[kPixels];
};

// Calls body(a, b) with the offsets of each tap in the source and in the weights.
template <class Body>
DNN_INLINE void for_taps(Terms terms, Index channels, const Body& body) {
  for (const Run* run = terms.runs; run != terms.runs + terms.count; ++run) {
    for (Index k = 0; k < run->length; k += channels) body(run->a + k, run->b + k);
  }
}

// Whether the pixels are neighbours and each run is three taps. Then their windows overlap, and a
// vector of the source can serve three of them.
DNN_INLINE bool windows_overlap(Terms terms, const float* const* a, Index channels) {
  bool overlap = channels >= kLanes;
  DNN_UNROLL for (int r = 1; r < kPixels; ++r) overlap &= a[r] - a[r - 1] == channels;
  for (Index i = 0; i < terms.count; ++i) overlap &= terms.runs[i].length == 3 * channels;
  return overlap;
}

// Calls body(x, pixel, tap) for each use of each vector in one run of overlapping windows.
template <class Body>
DNN_INLINE void for_overlapping_taps(const float* first, Index channels, const Body& body) {
  DNN_UNROLL for (int i = 0; i < kPixels + 2; ++i, first += channels) {
    const Vector x = load(first);
    DNN_UNROLL for (int tap = 0; tap < 3; ++tap) {
      if (i - tap >= 0 && i - tap < kPixels) body(x, i - tap, tap);
    }
  }
}

void apply_depthwise(const Stencil& stencil, Index batch, const float* source, const float* weights,
                     Finish finish, float* target) {
  const Index channels = stencil.target().channels;
  const auto body = [=](Terms terms, const auto& a, const auto& c, int) {
    if (windows_overlap(terms, a, channels)) {
      return for_whole_vectors(channels, [&](Index j) {
        Vector sums[kPixels];
        const Vector bias = finish.bias ? load(finish.bias + j) : Vector{};
        DNN_UNROLL for (int r = 0; r < kPixels; ++r) sums[r] = bias;
        for (const Run* run = terms.runs; run != terms.runs + terms.count; ++run) {
          const float* row = weights + run->b + j;
          const Vector taps[] = {load(row), load(row + channels), load(row + 2 * channels)};
          for_overlapping_taps(a[0] + (run->a + j), channels,
                               [&](Vector x, int r, int tap) { sums[r] += x * taps[tap]; });
        }
        activate_all(sums, finish.activation);
        DNN_UNROLL for (int r = 0; r < kPixels; ++r) store(c[r] + j, sums[r]);
      });
    }
    for_overlapping_vectors(channels, [&](Index j, auto lanes) {
      Vector sums[kPixels];
      const Vector bias = finish.bias ? load(finish.bias + j, lanes) : Vector{};
      DNN_UNROLL for (int r = 0; r < kPixels; ++r) sums[r] = bias;
      for_taps(terms, channels, [&](Index from, Index tap) {
        const Vector weight = load(weights + tap + j, lanes);
        DNN_UNROLL for (int r = 0; r < kPixels; ++r) {
          sums[r] += load(a[r] + (from + j), lanes) * weight;
        }
      });
      activate_all(sums, finish.activation);
      DNN_UNROLL for (int r = 0; r < kPixels; ++r) store(c[r] + j, sums[r], lanes);
    });
  };
  const Stencil::Split split = stencil.split(batch, 0.5 * stencil.taps());
  parallel_tasks(split.tasks(), split.threads, [&](Index task, int) {
    stencil.sweep(split, task, source, target,
                  [&](Terms terms) { return PixelQueue(terms, target, body); });
  });
}

// Each task sums into its own copy of the result. The last vector of channels may overlap the one
// before, so it is summed in a second half.
void depthwise_kernel_gradient(const ConvShape& s, const float* x, const float* dz,
                               float* dkernel) {
  const Stencil stencil = forward_stencil(s);
  const Stencil::Split split = stencil.split(s.batch, 0.5 * s.taps());
  const Index channels = s.filters, last = std::max<Index>(channels - kLanes, 0);
  const Index half = round_up(s.taps() * channels, kCacheLine);
  const Buffer copies(checked_product({split.tasks(), 2, half}));
  parallel_tasks(split.tasks(), split.threads, [&](Index task, int) {
    float* copy = copies.data() + task * 2 * half;
    std::fill_n(copy, 2 * half, 0.0f);
    const auto body = [=](Terms terms, const auto& a, const auto& c, int count) {
      if (count == kPixels && windows_overlap(terms, a, channels)) {
        return for_whole_vectors(channels, [&](Index j) {
          Vector slopes[kPixels];
          DNN_UNROLL for (int r = 0; r < kPixels; ++r) slopes[r] = load(c[r] + j);
          for (const Run* run = terms.runs; run != terms.runs + terms.count; ++run) {
            Vector sums[3] = {};
            for_overlapping_taps(a[0] + (run->a + j), channels,
                                 [&](Vector x, int r, int tap) { sums[tap] += x * slopes[r]; });
            float* row = copy + (j == last ? half : 0) + run->b + j;
            DNN_UNROLL for (int tap = 0; tap < 3; ++tap) add_to(row + tap * channels, sums[tap]);
          }
        });
      }
      for_overlapping_vectors(channels, [&](Index j, auto lanes) {
        Vector slopes[kPixels];
        DNN_UNROLL for (int r = 0; r < kPixels; ++r) slopes[r] = load(c[r] + j, lanes);
        float* sums = copy + (j == last ? half : 0) + j;
        const auto add = [&](int pixels) {
          for_taps(terms, channels, [&](Index from, Index tap) {
            Vector sum{};
            DNN_UNROLL for (int r = 0; r < kPixels; ++r) {
              if (r < pixels) sum += load(a[r] + (from + j), lanes) * slopes[r];
            }
            store(sums + tap, load(sums + tap, lanes) + sum, lanes);
          });
        };
        count == kPixels ? add(kPixels) : add(count);
      });
    };
    stencil.sweep(split, task, x, dz, [&](Terms terms) { return PixelQueue(terms, dz, body); });
  });
  std::vector<double> totals(2 * half);
  for (Index task = 0; task < split.tasks(); ++task) {
    add_to(totals.data(), copies.data() + task * 2 * half, 2 * half);
  }
  for (Index start = 0; start < s.taps() * channels; start += channels) {
    std::copy_n(&totals[start], last, dkernel + start);
    std::copy_n(&totals[half + start + last], channels - last, dkernel + start + last);
  }
}

// The input with each channel repeated for each of its kernels, which makes the multiplier 1.
struct RepeatedChannels {
  ConvShape shape;
  Index multiplier, size;
  Buffer buffer;

  explicit RepeatedChannels(const ConvShape& s)
      : shape(s),
        multiplier(s.channels ? s.filters / s.channels : 1),
        size(s.batch * s.input_pixels() * s.channels),
        buffer(multiplier == 1 ? 0 : checked_product({size, multiplier})) {
    shape.channels = s.filters;
  }

  const float* repeat(const float* x) const {
    if (multiplier == 1) return x;
    parallel_ranges(size, kCacheLine, 4.0 * size * multiplier, [&](Range range) {
      for (Index m = 0; m < multiplier; ++m) {
        for (Index i = range.begin; i < range.end; ++i) buffer.data()[i * multiplier + m] = x[i];
      }
    });
    return buffer.data();
  }

  void add_up(float* dx) const {
    parallel_ranges(size, kCacheLine, 4.0 * size * multiplier, [&](Range range) {
      for (Index i = range.begin; i < range.end; ++i) {
        const float* copies = buffer.data() + i * multiplier;
        dx[i] = std::accumulate(copies + 1, copies + multiplier, *copies);
      }
    });
  }
};

void depthwise_conv2d(const ConvShape& s, const Affine& p) {
  const RepeatedChannels input(s);
  apply_depthwise(forward_stencil(input.shape), s.batch, input.repeat(p.x), p.kernel,
                  {p.bias, false, p.activation}, p.y);
}

void depthwise_conv2d_backward(const ConvShape& s, const AffineBackward& p) {
  const PreActivationGradient dz({s.batch * s.output_pixels(), s.filters}, p);
  const RepeatedChannels input(s);
  if (p.dkernel) depthwise_kernel_gradient(input.shape, input.repeat(p.x), dz.data(), p.dkernel);
  if (!p.dx) return;
  const Buffer mirrored(s.taps() * s.filters);
  for (Index tap = 0; tap < s.taps(); ++tap) {
    std::copy_n(p.kernel + (s.taps() - 1 - tap) * s.filters, s.filters,
                mirrored.data() + tap * s.filters);
  }
  float* repeated = input.buffer.data();
  apply_depthwise(adjoint_stencil(input.shape), s.batch, dz.data(), mirrored.data(), {},
                  repeated ? repeated : p.dx);
  if (repeated) input.add_up(p.dx);
}
