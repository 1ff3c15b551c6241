// Bindings for the recurrent layers.
#include "bindings.h"

namespace dnn {
namespace {

// Small enough that the width of a history cannot overflow.
constexpr Index kMaxSize = Index(1) << 28;

int to_choice(PyObject* object, const char* name, std::initializer_list<const char*> choices) {
  for (std::size_t i = 0; PyUnicode_Check(object) && i < choices.size(); ++i) {
    if (PyUnicode_CompareWithASCIIString(object, choices.begin()[i]) == 0) return int(i);
  }
  fail(Error::value, std::string(name) + " is unknown: " + describe(object) + ".");
}

Recurrence to_recurrence(PyObject* object, const Shape& x, Index units) {
  const Object settings = to_tuple(object, "settings", 4);
  const auto item = [&](int i) { return PyTuple_GetItem(settings.get(), i); };
  Recurrence r{Cell(to_choice(item(0), "cell", {"simple", "lstm", "gru", "gru_before"})),
               to_activation(item(1)), to_flag(item(2)),
               Recurrence::Outputs(to_choice(item(3), "outputs", {"last", "every", "zeroed"}))};
  if (r.activation.kind >= Activation::gelu) {
    fail(Error::value, "activation must not be one of KEEP_INPUT; got " + describe(item(1)) + ".");
  }
  if (x.rank() != 3 || std::min({x[1], x[2], units}) < 1 || std::max(x[2], units) > kMaxSize) {
    fail(Error::shape, "expected (batch, steps, features), with steps, features and units; got " +
                           x.text() + " and " + std::to_string(units) + " units.");
  }
  r.batch = x[0], r.steps = x[1], r.features = x[2], r.units = units;
  return r;
}

Shape bias_shape(const Recurrence& r) {
  return r.cell == Cell::gru ? Shape{2, r.width()} : Shape{r.width()};
}

Noise to_noise(const Array& factors, PyObject* object, const Recurrence& r, Index width) {
  if (object == Py_None) return {};
  factors.expect_rank(3);
  factors.expect_shape({factors[0] == 1 ? 1 : r.gates(), r.batch, width});
  return {factors.data(), factors[0]};
}

// What both passes take first: (settings, kernel, recurrent_kernel, mask, noise, recurrent_noise).
struct Common {
  Array kernel, recurrent_kernel, mask, noise, recurrent_noise;
  Recurrence r;

  Common(Arguments args, const Shape& x)
      : kernel(args[1], "kernel"),
        recurrent_kernel(args[2], "recurrent_kernel"),
        mask(args[3], "mask", kOptional),
        noise(args[4], "noise", kOptional),
        recurrent_noise(args[5], "recurrent_noise", kOptional) {
    recurrent_kernel.expect_rank(2);
    r = to_recurrence(args[0], x, recurrent_kernel[0]);
    kernel.expect_shape({r.features, r.width()});
    recurrent_kernel.expect_shape({r.units, r.width()});
    mask.expect_shape({r.batch, r.steps});
    r.kernel = kernel.data(), r.recurrent_kernel = recurrent_kernel.data(), r.mask = mask.data();
    r.noise = to_noise(noise, args[4], r, r.features);
    r.recurrent_noise = to_noise(recurrent_noise, args[5], r, r.units);
  }
};

// Two states, or their gradients. Only an LSTM has the second.
struct States {
  Array h, c;

  States(Arguments args, const Recurrence& r)
      : h(args[0], "h", kOptional), c(args[1], "c", kOptional) {
    h.expect_shape({r.batch, r.units});
    c.expect_shape({r.batch, r.units});
  }
};

PyObject* recurrent(Arguments args) {
  const Array x(args[6], "x"), bias(args[7], "bias", kOptional);
  const Common common(args, x.shape());
  const Recurrence& r = common.r;
  bias.expect_shape(bias_shape(r));
  const States first(args + 8, r);
  const Result y({r.batch, r.steps, r.units}, r.outputs != Recurrence::last);
  const Result h({r.batch, r.units}), c({r.batch, r.units}, r.cell == Cell::lstm);
  const Result history({r.history_size()}, to_flag(args[10]));
  const RecurrentPass pass{x.data(), bias.data(), first.h.data(), first.c.data(),
                           y.data(), h.data(),    c.data(),       history.data()};
  r.batch > 0 ? compute(r.work(), kernels().recurrent, r, pass) : history.clear();
  return tuple_of(y, h, c, history);
}

PyObject* recurrent_backward(Arguments args) {
  const Object sizes = to_tuple(args[6], "shape", 3);
  const auto size = [&](int i) {
    return to_integer(PyTuple_GetItem(sizes.get(), i), "shape", 0, PY_SSIZE_T_MAX);
  };
  const Shape shape{size(0), size(1), size(2)};
  const Common common(args, shape);
  const Recurrence& r = common.r;
  const Array history(args[7], "history"), dy(args[8], "dy", kOptional);
  history.expect_shape({r.history_size()});
  dy.expect_shape({r.batch, r.steps, r.units});
  const States last(args + 9, r);
  const Object needs = to_tuple(args[11], "needs", 5);
  const auto needed = [&](int i) { return to_flag(PyTuple_GetItem(needs.get(), i)); };
  const Result dx(shape, needed(0)), dkernel(common.kernel.shape(), needed(1));
  const Result drecurrent(common.recurrent_kernel.shape(), needed(2));
  const Result dbias(bias_shape(r), needed(3)), dh({r.batch, r.units}, needed(4));
  const Result dc({r.batch, r.units}, needed(4) && r.cell == Cell::lstm);
  const RecurrentGradients gradients{
      history.data(), dy.data(),         last.h.data(), last.c.data(), dx.data(),
      dkernel.data(), drecurrent.data(), dbias.data(),  dh.data(),     dc.data()};
  if (r.batch > 0) {
    compute(2 * r.work(), kernels().recurrent_backward, r, gradients);
  } else {
    for (const Result* gradient : {&dkernel, &drecurrent, &dbias}) gradient->clear();
  }
  return tuple_of(dx, dkernel, drecurrent, dbias, dh, dc);
}

PyObject* packed_recurrent(Arguments args) {
  const Array kernel(args[1], "kernel"), recurrent_kernel(args[2], "recurrent_kernel");
  const Array bias(args[3], "bias", kOptional), x(args[4], "x");
  recurrent_kernel.expect_rank(3);
  Recurrence r = to_recurrence(args[0], x.shape(), recurrent_kernel[1]);
  const PackedShape packed = kernels().packed_shape(r.width());
  kernel.expect_shape({packed.panels, r.features, packed.width});
  recurrent_kernel.expect_shape({packed.panels, r.units, packed.width});
  bias.expect_shape(bias_shape(r));
  r.kernel = kernel.data(), r.recurrent_kernel = recurrent_kernel.data(), r.packed = true;
  const bool last = r.outputs == Recurrence::last;
  const Result y(last ? Shape{r.batch, r.units} : Shape{r.batch, r.steps, r.units});
  RecurrentPass pass{x.data(), bias.data()};
  (last ? pass.h : pass.y) = y.data();
  if (r.batch > 0) compute(r.work(), kernels().recurrent, r, pass);
  return y.new_reference();
}

}  // namespace

std::vector<Binding> recurrent_bindings() {
  return {{"recurrent", 11, recurrent},
          {"recurrent_backward", 12, recurrent_backward},
          {"packed_recurrent", 5, packed_recurrent}};
}

}  // namespace dnn
