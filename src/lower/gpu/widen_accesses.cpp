#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "lower/gpu/passes.hpp"
#include "lower/gpu/runs.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::gpu {
namespace {

/// Longer loops gain little more, and would hold too many vectors in registers.
constexpr std::int64_t most_iterations = 32;

/// An element that every iteration touches, one further on each time.
struct Stream {
  Expr element;
  bool is_read = false;
  bool is_written = false;
  bool streaming = false;
  std::int64_t lanes = 1;
};

class Widener {
 public:
  Widener(Work& work, const For& loop) : work_(work), loop_(loop), count_(*trip_count(loop)) {}

  /// Nothing if the loop has no access to widen.
  std::optional<Block> run() {
    Block body = loop_.body;
    const auto is_blank = [](const Node& node) {
      return as<Declare>(node) != nullptr && as<Declare>(node)->value.null();
    };
    while (!body.empty() && std::all_of(body.begin(), body.end() - 1, is_blank) &&
           as<If>(body.back()) != nullptr && take_guard(*as<If>(body.back()))) {
      Block inner = std::move(as<If>(body.back())->then_body);
      body.pop_back();
      append(body, std::move(inner));
    }
    for (const Node& node : body) {
      if (const auto* declared = as<Declare>(node)) {
        changing_.insert(declared->storage.name);
      } else if (const auto* assignment = as<Assign>(node);
                 assignment != nullptr && !assignment->atomic) {
        note(*assignment);
      } else {
        return {};
      }
    }
    std::erase_if(streams_, [&](Stream& stream) { return !can_widen(stream, body); });
    if (streams_.empty()) {
      return {};
    }
    Block wide = widened(body);
    return conditions_.empty() ? wide : block_of(If{all_of(conditions_), std::move(wide), {loop_}});
  }

 private:
  [[nodiscard]] Expr at(const Expr& expr, std::int64_t iteration) const {
    return substitute(expr, loop_.iname, work_.index(iteration));
  }

  /// An inequality between indices holds throughout if it does at both ends.
  bool take_guard(const If& branch) {
    Exprs at_ends;
    for (const Expr& part : conjuncts(branch.condition)) {
      const bool is_monotonic = is_comparison(part->op) && !part.is(Op::not_equal) &&
                                part.operand(0)->type.is_signed() &&
                                stride_along(part.operand(0) - part.operand(1), loop_.iname);
      if (!branch.else_body.empty() || reads_memory(part) || is_assigned(part) ||
          (mentions(part, loop_.iname) && !is_monotonic)) {
        return false;
      }
      add_conditions(at_ends, {at(part, 0), at(part, count_ - 1)});
    }
    add_conditions(conditions_, at_ends);
    return true;
  }

  [[nodiscard]] bool is_assigned(const Expr& expr) const {
    NameSet written;
    for (const Node& node : loop_.body) {
      cpu::add_written_names(node, written);
    }
    return mentions_any(expr, written);
  }

  Stream& stream_of(const Expr& element) {
    const auto found = std::ranges::find(streams_, element, &Stream::element);
    return found != streams_.end() ? *found : streams_.emplace_back(Stream{element});
  }

  void note(const Assign& assignment) {
    note_reads(assignment.value);
    changing_.insert(base_access(assignment.target)->name);
    if (work_.is_global(assignment.target)) {
      Stream& stream = stream_of(assignment.target);
      stream.is_written = true;
      stream.streaming = assignment.streaming;
    }
  }

  /// Those that happen whatever the values are.
  void note_reads(const Expr& expr) {
    if (work_.is_global(expr)) {
      stream_of(expr).is_read = true;
    }
    const bool is_lazy = expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
    for (std::size_t k = 0; k < (is_lazy ? 1 : expr->operands.size()); ++k) {
      note_reads(expr.operand(k));
    }
  }

  bool can_widen(Stream& stream, const Block& body) {
    const Expr& element = stream.element;
    stream.lanes =
        std::gcd(count_, std::max<std::int64_t>(widest_bytes / element->type.bytes(), 1));
    int uses = 0;
    bool has_other_elements = false;
    visit_parts(body, [&](const Expr& part) {
      uses += part == element ? 1 : 0;
      has_other_elements = has_other_elements ||
                           (part.is(Op::flat) && part->name == element->name && part != element);
    });
    if (stream.lanes < 2 || mentions_any(element.operand(0), changing_) ||
        (has_other_elements && changing_.contains(element->name))) {
      return false;
    }
    stream.is_read = stream.is_read || uses > 1;
    const auto conditions = Run{work_, loop_.iname, stream.lanes}.is_aligned_vector(element);
    add_conditions(conditions_, conditions.value_or(Exprs{}));
    return conditions.has_value();
  }

  Block widened(const Block& body) {
    Block result;
    Block stores;
    std::unordered_map<Expr, Exprs> lanes;
    for (const Stream& stream : streams_) {
      const DType type = stream.element->type.with_lanes(static_cast<int>(stream.lanes));
      for (std::int64_t first = 0; first < count_; first += stream.lanes) {
        const Expr vector = work_.fresh("vector", type);
        const Expr memory = intrinsic(Intrinsic::wide, {at(stream.element, first)}, type);
        result.emplace_back(Declare{{.name = vector->name, .type = type}});
        if (stream.is_read) {
          result.emplace_back(Assign{vector, memory});
        }
        if (stream.is_written) {
          stores.emplace_back(
              Assign{.target = memory, .value = vector, .streaming = stream.streaming});
        }
        for (int lane = 0; lane < type.lanes; ++lane) {
          lanes[stream.element].push_back(
              member(vector, fmt::format("s{:x}", lane), type.element()));
        }
      }
    }
    for (std::int64_t iteration = 0; iteration < count_; ++iteration) {
      const std::function<Expr(const Expr&)> instance = [&](const Expr& expr) {
        const auto found = expr.is(Op::flat) ? lanes.find(expr) : lanes.end();
        if (found != lanes.end()) {
          return found->second[static_cast<std::size_t>(iteration)];
        }
        return expr.is(Op::variable) ? at(expr, iteration) : map_operands(expr, instance);
      };
      Block copy = body;
      lowered::map_expressions(copy, instance);
      const bool declares =
          std::ranges::any_of(copy, [](auto& node) { return as<Declare>(node) != nullptr; });
      append(result, declares ? block_of(If{truth(true), std::move(copy)}) : std::move(copy));
    }
    append(result, std::move(stores));
    return result;
  }

  Work& work_;
  const For& loop_;
  std::int64_t count_;
  std::vector<Stream> streams_;
  NameSet changing_;
  Exprs conditions_;
};

}  // namespace

void widen_accesses(Work& work) {
  map_nodes(work.body(), [&](Node&& node, Block& result) {
    const auto* loop = as<For>(node);
    const bool is_candidate = loop != nullptr && cpu::is_tile(*loop) &&
                              as_integer(loop->begin) == 0 && loop->step == 1 &&
                              trip_count(*loop) > 1 && trip_count(*loop) <= most_iterations &&
                              !has_assignment(node, is_asynchronous);
    if (auto wide = is_candidate ? Widener(work, *loop).run() : std::nullopt) {
      append(result, std::move(*wide));
    } else {
      result.push_back(std::move(node));
    }
  });
}

}  // namespace treadle::gpu
