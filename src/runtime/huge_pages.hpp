#pragma once

#include <cstdint>

/// Host memory for large arrays, on the `cpu` device and on processors behind OpenCL.
namespace treadle::runtime {

inline constexpr std::int64_t huge_page = 2 << 20;

/// Null if the system has no room. The block is aligned to 256 bytes.
[[nodiscard]] void* map_huge_pages(std::int64_t bytes);
void unmap_huge_pages(void* block, std::int64_t bytes) noexcept;

}  // namespace treadle::runtime
