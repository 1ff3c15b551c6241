// Direct two-dimensional convolution and its gradients.
#pragma once

Finish finish_of(const Affine& p) {
  Finish finish{p.bias, false, p.activation};
  if (p.addend) finish.add(p.addend, p.y);
  return finish;
}

void apply_stencil(const Stencil& stencil, Index batch, Index source_channels, Panels weights,
                   const Affine& p) {
  if (suits_dot_products(source_channels, stencil.target().channels)) {
    return apply_dot_products(stencil, batch, source_channels, p.x, weights, finish_of(p), p.y);
  }
  stencil.apply(batch, p.x, weights, finish_of(p), p.y);
}

void conv2d(const ConvShape& s, const Affine& p) {
  const Index depth = s.taps() * s.channels;
  const Buffer scratch(p.packed ? 0 : PackedPanels::floats(depth, s.filters));
  if (!p.packed) pack({depth, s.filters}, p.kernel, scratch.data());
  const Panels weights = packed_panels(p.packed ? p.kernel : scratch.data(), depth, s.filters);
  const Winograd winograd = Winograd::forward(s);
  if (winograd.suits(s)) return winograd.run(p.x, weights, finish_of(p), p.y);
  apply_stencil(forward_stencil(s), s.batch, s.channels, weights, p);
}

// The kernel's gradient: a product with a row for each (tap, channel), summed over output pixels.
//
// The batch is read as one tall image, a block of output lines at a time. The rows of a tile share
// one list of pixels, so padding has to be real here: a block's input is copied with its zeros.
class KernelGradient {
 public:
  KernelGradient(const ConvShape& shape, const float* x, const float* dz)
      : s_(shape), x_(x), dz_(dz) {
    constexpr Index kBlockPixels = 256;
    const Axis &rows = s_.rows, &columns = s_.columns;
    height_ = rows.pad_before + rows.input + rows.pad_after;
    width_ = columns.pad_before + columns.input + columns.pad_after;
    block_lines_ = std::clamp<Index>(kBlockPixels / columns.output, 1, s_.batch * rows.output);
    const Index images_crossed = divide_up(block_lines_ - 1, rows.output);
    const Index lines_read = (block_lines_ - 1) * rows.stride + rows.extent() +
                             images_crossed * (rows.extent() + rows.stride);
    const bool padded = height_ != rows.input || width_ != columns.input;
    padded_floats_ = padded ? checked_product({lines_read, width_, s_.channels}) : 0;
    packed_floats_ = PackedPanels::floats(block_lines_ * columns.output, s_.filters);
    for (Index tap = 0; tap < s_.taps(); ++tap) {
      const Index y = tap / columns.taps * rows.dilation, x = tap % columns.taps * columns.dilation;
      const Index pixel = (y * width_ + x) * s_.channels;
      for (Index c = 0; c < s_.channels; ++c) offsets_.push_back(pixel + c);
    }
  }

  void compute(float* dkernel) const {
    // Tasks take pixels, each into its own copy of the result. If the result is large or the pixels
    // are few, they take rows of the result as well.
    constexpr Index kMaxCopyFloats = 65536;
    const Index rows = Index(offsets_.size()), size = rows * s_.filters;
    const Index lines = s_.batch * s_.rows.output;
    const int threads = threads_for(kMultiplyAddWork * lines * s_.columns.output * size);
    const Index slices = divide_up(size, kMaxCopyFloats);
    const Index wanted = slices == 1 ? pieces_for(threads) : std::max<Index>(1, threads / slices);
    const Index copies = std::min(wanted, divide_up(lines, block_lines_));
    const Index row_parts = divide_up(threads, copies);
    const Index padded_step = round_up(padded_floats_, kCacheLine);
    const Buffer sums((copies - 1) * size), packed(threads * packed_floats_);
    const Buffer padded(checked_product({threads, padded_step}));
    std::vector<Run> runs(threads * block_lines_);
    parallel_tasks(copies * row_parts, threads, [&](Index task, int seat) {
      const Index copy = task / row_parts;
      const Scratch scratch{padded.data() + seat * padded_step,
                            packed.data() + seat * packed_floats_, &runs[seat * block_lines_]};
      const Range share = piece(lines, copy, copies);
      for (Index line = share.begin; line < share.end; line += block_lines_) {
        add_block({line, std::min(line + block_lines_, share.end)},
                  piece(rows, task % row_parts, row_parts, kTileRows), scratch, line > share.begin,
                  copy == 0 ? dkernel : sums.data() + (copy - 1) * size);
      }
    });
    parallel_vectors(size, copies * size, [=, others = sums.data()](Index i, auto lanes) {
      Vector sum = load(dkernel + i, lanes);
      for (Index copy = 0; copy < copies - 1; ++copy) sum += load(others + copy * size + i, lanes);
      store(dkernel + i, sum, lanes);
    });
  }

