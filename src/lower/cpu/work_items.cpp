#include <algorithm>
#include <utility>
#include <vector>

#include "lower/cpu/distribute.hpp"
#include "lower/cpu/passes.hpp"

namespace treadle::cpu {

void loop_over_work_items(Context& context) {
  std::vector<For> axes;
  for (const std::size_t axis : {2, 1, 0}) {
    if (const std::int64_t size = context.launch().group_size[axis]; size > 1) {
      axes.push_back({.iname = context.item(axis),
                      .begin = index_literal(0),
                      .end = index_literal(size),
                      .tag = {TagKind::local, static_cast<int>(axis)},
                      .independent = true});
    }
  }
  Block& body = context.body();
  if (!axes.empty()) {
    body = distribute(context, axes, std::move(body), Cut::barriers);
    return;
  }
  map_nodes(body, [](Node&& node, Block& result) {
    if (as<lowered::Barrier>(node) == nullptr) {
      result.push_back(std::move(node));
    }
  });
}

}  // namespace treadle::cpu
