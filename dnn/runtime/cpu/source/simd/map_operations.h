// The operations of a map that gain from wide vectors. program/operations.cpp has the others.
#pragma once

// Calls `function` on one vector at a time, `Count` of them in each turn of the loop.
template <int Count, class Function, class... Sources>
DNN_INLINE void map_vectors(const Step& step, char* const* values, Index count,
                            const Function function, const Sources... in) {
  float* out = reinterpret_cast<float*>(values[step.result]);
  for (Index i = 0; i < count; i += Count * kLanes) {
    DNN_UNROLL for (int j = 0; j < Count * kLanes; j += kLanes) {
      store(out + i + j, function(load(in.at(i) + j)...));
    }
  }
}

template <Vector (*Function)(Vector), int Count>
__attribute__((flatten)) void unary_step(const Step& step, char* const* values, Index count) {
  map_vectors<Count>(
      step, values, count, [](Vector x) { return Function(x); }, source<float>(step, values, 0));
}

template <Vector (*Function)(Vector, Vector)>
__attribute__((flatten)) void binary_step(const Step& step, char* const* values, Index count) {
  map_vectors<kBlock / kLanes>(
      step, values, count, [](Vector a, Vector b) { return Function(a, b); },
      source<float>(step, values, 0), source<float>(step, values, 1));
}

template <Vector (*Function)(Vector)>
constexpr Operation unary(const char* name, Link::Code link = Link::none, float work = kCheapWork) {
  return {name, Type::float32, Type::float32, 1, work, unary_step<Function, kBlock / kLanes>, link};
}

// Not unrolled, so that every element goes through the same instructions.
template <Vector (*Function)(Vector)>
constexpr Operation costly(const char* name, float work = 3) {
  return {name, Type::float32, Type::float32, 1, work, unary_step<Function, 1>};
}

template <Vector (*Function)(Vector, Vector)>
constexpr Operation binary(const char* name, Link::Code link = Link::none,
                           float work = kCheapWork) {
  return {name, Type::float32, Type::float32, 2, work, binary_step<Function>, link};
}

void activate_step(const Step& step, char* const* values, Index count) {
  fully_specialised(step.activation, [&](auto chosen) {
    map_vectors<1>(
        step, values, count, [=](Vector x) { return activated(x, chosen()); },
        source<float>(step, values, 0));
  });
}

void activate_backward_step(const Step& step, char* const* values, Index count) {
  fully_specialised(step.activation, [&](auto chosen) {
    map_vectors<1>(
        step, values, count,
        [=](Vector kept, Vector dy) { return activated_backward(kept, dy, chosen()); },
        source<float>(step, values, 0), source<float>(step, values, 1));
  });
}

// Float64 has the range for the eighth power of any float, and the digits to round it once.
DNN_INLINE bool is_small_whole(float exponent) {
  return std::abs(exponent) <= 8 && exponent == float(int(exponent));
}

template <Index Count>
DNN_INLINE void raise_to_whole(const float* x, int exponent, float* out) {
  double products[Count];
  for (Index j = 0; j < Count; ++j) products[j] = 1;
  for (int left = std::abs(exponent); left > 0; --left) {
    for (Index j = 0; j < Count; ++j) products[j] *= x[j];
  }
  if (exponent < 0) {
    for (Index j = 0; j < Count; ++j) products[j] = 1 / products[j];
  }
  for (Index j = 0; j < Count; ++j) out[j] = float(products[j]);
}

void power_step(const Step& step, char* const* values, Index count) {
  float* out = reinterpret_cast<float*>(values[step.result]);
  const Source<float> x = source<float>(step, values, 0), y = source<float>(step, values, 1);
  if (y.mask == 0 && is_small_whole(*y.data)) {
    const int exponent = int(*y.data);
    for (Index i = 0; i < count; i += kBlock) raise_to_whole<kBlock>(x.at(i), exponent, out + i);
    return;
  }
  for (Index i = 0; i < count; ++i) {
    if (is_small_whole(*y.at(i))) {
      raise_to_whole<1>(x.at(i), int(*y.at(i)), out + i);
    } else {
      out[i] = std::pow(*x.at(i), *y.at(i));
    }
  }
}

