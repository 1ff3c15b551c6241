// Makes an operation on tiles from a function of elements. Needs only tiles.h.
#pragma once

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, float>          ? Type::float32
                         : std::is_same_v<T, double>       ? Type::float64
                         : std::is_same_v<T, std::int32_t> ? Type::int32
                         : std::is_same_v<T, std::int64_t> ? Type::int64
                         : std::is_same_v<T, Boolean>      ? Type::boolean
                                                           : Type::uint8;

constexpr float kCheapWork = 0.25f;

template <class T>
struct Source {
  const T* data;
  Index mask;

  const T* at(Index i) const { return data + (i & mask); }
};

template <class T>
Source<T> source(const Step& step, char* const* values, int operand) {
  return {reinterpret_cast<const T*>(values[step.operands[operand]]), step.masks[operand]};
}

template <auto Function, class Signature = decltype(Function)>
struct Elementwise;

template <auto Function, class Out, class... In>
struct Elementwise<Function, Out (*)(In...)> {
  // With a Block of kBlock the compiler vectorises the inner loop. The result may be an operand.
  template <Index Block, std::size_t... I>
  static void run(const Step& step, char* const* values, Index count) {
    Out* out = reinterpret_cast<Out*>(values[step.result]);
    [=](const Source<In>... in) {
      for (Index i = 0; i < count; i += Block) {
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
        for (Index j = 0; j < Block; ++j) out[i + j] = Function(in.at(i)[j]...);
      }
    }(source<In>(step, values, I)...);
  }

  template <Index Block, std::size_t... I>
  static constexpr Operation operation(const char* name, float work, std::index_sequence<I...>) {
    constexpr Type operands[] = {kTypeOf<In>...};
    return {name, operands[kArity - 1], kTypeOf<Out>, kArity, work, run<Block, I...>};
  }

  static constexpr int kArity = sizeof...(In);
};

template <auto Function, Index Block = kBlock>
constexpr Operation by_blocks(const char* name, float work = kCheapWork) {
  using Loop = Elementwise<Function>;
  return Loop::template operation<Block>(name, work, std::make_index_sequence<Loop::kArity>());
}

// For a function that is too costly to be called on a block's padding.
template <auto Function>
constexpr Operation by_elements(const char* name, float work = 16) {
  return by_blocks<Function, 1>(name, work);
}

// What is the same for every type.
namespace element {

// A number as it is, and a boolean as 0 or 1.
template <class T>
auto number(T x) {
  if constexpr (std::is_same_v<T, Boolean>) {
    return std::uint8_t(x != Boolean{});
  } else {
    return x;
  }
}

// clang-format off
template <class T> Boolean equal(T a, T b) { return Boolean(number(a) == number(b)); }
template <class T> Boolean not_equal(T a, T b) { return Boolean(number(a) != number(b)); }
template <class T> Boolean less(T a, T b) { return Boolean(number(a) < number(b)); }
template <class T> Boolean less_equal(T a, T b) { return Boolean(number(a) <= number(b)); }
template <class T> Boolean greater(T a, T b) { return Boolean(number(a) > number(b)); }
template <class T> Boolean greater_equal(T a, T b) { return Boolean(number(a) >= number(b)); }
template <class T> Boolean is_nan(T x) { return Boolean(x != x); }
template <class T> Boolean is_infinite(T x) { return Boolean(std::abs(x) == T(INFINITY)); }
template <class T> Boolean is_finite(T x) { return Boolean(x - x == 0); }
template <class T> T where(Boolean condition, T a, T b) { return number(condition) ? a : b; }
// clang-format on

template <class To, class From>
To cast(From x) {
  if constexpr (std::is_same_v<To, Boolean>) {
    return Boolean(number(x) != 0);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // C++ leaves a value out of range undefined. NumPy on x86-64 gives the least integer.
    using Whole = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    constexpr From kLeast = From(std::numeric_limits<Whole>::min());
    return To(Whole(std::abs(x) < -kLeast ? x : kLeast));
  } else {
    return To(number(x));
  }
}

}  // namespace element
