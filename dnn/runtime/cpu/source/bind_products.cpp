// Bindings for the convolutions, and for packing weights.
#include "bindings.h"

namespace dnn {
namespace {

ConvShape conv_shape(const Array& x, const Array& kernel, PyObject* strides, PyObject* pads,
                     PyObject* dilation) {
  x.expect_rank(4);
  kernel.expect_rank(4);
  kernel.expect_shape({kernel[0], kernel[1], x[3], kernel[3]});
  const Pair spacing = to_pair(dilation, "dilation", 1);
  return {to_sliding(x.shape(), {kernel[0], kernel[1]}, strides, pads, spacing), kernel[3]};
}

double affine_work(const Array& kernel, Index outputs) {
  const Index units = kernel[kernel.rank() - 1];
  return outputs * (1 + kMultiplyAddWork * kernel.size() / std::max<Index>(units, 1));
}

template <class Geometry, class Kernel>
PyObject* affine(Kernel run, const Geometry& geometry, const Shape& output, const Array& x,
                 const Array& kernel, PyObject* bias_object, PyObject* activation) {
  const Array bias(bias_object, "bias", kOptional);
  bias.expect_shape({output[output.rank() - 1]});
  const Result y(output);
  const Affine operands{x.data(), kernel.data(), bias.data(), to_activation(activation), y.data()};
  if (y.size() > 0) compute(affine_work(kernel, y.size()), run, geometry, operands);
  return y.new_reference();
}

// `outputs` is (y, dy), and `options` is (activation, need_dx, need_dkernel, need_dbias).
template <class Geometry, class Kernel>
PyObject* affine_backward(Kernel run, const Geometry& geometry, const Shape& output, const Array& x,
                          const Array& kernel, Arguments outputs, Arguments options,
                          PyObject* earlier_object = Py_None) {
  const Activation activation = to_activation(options[0]);
  const bool linear = activation.kind == Activation::linear;
  const Array y(outputs[0], "y", linear ? kOptional : Array::Use::read);
  const Array dy(outputs[1], "dy");
  y.expect_shape(output);
  dy.expect_shape(output);
  const Array earlier(earlier_object, "earlier", kOptional);
  earlier.expect_shape(x.shape());
  const Result dx(x.shape(), to_flag(options[1])), dkernel(kernel.shape(), to_flag(options[2]));
  const Result dbias({output[output.rank() - 1]}, to_flag(options[3]));
  AffineBackward operands{x.data(),   kernel.data(), y.data(),       dy.data(),
                          activation, dx.data(),     dkernel.data(), dbias.data(),
                          earlier.data()};
  // These gradients are empty sums, so the kernels need not know about empty arrays.
  if (x.size() == 0 || dy.size() == 0) {
    for (const Result* gradient : {&dx, &dkernel, &dbias}) gradient->clear();
    if (earlier.data()) std::copy_n(earlier.data(), dx.size(), dx.data());
    operands.dx = operands.dkernel = nullptr;
  }
  if (dy.size() > 0) compute(2 * affine_work(kernel, dy.size()), run, geometry, operands);
  return tuple_of(dx, dkernel, dbias);
}

PyObject* conv2d(Arguments args) {
  const Array x(args[0], "x"), kernel(args[1], "kernel");
  const ConvShape s = conv_shape(x, kernel, args[3], args[4], args[5]);
  return affine(kernels().conv2d, s, output_shape(s, s.filters), x, kernel, args[2], args[6]);
}

PyObject* conv2d_backward(Arguments args) {
  const Array x(args[0], "x"), kernel(args[1], "kernel");
  const ConvShape s = conv_shape(x, kernel, args[4], args[5], args[6]);
  return affine_backward(kernels().conv2d_backward, s, output_shape(s, s.filters), x, kernel,
                         args + 2, args + 7, args[11]);
}

ConvShape depthwise_shape(const Array& x, const Array& kernel, Arguments settings) {
  ConvShape s = conv_shape(x, kernel, settings[0], settings[1], settings[2]);
  s.filters = checked_product({s.channels, s.filters});
  return s;
}

PyObject* depthwise_conv2d(Arguments args) {
  const Array x(args[0], "x"), kernel(args[1], "kernel");
  const ConvShape s = depthwise_shape(x, kernel, args + 3);
  return affine(kernels().depthwise_conv2d, s, output_shape(s, s.filters), x, kernel, args[2],
                args[6]);
}

PyObject* depthwise_conv2d_backward(Arguments args) {
  const Array x(args[0], "x"), kernel(args[1], "kernel");
  const ConvShape s = depthwise_shape(x, kernel, args + 4);
  return affine_backward(kernels().depthwise_conv2d_backward, s, output_shape(s, s.filters), x,
                         kernel, args + 2, args + 7);
}

// The convolution that leads back to `x`. `settings` is (sizes, strides, pads, dilation).
ConvShape transposed_shape(const Array& x, Pair taps, Index filters, Arguments settings) {
  x.expect_rank(4);
  const Pair sizes = to_pair(settings[0], "sizes", 1), spacing = to_pair(settings[3], "dilation", 1);
  const Shape y{x[0], sizes.first, sizes.second, filters};
  const ConvShape s{to_sliding(y, taps, settings[1], settings[2], spacing), x[3]};
  x.expect_shape(output_shape(s, s.filters));
  return s;
}

ConvShape transposed_shape(const Array& x, const Array& kernel, Arguments settings) {
  kernel.expect_rank(4);
  const ConvShape s = transposed_shape(x, {kernel[0], kernel[1]}, kernel[2], settings);
  kernel.expect_shape({kernel[0], kernel[1], kernel[2], s.filters});
  return s;
}

Shape input_shape(const Sliding& s) { return {s.batch, s.rows.input, s.columns.input, s.channels}; }

PyObject* conv2d_transpose(Arguments args) {
  const Array x(args[0], "x"), kernel(args[1], "kernel");
  const ConvShape s = transposed_shape(x, kernel, args + 3);
  return affine(kernels().conv2d_transpose, s, input_shape(s), x, kernel, args[2], args[7]);
}

// The shape of a packed kernel: the panels, the kernel's leading axes, and a panel's width.
Shape packed_shape(const Shape& kernel) {
  const PackedShape packed = kernels().packed_shape(kernel[kernel.rank() - 1]);
  if (kernel.rank() == 2) return {packed.panels, kernel[0], packed.width};
  return {packed.panels, kernel[0], kernel[1], kernel[2], packed.width};
}

PyObject* pack(Arguments args) {
  const Array kernel(args[0], "kernel");
  if (kernel.rank() != 2) kernel.expect_rank(4);
  const Result packed(packed_shape(kernel.shape()));
  if (kernel.size() > 0) {
    const Index columns = kernel[kernel.rank() - 1];
    const Table table{kernel.size() / columns, columns};
    compute(kernel.size(), kernels().pack, table, kernel.data(), packed.data());
  }
  return packed.new_reference();
}

// The arguments of a packed product: (packed, bias, activation) first, and (addend, x) last.
struct PackedArguments {
  Array packed, bias, addend, x;
  Activation activation;

