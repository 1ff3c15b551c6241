// Recycled memory for results and scratch space. Fresh memory costs a page fault every 4 KB.
#pragma once

#include "sizes.h"

// Lets AddressSanitizer see overruns and stale pointers inside recycled blocks.
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes)
#endif

namespace dnn {

// Smaller blocks are left to NumPy or malloc, which serve them without page faults.
constexpr Index kMinRecycledBytes = 16384;

// Uninitialised floats, aligned to a cache line, that go back to the cache on destruction.
class Buffer {
 public:
  explicit Buffer(Index floats);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  float* data() const { return data_; }

 private:
  float* data_ = nullptr;
  Index bytes_ = 0;
};

// The bytes that are waiting to be reused.
Index cached_bytes();

}  // namespace dnn
