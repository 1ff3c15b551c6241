// What a caller chooses between at run time.
#pragma once

struct Activation {
  // In the order of ACTIVATIONS in types.py.
  enum Kind { linear, relu, relu6, leaky_relu, elu, tanh, gelu, silu };

  Kind kind = linear;
  float slope = 0;  // of leaky_relu below zero; positive
};

// A recurrent cell, in the order of CELLS in types.py. `reset` is no cell, but the pass that
// `gru_before` makes between its two products.
enum class Cell { simple, lstm, gru, gru_before, reset };
