#include "lower/plan.hpp"

#include <algorithm>

namespace treadle::lowering {

AddressSpace Plan::space_of(Symbol variable) const {
  const auto found = homes.find(variable);
  return found != homes.end() ? found->second.space : AddressSpace::global;
}

bool Plan::runs_all_along(std::size_t statement, const HardwareAxis& axis) const {
  const Exprs& targets = this->statement(statement).targets;
  return !targets.empty() && std::ranges::all_of(targets, [&](const Expr& written) {
    const AddressSpace space = space_of(base_access(written)->name);
    const auto home = homes.find(base_access(written)->name);
    const bool has_copies = home != homes.end() && std::ranges::any_of(axis.loops, [&](auto& loop) {
                              return contains(home->second.replicated, loop.first);
                            });
    return has_copies || space == AddressSpace::private_ ||
           (space == AddressSpace::local && axis.is_group);
  });
}

std::size_t Plan::shared_depth(std::size_t a, std::size_t b) const {
  const std::vector<Level>& path = positions[a].path;
  const auto parted =
      std::ranges::mismatch(path, positions[b].path, {}, &Level::scope, &Level::scope);
  return static_cast<std::size_t>(parted.in1 - path.begin());
}

}  // namespace treadle::lowering
