#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/cuda/api.hpp"

/// Long copies between a GPU and pageable memory. The driver moves that through its pinned buffers
/// on one thread, at a fraction of the bus's speed; these use every core, and overlap with the bus.
/// The context must be current. Each returns when it no longer needs the host's memory.
namespace treadle::runtime::cuda {

[[nodiscard]] bool is_worth_staging(std::size_t bytes);
void upload_staged(Address to, std::span<const std::byte> from, const Stream& stream);
void download_staged(std::span<std::byte> to, Address from, const Stream& stream);

}  // namespace treadle::runtime::cuda
