// Reads a map from Python, and checks its types and shapes.
#include <cstring>

#include "parser.h"

namespace dnn {
namespace {

class MapParser {
 public:
  explicit MapParser(Parser& parser) : parser_(parser) {}

  MapSource parse(PyObject* instruction) {
    const Items items(instruction, "a map", 6);
    const Items reads(items[2], "reads"), code(items[3], "code");
    const Items writes(items[4], "writes"), reductions(items[5], "reductions");
    source_.shape = parser_.shape(items[1]);
    source_.reads.reserve(reads.size());
    source_.code.reserve(code.size());
    types_.reserve(reads.size() + code.size());
    for (Index i = 0; i < reads.size(); ++i) {
      source_.reads.push_back(operand(int(i), parser_.read(reads[i]), reads[i]));
      types_.push_back(source_.reads.back().type);
    }
    for (Index i = 0; i < code.size(); ++i) {
      source_.code.push_back(statement(code[i]));
      types_.push_back(source_.code.back().type);
    }
    for (Index i = 0; i < writes.size(); ++i) add_write(writes[i]);
    for (Index i = 0; i < reductions.size(); ++i) add_reduction(reductions[i], i == 0);
    return std::move(source_);
  }

 private:
  Type type(const numpy::Dtype* dtype, PyObject* object) const {
    parser_.require(dtype && type_of(dtype) != Type::other, "a map does not take this dtype",
                    object);
    return type_of(dtype);
  }

  int value(PyObject* object) const {
    return int(to_integer(object, "a value's number", 0, Index(types_.size()) - 1));
  }

  MapSource::Operand operand(int value, View view, PyObject* object) const {
    parser_.require(view.shape == source_.shape, "a view must have its map's shape", object);
    const Type found = type(view.dtype, object);
    for (Index& stride : view.strides) stride /= view.dtype->width;
    return {value, view.buffer, found, view.offset / view.dtype->width, std::move(view.strides)};
  }

  // Converts as a cast would, from int64 for an integer and from float64 for any other number.
  Scalar constant(PyObject* number, Type type) const {
    alignas(8) char given[kBlock * sizeof(Scalar)] = {}, converted[kBlock * sizeof(Scalar)] = {};
    const bool whole = PyIndex_Check(number) && type != Type::float32 && type != Type::float64;
    if (whole) {
      const std::int64_t value = PyLong_AsLongLong(number);
      parser_.require(!PyErr_Occurred(), "a constant must fit 64 bits", number);
      std::memcpy(given, &value, sizeof value);
    } else {
      const double value = to_number(number, "a constant");
      std::memcpy(given, &value, sizeof value);
    }
    char* const values[] = {converted, given};
    Step step{};
    step.operands[0] = 1;
    const Type from = whole ? Type::int64 : Type::float64;
    find_operation("cast", from, type).operation->function(step, values, 1);
    Scalar scalar;
    std::memcpy(scalar.bytes, converted, sizeof scalar);
    return scalar;
  }

  MapSource::Statement statement(PyObject* object) const {
    const Items items(object, "an operation", 4), operands(items[2], "operands");
    const std::string_view name = parser_.name(items[0]);
    MapSource::Statement found{{}, type(numpy::find_dtype(items[1]), items[1]), {}, {}};
    const int arity = int(std::min<Index>(operands.size(), 4));
    if (name == "constant" && arity == 0) {
      found.constant = constant(items[3], found.type);
      return found;
    }
    parser_.require(arity >= 1 && arity <= 3, "an operation has 1 to 3 operands", object);
    Step& step = found.step;
    for (int i = 0; i < arity; ++i) step.operands[i] = value(operands[i]);
    const Type last = types_[step.operands[arity - 1]];
    found.known = find_operation(name, last, found.type);
    bool fits = found.known.operation && found.known.operation->arity == arity;
    for (int i = 0; i < arity; ++i) {
      fits &= types_[step.operands[i]] == (arity == 3 && i == 0 ? Type::boolean : last);
    }
    parser_.require(fits, "there is no such operation for these types", object);
    if (name == "activate" || name == "activate_backward") {
      step.activation = to_activation(items[3]);
      if (step.activation.kind == Activation::leaky_relu) {
        step.slope = to_number(PyTuple_GetItem(items[3], 1), "slope");
      }
    }
    return found;
  }

  void add_write(PyObject* object) {
    const Items items(object, "a write", 2);
    source_.writes.push_back(operand(value(items[0]), parser_.write(items[1]), object));
    const MapSource::Operand& write = source_.writes.back();
    parser_.require(write.type == types_[write.value], "a write must have its value's dtype",
                    object);
  }

  std::uint64_t axes(PyObject* object) const {
    const Items items(object, "axes");
    std::uint64_t bits = 0;
    for (Index i = 0; i < items.size(); ++i) {
      const Index axis = to_integer(items[i], "axes", 0, Index(source_.shape.size()) - 1);
      parser_.require(source_.shape[axis] > 0 && !(bits >> axis & 1),
                      "a reduction's axes must differ, and not be empty", object);
      bits |= std::uint64_t(1) << axis;
    }
    return bits;
  }

  Fold fold(PyObject* object, Type type) const {
    const std::string_view kind = parser_.name(object);
    const bool boolean = type == Type::boolean;
    if (kind == "max" || (boolean && (kind == "any" || kind == "sum"))) return Fold::max;
    if (kind == "min" || (boolean && kind == "all")) return Fold::min;
    parser_.require(kind == "sum" || (kind == "mean" && type <= Type::float64),
                    "there is no such reduction for this dtype", object);
    return Fold::sum;
  }

  void add_reduction(PyObject* object, bool first) {
    const Items items(object, "a reduction", 4);
    const int reduced = value(items[0]);
    const Type kind = types_[reduced];
    const Fold how = fold(items[1], kind);
    const std::uint64_t bits = axes(items[2]);
    parser_.require(first || bits == source_.reduced_axes, "a map's reductions share their axes",
                    object);
    source_.reduced_axes = bits;
    const View out = parser_.write(items[3]);
    std::vector<Index> strides(source_.shape.size());
    Index results = 1, terms = 1;
    for (int axis = int(strides.size()) - 1; axis >= 0; --axis) {
      strides[axis] = results;
      (bits >> axis & 1 ? terms : results) *= source_.shape[axis];
    }
    parser_.require(out.contiguous && out.size == results && type_of(out.dtype) == kind,
                    "a reduction needs a contiguous view of its size and dtype", object);
    const Index offset = out.offset / out.dtype->width;
    if (terms == 1) {
      source_.writes.push_back({reduced, out.buffer, kind, offset, std::move(strides)});
    } else {
      const bool mean = parser_.name(items[1]) == "mean";
      source_.reductions.push_back({reduced, out.buffer, kind, offset, how, mean});
    }
  }

  Parser& parser_;
  MapSource source_;
  std::vector<Type> types_;
};

}  // namespace

Map parse_map(Parser& parser, PyObject* instruction) {
  return plan_map(parser.maps[parser.current] = MapParser(parser).parse(instruction),
                  parser.sizes);
}

}  // namespace dnn
