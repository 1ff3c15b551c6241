// Bindings for pooling, batch normalisation, activations and dropout.
#include "bindings.h"

namespace dnn {
namespace {

// `options` is (window, strides, pads).
Sliding pooling(const Shape& x, Arguments options) {
  if (x.rank() != 4) fail(Error::shape, "x must have 4 axes; got shape " + x.text() + ".");
  const Sliding s = to_sliding(x, to_pair(options[0], "window", 1), options[1], options[2], {1, 1});
  for (const Axis& axis : {s.rows, s.columns}) {
    const Index last_start = (axis.output - 1) * axis.stride - axis.pad_before;
    if (axis.input == 0 || axis.pad_before >= axis.taps || last_start >= axis.input) {
      fail(Error::value, "a window would hold nothing but padding, with pads " +
                             describe(options[2]) + " around shape " + x.text() + ".");
    }
  }
  return s;
}

template <auto Kernel>
PyObject* pool2d(Arguments args) {
  const Array x(args[0], "x");
  const Sliding s = pooling(x.shape(), args + 1);
  const Result y(output_shape(s, s.channels));
  if (y.size() > 0) compute(x.size(), kernels().*Kernel, s, x.data(), y.data());
  return y.new_reference();
}

PyObject* max_pool2d_backward(Arguments args) {
  const Array x(args[0], "x"), y(args[1], "y"), dy(args[2], "dy");
  const Sliding s = pooling(x.shape(), args + 3);
  y.expect_shape(output_shape(s, s.channels));
  dy.expect_shape(y.shape());
  const Array trend(args[6], "trend", kOptional);
  trend.expect_shape({3, s.channels});
  const Result dx(x.shape());
  if (dx.size() > 0) {
    compute(x.size(), kernels().max_pool2d_backward, s, x.data(), y.data(), dy.data(), trend.data(),
            dx.data());
  }
  return dx.new_reference();
}

PyObject* average_pool2d_backward(Arguments args) {
  const Object items = to_tuple(args[0], "x_shape", 4);
  Index sizes[4];
  for (int axis = 0; axis < 4; ++axis) {
    sizes[axis] = to_integer(PyTuple_GetItem(items.get(), axis), "x_shape", 0, PTRDIFF_MAX);
  }
  const Shape x_shape(sizes, 4);
  const Array dy(args[1], "dy");
  const Sliding s = pooling(x_shape, args + 2);
  dy.expect_shape(output_shape(s, s.channels));
  const Result dx(x_shape);
  if (dx.size() > 0) compute(dx.size(), kernels().average_pool2d_backward, s, dy.data(), dx.data());
  return dx.new_reference();
}

PyObject* global_max_pool_backward(Arguments args) {
  const Array x(args[0], "x"), y(args[1], "y"), dy(args[2], "dy");
  x.expect_rank(3);
  y.expect_shape({x[0], x[2]});
  dy.expect_shape(y.shape());
  const Result dx(x.shape());
  if (dx.size() > 0) {
    compute(x.size(), kernels().global_max_pool_backward, x[0], Table{x[1], x[2]}, x.data(),
            y.data(), dy.data(), dx.data());
  }
  return dx.new_reference();
}

Table table_of(const Array& x) {
  if (x.rank() < 2) {
    fail(Error::shape, "x must have at least 2 axes; got shape " + x.shape().text() + ".");
  }
  return rows_of(x);
}

PyObject* moments(Arguments args) {
  const Array x(args[0], "x");
  const Table table = table_of(x);
  const Result mean({table.channels}), variance({table.channels});
  compute(x.size(), kernels().moments, table, x.data(), mean.data(), variance.data());
  return tuple_of(mean, variance);
}

// The arguments that both passes of batch normalisation begin with.
struct NormalizationArguments {
  Array x, mean, variance, gamma, beta, addend;
  Normalization operands;

  explicit NormalizationArguments(Arguments args)
      : x(args[0], "x"),
        mean(args[1], "mean"),
        variance(args[2], "variance"),
        gamma(args[3], "gamma", kOptional),
        beta(args[4], "beta", kOptional),
        addend(args[6], "addend", kOptional),
        operands{table_of(x),     x.data(),
                 mean.data(),     variance.data(),
                 gamma.data(),    beta.data(),
                 to_number(args[5], "epsilon"), addend.data(),
                 to_activation(args[7])} {
    for (const Array* vector : {&mean, &variance, &gamma, &beta}) {
      vector->expect_shape({operands.table.channels});
    }
    addend.expect_shape(x.shape());
  }
};

PyObject* batch_norm(Arguments args) {
  const NormalizationArguments n(args);
  const Result y(n.x.shape());
  if (y.size() > 0) compute(y.size(), kernels().batch_norm, n.operands, y.data());
  return y.new_reference();
}

PyObject* batch_norm_backward(Arguments args) {
  const NormalizationArguments n(args);
  const Array dy(args[8], "dy");
  dy.expect_shape(n.x.shape());
  const bool batch_statistics = to_flag(args[9]);
  const bool adds = args[6] != Py_None, linear = n.operands.activation.kind == Activation::linear;
  const Result dx(n.x.shape(), to_flag(args[10])), dgamma(n.mean.shape()), dbeta(n.mean.shape());
  const Result dz(n.x.shape(), adds && !linear);
  if (dbeta.size() > 0) {
    const NormalizationGradients out{dx.data(), dgamma.data(), dbeta.data(), dz.data()};
    compute(dy.size(), kernels().batch_norm_backward, n.operands, dy.data(), batch_statistics, out);
  }
  PyObject* daddend = adds && linear ? args[8] : dz.object();
  return PyTuple_Pack(4, dx.object(), dgamma.object(), dbeta.object(), daddend);
}

PyObject* activate(Arguments args) {
  const Array x(args[0], "x"), addend(args[2], "addend", kOptional);
  addend.expect_shape(x.shape());
  const Result y(x.shape());
  compute(y.size(), kernels().activate, y.size(), x.data(), addend.data(), to_activation(args[1]),
          y.data());
  return y.new_reference();
}

PyObject* activate_backward(Arguments args) {
  const Array y(args[0], "y"), dy(args[1], "dy");
  dy.expect_shape(y.shape());
  const Result dx(y.shape());
  compute(dx.size(), kernels().activate_backward, dx.size(), y.data(), dy.data(),
          to_activation(args[2]), dx.data());
  return dx.new_reference();
}

PyObject* dropout(Arguments args) {
  const Array x(args[0], "x");
  const Dropout options = to_dropout(args[1], args[2], args[3]);
  const Result y(x.shape());
  compute(y.size(), kernels().dropout, y.size(), x.data(), options, y.data());
  return y.new_reference();
}

}  // namespace

std::vector<Binding> layer_bindings() {
  return {
      {"max_pool2d", 4, pool2d<&Kernels::max_pool2d>},
      {"max_pool2d_backward", 7, max_pool2d_backward},
      {"average_pool2d", 4, pool2d<&Kernels::average_pool2d>},
      {"average_pool2d_backward", 5, average_pool2d_backward},
      {"global_max_pool_backward", 3, global_max_pool_backward},
      {"moments", 1, moments},
      {"batch_norm", 8, batch_norm},
      {"batch_norm_backward", 11, batch_norm_backward},
      {"activate", 3, activate},
      {"activate_backward", 3, activate_backward},
      {"dropout", 4, dropout},
  };
}

}  // namespace dnn
