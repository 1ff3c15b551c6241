// Every kernel, for inclusion in a namespace that has defined kLanes and kRegisters.
#pragma once

namespace {

// In order of dependence: these headers cannot include anything from inside a namespace.
// clang-format off
#include "simd/vector.h"
#include "../../formulas/elementary.h"
#include "../../formulas/activations.h"
#include "../../formulas/cells.h"
#include "../../formulas/functions.h"
#include "../../formulas/losses.h"
#include "../../formulas/random.h"
#include "../../formulas/rows.h"
#include "../../formulas/updates.h"
#include "simd/elementwise.h"
#include "simd/channels.h"
#include "simd/panels.h"
#include "simd/lookahead.h"
#include "simd/tile.h"
#include "simd/matmul.h"
#include "simd/dense.h"
#include "simd/visits.h"
#include "simd/weight_gradients.h"
#include "simd/recurrent.h"
#include "simd/stencil.h"
#include "simd/winograd.h"
#include "simd/depthwise.h"
#include "simd/rows.h"
#include "simd/few_filters.h"
#include "simd/conv.h"
#include "simd/pooling.h"
#include "simd/normalization.h"
#include "simd/sight.h"
#include "simd/attention.h"
#include "simd/cross_entropy.h"
#include "simd/optimizers.h"
#include "simd/map_loops.h"
#include "simd/map_operations.h"
#include "simd/map_chains.h"
#include "simd/map_folds.h"
#include "simd/map_copies.h"
#include "simd/batched.h"
// clang-format on

}  // namespace

const Kernels table = {
    packed_shape,
    pack,
    conv2d,
    conv2d_backward,
    conv2d_transpose,
    depthwise_conv2d,
    depthwise_conv2d_backward,
    max_pool2d,
    max_pool2d_backward,
    average_pool2d,
    average_pool2d_backward,
    global_max_pool_backward,
    recurrent,
    recurrent_backward,
    moments,
    batch_norm,
    batch_norm_backward,
    activate,
    activate_backward,
    dropout,
    attention,
    attention_backward,
    layer_norm,
    layer_norm_backward,
    softmax,
    gather_rows,
    scatter_rows,
    softmax_cross_entropy,
    sigmoid_cross_entropy,
    all_finite,
    squared_norm,
    adam_update,
    sgd_update,
    matmul,
    {kOperations,
     int(std::size(kOperations)),
     run_chain,
     {FloatFolder<Fold::sum>::folder(), FloatFolder<Fold::max>::folder(),
      FloatFolder<Fold::min>::folder()},
     copy_plane},
};
