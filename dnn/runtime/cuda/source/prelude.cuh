// What the formulas need, and what every kernel shares. NVRTC has no standard headers.
// program.py defines BLOCK (threads in a block) and SLOTS (weights in one update).

// launch.py reads each signature that follows this word.
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define DEVICE static __device__ __forceinline__
#define DNN_FORMULA DEVICE

typedef long long Index;
typedef unsigned long long Counter;

#define GRID_LOOP(i, size)                                          \
  for (Index i = Index(blockIdx.x) * BLOCK + threadIdx.x; i < size; \
       i += Index(gridDim.x) * BLOCK)

DEVICE unsigned as_bits(float x) { return __float_as_uint(x); }
DEVICE float as_float(unsigned bits) { return __uint_as_float(bits); }
DEVICE float square_root(float x) { return sqrtf(x); }
DEVICE float not_a_number() { return as_float(0x7FC00000u); }
DEVICE float infinity() { return as_float(0x7F800000u); }
DEVICE Index least(Index a, Index b) { return a < b ? a : b; }
DEVICE Index most(Index a, Index b) { return a > b ? a : b; }

// Takes the last axis, of `size`, off a flat index and returns the position along it.
DEVICE Index peel(Index& flat, Index size) {
  const Index rest = flat / size, position = flat - rest * size;
  flat = rest;
  return position;
}

struct Pair {
  double first, second;
};

struct Add {
  __device__ Pair operator()(Pair a, Pair b) const {
    return {a.first + b.first, a.second + b.second};
  }
};

DEVICE Pair* shared_pairs() {
  __shared__ Pair pairs[BLOCK];
  return pairs;
}

// Combines, as a fixed tree, the values of `count` threads that lie `step` apart, and gives each
// the result. This thread is number `position` of them. The whole block must call it.
template <class Combine>
DEVICE Pair across_threads(Pair value, int position, int count, int step, Combine combine) {
  Pair* own = shared_pairs() + threadIdx.x;
  *own = value;
  __syncthreads();
  for (int left = count; left > 1;) {
    const int half = (left + 1) / 2;
    if (position + half < left) *own = combine(*own, own[half * step]);
    left = half;
    __syncthreads();
  }
  const Pair result = own[-position * step];
  __syncthreads();
  return result;
}
