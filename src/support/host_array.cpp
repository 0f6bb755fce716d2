#include "treadle/support/host_array.hpp"

#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>

#include "support/format.hpp"
#include "support/host_copy.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// Touching fresh memory a small page at a time takes longer than filling it.
void prefer_huge_pages(void* start, std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  if (std::align(huge_page, huge_page, start, bytes) != nullptr) {
    madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
}

enum class Contents : std::uint8_t { zeros, any, recycled };

/// The latest long block that `array_to_fill` gave and got back, with its pages in place.
std::atomic<void*> spare = nullptr;

void* take_spare(std::size_t bytes) {
  void* block = spare.exchange(nullptr);
  if (const std::size_t room = malloc_usable_size(block); bytes <= room && room / 2 <= bytes) {
    return block;
  }
  std::free(block);
  return nullptr;
}

std::shared_ptr<std::byte> allocate(DType dtype, const Shape& shape, Contents contents) {
  constexpr std::size_t alignment = 64;
  std::int64_t needed = dtype.bytes();
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("no array can have the shape ({})", fmt::join(shape, ", ")));
    }
  }
  // calloc gets fresh pages without touching them; aligned_alloc and memset would not.
  std::size_t room = static_cast<std::size_t>(needed) + alignment;
  const bool recycles = contents == Contents::recycled && room >= 1 << 20 && room <= 1 << 30;
  void* block = recycles ? take_spare(room) : nullptr;
  if (block == nullptr) {
    block = contents == Contents::zeros ? std::calloc(room, 1) : std::malloc(room);
  }
  if (block == nullptr) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("cannot allocate {} bytes of host memory", needed));
  }
  prefer_huge_pages(block, room);
  void* start = block;
  return {static_cast<std::byte*>(std::align(alignment, 1, start, room)),
          [=](std::byte*) { std::free(recycles ? spare.exchange(block) : block); }};
}

}  // namespace

HostArray::HostArray(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), data_(allocate(dtype, shape_, Contents::zeros)) {}

HostArray::HostArray(DType dtype, Shape shape, const void* data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      data_(allocate(dtype, shape_, data != nullptr ? Contents::any : Contents::recycled)) {
  if (const std::int64_t length = bytes(); length > 0 && data != nullptr) {
    copy_bytes(data_.get(), static_cast<const std::byte*>(data), length);
  }
}

HostArray::HostArray(DType dtype, Shape shape, const void* data, std::size_t count)
    : HostArray(dtype, std::move(shape)) {
  if (static_cast<std::size_t>(size()) != count) {
    throw Error(ErrorCode::argument_value, fmt::format("{} values do not fill the shape ({})",
                                                       count, fmt::join(shape_, ", ")));
  }
  std::copy_n(static_cast<const std::byte*>(data), bytes(), data_.get());
}

HostArray array_to_fill(DType dtype, Shape shape) { return {dtype, std::move(shape), nullptr}; }

std::int64_t HostArray::size() const {
  return std::accumulate(shape_.begin(), shape_.end(), std::int64_t{1}, std::multiplies<>());
}

void HostArray::expect(DType dtype) const {
  if (dtype != dtype_) {
    throw Error(ErrorCode::argument_type, fmt::format("the array holds {}, not {}", dtype_, dtype));
  }
}

bool operator==(const HostArray& a, const HostArray& b) {
  return a.dtype_ == b.dtype_ && a.shape_ == b.shape_ &&
         (a.data_ == b.data_ ||
          std::memcmp(a.data(), b.data(), static_cast<std::size_t>(a.bytes())) == 0);
}

}  // namespace treadle
