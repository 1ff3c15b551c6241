// One step of a recurrent cell, and its gradient. A thread takes one unit of one sequence.

struct OneUnit {
  Index j, units;
  Activation activation;

  __device__ float operator()(const float* row, int part) const { return row[part * units + j]; }
  __device__ void put(float* row, int part, float x) const { row[part * units + j] = x; }
  __device__ void set(float* state, float x) const { state[j] = x; }
  __device__ float activate(float x) const { return activated(x, activation); }
  __device__ float slope(float y, float dy) const { return activated_backward(y, dy, activation); }
};

// The sums have rows of `width`, and `kept` of `kept_width`. `mask` and `y` may be null. A masked
// row leaves its states alone, and its output is zero if `zeroed`.
KERNEL cell_step(int cell, int kind, float slope, Index batch, Index units, Index width,
                 Index kept_width, const float* mask, float* kept, float* h, float* c,
                 const float* input, const float* recurrent, const float* candidate, float* y,
                 bool zeroed) {
  GRID_LOOP(i, batch * units) {
    Index row = i;
    const OneUnit at{peel(row, units), units, {Activation::Kind(kind), slope}};
    const bool live = !mask || mask[row] != 0.0f;
    const Index sums = row * width, state = row * units;
    if (live) {
      const CellRow own{input + sums, recurrent + sums, candidate + sums,
                        h + state,    c + state,        kept + row * kept_width};
      cell_begin(Cell(cell), at, own);
      cell_end(Cell(cell), at, own);
    }
    if (y) y[i] = live || !zeroed ? h[i] : 0.0f;
  }
}

// Adds `dy`, which may be null, to dh first. A masked row writes no gradient of its sums.
KERNEL cell_step_backward(int cell, int kind, float slope, Index batch, Index units, Index width,
                          Index kept_width, const float* mask, const float* kept, float* dh,
                          float* dc, float* dinput, float* drecurrent, const float* dy,
                          bool zeroed) {
  GRID_LOOP(i, batch * units) {
    Index row = i;
    const OneUnit at{peel(row, units), units, {Activation::Kind(kind), slope}};
    const bool live = !mask || mask[row] != 0.0f;
    const Index sums = row * width, state = row * units;
    if (dy && (live || !zeroed)) dh[i] += dy[i];
    if (live) {
      cell_backward(Cell(cell), at, {kept + row * kept_width, dh + state, dc + state, dinput + sums,
                                     drecurrent + sums});
    }
  }
}
