// What the parsers of instructions share: sequences, views, and the record of each buffer's uses.
#pragma once

#include "../arguments.h"
#include "program.h"

namespace dnn {

// The items of a list or a tuple.
class Items {
 public:
  Items(PyObject* object, const char* name, Index length = -1);
  ~Items();

  Index size() const { return size_; }
  PyObject* operator[](Index i) const { return PyTuple_GetItem(tuple_.get(), i); }

 private:
  Object tuple_;
  Index size_;
};

class Parser {
 public:
  explicit Parser(Program& program) : program(program) {}

  [[noreturn]] void reject(const char* problem, PyObject* got) const;
  void require(bool holds, const char* problem, PyObject* got) const {
    if (!holds) reject(problem, got);
  }

  std::string_view name(PyObject* object) const;
  std::vector<Index> shape(PyObject* object) const;
  int buffer(PyObject* object) const;
  View view(PyObject* object) const;

  // These parse a view, and record its use by the current instruction.
  View read(PyObject* object);
  View write(PyObject* object);
  void use(int buffer, bool writes = false);

  Program& program;
  std::vector<Index> sizes;
  std::vector<MapSource> maps;  // by instruction
  int current = 0;
};

// Type::other if a map does not take it.
Type type_of(const numpy::Dtype* dtype);

Map parse_map(Parser& parser, PyObject* instruction);

// Reorders the parsed program into stages for two threads, wherever that pays.
void share_small_instructions(Parser& parser);

}  // namespace dnn
