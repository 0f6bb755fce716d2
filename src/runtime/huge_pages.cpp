#include "runtime/huge_pages.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstddef>

namespace treadle::runtime {
namespace {

std::int64_t whole_pages(std::int64_t bytes) { return (bytes + huge_page - 1) & -huge_page; }

/// Large blocks start at different places in their first page. Otherwise element k of every array
/// would fall in one set of the cache.
constexpr std::int64_t stagger_step = 4096 + 256;
constexpr std::int64_t stagger_count = 16;

std::int64_t mapped_length(std::int64_t bytes) {
  return whole_pages(bytes + stagger_step * stagger_count);
}

}  // namespace

void* map_huge_pages(std::int64_t bytes) {
  const std::int64_t length = mapped_length(bytes);
  void* region =
      mmap(nullptr, length + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED) {
    return nullptr;
  }
  const auto address = reinterpret_cast<std::intptr_t>(region);
  const std::int64_t lead = whole_pages(address) - address;
  std::byte* start = static_cast<std::byte*>(region) + lead;
  if (lead > 0) {
    munmap(region, lead);
  }
  munmap(start + length, huge_page - lead);
  madvise(start, length, MADV_HUGEPAGE);
  static std::atomic<std::int64_t> count = 0;
  return start + count++ % stagger_count * stagger_step;
}

void unmap_huge_pages(void* block, std::int64_t bytes) noexcept {
  const auto stagger = reinterpret_cast<std::intptr_t>(block) % huge_page;
  munmap(static_cast<std::byte*>(block) - stagger, mapped_length(bytes));
}

}  // namespace treadle::runtime
