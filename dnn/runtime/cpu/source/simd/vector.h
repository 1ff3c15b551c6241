// Vectors of kLanes floats, and loops over arrays whose length is not a multiple of that.
#pragma once

#define DNN_INLINE inline __attribute__((always_inline))
#define DNN_FORMULA DNN_INLINE
#define DNN_UNROLL _Pragma("GCC unroll 16")
#define DNN_NO_UNROLL _Pragma("GCC unroll 1")

typedef float Vector __attribute__((vector_size(kLanes * 4)));
typedef std::uint32_t Bits __attribute__((vector_size(kLanes * 4)));
typedef std::int32_t Mask __attribute__((vector_size(kLanes * 4)));
typedef float UnalignedVector __attribute__((vector_size(kLanes * 4), aligned(4)));

// Threads split arrays at multiples of this many floats, so that they share few cache lines.
constexpr Index kCacheLine = 16;

DNN_INLINE Vector broadcast(float value) { return value - Vector{}; }
DNN_INLINE Bits as_bits(Vector x) { return (Bits)x; }
DNN_INLINE Vector as_float(Bits x) { return (Vector)x; }

DNN_INLINE Vector square_root(Vector x) {
  Vector root;
  for (int lane = 0; lane < kLanes; ++lane) root[lane] = __builtin_sqrtf(x[lane]);
  return root;
}

DNN_INLINE Bits lane_numbers() {
  Bits numbers;
  DNN_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

DNN_INLINE float sum_lanes(Vector x) {
  float sum = 0;
  DNN_UNROLL for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
  return sum;
}

DNN_INLINE bool any_lane(Mask mask) {
  std::uint64_t words[kLanes / 2], any = 0;
  std::memcpy(words, &mask, sizeof mask);
  DNN_UNROLL for (int i = 0; i < kLanes / 2; ++i) any |= words[i];
  return any != 0;
}

// A lane count that is known, at compile time, to be kLanes.
struct Whole {};

DNN_INLINE Vector load(const float* from, Whole = {}) {
  return *reinterpret_cast<const UnalignedVector*>(from);
}

DNN_INLINE void store(float* to, Vector x, Whole = {}) {
  *reinterpret_cast<UnalignedVector*>(to) = x;
}

// Loads and stores of fewer than kLanes floats. A load's other lanes are zero.
#ifdef DNN_MASKED_MOVES
DNN_INLINE Vector load(const float* from, Index lanes) {
  return _mm512_maskz_loadu_ps((1u << lanes) - 1, from);
}

DNN_INLINE void store(float* to, Vector x, Index lanes) {
  _mm512_mask_storeu_ps(to, (1u << lanes) - 1, x);
}
#else
// This selects in registers, because a wide load of several narrow stores would stall.
DNN_INLINE Vector load(const float* from, Index lanes) {
  Vector x{};
  const Bits numbers = lane_numbers();
  for (Index lane = 0; lane < lanes; ++lane) {
    x = numbers == std::uint32_t(lane) ? broadcast(from[lane]) : x;
  }
  return x;
}

DNN_INLINE void store(float* to, Vector x, Index lanes) {
  float values[kLanes];
  store(values, x);
  Index done = 0;
  DNN_UNROLL for (int size = kLanes / 2; size > 0; size /= 2) {
    if (!(lanes & size)) continue;
    std::memcpy(to + done, values + done, size * sizeof(float));
    done += size;
  }
}
#endif

// Asks for the memory that lies `floats` floats on. It need not belong to any array.
DNN_INLINE void prefetch(const float* from, Index floats) {
  __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(from) + floats * sizeof(float)));
}

// A store in a loop that fills an array from its start. Intel's processors fetch what such a loop
// reads ahead of time, but not what it writes.
template <class Lanes>
DNN_INLINE void stream(float* to, Vector x, Lanes lanes) {
  prefetch(to, 32 * kCacheLine);
  store(to, x, lanes);
}

// Sets the lanes beyond the count to zero.
DNN_INLINE Vector keep_lanes(Vector x, Whole) { return x; }
DNN_INLINE Vector keep_lanes(Vector x, Index lanes) {
  return lane_numbers() < std::uint32_t(lanes) ? x : Vector{};
}

// Calls body(i, lanes) for each vector of the range, where `lanes` is for load and store.
//
// The body should capture by value: the compiler must otherwise assume that every store may have
// changed the captured variables.
template <class Body>
__attribute__((flatten)) DNN_INLINE void for_vectors(Range range, const Body body) {
  Index i = range.begin;
  for (; i + kLanes <= range.end; i += kLanes) body(i, Whole{});
  if (i < range.end) body(i, range.end - i);
}

template <class Body>
void parallel_vectors(Index size, double work, const Body& body) {
  parallel_ranges(size, kCacheLine, work, [&](Range range) { for_vectors(range, body); });
}
