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
  map_vectors<Count>(step, values, count, [](Vector x) { return Function(x); },
                     source<float>(step, values, 0));
}

template <Vector (*Function)(Vector, Vector)>
__attribute__((flatten)) void binary_step(const Step& step, char* const* values, Index count) {
  map_vectors<kBlock / kLanes>(step, values, count,
                               [](Vector a, Vector b) { return Function(a, b); },
                               source<float>(step, values, 0), source<float>(step, values, 1));
}

template <Vector (*Function)(Vector)>
constexpr Operation unary(const char* name, float work = kCheapWork) {
  return {name, Type::float32, Type::float32, 1, work, unary_step<Function, kBlock / kLanes>};
}

// Not unrolled, so that every element goes through the same instructions.
template <Vector (*Function)(Vector)>
constexpr Operation costly(const char* name, float work = 3) {
  return {name, Type::float32, Type::float32, 1, work, unary_step<Function, 1>};
}

template <Vector (*Function)(Vector, Vector)>
constexpr Operation binary(const char* name, float work = kCheapWork) {
  return {name, Type::float32, Type::float32, 2, work, binary_step<Function>};
}

void activate_step(const Step& step, char* const* values, Index count) {
  fully_specialised(step.activation, [&](auto chosen) {
    map_vectors<1>(step, values, count, [=](Vector x) { return activated(x, chosen()); },
                   source<float>(step, values, 0));
  });
}

void activate_backward_step(const Step& step, char* const* values, Index count) {
  fully_specialised(step.activation, [&](auto chosen) {
    map_vectors<1>(step, values, count,
                   [=](Vector kept, Vector dy) { return activated_backward(kept, dy, chosen()); },
                   source<float>(step, values, 0), source<float>(step, values, 1));
  });
}

namespace lanewise {

inline Vector same(Vector x) { return x; }
inline Vector add(Vector a, Vector b) { return a + b; }
inline Vector subtract(Vector a, Vector b) { return a - b; }
inline Vector multiply(Vector a, Vector b) { return a * b; }
inline Vector divide(Vector a, Vector b) { return a / b; }
inline Vector negative(Vector x) { return -x; }
inline Vector square(Vector x) { return x * x; }
inline Vector reciprocal(Vector x) { return 1.0f / x; }
inline Vector round_up(Vector x) { return -round_down(-x); }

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
    binary<lanewise::add>("add"),
    binary<lanewise::subtract>("subtract"),
    binary<lanewise::multiply>("multiply"),
    binary<lanewise::divide>("divide", 1),
    binary<maximum<Vector>>("maximum"),
    binary<minimum<Vector>>("minimum"),
    unary<lanewise::same>("cast"),
    unary<lanewise::negative>("negative"),
    unary<lanewise::square>("square"),
    unary<lanewise::reciprocal>("reciprocal", 1),
    unary<relu<Vector>>("relu"),
    unary<magnitude<Vector>>("absolute"),
    costly<square_root>("sqrt", 1),
    costly<sign<Vector>>("sign", 0.5),
    costly<round_down<Vector>>("floor", 1),
    costly<lanewise::round_up>("ceil", 1),
    costly<exponential<Vector>>("exp"),
    costly<exponential_minus_one<Vector>>("expm1"),
    costly<logarithm<Vector>>("log"),
    costly<logarithm_of_one_plus<Vector>>("log1p"),
    costly<lanewise::sine<0>>("sin"),
    costly<lanewise::sine<1>>("cos"),
    costly<hyperbolic_tangent<Vector>>("tanh"),
    costly<sigmoid<Vector>>("sigmoid"),
    costly<softplus<Vector>>("softplus"),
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
