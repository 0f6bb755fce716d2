#include "lower/gpu/stages.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "lower/gpu/runs.hpp"

namespace treadle::gpu {
namespace {

bool is_wait(const Node& node) { return is(node, Intrinsic::await_products); }

/// The statements of a nest of unrolled loops, one after another.
void unroll(const Work& work, Block block, Block& result) {
  for (Node& node : block) {
    const auto* loop = as<For>(node);
    if (loop == nullptr || !cpu::is_tile(*loop)) {
      result.push_back(std::move(node));
      continue;
    }
    for (std::int64_t k = loop->begin->integer; k < loop->end->integer; k += loop->step) {
      Block body = loop->body;
      substitute(body, {{loop->iname, work.index(k)}});
      unroll(work, std::move(body), result);
    }
  }
}

/// Gives each asynchronous copy the condition that `map` makes of its own.
Block with_conditions(Block fills, const std::function<Expr(const Expr&)>& map) {
  lowered::map_expressions(fills, [&](const Expr& expr) {
    return is(expr, Intrinsic::copy) ? with_operands(expr, {expr.operand(0), expr.operand(1),
                                                            expr.operand(2), map(expr.operand(3))})
                                     : expr;
  });
  return fills;
}

/// Conditions under which none of the copies writes zeros. Nothing if there are other statements.
std::optional<Exprs> when_all_exist(const Work& work, const Block& fills) {
  Exprs all;
  for (const Node& node : fills) {
    const auto* loop = as<For>(node);
    std::optional<Exprs> own;
    if (is(node, Intrinsic::copy)) {
      own = conjuncts(as<Effect>(node)->call.operand(3));
      std::erase(*own, truth(true));
    } else if (loop != nullptr && cpu::is_tile(*loop) && loop->step == 1) {
      own = when_all_exist(work, loop->body);
      for (std::size_t k = 0; own && k < own->size(); ++k) {
        Expr& part = (*own)[k];
        if (!part.is(Op::less) ||
            stride_along(part.operand(0) - part.operand(1), loop->iname).value_or(-1) < 0) {
          return {};
        }
        part = substitute(part, loop->iname, work.index(loop->end->integer - 1));
      }
    }
    if (!own) {
      return {};
    }
    add_conditions(all, *own);
  }
  return all;
}

/// Away from the edges the copies go untested. At the edges they stay in loops, which keeps their
/// addresses out of the registers.
Block with_fast_path(const Work& work, Block fills) {
  const auto conditions = when_all_exist(work, fills);
  if (!conditions || conditions->empty()) {
    return fills;
  }
  Block fast = with_conditions(fills, [](const Expr&) { return truth(true); });
  map_nodes(fills, [](Node&& node, Block& result) {
    if (auto* loop = as<For>(node)) {
      loop->tag = {TagKind::unroll_hint, 1};
    }
    result.push_back(std::move(node));
  });
  return block_of(If{all_of(*conditions), std::move(fast), std::move(fills)});
}

class Pipeline {
 public:
  Pipeline(Work& work, BufferedLoop loop)
      : work_(work),
        loop_(std::move(loop)),
        has_copies_(has_asynchronous_copies(work.target())),
        read_(work.fresh_index("stage")),
        write_(work.fresh_index("next_stage")) {}

  Block run() {
    // Products that are all that an iteration does may run on into the next, and keep their stage.
    const Block& uses = loop_.uses;
    const bool overlaps = loop_.stages > 3 && std::ranges::count_if(uses, is_wait) == 1 &&
                          is(uses.front(), Intrinsic::pin) && is(uses.back(), Intrinsic::pin);
    ahead_ = loop_.stages - (overlaps ? 2 : 1);
    start();
    if (can_interleave()) {
      interleave();
    } else {
      alternate(overlaps);
    }
    result_.emplace_back(Barrier{});
    return std::move(result_);
  }

 private:
  [[nodiscard]] Block in_stage(Block block, const Expr& stage) const {
    lowered::map_expressions(block, [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) {
        const auto size =
            node.is(Op::flat) ? loop_.stage_sizes.find(node->name) : loop_.stage_sizes.end();
        return size == loop_.stage_sizes.end()
                   ? node
                   : with_operands(node, {stage * work_.index(size->second) + node.operand(0)});
      });
    });
    return block;
  }

  [[nodiscard]] Block fills_of(const Expr& iteration, const Expr& stage) const {
    Block fills = loop_.fills;
    substitute(fills, {{loop_.head.iname, iteration}});
    return in_stage(std::move(fills), stage);
  }

  [[nodiscard]] Expr later_iteration() const {
    return variable(loop_.head.iname, work_.index_type()) + work_.index(loop_.head.step * ahead_);
  }

  [[nodiscard]] Block batch(const Expr& iteration, Block fills) const {
    Block block = block_of(If{iteration < loop_.head.end, std::move(fills)});
    if (has_copies_) {
      block.push_back(effect(Intrinsic::commit_copies));
    }
    return block;
  }

  void start() {
    const Expr early = work_.fresh_index("early");
    const Expr iteration = loop_.head.begin + work_.index(loop_.head.step) * early;
    result_.emplace_back(Barrier{});
    result_.emplace_back(
        work_.unrolled(early, ahead_, batch(iteration, fills_of(iteration, early))));
    for (const auto& [stage, first] : {std::pair(read_, 0), std::pair(write_, ahead_)}) {
      result_.emplace_back(Declare{{.name = stage->name, .type = stage->type}});
      result_.emplace_back(Assign{stage, work_.index(first)});
    }
  }

