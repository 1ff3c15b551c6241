// The little of NumPy's C interface that programs need, since making an array through Python costs
// a microsecond. It is declared here so that the build does not need NumPy.
#pragma once

#include "arrays.h"

namespace dnn::numpy {

// The leading fields of a dtype and of an ndarray, which version 2 of NumPy's ABI fixes.
struct Dtype {
  PyObject_HEAD PyTypeObject* scalar_type;
  char kind, code, byte_order, unused;
  int number;
  std::uint64_t flags;
  Index width, alignment;

  bool holds_objects() const { return flags & 1; }
  bool swapped() const { return byte_order == (PY_LITTLE_ENDIAN ? '>' : '<'); }
};

struct Ndarray {
  PyObject_HEAD char* data;
  int rank;
  Index *shape, *strides;
  PyObject* base;
  Dtype* dtype;
  int flags;

  Index bytes() const {
    Index bytes = dtype->width;
    for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis];
    return bytes;
  }
};

enum Flags { kContiguous = 0x1, kOwnsData = 0x4, kAligned = 0x100, kWritable = 0x400 };

// Called once, on import.
void prepare();

// The numeric dtype of this name, which is never freed; or null.
Dtype* find_dtype(PyObject* name);
Dtype* byte_dtype();

// Null unless the object is an ndarray, or of a subclass.
const Ndarray* as_array(PyObject* object);
bool is_plain_array(PyObject* object);

// The dtype of a numeric NumPy scalar, or null for any other object.
const Dtype* scalar_dtype(PyObject* object);
inline char* scalar_data(PyObject* scalar) { return reinterpret_cast<char*>(scalar + 1); }

Object empty(Dtype* dtype, int rank, const Index* shape);

// An array on memory that `owner` keeps alive. The strides are in bytes, or null if contiguous.
Object view(Dtype* dtype, int rank, const Index* shape, const Index* strides, char* data,
            PyObject* owner, bool writable);

// A copy that is C-contiguous, aligned and in this machine's byte order.
Object copy(const Ndarray* array);

// Whether nothing else can reach this array's memory, and that is not much larger than the array.
bool is_sole_owner(const Ndarray* array);

}  // namespace dnn::numpy
