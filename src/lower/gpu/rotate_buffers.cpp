#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "lower/gpu/passes.hpp"
#include "lower/gpu/resources.hpp"
#include "lower/gpu/stages.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::gpu {
namespace {

const Expr& element_of(const Expr& access) {
  return is(access, Intrinsic::wide) ? access.operand(0) : access;
}

bool is_barrier(const Node& node) { return as<Barrier>(node) != nullptr; }

class Rotator {
 public:
  explicit Rotator(Work& work) : work_(work) {}

  void run() {
    map_nodes(work_.body(), [&](Node&& node, Block& result) {
      auto* loop = as<For>(node);
      if (loop == nullptr || !rotate(*loop, result)) {
        result.push_back(std::move(node));
      }
    });
    for (Storage& array : work_.launch().storage) {
      if (stage_sizes_.contains(array.name)) {
        array.size = work_.index(stage_sizes_[array.name] * stages_of(array.name));
      }
    }
    const LocalMemory memory = lay_out_local_memory(work_.launch());
    const std::int64_t bytes =
        work_.target().backend == Backend::cuda ? memory.bytes : memory.separate_bytes;
    if (bytes > work_.target().local_memory_bytes) {
      throw Error(
          ErrorCode::limit,
          fmt::format(
              "kernel '{}': its buffers need {} bytes of local memory, and the device has {}",
              work_.kernel().name(), bytes, work_.target().local_memory_bytes),
          "take fewer stages or smaller tiles");
    }
  }

 private:
  [[nodiscard]] int stages_of(Symbol array) const { return work_.kernel().variable(array).stages; }

  /// Whether the node only fills buffers, from what stays the same throughout the loop.
  [[nodiscard]] bool can_run_ahead(const Node& node, const NameSet& written_in_loop) const {
    NameSet own;
    cpu::add_written_names(node, own);
    const bool only_fills = !any_of_nodes(node, [&](const Node& inner) {
      const auto* copy = as<Assign>(inner);
      return copy != nullptr ? !copy->asynchronous || stages_of(element_of(copy->target)->name) < 2
                             : as<For>(inner) == nullptr && as<If>(inner) == nullptr;
    });
    bool is_stale = false;
    visit_parts(node, [&](const Expr& part) {
      const lowered::Parameter* array = is_access(part) ? work_.parameter(part->name) : nullptr;
      is_stale =
          is_stale || (array != nullptr && array->is_written) ||
          (is_access(part) && written_in_loop.contains(part->name) && !own.contains(part->name));
    });
    return only_fills && !is_stale && has_assignment(node, is_asynchronous);
  }

  /// Appends the rotated loop, or else returns false and leaves it alone.
  bool rotate(For& loop, Block& result) {
    if (std::ranges::none_of(loop.body, is_barrier)) {
      return false;
    }
    NameSet written;
    for (const Node& node : loop.body) {
      cpu::add_written_names(node, written);
    }
    Block fills;
    Block uses;
    for (const Node& node : loop.body) {
      (can_run_ahead(node, written) ? fills : uses).push_back(node);
    }
    buffers_.clear();
    int stages = std::numeric_limits<int>::max();
    lowered::visit(fills, [&](const Node& node) {
      if (const auto* copy = as<Assign>(node)) {
        const Symbol name = element_of(copy->target)->name;
        buffers_.insert(name);
        stages = std::min(stages, stages_of(name));
      }
    });
    bool is_written_otherwise = false;
    lowered::visit(uses, [&](const Node& node) {
      const auto* store = as<Assign>(node);
      is_written_otherwise =
          is_written_otherwise ||
          (store != nullptr && buffers_.contains(base_access(element_of(store->target))->name));
    });
    if (fills.empty() || is_written_otherwise) {
      return false;
    }
    drop_barriers_for_buffers(uses);
    loop.body.clear();
    loop.independent = false;
    BufferedLoop buffered{
        std::move(loop), as_copies(std::move(fills)), std::move(uses), {}, stages};
    for (const Symbol buffer : buffers_) {
      buffered.stage_sizes[buffer] = stage_size(buffer);
    }
    append(result, run_ahead(work_, std::move(buffered)));
    return true;
  }

  void drop_barriers_for_buffers(Block& uses) const {
    bool shares_more = false;
    visit_parts(uses, [&](const Expr& part) {
      shares_more = shares_more || (part.is(Op::flat) && !buffers_.contains(part->name) &&
                                    work_.local_array(part->name) != nullptr);
    });
    std::erase_if(uses, [&](const Node& node) {
      return (!shares_more && is_barrier(node) && !as<Barrier>(node)->fences_global_memory) ||
             is(node, Intrinsic::publish_stores);
    });
  }

  /// Plain copies from global memory become ones that the work item does not wait for.
  [[nodiscard]] Block as_copies(Block fills) const {
    map_nodes(fills, [&](Node&& node, Block& result) {
      auto* copy = as<Assign>(node);
      if (copy != nullptr && has_asynchronous_copies(work_.target())) {
        const DType type = copy->value->type;
        const bool pads = is_padded(copy->value);
        const Expr& source = element_of(pads ? copy->value.operand(1) : copy->value);
        if (work_.is_global(source) && !reads_memory(source.operand(0)) && !type.is_record() &&
            type.bytes() >= 4 && type.bytes() <= widest_bytes) {
          node = effect(Intrinsic::copy, {element_of(copy->target), source, type.bytes(),
                                          pads ? copy->value.operand(0) : truth(true)});
        }
      }

      result.push_back(std::move(node));
    });
    return fills;
  }

  std::int64_t stage_size(Symbol buffer) {
    Storage& array = *work_.local_array(buffer);
    array.alignment = std::max(array.alignment, widest_bytes);
    const std::int64_t unit = std::max<std::int64_t>(array.alignment / array.type.bytes(), 1);
    return stage_sizes_[buffer] = cpu::round_up(as_integer(array.size).value_or(1), unit);
  }

  Work& work_;
  NameSet buffers_;
  std::unordered_map<Symbol, std::int64_t> stage_sizes_;
};

}  // namespace

void rotate_buffers(Work& work) { Rotator(work).run(); }

}  // namespace treadle::gpu