  /// Until the oldest stage has arrived, and all are done with the one before it.
  void await_stage(Block& block) const {
    if (has_copies_) {
      block.push_back(effect(Intrinsic::await_copies, {ahead_ - 1}));
    }
    if (std::ranges::any_of(loop_.uses,
                            [](const Node& node) { return any_of_nodes(node, is_wait); })) {
      block.push_back(effect(Intrinsic::publish_stores));
    }
    block.emplace_back(Barrier{});
  }

  void advance(Block& block) const {
    for (const Expr& stage : {read_, write_}) {
      block.emplace_back(Assign{stage, select(equal(stage, work_.index(loop_.stages - 1)),
                                              work_.index(0), stage + work_.index(1))});
    }
  }

  /// Each iteration starts a whole fill and then uses its own stage.
  void alternate(bool overlaps) {
    For steady = loop_.head;
    await_stage(steady.body);
    Block uses = in_stage(loop_.uses, read_);
    if (overlaps) {
      uses.pop_back();
      uses.back() = effect(Intrinsic::await_products, {1});
      result_.push_back(uses.front());
      uses.erase(uses.begin());
    }
    // Where products run by themselves, they start first.
    const auto wait = std::ranges::find_if(uses, is_wait);
    const Block next =
        batch(later_iteration(), with_fast_path(work_, fills_of(later_iteration(), write_)));
    uses.insert(wait == uses.end() ? uses.begin() : wait, next.begin(), next.end());
    append(steady.body, std::move(uses));
    advance(steady.body);
    Block whole = block_of(std::move(steady));
    if (overlaps) {
      // If the path around an empty loop joined before the last wait, ptxas would read the
      // accumulators there, and so wait for every product.
      whole.insert(whole.end(), loop_.uses.end() - 2, loop_.uses.end());
      whole = guarded({loop_.head.begin < loop_.head.end}, std::move(whole));
    }
    append(result_, std::move(whole));
  }

  /// Whether the uses are an even number of steps that each load fragments from the buffers and
  /// multiply them, and the fills are copies alone.
  [[nodiscard]] bool can_interleave() const {
    const For* steps = loop_.uses.size() == 1 ? as<For>(loop_.uses[0]) : nullptr;
    const auto is_foreign = [&](const Expr& part) {
      return part.is(Op::flat) ? !loop_.stage_sizes.contains(part->name)
                               : part.is(Op::variable) && part->name == loop_.head.iname;
    };
    const auto belongs = [&](const Node& node) {
      const auto* load = as<Declare>(node);
      return load != nullptr ? !load->value.null() && !any_node(load->value, is_foreign)
                             : is(node, Intrinsic::warp_product);
    };
    const auto is_plain = [](const Node& node) { return has_assignment(node, is_asynchronous); };
    return loop_.stages > 2 && steps != nullptr && trip_count(*steps).value_or(1) % 2 == 0 &&
           std::ranges::all_of(steps->body, belongs) && std::ranges::none_of(loop_.fills, is_plain);
  }

  /// Keeps the tensor cores busy: each step loads the next one's fragments, across the barrier too,
  /// and starts its share of the copies, with no branch between.
  void interleave() {
    const For& steps = *as<For>(loop_.uses[0]);
    const std::int64_t count = *trip_count(steps);
    const auto slot = [&](const Storage& fragment, std::int64_t step) {
      return flat(fragment.name, work_.index(step % 2), fragment.type);
    };
    Block products;
    std::vector<Declare> loads;
    for (const Node& node : steps.body) {
      if (const auto* load = as<Declare>(node)) {
        loads.push_back(*load);
        result_.emplace_back(Declare{
            {.name = load->storage.name, .type = load->storage.type, .size = work_.index(2)}});
      } else {
        products.push_back(node);
      }
    }
    const auto loads_of = [&](std::int64_t step) {
      Block block;
      for (const Declare& load : loads) {
        block.emplace_back(
            Assign{slot(load.storage, step),
                   substitute(load.value, steps.iname,
                              work_.index(steps.begin->integer + step * steps.step))});
      }
      return in_stage(std::move(block), read_);
    };
    await_stage(result_);
    append(result_, loads_of(0));

    Block copies;
    const Expr is_needed = later_iteration() < loop_.head.end;
    unroll(work_,
           with_conditions(fills_of(later_iteration(), write_),
                           [&](const Expr& exists) { return exists && is_needed; }),
           copies);
    For steady = loop_.head;
    for (std::int64_t step = 0; step < count; ++step) {
      const bool is_last = step == count - 1;
      append(steady.body, is_last ? Block{} : loads_of(step + 1));
      const auto share = [&](std::int64_t k) {
        return copies.begin() + (k * std::ssize(copies) + count - 1) / count;
      };
      steady.body.insert(steady.body.end(), share(step), share(step + 1));
      if (is_last) {
        steady.body.push_back(effect(Intrinsic::commit_copies));
        await_stage(steady.body);
        advance(steady.body);
        append(steady.body, loads_of(0));
      }
      Substitution fragments;
      for (const Declare& load : loads) {
        fragments[load.storage.name] = slot(load.storage, step);
      }
      Block own = products;
      substitute(own, fragments);
      append(steady.body, std::move(own));
    }
    result_.emplace_back(std::move(steady));
    result_.push_back(effect(Intrinsic::await_copies, {0}));
  }

  Work& work_;
  BufferedLoop loop_;
  bool has_copies_;
  Expr read_;
  Expr write_;
  int ahead_ = 1;
  Block result_;
};

}  // namespace

Block run_ahead(Work& work, BufferedLoop loop) { return Pipeline(work, std::move(loop)).run(); }

}  // namespace treadle::gpu
