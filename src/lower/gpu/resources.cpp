#include "lower/gpu/resources.hpp"

#include <algorithm>
#include <unordered_map>

#include "lower/gpu/work.hpp"

namespace treadle::gpu {
namespace {

constexpr std::int64_t registers_of_a_core = 65536;
/// For operands and addresses, beside the arrays of accumulators.
constexpr std::int64_t working_registers = 64;
/// More groups hide no more latency.
constexpr std::int64_t most_resident_groups = 4;

/// Finds the first and the last stretch between barriers in which each array is used. The barriers
/// inside loops do not count.
struct Lives {
  std::unordered_map<Symbol, std::pair<int, int>> stretches;
  int stretch = 0;
  NameSet in_use;  ///< Since the last barrier, on some path.

  void note(Symbol array) {
    auto& [first, last] = stretches.try_emplace(array, stretch, stretch).first->second;
    first = std::min(first, stretch);
    last = std::max(last, stretch);
    in_use.insert(array);
  }

  void walk(const Block& block) {
    const auto note_element = [&](const Expr& part) {
      if (part.is(Op::flat)) {
        note(part->name);
      }
    };
    for (const Node& node : block) {
      if (as<Barrier>(node) != nullptr) {
        ++stretch;
        in_use.clear();
      } else if (const auto* branch = as<If>(node)) {
        visit(branch->condition, note_element);
        walk(*branch);
      } else {
        visit_parts(node, note_element);
      }
    }
  }

  void walk(const If& branch) {
    const int start = stretch;
    NameSet other = in_use;
    walk(branch.then_body);
    const int end = std::exchange(stretch, start);
    std::swap(other, in_use);
    walk(branch.else_body);
    stretch = std::max(stretch, end);
    other.insert(in_use.begin(), in_use.end());
    std::ranges::for_each(other, [&](Symbol array) { note(array); });
  }
};

std::int64_t bytes_of(const Storage& array) {
  return as_integer(array.size).value_or(1) * array.type.bytes();
}

/// Left to itself, the compiler saves registers by making a batch of gathers one after the other.
/// A loop over batches is one with a hint on how far to unroll it.
std::int64_t groups_for_gathers(const lowered::Launch& launch) {
  constexpr std::int64_t other_registers = 20;
  constexpr std::int64_t items_of_a_core = 2048;
  NameSet in_subscripts;
  visit_parts(launch.body, [&](const Expr& part) {
    for (const Symbol name : part.is(Op::flat) ? free_names(part.operand(0)) : Symbols{}) {
      in_subscripts.insert(name);
    }
  });
  std::int64_t most_bytes = 0;
  lowered::visit(launch.body, [&](const Node& node) {
    const auto* loop = as<lowered::For>(node);
    if (loop == nullptr || loop->tag.kind != TagKind::unroll_hint) {
      return;
    }
    std::int64_t bytes = 0;
    bool gathers = false;
    for (const Node& inner : loop->body) {
      if (const auto* array = as<Declare>(inner);
          array != nullptr && as_integer(array->storage.size) > 1) {
        bytes += bytes_of(array->storage);
        gathers = gathers || in_subscripts.contains(array->storage.name);
      }
    }
    most_bytes = std::max(most_bytes, gathers ? bytes : 0);
  });
  const std::int64_t items = launch.group_size[0] * launch.group_size[1] * launch.group_size[2];
  const std::int64_t registers = cpu::round_up(other_registers + most_bytes / 4, 8);
  const std::int64_t resident = std::min(registers_of_a_core / registers, items_of_a_core);
  return most_bytes == 0 ? 0
                         : std::max<std::int64_t>(resident / std::max<std::int64_t>(items, 64), 1);
}

}  // namespace

LocalMemory lay_out_local_memory(const lowered::Launch& launch) {
  LocalMemory memory;
  Lives lives;
  if (launch.storage.size() > 1) {
    lives.walk(launch.body);
  }
  for (const Storage& array : launch.storage) {
    if (array.initializer) {
      continue;
    }
    const auto [first, last] = lives.stretches[array.name];
    std::int64_t offset = 0;
    for (const auto& [other, start] : memory.offsets) {
      const auto [other_first, other_last] = lives.stretches[other->name];
      offset = first <= other_last && other_first <= last
                   ? std::max(offset, start + bytes_of(*other))
                   : offset;
    }
    const std::int64_t alignment = std::max(array.alignment, widest_bytes);
    memory.offsets.emplace_back(&array, cpu::round_up(offset, alignment));
    memory.bytes = std::max(memory.bytes, memory.offsets.back().second + bytes_of(array));
    memory.alignment = std::max(memory.alignment, alignment);
    memory.separate_bytes = cpu::round_up(memory.separate_bytes, alignment) + bytes_of(array);
  }
  return memory;
}

std::int64_t resident_groups(const lowered::Launch& launch, const Target& target) {
  bool is_buffered = false;
  std::unordered_map<Symbol, std::int64_t> private_bytes;
  lowered::visit(launch.body, [&](const Node& node) {
    is_buffered =
        is_buffered || is(node, Intrinsic::await_copies) || is(node, Intrinsic::await_signal);
    if (const auto* declared = as<Declare>(node);
        declared != nullptr && as_integer(declared->storage.size) > 2) {
      // Operands of 16 bytes need more than the working registers.
      const bool is_wide = declared->storage.type.bytes() == widest_bytes;
      private_bytes[declared->storage.name] = bytes_of(declared->storage) * (is_wide ? 3 : 2) / 2;
    }
  });
  if (!is_buffered) {
    return groups_for_gathers(launch);
  }
  std::int64_t registers = working_registers;
  for (const auto& [name, bytes] : private_bytes) {
    registers += bytes / 4;
  }
  const auto& size = launch.group_size;
  const std::int64_t by_registers = registers_of_a_core / (registers * size[0] * size[1] * size[2]);
  const std::int64_t by_memory =
      target.local_memory_bytes / (lay_out_local_memory(launch).bytes + 1024);
  return std::clamp(std::min(by_registers, by_memory), std::int64_t{1}, most_resident_groups);
}

}  // namespace treadle::gpu
