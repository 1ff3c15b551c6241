// NumPy arrays at the boundary, through the buffer protocol and the stable ABI.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <unistd.h>

#include <initializer_list>
#include <memory>
#include <string>

#include "buffers.h"
#include "sizes.h"

namespace dnn {

// Thrown once a Python exception has been set.
struct PythonError {};

enum class Error { type, value, shape, index };

// Raises one of the errors of dnn.core.errors, naming the kernel that was called.
[[noreturn]] void fail(Error error, const std::string& message);
extern thread_local const char* current_kernel;

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, DropReference>;

// Takes a new reference from a Python call that returns null on failure.
inline Object own(PyObject* result) {
  if (!result) throw PythonError();
  return Object(result);
}

// Makes a Python call that takes the GIL. While the interpreter shuts down, that ends a daemon
// thread by unwinding it, and our destructors would touch Python objects; so it stops here instead.
template <class Call>
auto taking_gil(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

// The repr of a value, for an error message.
std::string describe(PyObject* object);

// Looks up what this file needs from NumPy and dnn. Called once, on import.
void prepare_arrays();

// An object that owns recycled memory, to be the base of the arrays on it.
Object make_block(std::unique_ptr<Buffer> buffer, Index bytes);

// The size of a result of `make_block`, or -1 for any other object.
Index block_bytes(PyObject* object);

class Shape {
 public:
  static constexpr int kMaxRank = 64;  // NumPy's limit

  Shape(std::initializer_list<Index> sizes) : Shape(sizes.begin(), int(sizes.size())) {}
  Shape(const Index* sizes, int rank);

  int rank() const { return rank_; }
  Index operator[](int axis) const { return sizes_[axis]; }
  Index size() const;
  bool operator==(const Shape& other) const;
  std::string text() const;

 private:
  int rank_;
  Index sizes_[kMaxRank];
};

// An argument's memory, aligned and C-contiguous, and held for as long as this object lives.
class Array {
 public:
  enum class Use {
    read,      // float32, copied if its layout does not fit
    optional,  // the same, or None
    targets,   // the same as `read`, or int32 or int64
    update,    // float32 that is written in place, and so cannot be copied
  };

  Array(PyObject* object, const char* name, Use use = Use::read);
  Array(const Array&) = delete;

  float* data() const { return static_cast<float*>(view_.buffer.buf); }
  int rank() const { return view_.buffer.ndim; }
  Index operator[](int axis) const { return view_.buffer.shape[axis]; }
  Index size() const { return view_.buffer.len / view_.buffer.itemsize; }
  Shape shape() const { return {view_.buffer.shape, rank()}; }

  bool holds_integers() const { return integers_; }
  long long integer_at(Index i) const;

  void expect_rank(int rank) const;
  void expect_shape(const Shape& shape) const;  // None has every shape

 private:
  struct View {
    Py_buffer buffer{};
    ~View() { PyBuffer_Release(&buffer); }
  };

  void acquire(PyObject* object, Use use);

  View view_;
  const char* name_;
  bool integers_ = false;
};

// A new, uninitialised float32 array; or None, with null data, if it is not needed.
class Result {
 public:
  explicit Result(const Shape& shape, bool needed = true);

  float* data() const { return data_; }
  Index size() const { return size_; }
  PyObject* object() const { return array_ ? array_.get() : Py_None; }
  PyObject* new_reference() const { return Py_NewRef(object()); }
  void clear() const;

 private:
  Object array_;
  float* data_ = nullptr;
  Index size_ = 0;
};

template <class... Results>
PyObject* tuple_of(const Results&... results) {
  return PyTuple_Pack(sizeof...(results), results.object()...);
}

}  // namespace dnn
