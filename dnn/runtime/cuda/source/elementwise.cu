// Bias, activations and dropout.

// `addend` repeats after `period` elements, and may be null. `y` may be `x`.
KERNEL activate(const float* x, const float* addend, float* y, Index size, Index period, int kind,
                float slope) {
  GRID_LOOP(i, size) {
    y[i] = activated(addend ? x[i] + addend[i % period] : x[i], {Activation::Kind(kind), slope});
  }
}

KERNEL activate_backward(const float* kept, const float* dy, float* dx, Index size, int kind,
                         float slope) {
  GRID_LOOP(i, size) dx[i] = activated_backward(kept[i], dy[i], {Activation::Kind(kind), slope});
}

KERNEL dropout(const float* x, float* y, Index size, Counter key, Counter first,
               unsigned threshold, float scale) {
  GRID_LOOP(i, size) {
    const Counter index = first + Counter(i);
    const bool kept = random_bits(key, unsigned(index), unsigned(index >> 32)) >= threshold;
    y[i] = kept ? x[i] * scale : 0.0f;
  }
}
