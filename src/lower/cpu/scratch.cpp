#include <algorithm>
#include <cstdint>
#include <utility>

#include "lower/cpu/passes.hpp"

namespace treadle::cpu {
namespace {

constexpr std::int64_t largest_stack_array = 4 << 10;
constexpr std::int64_t most_stack_bytes = 64 << 10;

}  // namespace

void move_to_scratch(Context& context) {
  std::int64_t on_stack = 0;
  map_nodes(context.body(), [&](Node&& node, Block& result) {
    auto* declare = as<Declare>(node);
    if (declare != nullptr && !declare->storage.size.null() && !declare->storage.read_only) {
      Storage& storage = declare->storage;
      const std::int64_t bytes = storage.size->integer * storage.type.bytes();
      if (bytes > largest_stack_array || on_stack + bytes > most_stack_bytes) {
        // The copies of a declaration that are in separate scopes share its name and its memory.
        if (context.is_private(storage.name)) {
          context.add_local(storage);
        }
        return;
      }
      on_stack += bytes;
      if (bytes >= context.target().vector_bytes) {
        storage.alignment =
            std::max<std::int64_t>(storage.alignment, context.target().vector_bytes);
      }
    }
    result.push_back(std::move(node));
  });
}

}  // namespace treadle::cpu
