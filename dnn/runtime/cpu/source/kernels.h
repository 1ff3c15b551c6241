// The contract between the Python bindings and the kernels of one instruction set.
//
// Every pointer is to C-contiguous data whose shape the bindings have checked. A null output is
// one that the caller does not need; a null bias, gamma or beta is absent.
#pragma once

#include <cstdint>
#include <vector>

#include "pool.h"
#include "sizes.h"

namespace dnn {

#include "../../formulas/choices.h"
#include "recurrence.h"
#include "tiles.h"

// How a window slides along one axis of an image.
struct Axis {
  Index input, output, taps, stride, dilation, pad_before, pad_after;

  Index extent() const { return (taps - 1) * dilation + 1; }
};

struct Sliding {
  Index batch;
  Axis rows, columns;
  Index channels;

  Index input_pixels() const { return rows.input * columns.input; }
  Index output_pixels() const { return rows.output * columns.output; }
  Index taps() const { return rows.taps * columns.taps; }
};

// A batch of products, (rows, depth) by (depth, columns). The steps are in floats, and may be any.
struct MatmulShape {
  struct BatchAxis {
    Index count, a_step, b_step;
  };

  std::vector<BatchAxis> batch;
  Index rows, depth, columns;
  Index a_steps[2], b_steps[2];

  Index count() const {
    Index count = 1;
    for (const BatchAxis& axis : batch) count *= axis.count;
    return count;
  }

  double work() const {
    return count() * ((1 + kMultiplyAddWork * rows) * depth * columns + 0.5 * rows * columns);
  }
};

struct ConvShape : Sliding {
  Index filters;
};

// y = activation(product(x, kernel) + bias + addend), for a dense layer or a convolution.
struct Affine {
  const float *x, *kernel, *bias;
  Activation activation;
  float* y;
  const float* addend = nullptr;
  bool packed = false;  // whether `kernel` is a result of `pack`
};

// A kernel as `pack` lays it out: `panels` strips, each with `width` floats for each row.
struct PackedShape {
  Index panels, width;
};

struct AffineBackward {
  const float *x, *kernel, *y, *dy;
  Activation activation;
  float *dx, *dkernel, *dbias;
  const float* earlier = nullptr;  // added to dx, by conv2d_backward
};

// An array seen as rows of channels.
struct Table {
  Index rows, channels;

  Index size() const { return rows * channels; }
};

// activation((x - mean) / sqrt(variance + epsilon) * gamma + beta + addend)
struct Normalization {
  Table table;
  const float *x, *mean, *variance, *gamma, *beta;
  double epsilon;
  const float* addend;
  Activation activation;
};

struct NormalizationGradients {
  float *dx, *dgamma, *dbeta;
  float* daddend;  // set exactly if there is both a addend and an activation
};

struct Dropout {
  std::uint64_t key, first;
  std::uint32_t threshold;
  float scale;
};

// Booleans for (batch, heads, targets, sources). A step is 0 along an axis that is broadcast.
struct Flags {
  const unsigned char* data;
  Index steps[4];
};

// q is (batch, targets, heads, depth), k (batch, sources, groups, depth), and v likewise.
struct Attention {
  Index batch, targets, sources, heads, groups, depth, value_depth;
  const float *q, *k, *v;
  float scale;
  std::vector<Flags> masks;
  Index behind, ahead;  // how far from its own index a target sees
  bool drops;
  Dropout dropout;

  double work() const {
    return (4 + (depth + value_depth) / 8.0) * batch * heads * targets * sources;
  }
};

struct AttentionBackward {
  const float *y, *statistics, *dy;
  float *dq, *dk, *dv;
};

struct RowNormalization {
  Table table;
  const float *x, *gamma;
  float epsilon;
  bool centered;
};

// Exactly one of `labels` and `targets` is set.
struct SoftmaxLoss {
  Table table;
  const float* logits;
  const Index* labels;
  const float* targets;
  float *losses, *slope;
};

// One weight with its gradient, and as much state as its optimizer keeps.
struct Slot {
  Index size;
  const float* grad;
  float* weight;
  float* state[3];
  float scale = 1;  // of the gradient
  float decay = 0;  // the weight first gains this multiple of itself
  // If `width` is set, the gradient is zero but for these increasing rows, which `grad` holds.
  Index width = 0;
  std::vector<Index> rows = {};
};

struct Adam {
  float alpha, rate_1, rate_2, epsilon;
};

struct Sgd {
  float rate, momentum;
  bool nesterov;
};

struct Kernels {
  PackedShape (*packed_shape)(Index columns);
  void (*pack)(Table, const float* kernel, float* packed);
  void (*conv2d)(const ConvShape&, const Affine&);
  void (*conv2d_backward)(const ConvShape&, const AffineBackward&);
  void (*conv2d_transpose)(const ConvShape&, const Affine&);
  void (*depthwise_conv2d)(const ConvShape&, const Affine&);
  void (*depthwise_conv2d_backward)(const ConvShape&, const AffineBackward&);
  void (*max_pool2d)(const Sliding&, const float* x, float* y);
  void (*max_pool2d_backward)(const Sliding&, const float* x, const float* y, const float* dy,
                              const float* trend, float* dx);
  void (*average_pool2d)(const Sliding&, const float* x, float* y);
  void (*average_pool2d_backward)(const Sliding&, const float* dy, float* dx);
  void (*global_max_pool_backward)(Index batch, Table image, const float* x, const float* y,
                                   const float* dy, float* dx);
  void (*recurrent)(const Recurrence&, const RecurrentPass&);
  void (*recurrent_backward)(const Recurrence&, const RecurrentGradients&);
  void (*moments)(Table, const float* x, float* mean, float* variance);
  void (*batch_norm)(const Normalization&, float* y);
  void (*batch_norm_backward)(const Normalization&, const float* dy, bool batch_statistics,
                              const NormalizationGradients&);
  void (*activate)(Index size, const float* x, const float* addend, Activation, float* y);
  void (*activate_backward)(Index size, const float* y, const float* dy, Activation, float* dx);
  void (*dropout)(Index size, const float* x, const Dropout&, float* y);
  void (*attention)(const Attention&, float* y, float* statistics);
  void (*attention_backward)(const Attention&, const AttentionBackward&);
  void (*layer_norm)(const RowNormalization&, const float* beta, float* y);
  void (*layer_norm_backward)(const RowNormalization&, const float* dy, float* dx, float* dgamma,
                              float* dbeta);
  void (*softmax)(Table, const float* x, float* y);
  void (*gather_rows)(Table result, const Index* indices, const float* table, float* y);
  void (*scatter_rows)(Table given, const Index* indices, const float* dy, Index count,
                       float* table);
  void (*softmax_cross_entropy)(const SoftmaxLoss&);
  void (*sigmoid_cross_entropy)(Index size, const float* logits, const float* targets,
                                float* losses, float* slope);
  bool (*all_finite)(const std::vector<Slot>&, bool squared);
  double (*squared_norm)(Index size, const float* x);
  void (*adam_update)(const std::vector<Slot>&, const Adam&);
  void (*sgd_update)(const std::vector<Slot>&, const Sgd&);
  void (*matmul)(const MatmulShape&, const Affine&);
  TileKernels tiles;
};

namespace baseline {
extern const Kernels table;
}
namespace avx2 {
extern const Kernels table;
}
namespace avx512 {
extern const Kernels table;
}

}  // namespace dnn
