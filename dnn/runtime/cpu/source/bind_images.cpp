// Resampling each image of a batch through its own affine map.
#include <cstring>

#include "bindings.h"

namespace dnn {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Integers = int __attribute__((vector_size(16)));

constexpr int kLanes = 4;
constexpr Index kBlock = 64;         // the pixels whose sources are worked out together
constexpr Index kMaxSide = 1 << 21;  // up to which `rounded` is exact

enum class Fill { reflect, wrap, constant, nearest };

// Halves go to the even number.
inline Floats rounded(Floats x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

inline Floats floored(Floats x) {
  const Floats near = rounded(x);
  return near > x ? near - 1 : near;
}

// The height or the width. It is framed by one pixel at each end, as the image would go on.
class Side {
 public:
  Side(Index size, Index stride, Fill fill) : size_(float(size)), fill_(fill), offsets_(size + 3) {
    for (Index i = 0; i < size; ++i) offsets_[i + 1] = i * stride;
    const Index last = (size - 1) * stride;
    offsets_[0] = fill == Fill::constant ? -1 : fill == Fill::wrap ? last : 0;
    offsets_[size + 1] = fill == Fill::constant ? -1 : fill == Fill::wrap ? 0 : last;
  }

  // Where a framed pixel lies in the image, or -1 if it holds the fill value.
  Index offset(int pixel) const { return offsets_[pixel]; }

  // For `count` outputs from `column` on: the framed pixel that each reads, and the share of the
  // next. `line` is this side's row of the map.
  void locate(const float* line, float row, float column, Index count, bool nearest, int* pixels,
              float* shares) const {
    const Floats zero{}, size = zero + size_;
    const float start = line[0] * row + (line[2] + size_ / 2);
    for (Index i = 0; i < count; i += kLanes) {
      // The image covers 0 to `size` here, with the middles of its pixels at half steps.
      Floats place = start + line[1] * (Floats{0, 1, 2, 3} + (column + float(i)));
      if (fill_ == Fill::reflect) {
        place -= 2 * size * rounded(place / (2 * size));
        place = place < 0 ? -place : place;
      } else if (fill_ == Fill::wrap) {
        place -= size * floored(place / size);
      }
      place += 0.5f;
      place = place < 0 ? zero : place;
      place = place > size + 1 ? size + 1 : place;
      const Floats most = nearest ? size + 1 : size;
      Floats pixel = nearest ? rounded(place) : floored(place);
      pixel = pixel < most ? pixel : most;  // NaN too stays in range
      const Integers whole = __builtin_convertvector(pixel, Integers);
      const Floats share = place - pixel;
      std::memcpy(pixels + i, &whole, sizeof whole);
      std::memcpy(shares + i, &share, sizeof share);
    }
  }

 private:
  float size_;
  Fill fill_;
  std::vector<Index> offsets_;
};

struct Warp {
  Index count, height, width, channels;
  const float *images, *maps, *outside;
  Side rows, columns;
  bool nearest;
  float* y;
};

// One row of the result. `kChannels` is 0 for a number that is known only at run time.
template <Index kChannels>
void warp_row(const Warp& p, Index index, Index row) {
  const Index channels = kChannels ? kChannels : p.channels;
  const float* image = p.images + index * p.height * p.width * channels;
  const float* map = p.maps + 6 * index;
  float* __restrict y = p.y + (index * p.height + row) * p.width * channels;
  const auto at = [&](Index down, Index across) {
    return (down | across) < 0 ? p.outside : image + down + across;
  };
  int tops[kBlock], lefts[kBlock];
  float down[kBlock], across[kBlock];
  for (Index first = 0; first < p.width; first += kBlock) {
    const Index count = std::min(kBlock, p.width - first);
    const float v = float(row) - float(p.height - 1) / 2, u = float(first) - float(p.width - 1) / 2;
    p.rows.locate(map, v, u, count, p.nearest, tops, down);
    p.columns.locate(map + 3, v, u, count, p.nearest, lefts, across);
    for (Index i = 0; i < count; ++i, y += channels) {
      const Index top = p.rows.offset(tops[i]), left = p.columns.offset(lefts[i]);
      const float* a = at(top, left);
      if (p.nearest) {
        for (Index k = 0; k < channels; ++k) y[k] = a[k];
        continue;
      }
      const Index bottom = p.rows.offset(tops[i] + 1), right = p.columns.offset(lefts[i] + 1);
      const float *b = at(top, right), *c = at(bottom, left), *d = at(bottom, right);
      for (Index k = 0; k < channels; ++k) {
        const float upper = a[k] + (b[k] - a[k]) * across[i];
        const float lower = c[k] + (d[k] - c[k]) * across[i];
        y[k] = upper + (lower - upper) * down[i];
      }
    }
  }
}

void warp_all(const Warp& p, double work) {
  const auto one_row = p.channels == 3 ? warp_row<3> : p.channels == 1 ? warp_row<1> : warp_row<0>;
  parallel_ranges(p.count * p.height, 1, work, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) one_row(p, i / p.height, i % p.height);
  });
}

// Takes images, maps of shape (count, 2, 3), the number of a `Fill`, its value, and `nearest`.
PyObject* warp(Arguments args) {
  const Array x(args[0], "images"), maps(args[1], "maps");
  x.expect_rank(4);
  maps.expect_shape({x[0], 2, 3});
  const auto fill = Fill(to_integer(args[2], "fill_mode", 0, Index(Fill::nearest)));
  const float value = float(to_number(args[3], "fill_value"));
  const bool nearest = to_flag(args[4]);
  if (std::max(x[1], x[2]) > kMaxSide) fail(Error::shape, "the images are too large");
  const Result y(x.shape());
  if (y.size() == 0) return y.new_reference();
  const std::vector<float> outside(x[3], value);
  const Warp p{x[0], x[1], x[2], x[3], x.data(), maps.data(), outside.data(),
               Side(x[1], x[2] * x[3], fill), Side(x[2], x[3], fill), nearest, y.data()};
  const double work = 8.0 * double(y.size());
  compute(work, warp_all, p, work);
  return y.new_reference();
}

}  // namespace

std::vector<Binding> image_bindings() { return {{"warp", 5, warp}}; }

}  // namespace dnn
