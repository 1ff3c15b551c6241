// One step of each recurrent cell, and its gradient. Needs choices.h and activations.h.
//
// A row is a few parts of one float for each unit. `at` stands for some of the units: at(row, part)
// reads them, at.put(row, part, value) writes them, and at.set(state, value) writes a state.
// at.activate(x) is the cell's activation, and at.slope(y, dy) its gradient.
#pragma once

// One sequence at one step. A GRU puts in c what r has scaled; `candidate` is its product.
struct CellRow {
  const float *input, *recurrent, *candidate;
  float *h, *c, *kept;
};

// The gradients of the input's and the state's shares of the gates differ only in `gru`. dh is left
// with what does not pass through a product.
struct CellRowBackward {
  const float* kept;
  float *dh, *dc, *dinput, *drecurrent;
};

template <class T>
DNN_FORMULA T sigmoid_backward(T y, T dy) {
  return dy * y * (1.0f - y);
}

template <class At>
DNN_FORMULA auto gate_sum(At at, CellRow p, int gate) {
  return at(p.input, gate) + at(p.recurrent, gate);
}

// A step has two halves, in each of which no activation waits for another. A processor can then
// overlap them if it takes all the units through one half first. The states carry its results.
template <class At>
DNN_FORMULA void cell_begin(Cell cell, At at, CellRow p) {
  if (cell == Cell::lstm) {
    const auto i = sigmoid(gate_sum(at, p, 0)), f = sigmoid(gate_sum(at, p, 1));
    const auto g = at.activate(gate_sum(at, p, 2)), o = sigmoid(gate_sum(at, p, 3));
    const auto c = at(p.c, 0);
    at.put(p.kept, 0, i), at.put(p.kept, 1, f), at.put(p.kept, 2, g), at.put(p.kept, 3, o);
    at.put(p.kept, 4, c);
    at.set(p.c, f * c + i * g);
    at.set(p.h, o);
  } else if (cell == Cell::gru || cell == Cell::reset) {
    const auto r = sigmoid(gate_sum(at, p, 1));
    const auto reset = cell == Cell::gru ? at(p.recurrent, 2) : at(p.h, 0);
    at.put(p.kept, 1, r);
    if (cell == Cell::gru) at.put(p.kept, 4, reset);
    at.set(p.c, r * reset);
  }
}

template <class At>
DNN_FORMULA void cell_end(Cell cell, At at, CellRow p) {
  if (cell == Cell::reset) return;
  if (cell == Cell::lstm) return at.set(p.h, at(p.h, 0) * at.activate(at(p.c, 0)));
  if (cell == Cell::simple) {
    const auto h = at.activate(gate_sum(at, p, 0));
    at.put(p.kept, 0, h);
    return at.set(p.h, h);
  }
  const auto z = sigmoid(gate_sum(at, p, 0)), h = at(p.h, 0);
  const auto share = cell == Cell::gru ? at(p.c, 0) : at(p.candidate, 2);
  const auto g = at.activate(at(p.input, 2) + share);
  at.put(p.kept, 0, z), at.put(p.kept, 2, g), at.put(p.kept, 3, h);
  at.set(p.h, z * h + (1.0f - z) * g);
}

template <class At>
DNN_FORMULA void lstm_backward(At at, CellRowBackward p) {
  const auto i = at(p.kept, 0), f = at(p.kept, 1), g = at(p.kept, 2), o = at(p.kept, 3);
  const auto c = at(p.kept, 4), dh = at(p.dh, 0), shown = at.activate(f * c + i * g);
  const auto dc = at(p.dc, 0) + at.slope(shown, dh * o);
  at.put(p.dinput, 0, sigmoid_backward(i, dc * g));
  at.put(p.dinput, 1, sigmoid_backward(f, dc * c));
  at.put(p.dinput, 2, at.slope(g, dc * i));
  at.put(p.dinput, 3, sigmoid_backward(o, dh * shown));
  at.set(p.dc, dc * f);
  at.set(p.dh, decltype(at(p.dh, 0)){});
}

template <class At>
DNN_FORMULA void cell_backward(Cell cell, At at, CellRowBackward p) {
  if (cell == Cell::lstm) return lstm_backward(at, p);
  const decltype(at(p.dh, 0)) dh = at(p.dh, 0), zero{};
  if (cell == Cell::simple) {
    at.put(p.dinput, 0, at.slope(at(p.kept, 0), dh));
    return at.set(p.dh, zero);
  }
  const auto z = at(p.kept, 0), r = at(p.kept, 1), g = at(p.kept, 2), h = at(p.kept, 3);
  if (cell == Cell::reset) {
    at.put(p.dinput, 1, sigmoid_backward(r, at(p.dc, 0) * h));
    return at.set(p.dh, dh + at(p.dc, 0) * r);
  }
  const auto dz = sigmoid_backward(z, dh * (h - g)), dg = at.slope(g, dh * (1.0f - z));
  at.put(p.dinput, 0, dz), at.put(p.dinput, 2, dg);
  at.set(p.dh, dh * z);
  if (cell == Cell::gru_before) return at.set(p.dc, zero);
  const auto dr = sigmoid_backward(r, dg * at(p.kept, 4));
  at.put(p.dinput, 1, dr);
  at.put(p.drecurrent, 0, dz), at.put(p.drecurrent, 1, dr), at.put(p.drecurrent, 2, dg * r);
}
