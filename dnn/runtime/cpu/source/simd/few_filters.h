// A convolution to very few channels, such as the last of a decoder, as a dot product for each
// pixel and channel. The register tile would leave most lanes of each vector unused.
#pragma once

bool suits_dot_products(Index source_channels, Index target_channels) {
  return 8 * target_channels <= 3 * kLanes && source_channels % kLanes == 0 && source_channels > 0;
}

void apply_dot_products(const Stencil& stencil, Index batch, Index source_channels,
                        const float* source, Panels weights, Finish finish, float* target) {
  const Index channels = stencil.target().channels, depth = stencil.taps() * source_channels;
  const Buffer columns(channels * depth);
  for (Index j = 0; j < channels; ++j) {
    float* column = columns.data() + j * depth;
    for (Index k = 0; k < depth; ++k) column[k] = weights.data[k * weights.row_step + j];
  }
  const auto body = [=, first = columns.data()](Terms terms, const auto& a, const auto& c,
                                                int count) {
    for (Index j = 0; j < channels; ++j) {
      Vector sums[kPixels] = {};
      for (const Run* run = terms.runs; run != terms.runs + terms.count; ++run) {
        const float* column = first + j * depth + run->b;
        for (Index k = 0; k < run->length; k += kLanes) {
          const Vector weight = load(column + k);
          DNN_UNROLL for (int r = 0; r < kPixels; ++r) {
            sums[r] += load(a[r] + (run->a + k)) * weight;
          }
        }
      }
      float results[kPixels + kLanes] = {};
      DNN_UNROLL for (int r = 0; r < kPixels; ++r) {
        results[r] = across_lanes(sums[r], Plus()) + (finish.bias ? finish.bias[j] : 0);
        if (finish.accumulate) results[r] += *finish.addend_of(c[r] + j);
      }
      if (finish.activation.kind != Activation::linear) {
        for (int r = 0; r < kPixels; r += kLanes) {
          store(results + r, activated_apart(load(results + r), finish.activation));
        }
      }
      for (int r = 0; r < count; ++r) c[r][j] = results[r];
    }
  };
  const Stencil::Split split = stencil.split(batch, 2 * kMultiplyAddWork * depth);
  parallel_tasks(split.tasks(), split.threads, [&](Index task, int) {
    stencil.sweep(split, task, source, target,
                  [&](Terms terms) { return PixelQueue(terms, target, body); });
  });
}
