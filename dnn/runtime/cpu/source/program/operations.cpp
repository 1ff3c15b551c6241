// The operations and reductions of a map that are compiled once, for any processor, and the
// look-up of an operation by its name.
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "map.h"

namespace dnn {
namespace {

#include "../simd/map_loops.h"

using Int32 = std::int32_t;
using Int64 = std::int64_t;
using Uint8 = std::uint8_t;

namespace element {

// Integers are computed as unsigned ones, which wrap.
template <class T>
auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return std::make_unsigned_t<T>(x);
  } else {
    return x;
  }
}

// clang-format off
template <class T> T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> T subtract(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> T multiply(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> T negative(T x) { return T(-wrapping(x)); }
template <class T> T square(T x) { return multiply(x, x); }
template <class T> T absolute(T x) { return x > 0 ? x : subtract(T(0), x); }
template <class T> T sign(T x) { return x != x ? x : T((x > 0) - (T(0) > x)); }
template <class T> T maximum(T a, T b) { return a != a || a > b ? a : b; }
template <class T> T minimum(T a, T b) { return a != a || a < b ? a : b; }
template <class T> T relu(T x) { return maximum(x, T(0)); }
template <class T> T bitwise_and(T a, T b) { return a & b; }
template <class T> T bitwise_or(T a, T b) { return a | b; }
template <class T> T bitwise_not(T x) { return T(~x); }
template <class T> Boolean logical_and(T a, T b) { return Boolean((a != T{}) & (b != T{})); }
template <class T> Boolean logical_or(T a, T b) { return Boolean((a != T{}) | (b != T{})); }
template <class T> Boolean logical_not(T x) { return Boolean(x == T{}); }

double power(double a, double b) { return b == 2 ? a * a : std::pow(a, b); }
double divide(double a, double b) { return a / b; }
double reciprocal(double x) { return 1 / x; }
double sqrt(double x) { return std::sqrt(x); }
double exp(double x) { return std::exp(x); }
double expm1(double x) { return std::expm1(x); }
double log(double x) { return std::log(x); }
double log1p(double x) { return std::log1p(x); }
double sin(double x) { return std::sin(x); }
double cos(double x) { return std::cos(x); }
double tanh(double x) { return std::tanh(x); }
double floor(double x) { return std::floor(x); }
double ceil(double x) { return std::ceil(x); }
double softplus(double x) { return relu(x) + log1p(exp(-std::abs(x))); }
double sigmoid(double x) { return (x > 0 ? 1 : exp(x)) / (1 + exp(-std::abs(x))); }
double normal_cdf(double x) { return 0.5 * std::erfc(x * -0.7071067811865476); }
// clang-format on

// These two follow formulas/activations.h, whose series are only as accurate as a float.
double activated(double x, double, const Step& step) {
  switch (step.activation.kind) {
    case Activation::relu: return relu(x);
    case Activation::relu6: return minimum(relu(x), 6.0);
    case Activation::leaky_relu: return x < 0 ? x * step.slope : x;
    case Activation::elu: return x > 0 ? x : expm1(x);
    case Activation::tanh: return tanh(x);
    case Activation::gelu: return x * normal_cdf(x);
    case Activation::silu: return x * sigmoid(x);
    default: return x;
  }
}

double activated_backward(double kept, double dy, const Step& step) {
  switch (step.activation.kind) {
    case Activation::relu: return kept > 0 ? dy : 0;
    case Activation::relu6: return kept > 0 && kept < 6 ? dy : 0;
    case Activation::leaky_relu: return kept < 0 ? dy * step.slope : dy;
    case Activation::elu: return kept > 0 ? dy : dy * (kept + 1);
    case Activation::tanh: return dy * (1 - kept * kept);
    case Activation::gelu:
      return dy * (normal_cdf(kept) + kept * exp(kept * kept * -0.5) * 0.3989422804014327);
    case Activation::silu: return dy * sigmoid(kept) * (kept * (1 - sigmoid(kept)) + 1);
    default: return dy;
  }
}

}  // namespace element

template <double (*Function)(double, double, const Step&), int Arity>
void activation_step(const Step& step, char* const* values, Index count) {
  double* out = reinterpret_cast<double*>(values[step.result]);
  const auto first = source<double>(step, values, 0),
             last = source<double>(step, values, Arity - 1);
  for (Index i = 0; i < count; ++i) out[i] = Function(*first.at(i), *last.at(i), step);
}

// The baseline's vectors hold two 8-byte elements, and so gain too little to repay their code.
template <class T>
constexpr Index kBlockOf = sizeof(T) == 8 ? 1 : kBlock;

#define DNN_OPERATION(name, T) by_blocks<element::name<T>, kBlockOf<T>>(#name, 1)
#define DNN_ARITHMETIC(T)                                                               \
  DNN_OPERATION(add, T), DNN_OPERATION(subtract, T), DNN_OPERATION(multiply, T),        \
      DNN_OPERATION(negative, T), DNN_OPERATION(square, T), DNN_OPERATION(absolute, T), \
      DNN_OPERATION(sign, T), DNN_OPERATION(maximum, T), DNN_OPERATION(minimum, T),     \
      DNN_OPERATION(relu, T)
#define DNN_COMPARISONS(T)                                                                      \
  DNN_OPERATION(equal, T), DNN_OPERATION(not_equal, T), DNN_OPERATION(less, T),                 \
      DNN_OPERATION(less_equal, T), DNN_OPERATION(greater, T), DNN_OPERATION(greater_equal, T), \
      DNN_OPERATION(where, T)
#define DNN_LOGIC(T) \
  DNN_OPERATION(logical_and, T), DNN_OPERATION(logical_or, T), DNN_OPERATION(logical_not, T)
#define DNN_INTEGER(T)                                                                \
  DNN_ARITHMETIC(T), DNN_COMPARISONS(T), DNN_LOGIC(T), DNN_OPERATION(bitwise_and, T), \
      DNN_OPERATION(bitwise_or, T), DNN_OPERATION(bitwise_not, T)
#define DNN_CAST(To, From) \
  by_blocks<element::cast<To, From>, std::min(kBlockOf<To>, kBlockOf<From>)>("cast", 1)
#define DNN_CASTS(From)                                                                        \
  DNN_CAST(float, From), DNN_CAST(double, From), DNN_CAST(Int32, From), DNN_CAST(Int64, From), \
      DNN_CAST(Boolean, From), DNN_CAST(Uint8, From)

constexpr Operation kPlainOperations[] = {
    DNN_INTEGER(Int32),
    DNN_INTEGER(Int64),
    DNN_INTEGER(Uint8),

    DNN_COMPARISONS(Boolean),
    DNN_LOGIC(Boolean),
    by_blocks<element::logical_or<Boolean>>("add"),
    by_blocks<element::logical_or<Boolean>>("maximum"),
    by_blocks<element::logical_or<Boolean>>("bitwise_or"),
    by_blocks<element::logical_and<Boolean>>("multiply"),
    by_blocks<element::logical_and<Boolean>>("minimum"),
    by_blocks<element::logical_and<Boolean>>("bitwise_and"),
    by_blocks<element::logical_not<Boolean>>("bitwise_not"),
    by_blocks<element::cast<Boolean, Boolean>>("absolute"),

    DNN_LOGIC(float),
    by_blocks<element::is_nan<float>>("isnan"),
    by_blocks<element::is_infinite<float>>("isinf"),

    DNN_ARITHMETIC(double),
    DNN_COMPARISONS(double),
    DNN_LOGIC(double),
    by_elements<element::is_nan<double>>("isnan", 1),
    by_elements<element::is_infinite<double>>("isinf", 1),
    by_elements<element::is_finite<double>>("isfinite", 1),
    by_elements<element::divide>("divide", 4),
    by_elements<element::reciprocal>("reciprocal", 4),
    by_elements<element::sqrt>("sqrt", 4),
    by_elements<element::floor>("floor", 4),
    by_elements<element::ceil>("ceil", 4),
    by_elements<element::exp>("exp"),
    by_elements<element::expm1>("expm1"),
    by_elements<element::log>("log"),
    by_elements<element::log1p>("log1p"),
    by_elements<element::sin>("sin"),
    by_elements<element::cos>("cos"),
    by_elements<element::tanh>("tanh"),
    by_elements<element::sigmoid>("sigmoid"),
    by_elements<element::softplus>("softplus"),
    by_elements<element::power>("power"),
    {"activate", Type::float64, Type::float64, 1, 4, activation_step<element::activated, 1>},
    {"activate_backward", Type::float64, Type::float64, 2, 4,
     activation_step<element::activated_backward, 2>},

    DNN_CASTS(float),
    DNN_CASTS(double),
    DNN_CASTS(Int32),
    DNN_CASTS(Int64),
    DNN_CASTS(Boolean),
    DNN_CASTS(Uint8),
};

template <class T, T (*Combine)(T, T)>
struct PlainFolder {
  static void each_row(char* to, const char* table, Index rows, Index columns) {
    T* totals = reinterpret_cast<T*>(to);
    const T* x = reinterpret_cast<const T*>(table);
    for (Index row = 0; row < rows; ++row, x += columns) {
      T total = x[0];
      for (Index j = 1; j < columns; ++j) total = Combine(total, x[j]);
      totals[row] = Combine(totals[row], total);
    }
  }

  static void each_column(char* to, const char* table, Index rows, Index columns) {
    T* __restrict totals = reinterpret_cast<T*>(to);
    const T* __restrict x = reinterpret_cast<const T*>(table);
    for (Index i = 0; i < rows * columns; i += columns) {
      for (Index j = 0; j < columns; ++j) totals[j] = Combine(totals[j], x[i + j]);
    }
  }

  static constexpr Folder kFolder{each_row, each_column};
};

template <class T>
Folder folder_of(Fold fold) {
  if (fold == Fold::sum) return PlainFolder<T, element::add<T>>::kFolder;
  if (fold == Fold::max) return PlainFolder<T, element::maximum<T>>::kFolder;
  return PlainFolder<T, element::minimum<T>>::kFolder;
}

template <class T>
Scalar identity_as(Fold fold) {
  using Limits = std::numeric_limits<T>;
  const T most = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const T least = Limits::has_infinity ? T(-most) : Limits::min();
  const T value = fold == Fold::sum ? 0 : fold == Fold::max ? least : most;
  Scalar scalar{};
  std::memcpy(scalar.bytes, &value, sizeof value);
  return scalar;
}

// The operations for each type of operand and of result. The vectorized come first, and so win.
struct Catalogue {
  std::vector<KnownOperation> all, by_types[int(Type::other)][int(Type::other)];

  Catalogue() {
    const TileKernels& tiles = baseline::table.tiles;
    for (int i = 0; i < tiles.operation_count; ++i) all.push_back({tiles.operations + i, i});
    for (const Operation& operation : kPlainOperations) all.push_back({&operation, -1});
    for (const KnownOperation& known : all) {
      by_types[int(known.operation->operand)][int(known.operation->result)].push_back(known);
    }
  }
};

const Catalogue& catalogue() {
  static const Catalogue& only = *new Catalogue;
  return only;
}

}  // namespace

const std::vector<KnownOperation>& known_operations() { return catalogue().all; }

KnownOperation find_operation(std::string_view name, Type operand, Type result) {
  if (name.empty()) return {};
  for (const KnownOperation& known : catalogue().by_types[int(operand)][int(result)]) {
    if (name[0] == known.operation->name[0] && name == known.operation->name) return known;
  }
  return {};
}

Folder plain_folder(Type type, Fold fold) {
  if (type == Type::float64) return folder_of<double>(fold);
  if (type == Type::int32) return folder_of<Int32>(fold);
  return type == Type::int64 ? folder_of<Int64>(fold) : folder_of<Uint8>(fold);
}

Scalar identity_of(Type type, Fold fold) {
  switch (type) {
    case Type::float32: return identity_as<float>(fold);
    case Type::float64: return identity_as<double>(fold);
    case Type::int32: return identity_as<Int32>(fold);
    case Type::int64: return identity_as<Int64>(fold);
    case Type::boolean: return {{fold == Fold::min}};
    default: return identity_as<Uint8>(fold);
  }
}

}  // namespace dnn
