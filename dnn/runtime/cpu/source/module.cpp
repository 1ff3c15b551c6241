// The extension module: the choice of instruction set, and the entry into every binding.
#include <deque>
#include <stdexcept>

#include "bindings.h"
#include "buffers.h"
#include "numpy_api.h"

namespace dnn {
namespace {

struct Variant {
  const char* name;
  const Kernels* kernels;
};

// What this processor and its operating system can run, narrowest first.
std::vector<Variant> variants() {
  std::vector<Variant> found{{"baseline", &baseline::table}};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back({"avx2", &avx2::table});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", &avx512::table});
  }
#endif
  return found;
}

const Kernels* selected = &baseline::table;

PyObject* instruction_sets(Arguments) {
  const std::vector<Variant> found = variants();
  Object names = own(PyTuple_New(found.size()));
  for (std::size_t i = 0; i < found.size(); ++i) {
    PyTuple_SetItem(names.get(), i, own(PyUnicode_FromString(found[i].name)).release());
  }
  return names.release();
}

PyObject* select_variant(Arguments args) {
  for (const Variant& variant : variants()) {
    if (PyUnicode_Check(args[0]) && PyUnicode_CompareWithASCIIString(args[0], variant.name) == 0) {
      selected = variant.kernels;
      return Py_NewRef(Py_None);
    }
  }
  fail(Error::value, "this machine cannot run " + describe(args[0]) + ".");
}

PyObject* set_threads(Arguments args) {
  set_thread_count(int(to_integer(args[0], "count", 1, kMaxThreads)));
  return Py_NewRef(Py_None);
}

PyObject* report_cached_bytes(Arguments) { return PyLong_FromSsize_t(cached_bytes()); }

// Every call from Python comes through here, and no C++ exception gets past it.
PyObject* enter(PyObject* capsule, Arguments args, Py_ssize_t count) {
  const Binding& binding = *static_cast<const Binding*>(PyCapsule_GetPointer(capsule, nullptr));
  current_kernel = binding.name;
  try {
    if (binding.arity < 0) {  // It takes any number of arguments, and gets them as one tuple.
      const Object items = own(PyTuple_New(count));
      for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(items.get(), i, Py_NewRef(args[i]));
      PyObject* const packed = items.get();
      return binding.function(&packed);
    }
    if (count != binding.arity) {
      fail(Error::type, "expected " + std::to_string(binding.arity) + " arguments; got " +
                            std::to_string(count) + ".");
    }
    return binding.function(args);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::length_error&) {
    return PyErr_NoMemory();
  }
}

void add_functions(PyObject* module, const std::vector<Binding>& bindings) {
  struct Entry {
    Binding binding;
    PyMethodDef method;
  };
  // Python's function objects point into this for the life of the process.
  static auto& entries = *new std::deque<Entry>;
  const auto function = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(enter));
  for (const Binding& binding : bindings) {
    entries.push_back({binding, {binding.name, function, METH_FASTCALL, nullptr}});
    const Object capsule = own(PyCapsule_New(&entries.back().binding, nullptr, nullptr));
    const Object callable = own(PyCFunction_New(&entries.back().method, capsule.get()));
    if (PyModule_AddObjectRef(module, binding.name, callable.get()) != 0) throw PythonError();
  }
}

PyObject* make_module() {
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, "dnn.runtime.cpu._cpu", "Fused float32 kernels for the CPU.", -1,
      nullptr, nullptr, nullptr, nullptr, nullptr};
  prepare_arrays();
  numpy::prepare();
  Object module = own(PyModule_Create(&definition));
  add_functions(module.get(), {{"instruction_sets", 0, instruction_sets},
                               {"select", 1, select_variant},
                               {"set_threads", 1, set_threads},
                               {"cached_bytes", 0, report_cached_bytes}});
  add_functions(module.get(), checksum_bindings());
  add_functions(module.get(), attention_bindings());
  add_functions(module.get(), image_bindings());
  add_functions(module.get(), layer_bindings());
  add_functions(module.get(), metric_bindings());
  add_functions(module.get(), product_bindings());
  add_functions(module.get(), program_bindings());
  add_functions(module.get(), recorder_bindings());
  add_functions(module.get(), recurrent_bindings());
  add_functions(module.get(), training_bindings());
  return module.release();
}

}  // namespace

const Kernels& kernels() { return *selected; }

}  // namespace dnn

PyMODINIT_FUNC PyInit__cpu() {
  try {
    return dnn::make_module();
  } catch (const dnn::PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}