// The formulas must be inlined, which GCC cannot do through their addresses below -O2.
namespace lanewise {

inline Vector same(Vector x) { return x; }
inline Vector add(Vector a, Vector b) { return a + b; }
inline Vector subtract(Vector a, Vector b) { return a - b; }
inline Vector multiply(Vector a, Vector b) { return a * b; }
inline Vector divide(Vector a, Vector b) { return a / b; }
inline Vector negative(Vector x) { return -x; }
inline Vector square(Vector x) { return x * x; }
inline Vector reciprocal(Vector x) { return 1.0f / x; }
inline Vector sqrt(Vector x) { return square_root(x); }
inline Vector larger(Vector a, Vector b) { return maximum(a, b); }
inline Vector smaller(Vector a, Vector b) { return minimum(a, b); }
inline Vector rectified(Vector x) { return relu(x); }
inline Vector absolute(Vector x) { return magnitude(x); }
inline Vector signum(Vector x) { return sign(x); }
inline Vector floor(Vector x) { return round_down(x); }
inline Vector exp(Vector x) { return exponential(x); }
inline Vector expm1(Vector x) { return exponential_minus_one(x); }
inline Vector log(Vector x) { return logarithm(x); }
inline Vector log1p(Vector x) { return logarithm_of_one_plus(x); }
inline Vector tanh(Vector x) { return hyperbolic_tangent(x); }
inline Vector logistic(Vector x) { return sigmoid(x); }
inline Vector soft_relu(Vector x) { return softplus(x); }
inline Vector ceil(Vector x) { return -round_down(-x); }

template <unsigned Quarters>
Vector sine(Vector x) {
  Vector y = x == 0.0f ? (Quarters ? broadcast(1) : x) : shifted_sine(x, Quarters);
  const Mask far = magnitude(x) > kMaxReducedAngle;
  if (!any_lane(far)) return y;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (far[lane]) y[lane] = Quarters ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
  }
  return y;
}

}  // namespace lanewise

constexpr Operation kOperations[] = {
    binary<lanewise::add>("add", Link::add),
    binary<lanewise::subtract>("subtract", Link::subtract),
    binary<lanewise::multiply>("multiply", Link::multiply),
    binary<lanewise::divide>("divide", Link::divide, 1),
    binary<lanewise::larger>("maximum"),
    binary<lanewise::smaller>("minimum"),
    unary<lanewise::same>("cast"),
    unary<lanewise::negative>("negative", Link::negative),
    unary<lanewise::square>("square", Link::square),
    unary<lanewise::reciprocal>("reciprocal", Link::none, 1),
    unary<lanewise::rectified>("relu", Link::relu),
    unary<lanewise::absolute>("absolute", Link::absolute),
    unary<lanewise::sqrt>("sqrt", Link::root, 1),
    costly<lanewise::signum>("sign", 0.5),
    costly<lanewise::floor>("floor", 1),
    costly<lanewise::ceil>("ceil", 1),
    costly<lanewise::exp>("exp"),
    costly<lanewise::expm1>("expm1"),
    costly<lanewise::log>("log"),
    costly<lanewise::log1p>("log1p"),
    costly<lanewise::sine<0>>("sin"),
    costly<lanewise::sine<1>>("cos"),
    costly<lanewise::tanh>("tanh"),
    costly<lanewise::logistic>("sigmoid"),
    costly<lanewise::soft_relu>("softplus"),
    {"power", Type::float32, Type::float32, 2, 16, power_step},
    {"activate", Type::float32, Type::float32, 1, kCheapWork, activate_step},
    {"activate_backward", Type::float32, Type::float32, 2, kCheapWork, activate_backward_step},
    by_blocks<element::equal<float>>("equal"),
    by_blocks<element::not_equal<float>>("not_equal"),
    by_blocks<element::less<float>>("less"),
    by_blocks<element::less_equal<float>>("less_equal"),
    by_blocks<element::greater<float>>("greater"),
    by_blocks<element::greater_equal<float>>("greater_equal"),
    by_blocks<element::is_finite<float>>("isfinite"),
    by_blocks<element::where<float>>("where"),
    by_blocks<element::cast<float, Boolean>>("cast"),
    by_blocks<element::cast<float, std::uint8_t>>("cast"),
};
