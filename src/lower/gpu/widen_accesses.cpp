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

/// Code that does the same where `conditions` hold, and code for everywhere else.
struct Versions {
  Exprs conditions;
  Block fast;
  Block general;
  bool is_nest = false;

  [[nodiscard]] Block joined() const {
    return conditions.empty() ? fast : block_of(If{all_of(conditions), fast, general});
  }
};

/// A loop's body without the conditions on indices that all its work lies under.
struct Unguarded {
  Block declarations;
  Exprs guards;
  Block work;
};

Unguarded take_apart(const For& loop) {
  NameSet written;
  for (const Node& node : loop.body) {
    cpu::add_written_names(node, written);
  }
  Unguarded parts{.work = loop.body};
  while (true) {
    const auto first = std::ranges::find_if(parts.work, [](const Node& node) {
      return as<Declare>(node) == nullptr || !as<Declare>(node)->value.null();
    });
    parts.declarations.insert(parts.declarations.end(), parts.work.begin(), first);
    parts.work.erase(parts.work.begin(), first);
    const If* branch = parts.work.size() == 1 ? as<If>(parts.work[0]) : nullptr;
    if (branch == nullptr || !branch->else_body.empty() || reads_memory(branch->condition) ||
        mentions_any(branch->condition, written)) {
      return parts;
    }
    add_conditions(parts.guards, conjuncts(branch->condition));
    parts.work = Block(branch->then_body);
  }
}

class Widener {
 public:
  Widener(Work& work, const For& loop) : work_(work), loop_(loop), count_(loop.end->integer) {}

  /// Nothing if the loop has no access to widen.
  std::optional<Versions> run(Unguarded parts) {
    Block body = std::move(parts.declarations);
    append(body, std::move(parts.work));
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
    const auto guards = throughout(work_, loop_, parts.guards);
    if (streams_.empty() || !guards) {
      return {};
    }
    add_conditions(conditions_, *guards);
    return Versions{conditions_, widened(body), {loop_}};
  }

 private:
  [[nodiscard]] Expr at(const Expr& expr, std::int64_t iteration) const {
    return substitute(expr, loop_.iname, work_.index(iteration));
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

/// A whole nest of unrolled loops is tested at once, so that no branch keeps its loads apart.
std::optional<Versions> versions_of(Work& work, const Node& node) {
  const auto* loop = as<For>(node);
  if (loop == nullptr || !cpu::is_tile(*loop) || as_integer(loop->begin) != 0 || loop->step != 1 ||
      trip_count(*loop) < 2 || trip_count(*loop) > most_iterations ||
      has_assignment(node, is_asynchronous)) {
    return {};
  }
  Unguarded parts = take_apart(*loop);
  if (parts.work.size() != 1 || as<For>(parts.work[0]) == nullptr) {
    return Widener(work, *loop).run(std::move(parts));
  }
  const auto inner = versions_of(work, parts.work[0]);
  Exprs conditions = parts.guards;
  add_conditions(conditions, inner ? inner->conditions : Exprs{});
  const auto at_ends = inner ? throughout(work, *loop, conditions) : std::nullopt;
  if (!inner || !at_ends) {
    return {};
  }
  const auto around = [&](Block body) {
    body.insert(body.begin(), parts.declarations.begin(), parts.declarations.end());
    return block_of(For{loop->iname, loop->begin, loop->end, std::move(body), loop->tag});
  };
  return Versions{*at_ends, around(inner->fast),
                  around(guarded(parts.guards, inner->is_nest ? inner->general : inner->joined())),
                  true};
}

/// Loops that follow each other under the same conditions share a branch, and so their loads.
void widen_in(Work& work, Block& block) {
  Block result;
  Exprs open;  // The conditions of the last branch, while only assignments follow it.
  std::size_t last = 0;
  for (Node& node : block) {
    const auto versions = versions_of(work, node);
    if (versions && !open.empty() && versions->conditions == open) {
      Block between(result.begin() + static_cast<std::ptrdiff_t>(last) + 1, result.end());
      result.erase(result.end() - std::ssize(between), result.end());
      If& branch = *as<If>(result.back());
      append(branch.then_body, between);
      append(branch.then_body, versions->fast);
      append(branch.else_body, std::move(between));
      append(branch.else_body, versions->general);
    } else if (versions) {
      append(result, versions->joined());
      const auto is_invariant = [&](const Expr& each) {
        return is(each, Intrinsic::is_aligned) || work.is_invariant(each);
      };
      open =
          std::ranges::all_of(versions->conditions, is_invariant) ? versions->conditions : Exprs{};
      last = result.size() - 1;
    } else {
      open.resize(as<Assign>(node) != nullptr ? open.size() : 0);
      for_each_body(node, [&](Block& body) { widen_in(work, body); });
      result.push_back(std::move(node));
    }
  }
  block = std::move(result);
}

}  // namespace

void widen_accesses(Work& work) { widen_in(work, work.body()); }

}  // namespace treadle::gpu
