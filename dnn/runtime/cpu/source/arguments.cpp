#include "arguments.h"

namespace dnn {
namespace {

// Far beyond any real window, and small enough that sums and products of a few cannot overflow.
constexpr Index kMaxGeometry = Index(1) << 24;
constexpr Index kMaxImageSide = Index(1) << 36;

[[noreturn]] void reject(Error error, const char* name, const std::string& wanted, PyObject* got) {
  fail(error, std::string(name) + " must be " + wanted + "; got " + describe(got) + ".");
}

Axis slide(const char* name, Index input, Index taps, Index stride, Index dilation, Pair pads) {
  if (taps < 1 || taps > kMaxGeometry || input > kMaxImageSide) {
    fail(Error::shape, std::string("a window of ") + name + " " + std::to_string(taps) +
                           " cannot slide over an input of " + std::to_string(input) + ".");
  }
  Axis axis{input, 0, taps, stride, dilation, pads.first, pads.second};
  const Index padded = pads.first + input + pads.second;
  if (padded < axis.extent()) {
    fail(Error::shape, std::string("the window's ") + name + ", " + std::to_string(axis.extent()) +
                           ", exceeds the padded input's, " + std::to_string(padded) + ".");
  }
  axis.output = (padded - axis.extent()) / stride + 1;
  return axis;
}

}  // namespace

bool to_flag(PyObject* object) {
  const int truth = PyObject_IsTrue(object);
  if (truth < 0) throw PythonError();
  return truth;
}

double to_number(PyObject* object, const char* name) {
  const double number = PyFloat_AsDouble(object);
  if (number == -1 && PyErr_Occurred()) reject(Error::type, name, "a number", object);
  return number;
}

std::uint64_t to_unsigned(PyObject* object, const char* name) {
  const Object integer(PyNumber_Index(object));
  if (!integer) reject(Error::type, name, "an integer", object);
  const std::uint64_t value = PyLong_AsUnsignedLongLong(integer.get());
  if (PyErr_Occurred()) reject(Error::value, name, "in [0, 2**64)", object);
  return value;
}

Index to_integer(PyObject* object, const char* name, Index least, Index most) {
  const Index value = PyNumber_AsSsize_t(object, nullptr);
  if (value == -1 && PyErr_Occurred()) reject(Error::type, name, "given in integers", object);
  if (value < least || value > most) {
    reject(Error::value, name, "from " + std::to_string(least) + " to " + std::to_string(most),
           object);
  }
  return value;
}

Activation to_activation(PyObject* object) {
  static const char* const names[] = {"linear", "relu", "relu6", "leaky_relu",
                                      "elu",    "tanh", "gelu",  "silu"};
  const bool sloped = PyTuple_Check(object) && PyTuple_Size(object) == 2;
  PyObject* name = sloped ? PyTuple_GetItem(object, 0) : object;
  for (int kind = 0; PyUnicode_Check(name) && kind <= Activation::silu; ++kind) {
    if (PyUnicode_CompareWithASCIIString(name, names[kind]) != 0) continue;
    const float slope = sloped ? float(to_number(PyTuple_GetItem(object, 1), "slope")) : 0;
    if (kind == Activation::leaky_relu ? slope > 0 : !sloped) {
      return {Activation::Kind(kind), slope};
    }
  }
  reject(Error::value, "activation", "a name in ACTIVATIONS, or ('leaky_relu', slope)", object);
}

Dropout to_dropout(PyObject* rate, PyObject* key, PyObject* first) {
  const double share = to_number(rate, "rate");
  if (!(share >= 0 && share < 1)) reject(Error::value, "rate", "in [0, 1)", rate);
  return {to_unsigned(key, "key"), to_unsigned(first, "first"), std::uint32_t(share * 0x1p32),
          float(1 / (1 - share))};
}

Object to_tuple(PyObject* object, const char* name, Index length) {
  if (!PyTuple_Check(object) && !PyList_Check(object)) {
    reject(Error::type, name, "a list or a tuple", object);
  }
  Object tuple = own(PySequence_Tuple(object));
  const Index found = PyTuple_Size(tuple.get());
  if (length >= 0 && found != length) {
    fail(Error::value, std::string(name) + " must have " + std::to_string(length) +
                           " items; got " + std::to_string(found) + ".");
  }
  return tuple;
}

Pair to_pair(PyObject* object, const char* name, Index least) {
  const Object pair = to_tuple(object, name, 2);
  return {to_integer(PyTuple_GetItem(pair.get(), 0), name, least, kMaxGeometry),
          to_integer(PyTuple_GetItem(pair.get(), 1), name, least, kMaxGeometry)};
}

Sliding to_sliding(const Shape& images, Pair taps, PyObject* strides, PyObject* pads,
                   Pair dilation) {
  const Pair stride = to_pair(strides, "strides", 1);
  const Object sides = to_tuple(pads, "pads", 2);
  const Pair vertical = to_pair(PyTuple_GetItem(sides.get(), 0), "pads", 0);
  const Pair horizontal = to_pair(PyTuple_GetItem(sides.get(), 1), "pads", 0);
  return {images[0], slide("height", images[1], taps.first, stride.first, dilation.first, vertical),
          slide("width", images[2], taps.second, stride.second, dilation.second, horizontal),
          images[3]};
}

}  // namespace dnn
