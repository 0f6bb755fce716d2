#include "ops/sparse/sequence_pool.hpp"

#include <algorithm>
#include <tuple>

#include "ops/sparse/storage.hpp"

namespace treadle::sparse {

std::int32_t SequencePool::Writer::add_bytes(std::string_view bytes) {
  if (bytes == latest_) {
    return latest_position_;
  }
  auto found = met_.find(bytes);
  if (found == met_.end()) {
    const std::scoped_lock lock(pool_.mutex_);
    const auto [entry, is_new] = pool_.positions_.emplace(bytes, 0);
    if (is_new) {
      entry->second =
          take_steps(pool_.items_, static_cast<std::int64_t>(bytes.size() / pool_.item_bytes_));
    }
    found = met_.emplace(entry->first, entry->second).first;
  }
  std::tie(latest_, latest_position_) = *found;
  return latest_position_;
}

Array SequencePool::to_array(DType dtype) const {
  Array array =
      host_array({items_ * static_cast<std::int64_t>(item_bytes_) / dtype.bytes()}, dtype);
  for (const auto& [bytes, position] : positions_) {
    std::ranges::copy(bytes, data_of<char>(array) + position * item_bytes_);
  }
  return array;
}

}  // namespace treadle::sparse
