#include "buffers.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>

namespace dnn {
namespace {

constexpr Index kAlignment = 64;
constexpr Index kMaxBlocks = 512;
constexpr Index kMaxCachedBytes = Index(1) << 30;
constexpr Index kAlwaysAllowedBytes = Index(32) << 20;
constexpr std::int64_t kMaxIdleRequests = 8192;

// Eight sizes to each power of two, so that similar shapes share blocks.
Index size_class(Index bytes) {
  Index step = kAlignment;
  while (step * 16 <= bytes) step *= 2;
  return round_up(bytes, step);
}

// Huge pages spare a large block most of its page faults and address translations.
void* allocate(Index bytes) {
  constexpr Index kHugePage = Index(2) << 20;
  const bool huge = bytes >= kHugePage;
  void* data;
  if (posix_memalign(&data, huge ? kHugePage : kAlignment, bytes) != 0) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

class Cache {
 public:
  std::mutex mutex;

  void* take(Index bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    ++requests_;
    // The newest block is the likeliest to be in the processor's cache still.
    Index found = count_ - 1;
    while (found >= 0 && blocks_[found].bytes != bytes) --found;
    void* data = found >= 0 ? remove(found) : allocate(bytes);
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    trim();
    return data;
  }

  void give_back(void* data, Index bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    live_ -= bytes;
    cached_ += bytes;
    blocks_[count_++] = {data, bytes, requests_};
    trim();
  }

  Index cached() {
    std::lock_guard<std::mutex> lock(mutex);
    return cached_;
  }

 private:
  struct Block {
    void* data;
    Index bytes;
    std::int64_t returned_at;
  };

  void* remove(Index position) {
    const Block block = blocks_[position];
    std::copy(blocks_ + position + 1, blocks_ + count_--, blocks_ + position);
    cached_ -= block.bytes;
    return block.data;
  }

  // A step's blocks of different sizes are not all live at once, so they need more than the peak.
  void trim() {
    const Index limit = std::clamp(2 * peak_ - live_, kAlwaysAllowedBytes, kMaxCachedBytes);
    while (count_ > 0) {
      const bool stale = requests_ - blocks_[0].returned_at > kMaxIdleRequests;
      if (!stale && cached_ <= limit && count_ < kMaxBlocks) break;
      if (stale) peak_ = std::max(live_, peak_ - blocks_[0].bytes);
      std::free(remove(0));
    }
  }

  Block blocks_[kMaxBlocks];  // oldest first
  Index count_ = 0, cached_ = 0, live_ = 0, peak_ = 0;
  std::int64_t requests_ = 0;
};

// Never destroyed, because arrays may be freed during the interpreter's last moments.
Cache& cache = *new Cache;

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

}  // namespace

Buffer::Buffer(Index floats) {
  if (floats == 0) return;
  if (floats < 0 || floats > PTRDIFF_MAX / 128) throw std::bad_alloc();
  bytes_ = size_class(floats * Index(sizeof(float)));
  data_ = static_cast<float*>(cache.take(bytes_));
  ASAN_POISON_MEMORY_REGION(data_, bytes_);
  ASAN_UNPOISON_MEMORY_REGION(data_, floats * sizeof(float));
}

Buffer::~Buffer() {
  if (!data_) return;
  ASAN_POISON_MEMORY_REGION(data_, bytes_);
  cache.give_back(data_, bytes_);
}

Index cached_bytes() { return cache.cached(); }

}  // namespace dnn
