// Runs several cheap float32 steps of a map together, on as many vectors as the processor's
// registers hold. That spares the stores between steps, overlaps divisions with the rest, and reads
// all the operands at an even pace. Each operation is chosen at run time, so none can be contracted
// with the next.
#pragma once

DNN_INLINE float* floats_at(char* tile, Index i) {
  float* address = reinterpret_cast<float*>(tile) + i;
  asm("" : "+r"(address));  // Or else GCC gives each vector's offset a register of its own.
  return address;
}

template <int Count>
DNN_INLINE void run_chain_at(const Step* first, const Step* end, char* const* values, Index i) {
  Vector held[Count] = {};
  for (const Step* step = first; step != end; ++step) {
    const Link& link = step->link;
    if (link.loaded >= 0) {
      const float* from = floats_at(values[link.loaded], i);
      DNN_UNROLL for (int v = 0; v < Count; ++v) held[v] = load(from + v * kLanes);
    }
    char* const other = values[link.other];
#define DNN_EACH(expression)                   \
  DNN_UNROLL for (int v = 0; v < Count; ++v) { \
    const Vector x = held[v];                  \
    held[v] = expression;                      \
  }                                            \
  break
#define DNN_BINARY(name, expression)                                                        \
  case Link::name + Link::kTile: {                                                          \
    const auto y = [from = floats_at(other, i)](int v) { return load(from + v * kLanes); }; \
    DNN_EACH(expression);                                                                   \
  }                                                                                         \
  case Link::name + Link::kUniform: {                                                       \
    const auto y = [value = load(floats_at(other, 0))](int) { return value; };              \
    DNN_EACH(expression);                                                                   \
  }
    switch (link.code) {
      DNN_BINARY(add, x + y(v))
      DNN_BINARY(multiply, x * y(v))
      DNN_BINARY(subtract, x - y(v))
      DNN_BINARY(subtract_from, y(v) - x)
      DNN_BINARY(divide, x / y(v))
      DNN_BINARY(divide_into, y(v) / x)
      case Link::negative: DNN_EACH(-x);
      case Link::square: DNN_EACH(x * x);
      case Link::root: DNN_EACH(square_root(x));
      case Link::absolute: DNN_EACH(magnitude(x));
      case Link::relu: DNN_EACH(relu(x));
      default: __builtin_unreachable();
    }
#undef DNN_BINARY
#undef DNN_EACH
    if (link.stores) {
      float* to = floats_at(values[step->result], i);
      DNN_UNROLL for (int v = 0; v < Count; ++v) store(to + v * kLanes, held[v]);
    }
  }
}

__attribute__((flatten)) void run_chain(const Step& first, char* const* values, Index count) {
  constexpr int kHeld = 8;
  const Step* end = &first + first.chain_length;
  Index i = 0;
  count = round_up(count, kBlock);
  for (; i + kHeld * kLanes <= count; i += kHeld * kLanes) {
    run_chain_at<kHeld>(&first, end, values, i);
  }
  if constexpr (kHeld * kLanes > kBlock) {
    for (; i < count; i += kBlock) run_chain_at<kBlock / kLanes>(&first, end, values, i);
  }
}