 private:
  struct Scratch {
    float *padded, *packed;
    Run* runs;
  };

  // The first line of the tall, padded input that an output line reads.
  Index top_of(Index line) const {
    return line / s_.rows.output * height_ + line % s_.rows.output * s_.rows.stride;
  }

  const float* padded_lines(Range lines, float* scratch) const {
    const Index length = s_.columns.input * s_.channels, step = width_ * s_.channels;
    if (padded_floats_ == 0) return x_ + lines.begin * length;
    const Index left = s_.columns.pad_before * s_.channels;
    for (Index line = lines.begin; line < lines.end; ++line) {
      float* to = scratch + (line - lines.begin) * step;
      const Index y = line % height_ - s_.rows.pad_before;
      if (y < 0 || y >= s_.rows.input) {
        std::fill_n(to, step, 0.0f);
        continue;
      }
      std::fill_n(to, left, 0.0f);
      std::copy_n(x_ + (line / height_ * s_.rows.input + y) * length, length, to + left);
      std::fill(to + left + length, to + step, 0.0f);
    }
    return scratch;
  }

  void add_block(Range lines, Range rows, Scratch scratch, bool accumulate, float* sum) const {
    const Index top = top_of(lines.begin), pixels = s_.columns.output;
    const float* x = padded_lines({top, top_of(lines.end - 1) + s_.rows.extent()}, scratch.padded);
    for (Index i = 0; i < lines.size(); ++i) {
      const Index down = top_of(lines.begin + i) - top;
      scratch.runs[i] = {down * width_ * s_.channels, i * pixels, pixels};
    }
    const Matrix dz{dz_ + lines.begin * pixels * s_.filters, s_.filters, 1};
    const Panels slopes = panels_of(dz, lines.size() * pixels, s_.filters, false, scratch.packed);
    const Terms terms{scratch.runs, lines.size(), s_.columns.stride * s_.channels};
    Product product(terms, slopes, {nullptr, accumulate});
    for (Index row = rows.begin; row < rows.end; ++row) {
      product.add_row(x + offsets_[row], sum + row * s_.filters);
    }
    product.flush();
  }

  ConvShape s_;
  const float *x_, *dz_;
  Index height_, width_;  // of a padded image
  Index block_lines_, padded_floats_, packed_floats_;
  std::vector<Index> offsets_;  // of each (tap, channel) within a window
};

// The adjoint of the convolution `s`: from `p.x`, shaped like its output, to `p.y`. A packed kernel
// is mirrored, and has its last two axes swapped. `other` and `dkernel` are as in Winograd::run.
void adjoint(const ConvShape& s, const Affine& p, const float* other, float* dkernel) {
  const Index depth = s.taps() * s.filters;
  const Buffer scratch(p.packed || !p.y ? 0 : PackedPanels::floats(depth, s.channels));
  if (scratch.data()) {
    const PackedPanels weights(scratch.data(), depth, s.channels);
    parallel_ranges(s.taps(), 1, depth * s.channels, [&](Range taps) {
      for (Index tap = taps.begin; tap < taps.end; ++tap) {
        const float* mirrored = p.kernel + (s.taps() - 1 - tap) * s.channels * s.filters;
        weights.fill({tap * s.filters, (tap + 1) * s.filters}, {mirrored, 1, s.filters});
      }
    });
  }
  const Panels weights = packed_panels(p.packed ? p.kernel : scratch.data(), depth, s.channels);
  const Winograd winograd = Winograd::adjoint(s);
  if (winograd.suits(s)) return winograd.run(p.x, weights, finish_of(p), p.y, other, dkernel);
  if (p.y) apply_stencil(adjoint_stencil(s), s.batch, s.filters, weights, p);
  if (dkernel) KernelGradient(s, other, p.x).compute(dkernel);
}

void conv2d_backward(const ConvShape& s, const AffineBackward& p) {
  const PreActivationGradient dz({s.batch * s.output_pixels(), s.filters}, p);
  if (!p.dx && !p.dkernel) return;
  adjoint(s, {dz.data(), p.kernel, nullptr, {}, p.dx, p.earlier}, p.x, p.dkernel);
}

// `s` is the convolution that leads from the output back to `x`.
void conv2d_transpose(const ConvShape& s, const Affine& p) { adjoint(s, p, nullptr, nullptr); }
