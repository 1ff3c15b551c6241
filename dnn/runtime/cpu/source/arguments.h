// Arguments other than arrays, each converted and checked.
#pragma once

#include "arrays.h"
#include "kernels.h"

namespace dnn {

bool to_flag(PyObject* object);
double to_number(PyObject* object, const char* name);
std::uint64_t to_unsigned(PyObject* object, const char* name);
Index to_integer(PyObject* object, const char* name, Index least, Index most);
Activation to_activation(PyObject* object);
Dropout to_dropout(PyObject* rate, PyObject* key, PyObject* first);

// A list or tuple, as a tuple that nothing can change while we read it. A negative length is any.
Object to_tuple(PyObject* object, const char* name, Index length = -1);

struct Pair {
  Index first, second;
};

Pair to_pair(PyObject* object, const char* name, Index least);

// How a window of `taps` slides over a batch of images of shape (batch, height, width, channels).
Sliding to_sliding(const Shape& images, Pair taps, PyObject* strides, PyObject* pads,
                   Pair dilation);

}  // namespace dnn
