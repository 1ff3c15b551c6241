#include "arrays.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace dnn {
namespace {

PyObject *ndarray_type, *numpy_empty, *float32, *block_type;
PyObject* error_types[4];

// The base of a recycled array. NumPy keeps it alive for as long as any view of the array lives,
// so its death is exactly the moment at which the memory may be used again.
struct Block {
  PyObject_HEAD
  Buffer* buffer;
  Index bytes;
};

int export_block(PyObject* self, Py_buffer* view, int flags) {
  const Block* block = reinterpret_cast<Block*>(self);
  return PyBuffer_FillInfo(view, self, block->buffer->data(), block->bytes, 0, flags);
}

void destroy_block(PyObject* self) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(self));
  delete reinterpret_cast<Block*>(self)->buffer;
  PyObject_Free(self);
  Py_DECREF(type);
}

Object make_block_type() {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_block)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(destroy_block)},
                                {0, nullptr}};
  static PyType_Spec spec = {"dnn.runtime.cpu._cpu.Block", sizeof(Block), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return own(PyType_FromSpec(&spec));
}

Object attribute(PyObject* object, const char* name) {
  return own(PyObject_GetAttrString(object, name));
}

Object tuple_from(const Shape& shape) {
  Object tuple = own(PyTuple_New(shape.rank()));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    PyTuple_SetItem(tuple.get(), axis, own(PyLong_FromSsize_t(shape[axis])).release());
  }
  return tuple;
}

// The struct code of a buffer's elements, or 0 unless they are scalars in this machine's order.
char element_code(const Py_buffer& buffer) {
  const char* format = buffer.format;
  if (*format == '=' || *format == '@' || *format == (PY_LITTLE_ENDIAN ? '<' : '>')) ++format;
  return format[0] && !format[1] ? format[0] : 0;
}

}  // namespace

thread_local const char* current_kernel = "kernels";

void fail(Error error, const std::string& message) {
  PyErr_Clear();
  PyErr_Format(error_types[int(error)], "%s: %s", current_kernel, message.c_str());
  throw PythonError();
}

std::string describe(PyObject* object) {
  PyErr_Clear();
  const Object text = own(PyUnicode_FromFormat("%.80R", object));
  const char* utf8 = PyUnicode_AsUTF8AndSize(text.get(), nullptr);
  if (!utf8) throw PythonError();
  return utf8;
}

void prepare_arrays() {
  const Object numpy = own(PyImport_ImportModule("numpy"));
  ndarray_type = attribute(numpy.get(), "ndarray").release();
  numpy_empty = attribute(numpy.get(), "empty").release();
  float32 = own(PyObject_CallMethod(numpy.get(), "dtype", "s", "float32")).release();
  block_type = make_block_type().release();
  const Object errors = own(PyImport_ImportModule("dnn.core.errors"));
  error_types[int(Error::type)] = attribute(errors.get(), "DNNTypeError").release();
  error_types[int(Error::value)] = attribute(errors.get(), "DNNValueError").release();
  error_types[int(Error::shape)] = attribute(errors.get(), "DNNShapeError").release();
  error_types[int(Error::index)] = PyExc_IndexError;
}

Object make_block(std::unique_ptr<Buffer> buffer, Index bytes) {
  Object object = own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(block_type), 0));
  Block* block = reinterpret_cast<Block*>(object.get());
  block->buffer = buffer.release();
  block->bytes = bytes;
  return object;
}

Index block_bytes(PyObject* object) {
  const bool is_block = reinterpret_cast<PyObject*>(Py_TYPE(object)) == block_type;
  return is_block ? reinterpret_cast<Block*>(object)->bytes : -1;
}

Shape::Shape(const Index* sizes, int rank) : rank_(rank) { std::copy_n(sizes, rank, sizes_); }