  PackedArguments(Arguments first, Arguments last)
      : packed(first[0], "packed"),
        bias(first[1], "bias"),
        addend(last[0], "addend", kOptional),
        x(last[1], "x"),
        activation(to_activation(first[2])) {
    bias.expect_rank(1);
  }

  template <class Geometry, class Kernel>
  PyObject* run(Kernel run, const Geometry& geometry, const Shape& kernel,
                const Shape& output) const {
    packed.expect_shape(packed_shape(kernel));
    addend.expect_shape(output);
    const Result y(output);
    const Affine operands{x.data(), packed.data(),   bias.data(), activation,
                          y.data(), addend.data(), true};
    if (y.size() > 0) {
      compute(y.size() * (1 + kMultiplyAddWork * kernel.size() / bias[0]), run, geometry, operands);
    }
    return y.new_reference();
  }
};

PyObject* packed_conv2d(Arguments args) {
  const PackedArguments a(args, args + 6);
  a.x.expect_rank(4);
  a.packed.expect_rank(5);
  const Pair taps{a.packed[1], a.packed[2]}, spacing = to_pair(args[5], "dilation", 1);
  const ConvShape s{to_sliding(a.x.shape(), taps, args[3], args[4], spacing), a.bias[0]};
  return a.run(kernels().conv2d, s, {taps.first, taps.second, s.channels, s.filters},
               output_shape(s, s.filters));
}

PyObject* packed_conv2d_transpose(Arguments args) {
  const PackedArguments a(args, args + 7);
  a.packed.expect_rank(5);
  const Pair taps{a.packed[1], a.packed[2]};
  const ConvShape s = transposed_shape(a.x, taps, a.bias[0], args + 3);
  return a.run(kernels().conv2d_transpose, s, {taps.first, taps.second, s.filters, s.channels},
               input_shape(s));
}

}  // namespace

std::vector<Binding> product_bindings() {
  return {
      {"conv2d", 7, conv2d},
      {"conv2d_backward", 12, conv2d_backward},
      {"conv2d_transpose", 8, conv2d_transpose},
      {"depthwise_conv2d", 7, depthwise_conv2d},
      {"depthwise_conv2d_backward", 11, depthwise_conv2d_backward},
      {"pack", 1, pack},
      {"packed_conv2d", 8, packed_conv2d},
      {"packed_conv2d_transpose", 9, packed_conv2d_transpose},
  };
}

}  // namespace dnn
