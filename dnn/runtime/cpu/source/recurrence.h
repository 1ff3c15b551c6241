// What the recurrent kernels take. It is part of kernels.h, inside its namespace.
#pragma once

// Dropout's factors, as (count, batch, width): none, one set for all gates, or one for each.
struct Noise {
  const float* factors = nullptr;
  Index count = 0;
};

// A cell, run over (batch, steps, features).
struct Recurrence {
  enum Outputs { last, every, zeroed };  // in the order of OUTPUTS in types.py

  Cell cell;
  Activation activation;
  bool backwards;
  Outputs outputs;
  Index batch = 0, steps = 0, features = 0, units = 0;
  const float *kernel = nullptr, *recurrent_kernel = nullptr;
  bool packed = false;          // whether both kernels are results of `pack`
  const float* mask = nullptr;  // (batch, steps); zero where a step is skipped
  Noise noise = {}, recurrent_noise = {};

  Index gates() const { return cell == Cell::simple ? 1 : cell == Cell::lstm ? 4 : 3; }
  Index width() const { return gates() * units; }
  Index weights() const { return (features + units) * width(); }
  double work() const { return (kMultiplyAddWork * weights() + 8.0 * width()) * batch * steps; }

  // For each step of each sequence, the history has what the cell's formula keeps, and a copy of
  // each product's left operand for each set of factors.
  Index kept() const {
    return units * (cell == Cell::simple ? 1 : cell == Cell::gru_before ? 4 : 5);
  }
  Index history_width() const {
    const Index states = std::max<Index>(recurrent_noise.count, cell == Cell::gru_before ? 2 : 1);
    return kept() + std::max<Index>(noise.count, 1) * features + states * units;
  }
  // The spare floats let the widest vector be read at any position.
  Index history_size() const { return checked_product({batch, steps, history_width()}) + 16; }
};

// Null first states are zero.
struct RecurrentPass {
  const float *x, *bias, *first_h, *first_c;
  float *y, *h, *c, *history;
};

// Null gradients of the outputs are zero.
struct RecurrentGradients {
  const float *history, *dy, *dh, *dc;
  float *dx, *dkernel, *drecurrent_kernel, *dbias, *dfirst_h, *dfirst_c;
};