Index Shape::size() const {
  Index size = 1;
  for (int axis = 0; axis < rank_; ++axis) size = checked_product({size, sizes_[axis]});
  return size;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(sizes_, sizes_ + rank_, other.sizes_, other.sizes_ + other.rank_);
}

std::string Shape::text() const { return describe(tuple_from(*this).get()); }

Array::Array(PyObject* object, const char* name, Use use) : name_(name) {
  if (use == Use::optional && object == Py_None) return;
  acquire(object, use);
  Py_buffer& buffer = view_.buffer;
  const bool aligned = reinterpret_cast<std::uintptr_t>(buffer.buf) % buffer.itemsize == 0;
  const bool fits = buffer.len == 0 || (aligned && PyBuffer_IsContiguous(&buffer, 'C'));
  if (use == Use::update && (!fits || buffer.readonly)) {
    fail(Error::value, std::string(name) + " must be writable, aligned and C-contiguous.");
  }
  // Labels are few, and integer_at reads them where they lie.
  if (fits || integers_) return;
  const Result copy(shape());
  const auto assign = [&] { return PyObject_SetItem(copy.object(), Py_Ellipsis, object); };
  if (taking_gil(assign) != 0) throw PythonError();
  PyBuffer_Release(&buffer);
  acquire(copy.object(), Use::read);
}

void Array::acquire(PyObject* object, Use use) {
  const char* wanted = use == Use::targets ? " must be a float32, int32 or int64 array; got "
                                           : " must be a float32 array; got ";
  if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(ndarray_type))) {
    fail(Error::type, name_ + (wanted + describe(reinterpret_cast<PyObject*>(Py_TYPE(object)))));
  }
  Py_buffer& buffer = view_.buffer;
  const bool exported = PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO) == 0;
  const char code = exported ? element_code(buffer) : 0;
  integers_ = use == Use::targets && (code == 'i' || code == 'l' || code == 'q');
  if (code != 'f' && !integers_) {
    PyErr_Clear();
    fail(Error::type, name_ + (wanted + describe(attribute(object, "dtype").get())));
  }
}

long long Array::integer_at(Index i) const {
  const char* item = static_cast<const char*>(view_.buffer.buf) + i * view_.buffer.strides[0];
  if (view_.buffer.itemsize == 4) {
    std::int32_t narrow;
    std::memcpy(&narrow, item, sizeof narrow);
    return narrow;
  }
  std::int64_t wide;
  std::memcpy(&wide, item, sizeof wide);
  return wide;
}

void Array::expect_rank(int expected) const {
  if (rank() == expected) return;
  fail(Error::shape, std::string(name_) + " must have " + std::to_string(expected) +
                         " axes; got shape " + shape().text() + ".");
}

void Array::expect_shape(const Shape& expected) const {
  if (!view_.buffer.obj || shape() == expected) return;
  fail(Error::shape, std::string(name_) + " must have shape " + expected.text() + "; got " +
                         shape().text() + ".");
}

Result::Result(const Shape& shape, bool needed) {
  if (!needed) return;
  size_ = shape.size();
  const Object sizes = tuple_from(shape);
  if (size_ < kMinRecycledBytes / Index(sizeof(float))) {
    array_ = own(PyObject_CallFunctionObjArgs(numpy_empty, sizes.get(), float32, nullptr));
    Py_buffer view;
    if (PyObject_GetBuffer(array_.get(), &view, PyBUF_WRITABLE) != 0) throw PythonError();
    data_ = static_cast<float*>(view.buf);
    PyBuffer_Release(&view);
    return;
  }
  auto buffer = std::make_unique<Buffer>(size_);
  data_ = buffer->data();
  const Object base = make_block(std::move(buffer), size_ * Index(sizeof(float)));
  array_ =
      own(PyObject_CallFunctionObjArgs(ndarray_type, sizes.get(), float32, base.get(), nullptr));
}

void Result::clear() const { std::fill_n(data_, size_, 0.0f); }

}  // namespace dnn
