#include "schedule/storage.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::schedule {
namespace {

/// The largest array that a work item or a group keeps to itself.
constexpr std::int64_t largest_scratch = 32 << 10;

/// The checks compare every two uses of one array.
constexpr std::size_t most_sharers = 32;

struct Life {
  const Variable* temporary = nullptr;
  std::size_t first = 0;  ///< Nests.
  std::size_t last = 0;
  Exprs accesses{};
};

std::vector<Life> lives_of(const Kernel& kernel, const Partition& partition) {
  std::unordered_map<Symbol, std::size_t> numbers;
  std::vector<Life> lives;
  for (std::size_t k = 0; k < partition.nests.size(); ++k) {
    const auto note = [&](const Expr& node) {
      const Variable* variable = is_access(node) ? kernel.find_variable(node->name) : nullptr;
      if (variable == nullptr || variable->is_argument() || variable->initializer) {
        return;
      }
      const auto [entry, is_new] = numbers.try_emplace(node->name, lives.size());
      if (is_new) {
        lives.push_back({variable, k});
      }
      lives[entry->second].last = k;
      lives[entry->second].accesses.push_back(node);
    };
    for (const Statement* statement : partition.nests[k].statements) {
      for_each_expression(*statement, [&](const Expr& expr) { visit(expr, note); });
    }
    for (const NestLoop& loop : partition.nests[k].loops) {
      for (const Expr& bound : loop.is_static ? Exprs{} : kernel.domain_of(loop.name).constraints) {
        if (mentions(bound, loop.name)) {
          visit(bound, note);
        }
      }
    }
  }
  return lives;
}

bool names_a_free_loop(const Life& life, const Nest& nest) {
  return std::ranges::any_of(nest.free_loops(), [&](const NestLoop* loop) {
    return mentions(all_of(life.accesses), loop->name);
  });
}

bool is_small(const Variable& array) {
  const Expr span = span_of(array);
  const auto count = span.null() ? std::nullopt : constant_index(span);
  return count && *count * array.dtype.bytes() <= largest_scratch;
}

/// Whether the values of a temporary can pass from one launch to the next.
bool outlives_a_launch(const Life& life, const Partition& partition) {
  return life.first != life.last ||
         (!partition.nests[life.first].host_loops.empty() && !life.temporary->axes.empty() &&
          life.temporary->address_space == AddressSpace::global);
}

std::string layout_text(const Variable& array) {
  std::string text = fmt::format("{} {}", array.dtype, fmt::join(strides_of(array), ","));
  for (const Axis& axis : array.axes) {
    text += fmt::format(" {}", axis.extent);
  }
  return text;
}

/// Sets of temporaries of one type and shape, of which each is dead before the next is written.
std::vector<Symbols> sharing_sets(const std::vector<const Life*>& lives,
                                  const Partition& partition) {
  struct Room {
    Symbols names;
    std::size_t last = 0;
  };
  std::map<std::string, std::vector<Room>> rooms;
  for (const Life* life : lives) {
    const Expr span = span_of(*life->temporary);
    if (span.null() || life->temporary->axes.empty() || !life->temporary->base_storage.empty() ||
        !partition.nests[life->first].host_loops.empty() ||
        !partition.nests[life->last].host_loops.empty()) {
      continue;
    }
    std::vector<Room>& alike = rooms[layout_text(*life->temporary)];
    auto room = std::ranges::find_if(alike, [&](const Room& each) {
      return each.last < life->first && each.names.size() < most_sharers;
    });
    if (room == alike.end()) {
      room = alike.emplace(room);
    }
    room->names.push_back(life->temporary->name);
    room->last = life->last;
  }
  std::vector<Symbols> sets;
  for (const auto& [kind, alike] : rooms) {
    for (const Room& room : alike) {
      if (room.names.size() > 1) {
        sets.push_back(room.names);
      }
    }
  }
  return sets;
}

}  // namespace

Kernel shrink_temporaries(const Problem& problem, const Partition& partition) {
  Kernel kernel = problem.kernel;
  for (const Life& life : lives_of(problem.typed, partition)) {
    const Nest& nest = partition.nests[life.first];
    if (life.first != life.last || !nest.host_loops.empty() ||
        !life.temporary->base_storage.empty() ||
        std::ranges::any_of(nest.loops,
                            [](const NestLoop& loop) { return loop.in_band && !loop.is_free; })) {
      continue;
    }
    Symbols dropped;
    std::int64_t kept = life.temporary->dtype.bytes();
    for (std::size_t axis = 0; axis < life.temporary->axes.size(); ++axis) {
      const Expr& index =
          life.accesses[0].is(Op::subscript) ? life.accesses[0].operand(axis) : Expr();
      const auto has_index = [&](const Expr& access) {
        return access.is(Op::subscript) && access.operand(axis) == index;
      };
      const auto is_index = [&](const NestLoop* loop) { return index == variable(loop->name); };
      if (index.is(Op::variable) && !contains(dropped, index->name) &&
          std::ranges::any_of(nest.free_loops(), is_index) &&
          std::ranges::all_of(life.accesses, has_index)) {
        dropped.push_back(index->name);
      } else {
        const Expr& extent = life.temporary->axes[axis].extent;
        const std::int64_t count =
            extent.null() ? largest_scratch : constant_index(extent).value_or(largest_scratch);
        kept = std::min(kept * std::min(count, largest_scratch), 2 * largest_scratch);
      }
    }
    if (!dropped.empty() && dropped.size() == nest.free_loops().size() && kept < largest_scratch) {
      kernel = unprivatize_temporaries_with_inames(kernel, dropped, {life.temporary->name});
    }
  }
  return kernel;
}

Kernel place_temporaries(Kernel kernel, const Problem& problem, const Partition& partition,
                         const std::vector<Mapped>& mapped) {
  const std::vector<Life> lives = lives_of(problem.typed, partition);
  const bool has_launches = std::ranges::any_of(
      kernel.statements(),
      [](const Statement* statement) { return statement->kind == StatementKind::global_barrier; });
  std::map<AddressSpace, Symbols> moves;
  std::vector<const Life*> global;
  for (const Life& life : lives) {
    const Variable& temporary = *life.temporary;
    AddressSpace space = AddressSpace::private_;
    if ((outlives_a_launch(life, partition) && (has_launches || !temporary.axes.empty())) ||
        names_a_free_loop(life, partition.nests[life.first])) {
      space = AddressSpace::global;
      global.push_back(&life);
    } else if (!is_small(temporary)) {
      space = AddressSpace::automatic;  // Each group gets a part of an array in global memory.
    } else if (!temporary.axes.empty() && mapped[life.first].shares_scratch) {
      space = AddressSpace::local;
    }
    const bool is_implied = temporary.address_space == AddressSpace::automatic &&
                            temporary.axes.empty() && space == AddressSpace::private_;
    if (space != temporary.address_space && !is_implied) {
      moves[space].push_back(temporary.name);
    }
  }
  for (const auto& [space, names] : moves) {
    kernel = set_temporary_address_space(kernel, names, space);
  }
  for (const Symbols& names :
       has_launches ? sharing_sets(global, partition) : std::vector<Symbols>{}) {
    kernel = reuse_temporary(kernel, names);
  }
  return kernel;
}

}  // namespace treadle::schedule
