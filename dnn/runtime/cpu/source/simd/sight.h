// Which sources each target of an attention tile sees, and which weights dropout keeps.
#pragma once

// A tile has a row for each source and a lane for each target, so a softmax never crosses lanes.
constexpr Index kSide = 64;

// One head of one sample, and the part of its scores that a tile holds.
struct Place {
  Index sample, head;
  Range targets, sources;
};

// Bits `begin` to `end` - 1, as far as those exist.
DNN_INLINE std::uint64_t bit_range(Index begin, Index end) {
  const auto below = [](Index n) { return n <= 0 ? 0 : n >= 64 ? ~0ull : (1ull << n) - 1; };
  return below(end) & ~below(begin);
}

// Bit i tells whether flags[i * step] is set.
std::uint64_t bits_of(const unsigned char* flags, Index step, Index count) {
  if (step == 0) return *flags ? ~0ull : 0;
  std::uint64_t bits = 0;
  Index i = 0;
  for (; __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && step == 1 && i + 8 <= count; i += 8) {
    constexpr std::uint64_t kLow = 0x7F7F7F7F7F7F7F7F;
    std::uint64_t eight;
    std::memcpy(&eight, flags + i, 8);
    // Sets the top bit of each byte that is not zero. The product gathers those in the top byte.
    bits |= ((((eight & kLow) + kLow) | eight) & ~kLow) * 0x0002040810204081 >> 56 << i;
  }
  for (; i < count; ++i) bits |= std::uint64_t(flags[i * step] != 0) << i;
  return bits;
}

// All the masks of a tile, as one bit for each target and source.
class Sight {
 public:
  Sight(const Attention& p, const Place& at) {
    const Index count = at.targets.size();
    const std::uint64_t all = bit_range(0, at.sources.size());
    std::uint64_t seen[kSide] = {};
    for (Index t = 0; t < count; ++t) {
      const Index own = at.targets.begin + t - at.sources.begin;
      seen[t] = all & bit_range(own - p.behind, own + p.ahead + 1);
    }
    for (const Flags& mask : p.masks) hide(mask, at, seen);
    for (Index t = 0; t < kSide; ++t) {
      empty_ &= seen[t] == 0;
      full_ &= t >= count || seen[t] == all;
      halves_[0][t] = std::uint32_t(seen[t]);
      halves_[1][t] = std::uint32_t(seen[t] >> 32);
    }
  }

  bool empty() const { return empty_; }
  bool full() const { return full_; }

  // These two are for a vector of targets that starts at `t`.
  DNN_INLINE Mask sees(Index t, Index source) const {
    return (half(source / 32, t) & (1u << source % 32)) != 0u;
  }
  DNN_INLINE Mask sees_any(Index t) const { return (half(0, t) | half(1, t)) != 0u; }

 private:
  static void hide(const Flags& mask, const Place& at, std::uint64_t* seen) {
    const Index* steps = mask.steps;
    const unsigned char* corner = mask.data + at.sample * steps[0] + at.head * steps[1] +
                                  at.targets.begin * steps[2] + at.sources.begin * steps[3];
    std::uint64_t bits = 0;
    for (Index t = 0; t < at.targets.size(); ++t) {
      if (t == 0 || steps[2]) bits = bits_of(corner + t * steps[2], steps[3], at.sources.size());
      seen[t] &= bits;
    }
  }

  DNN_INLINE Bits half(Index which, Index t) const {
    Bits bits;
    std::memcpy(&bits, halves_[which] + t, sizeof bits);
    return bits;
  }

  std::uint32_t halves_[2][kSide];
  bool empty_ = true, full_ = true;
};

// Draws what `dropout` would for scores of shape (batch, heads, targets, sources).
class Draws {
 public:
  Draws(const Attention& p, const Place& at, Index t) : options_(p.dropout) {
    const std::uint64_t row = (at.sample * p.heads + at.head) * p.targets + at.targets.begin + t;
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::uint64_t index = options_.first + (row + lane) * p.sources + at.sources.begin;
      low_[lane] = std::uint32_t(index);
      high_[lane] = std::uint32_t(index >> 32);
    }
  }

  // What the weights of one source are multiplied by.
  DNN_INLINE Vector factor(Index source) const {
    const Bits low = low_ + std::uint32_t(source), high = high_ - (Bits)(low < low_);
    const Mask kept = random_bits(options_.key, low, high) >= options_.threshold;
    return kept ? broadcast(options_.scale) : Vector{};
  }

 private:
  Dropout options_;
  Bits low_{}, high_{};
};
