// Fetching the operands of the next block of a product while the tile multiplies this one.
#pragma once

// Addresses for a tile to fetch, one at each step of its sum. They are integers, because the last
// may lie past the end of an array, where a prefetch is harmless.
struct Fetch {
  std::uintptr_t address, step;
};

// Memory that this thread will soon use. The tile draws it into the second-level cache at an even
// pace: all at once it would stall the multiplications, and the processor's own prefetching starts
// too late where memory is slow.
class Lookahead {
 public:
  // Spreads the fetches over a product of these sizes.
  Lookahead(Index rows, Index depth, Index columns)
      : steps_(rows / kTileRows * depth * (columns / kPanelWidth)) {}

  void add(const float* data, Index floats) { add_stretches(data, 1, floats, 0); }

  void add(Matrix block, Index rows, Index columns) {
    if (block.column_step == 1) return add_stretches(block.data, rows, columns, block.row_step);
    add_stretches(block.data, columns, rows, block.column_step);
  }

  // Some rows of panels that are packed.
  void add(Panels panels, Range rows) {
    add_stretches(panels.from_row(rows.begin).data, divide_up(panels.columns, kPanelWidth),
                  rows.size() * panels.row_step, panels.panel_step);
  }

  bool pending() const { return current_ < count_; }

  // The share of a tile whose sum has this many steps.
  DNN_INLINE Fetch take(Index steps) {
    Region& region = regions_[current_];
    const Index left = region.bytes - done_;
    const Fetch fetch{region.address + done_, std::uintptr_t(std::min(pace_, left / steps + 1))};
    done_ += pace_ * steps;
    if (done_ >= region.bytes) {
      done_ = 0, region.address += region.pitch;
      if (--region.stretches == 0) ++current_;
    }
    return fetch;
  }

 private:
  static constexpr int kRegions = 4;
  static constexpr Index kLineBytes = kCacheLine * sizeof(float);
  // A tile takes from one stretch only, so short ones would use up the tiles and fetch little.
  static constexpr Index kShortestStretch = 256;

  struct Region {
    std::uintptr_t address;
    Index stretches, bytes, pitch;
  };

  void add_stretches(const float* data, Index stretches, Index floats, Index pitch) {
    if (floats == pitch) floats *= stretches, stretches = std::min<Index>(stretches, 1);
    if (stretches == 0 || floats < kShortestStretch || steps_ == 0 || count_ == kRegions) return;
    constexpr Index kSize = sizeof(float);
    regions_[count_++] = {std::uintptr_t(data), stretches, floats * kSize, pitch * kSize};
    bytes_ += stretches * floats * kSize;
    // An eighth faster than an even pace, since the last tile of each stretch fetches less.
    pace_ = std::min(kLineBytes, (bytes_ + bytes_ / 8) / steps_ + 1);
  }

  Region regions_[kRegions];
  int count_ = 0, current_ = 0;
  Index steps_, bytes_ = 0, pace_ = 0, done_ = 0;
};
