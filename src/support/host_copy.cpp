#include "support/host_copy.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "treadle/support/parallel.hpp"

namespace treadle {
namespace {

constexpr std::int64_t bytes_for_a_thread = 1 << 20;

struct CopyAxis {
  std::int64_t extent;
  std::int64_t to_stride;
  std::int64_t from_stride;
};

template <std::int64_t Bytes>
void copy_line(std::byte* to, const std::byte* from, CopyAxis axis, std::int64_t bytes) {
  for (std::int64_t k = 0; k < axis.extent; ++k) {
    std::memcpy(to + k * axis.to_stride, from + k * axis.from_stride, Bytes != 0 ? Bytes : bytes);
  }
}

/// Copies pieces of `bytes` each. The axes are in the destination's order, the slowest first.
void copy_block(std::byte* to, const std::byte* from, std::span<CopyAxis> axes,
                std::int64_t bytes) {
  CopyAxis& outer = axes.front();
  if (axes.size() == 1) {
    (bytes == 4 ? copy_line<4> : bytes == 8 ? copy_line<8> : copy_line<0>)(to, from, outer, bytes);
    return;
  }
  // In a transposition, short runs keep the source's lines in the cache for the next row.
  constexpr std::int64_t run = 32;
  CopyAxis& inner = axes.back();
  if (inner.extent > run && std::abs(inner.from_stride) > std::abs(outer.from_stride)) {
    const std::int64_t whole = inner.extent;
    for (std::int64_t first = 0; first < whole; first += run) {
      inner.extent = std::min(run, whole - first);
      copy_block(to + first * inner.to_stride, from + first * inner.from_stride, axes, bytes);
    }
    inner.extent = whole;
    return;
  }
  for (std::int64_t k = 0; k < outer.extent; ++k) {
    copy_block(to + k * outer.to_stride, from + k * outer.from_stride, axes.subspan(1), bytes);
  }
}

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, std::int64_t bytes) {
  if (bytes < 2 * bytes_for_a_thread) {
    std::memcpy(to, from, bytes);
    return;
  }
  // One long piece for each thread lets the C library choose its streaming copy.
  const std::int64_t pieces = std::min<std::int64_t>(bytes / bytes_for_a_thread, thread_count());
  parallel_for(pieces, 1, [&](std::int64_t first, std::int64_t last) {
    const std::int64_t begin = bytes * first / pieces;
    std::memcpy(to + begin, from + begin, bytes * last / pieces - begin);
  });
}

void copy_strided(std::byte* to, const Shape& to_strides, const std::byte* from,
                  const Shape& from_strides, const Shape& shape, std::int64_t bytes) {
  std::vector<CopyAxis> axes;
  std::int64_t total = bytes;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    total *= shape[k];
    if (shape[k] != 1) {
      axes.push_back({shape[k], to_strides[k], from_strides[k]});
    }
  }
  if (total == 0) {
    return;
  }
  std::ranges::sort(axes, std::greater(), [](CopyAxis axis) { return std::abs(axis.to_stride); });
  while (!axes.empty() && axes.back().to_stride == bytes && axes.back().from_stride == bytes) {
    bytes *= axes.back().extent;
    axes.pop_back();
  }
  if (axes.empty()) {
    copy_bytes(to, from, bytes);
    return;
  }
  const CopyAxis outer = axes.front();
  const std::int64_t grain = bytes_for_a_thread / 4 * outer.extent / total;
  parallel_for(outer.extent, grain, [&](std::int64_t first, std::int64_t last) {
    std::vector<CopyAxis> part = axes;
    part.front().extent = last - first;
    copy_block(to + first * outer.to_stride, from + first * outer.from_stride, part, bytes);
  });
}

}  // namespace treadle
