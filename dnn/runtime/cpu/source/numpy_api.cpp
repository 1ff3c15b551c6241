#include "numpy_api.h"

#include <cstring>

namespace dnn::numpy {
namespace {

constexpr unsigned kAbiVersion = 0x02000000;
constexpr int kEnsureCopy = 0x20, kEnsurePlainArray = 0x40;

PyTypeObject* array_type;
PyObject* (*new_from_dtype)(PyTypeObject*, Dtype*, int, const Index*, const Index*, void*, int,
                            PyObject*);
Dtype* (*with_byte_order)(Dtype*, char);
PyObject* (*from_array)(const Ndarray*, Dtype*, int);
int (*set_base)(PyObject*, PyObject*);

struct Named {
  const char* name;
  Dtype* dtype;
};

// The commonest first. The last four have another name for their size, but types of their own.
Named dtypes[] = {{"float32"},   {"int32"},      {"int64"},      {"bool"},       {"float64"},
                  {"uint8"},     {"uint32"},     {"uint64"},     {"int8"},       {"int16"},
                  {"uint16"},    {"float16"},    {"complex64"},  {"complex128"}, {"longlong"},
                  {"ulonglong"}, {"longdouble"}, {"clongdouble"}};

PyObject* as_object(const void* object) {
  return static_cast<PyObject*>(const_cast<void*>(object));
}

// NumPy takes a reference to the dtype of each new array.
Dtype* given(Dtype* dtype) {
  Py_INCREF(as_object(dtype));
  return dtype;
}

}  // namespace

void prepare() {
  const Object core = own(PyImport_ImportModule("numpy._core._multiarray_umath"));
  const Object capsule = own(PyObject_GetAttrString(core.get(), "_ARRAY_API"));
  void** table = static_cast<void**>(PyCapsule_GetPointer(capsule.get(), nullptr));
  if (!table) throw PythonError();
  if (reinterpret_cast<unsigned (*)()>(table[0])() != kAbiVersion) {
    PyErr_SetString(PyExc_ImportError, "the extension needs version 2 of NumPy's binary interface");
    throw PythonError();
  }
  array_type = static_cast<PyTypeObject*>(table[2]);
  new_from_dtype = reinterpret_cast<decltype(new_from_dtype)>(table[94]);
  with_byte_order = reinterpret_cast<decltype(with_byte_order)>(table[106]);
  from_array = reinterpret_cast<decltype(from_array)>(table[109]);
  set_base = reinterpret_cast<decltype(set_base)>(table[282]);
  for (Named& named : dtypes) {
    Object dtype = own(PyObject_CallMethod(core.get(), "dtype", "s", named.name));
    named.dtype = reinterpret_cast<Dtype*>(dtype.release());
  }
}

Dtype* find_dtype(PyObject* name) {
  const char* text = PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, nullptr) : nullptr;
  if (!text) return nullptr;
  if (std::strcmp(text, "float128") == 0) text = "longdouble";
  if (std::strcmp(text, "complex256") == 0) text = "clongdouble";
  for (const Named& named : dtypes) {
    if (std::strcmp(text, named.name) == 0) return named.dtype;
  }
  return nullptr;
}

Dtype* byte_dtype() { return dtypes[5].dtype; }

const Ndarray* as_array(PyObject* object) {
  return PyObject_TypeCheck(object, array_type) ? reinterpret_cast<Ndarray*>(object) : nullptr;
}

bool is_plain_array(PyObject* object) { return Py_TYPE(object) == array_type; }

const Dtype* scalar_dtype(PyObject* object) {
  for (const Named& named : dtypes) {
    if (Py_TYPE(object) == named.dtype->scalar_type) return named.dtype;
  }
  return nullptr;
}

Object empty(Dtype* dtype, int rank, const Index* shape) {
  return own(new_from_dtype(array_type, given(dtype), rank, shape, nullptr, nullptr, 0, nullptr));
}

Object view(Dtype* dtype, int rank, const Index* shape, const Index* strides, char* data,
            PyObject* owner, bool writable) {
  const int flags = writable ? kWritable : 0;
  Object array =
      own(new_from_dtype(array_type, given(dtype), rank, shape, strides, data, flags, nullptr));
  if (set_base(array.get(), Py_NewRef(owner)) != 0) throw PythonError();
  return array;
}

Object copy(const Ndarray* array) {
  Dtype* dtype = array->dtype->swapped() ? with_byte_order(array->dtype, '=') : given(array->dtype);
  if (!dtype) throw PythonError();
  constexpr int kWanted = kContiguous | kAligned | kWritable | kEnsureCopy | kEnsurePlainArray;
  return own(taking_gil([&] { return from_array(array, dtype, kWanted); }));
}

bool is_sole_owner(const Ndarray* array) {
  const Index most = 2 * array->bytes() + kMinRecycledBytes;
  while (Py_REFCNT(as_object(array)) == 1) {
    if (array->flags & kOwnsData) return array->bytes() <= most;
    PyObject* base = array->base;
    if (!base) break;
    if (!(array = as_array(base))) {
      return Py_REFCNT(base) == 1 && block_bytes(base) >= 0 && block_bytes(base) <= most;
    }
  }
  return false;
}

}  // namespace dnn::numpy
