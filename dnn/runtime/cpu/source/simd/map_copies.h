// Strided copies, which bring a map's operands into a tile and take its results out.
#pragma once

// Calls move(to, from, offset, size) on pieces of a constant size that cover each row of `bytes`.
// The last piece may overlap the one before it, so a short row costs two moves.
template <Index Size, Index Least, class Move>
DNN_INLINE void cover_rows(char* to, const char* from, CopyLoop rows, Index bytes,
                           const Move move) {
  if constexpr (Size > Least) {
    if (bytes < Size) return cover_rows<Size / 2, Least>(to, from, rows, bytes, move);
  }
  for (Index row = 0; row < rows.count; ++row) {
    const auto piece = move(from + row * rows.from_step, std::integral_constant<Index, Size>());
    char* start = to + row * rows.to_step;
    if constexpr (Size == sizeof(Vector)) {
      for (Index offset = 0; offset < bytes - Size; offset += Size) piece(start, offset);
    } else {
      piece(start, 0);
    }
    piece(start, bytes - Size);
  }
}

template <class T, Index Size>
struct Piece {
  typedef T Data __attribute__((vector_size(Size), aligned(1), may_alias));
};

void copy_rows(char* to, const char* from, CopyLoop rows, Index bytes) {
  cover_rows<sizeof(Vector), 1>(to, from, rows, bytes, [](const char* row, auto size) {
    using Moved = Piece<char, decltype(size)::value>;
    return [row](char* start, Index offset) {
      *reinterpret_cast<typename Moved::Data*>(start + offset) =
          *reinterpret_cast<const typename Moved::Data*>(row + offset);
    };
  });
}

template <class T>
void fill_rows(char* to, const char* from, CopyLoop rows, Index bytes) {
  cover_rows<sizeof(Vector), sizeof(T)>(to, from, rows, bytes, [](const char* row, auto size) {
    using Moved = Piece<T, decltype(size)::value>;
    T value;
    std::memcpy(&value, row, sizeof value);
    return [value](char* start, Index offset) {
      *reinterpret_cast<typename Moved::Data*>(start + offset) = typename Moved::Data{} + value;
    };
  });
}

template <class T>
void copy_elements(char* to, const char* from, CopyLoop outer, CopyLoop inner) {
  if (inner.count < 8 && outer.count > inner.count) std::swap(outer, inner);
  for (Index i = 0; i < outer.count; ++i) {
    char* start = to + i * outer.to_step;
    const char* row = from + i * outer.from_step;
    _Pragma("GCC unroll 4") for (Index j = 0; j < inner.count; ++j) {
      std::memmove(start + j * inner.to_step, row + j * inner.from_step, sizeof(T));
    }
  }
}

// For elements of four bytes, where `to` is contiguous along `inner` and `from` along `outer`.
void transpose_plane(char* to, const char* from, CopyLoop outer, CopyLoop inner) {
  for (Index i = 0; i < outer.count; i += 4) {
    const Index row = std::min(i, outer.count - 4);
    for (Index j = 0; j < inner.count; j += 4) {
      const Index column = std::min(j, inner.count - 4);
      transpose_square(reinterpret_cast<const float*>(from + column * inner.from_step) + row,
                       inner.from_step / 4,
                       reinterpret_cast<float*>(to + row * outer.to_step) + column,
                       outer.to_step / 4);
    }
  }
}

template <class T>
void copy_plane_of(char* to, const char* from, CopyLoop outer, CopyLoop inner) {
  constexpr Index kWidth = sizeof(T);
  if (inner.to_step != kWidth && outer.to_step == kWidth) std::swap(outer, inner);
  if (inner.to_step == kWidth) {
    if (inner.from_step == kWidth) return copy_rows(to, from, outer, inner.count * kWidth);
    if (inner.from_step == 0) return fill_rows<T>(to, from, outer, inner.count * kWidth);
    if (kWidth == 4 && outer.from_step == kWidth && std::min(outer.count, inner.count) >= 4) {
      return transpose_plane(to, from, outer, inner);
    }
  }
  copy_elements<T>(to, from, outer, inner);
}

void copy_plane(char* to, const char* from, int width, CopyLoop outer, CopyLoop inner) {
  if (width == 4) return copy_plane_of<std::uint32_t>(to, from, outer, inner);
  if (width == 8) return copy_plane_of<std::uint64_t>(to, from, outer, inner);
  copy_plane_of<std::uint8_t>(to, from, outer, inner);
}
