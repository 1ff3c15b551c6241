// Bindings for programs, which docs/kernels.md describes.
#include "bindings.h"
#include "program/program.h"

namespace dnn {
namespace {

constexpr char kCapsuleName[] = "dnn.runtime.cpu._cpu.Program";

const Program& to_program(PyObject* object) {
  const void* program = PyCapsule_GetPointer(object, kCapsuleName);
  if (!program)
    fail(Error::type, "program must come from make_program; got " + describe(object) + ".");
  return *static_cast<const Program*>(program);
}

PyObject* make_program(Arguments args) {
  std::unique_ptr<Program> program = parse_program(args);
  plan_memory(*program);
  Object capsule = own(PyCapsule_New(program.get(), kCapsuleName, [](PyObject* self) {
    delete static_cast<Program*>(PyCapsule_GetPointer(self, kCapsuleName));
  }));
  program.release();
  return capsule.release();
}

PyObject* run(Arguments args) {
  return run_program(to_program(args[0]), args[1], nullptr).release();
}

PyObject* time_program(Arguments args) {
  const Program& program = to_program(args[0]);
  std::vector<double> seconds(program.given_instructions);
  const Object results = run_program(program, args[1], seconds.data());
  const Object times = own(PyList_New(seconds.size()));
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    PyList_SetItem(times.get(), i, own(PyFloat_FromDouble(seconds[i])).release());
  }
  return PyTuple_Pack(3, results.get(), times.get(),
                      own(PyLong_FromDouble(program.peak_bytes)).get());
}

PyObject* map_operations(Arguments) {
  static const char* const types[] = {"float32", "float64", "int32", "int64", "bool", "uint8"};
  Object pairs = own(PyFrozenSet_New(nullptr));
  const auto add = [&](const char* name, const char* type) {
    if (PySet_Add(pairs.get(), own(Py_BuildValue("ss", name, type)).get()) != 0)
      throw PythonError();
  };
  for (const char* type : types) add("constant", type);
  for (const KnownOperation& known : known_operations()) {
    add(known.operation->name, types[int(known.operation->operand)]);
  }
  return pairs.release();
}

}  // namespace

std::vector<Binding> program_bindings() {
  return {{"make_program", 4, make_program},
          {"run_program", 2, run},
          {"time_program", 2, time_program},
          {"map_operations", 0, map_operations}};
}

}  // namespace dnn
