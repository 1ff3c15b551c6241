// Activations and dropout.
#pragma once

// Calls body(chosen), where chosen() is the activation. The commonest ones get a copy of the body
// to themselves, so that its loops have no choice left to make.
template <class Body>
DNN_INLINE void specialised(Activation activation, const Body& body) {
  if (activation.kind == Activation::linear) return body([] { return Activation{}; });
  if (activation.kind == Activation::relu) return body([] { return Activation{Activation::relu}; });
  body([activation] { return activation; });
}

// The same for the costly ones too, which gain a third from it. For the loops that they dominate.
template <class Body>
DNN_INLINE void fully_specialised(Activation activation, const Body& body) {
  if (activation.kind == Activation::gelu) return body([] { return Activation{Activation::gelu}; });
  if (activation.kind == Activation::silu) return body([] { return Activation{Activation::silu}; });
  if (activation.kind == Activation::tanh) return body([] { return Activation{Activation::tanh}; });
  specialised(activation, body);
}

double activation_work(Activation activation) { return activation.kind >= Activation::elu ? 4 : 1; }

void activate(Index size, const float* x, const float* addend, Activation activation, float* y) {
  fully_specialised(activation, [&](auto chosen) {
    parallel_vectors(size, activation_work(activation) * size, [=](Index i, auto lanes) {
      Vector z = load(x + i, lanes);
      if (addend) z += load(addend + i, lanes);
      stream(y + i, activated(z, chosen()), lanes);
    });
  });
}

void activate_backward(Index size, const float* kept, const float* dy, Activation activation,
                       float* dx) {
  fully_specialised(activation, [&](auto chosen) {
    parallel_vectors(size, activation_work(activation) * size, [=](Index i, auto lanes) {
      const Vector slope = activated_backward(load(kept + i, lanes), load(dy + i, lanes), chosen());
      stream(dx + i, slope, lanes);
    });
  });
}

void dropout(Index size, const float* x, const Dropout& options, float* y) {
  parallel_vectors(size, 2.0 * size, [=](Index i, auto lanes) {
    const std::uint64_t index = options.first + std::uint64_t(i);
    const Bits low = lane_numbers() + std::uint32_t(index);
    // A true comparison is all ones, so subtracting it carries into the lanes that wrapped.
    const Bits high = std::uint32_t(index >> 32) - (Bits)(low < std::uint32_t(index));
    const Mask kept = random_bits(options.key, low, high) >= options.threshold;
    stream(y + i, kept ? load(x + i, lanes) * options.scale : Vector{}, lanes);
  });
}
