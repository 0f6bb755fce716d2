#include "lower/gpu/stages.hpp"

#include <algorithm>
#include <utility>

namespace treadle::gpu {
namespace {

bool is_wait(const Node& node) { return is(node, Intrinsic::await_products); }

bool is_whole_tile(const Node& node) {
  return as<Assign>(node) != nullptr && is(as<Assign>(node)->value, Intrinsic::whole_tile);
}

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

/// The copies, writing zeros unless `condition` holds.
Block only_if(const Expr& condition, Block fills) {
  lowered::map_expressions(fills, [&](const Expr& expr) {
    return is(expr, Intrinsic::copy)
               ? with_operands(expr, {expr.operand(0), expr.operand(1), expr.operand(2),
                                      expr.operand(3) && condition})
               : expr;
  });
  return fills;
}

class Pipeline {
 public:
  Pipeline(Work& work, BufferedLoop loop)
      : work_(work),
        loop_(std::move(loop)),
        has_copies_(has_asynchronous_copies(work.target())),
        read_(work.fresh_index("stage")),
        write_(work.fresh_index("next_stage")),
        early_(work.fresh_index("early")) {}

  Block run() {
    // Products that are all that an iteration does may run on into the next, and keep their stage.
    const Block& uses = loop_.uses;
    const bool is_bulk = std::ranges::all_of(loop_.fills, is_whole_tile);
    const bool overlaps = loop_.stages > (is_bulk ? 2 : 3) &&
                          std::ranges::count_if(uses, is_wait) == 1 &&
                          is(uses.front(), Intrinsic::pin) && is(uses.back(), Intrinsic::pin);
    ahead_ = loop_.stages - (overlaps && !is_bulk ? 2 : 1);
    declare_stages();
    if (is_bulk) {
      signal(overlaps);
    } else {
      start(batch(early_iteration(), fills_of(early_iteration(), early_)));
      can_interleave() ? interleave() : alternate(overlaps);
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

  [[nodiscard]] Expr early_iteration() const {
    return loop_.head.begin + work_.index(loop_.head.step) * early_;
  }

  void start(Block fill) {
    result_.emplace_back(Barrier{});
    result_.emplace_back(work_.unrolled(early_, ahead_, std::move(fill)));
  }

  void declare_stages() {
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

  /// With `overlaps`, they wait only for the products of the iteration before.
  Block steady_uses(bool overlaps) {
    Block uses = in_stage(loop_.uses, read_);
    if (overlaps) {
      uses.pop_back();
      uses.back() = effect(Intrinsic::await_products, {1});
      result_.push_back(uses.front());
      uses.erase(uses.begin());
    }
    return uses;
  }

  void add_steady(For steady, bool overlaps) {
    Block whole = block_of(std::move(steady));
    if (overlaps) {
      // If the path around an empty loop joined before the last wait, ptxas would read the
      // accumulators there, and so wait for every product.
      whole.insert(whole.end(), loop_.uses.end() - 2, loop_.uses.end());
      whole = guarded({loop_.head.begin < loop_.head.end}, std::move(whole));
    }
    append(result_, std::move(whole));
  }

  /// Each iteration starts a whole fill and then uses its own stage.
  void alternate(bool overlaps) {
    For steady = loop_.head;
    await_stage(steady.body);
    Block uses = steady_uses(overlaps);
    // Where products run by themselves, they start first.
    const auto wait = std::ranges::find_if(uses, is_wait);
    const Block next = batch(later_iteration(), fills_of(later_iteration(), write_));
    uses.insert(wait == uses.end() ? uses.begin() : wait, next.begin(), next.end());
    append(steady.body, std::move(uses));
    advance(steady.body);
    add_steady(std::move(steady), overlaps);
  }

  /// The copy engine fetches whole tiles. Signals that a stage is full or free replace the barrier,
  /// so one warpgroup's products run while another adds up its last ones.
  void signal(bool overlaps) {
    const Symbol signals = work_.fresh("signals", uint64)->name;
    work_.launch().storage.push_back(
        {signals, uint64, AddressSpace::local, work_.index(std::int64_t{2} * loop_.stages)});
    const auto full = [&](const Expr& stage) { return flat(signals, stage, uint64); };
    const auto free = [&](const Expr& stage) {
      return flat(signals, stage + work_.index(loop_.stages), uint64);
    };
    const Expr is_first = equal(work_.item(), work_.index(0));
    const Expr warp = work_.fresh_index("warp");
    result_.emplace_back(declare_value(
        warp->name, intrinsic(Intrinsic::first_in_warp,
                              {work_.item_digit(warp_size, work_.group_size() / warp_size)},
                              work_.index_type())));
    const Expr is_elected = intrinsic(Intrinsic::is_elected, {}, boolean);
    // Starting a copy is slow, so the first four warps take turns.
    const auto fetch = [&](const Expr& iteration, const Expr& stage, const Block& first) {
      std::vector<Block> copies(std::min<std::size_t>(loop_.fills.size(), 4));
      std::size_t number = 0;
      for (const Node& fill : fills_of(iteration, stage)) {
        const Expr& tile = as<Assign>(fill)->value;
        append(copies[number++ % copies.size()],
               {effect(Intrinsic::arrive, {full(stage), tile.operand(1)}),
                effect(Intrinsic::copy_tile,
                       {as<Assign>(fill)->target, tile.operand(0), tile.operand(1), full(stage)})});
      }
      Block block = first;
      for (std::int64_t k = 0; k < std::ssize(copies); ++k) {
        append(block, guarded({equal(warp, work_.index(k))},
                              guarded({is_elected}, std::move(copies.begin()[k]))));
      }
      return guarded({warp < work_.index(std::ssize(copies)), iteration < loop_.head.end},
                     std::move(block));
    };
    const Block resets{
        effect(Intrinsic::reset_signal, {full(early_), loop_.fills.size()}),
        effect(Intrinsic::reset_signal, {free(early_), work_.group_size() / warp_size})};
    append(result_, guarded({is_first}, {work_.unrolled(early_, loop_.stages, resets)}));
    result_.push_back(effect(Intrinsic::publish_stores));
    start(fetch(early_iteration(), early_, {}));

    // Each iteration frees the stage before its own, which for the first was never used.
    const Expr parity = work_.fresh_index("parity");
    result_.emplace_back(Declare{{.name = parity->name, .type = parity->type}});
    result_.emplace_back(Assign{parity, work_.index(0)});
    const Block release = guarded({equal(work_.item_digit(1, warp_size), work_.index(0))},
                                  {effect(Intrinsic::arrive, {free(write_), 0})});
    const Block refill =
        fetch(later_iteration(), write_, {effect(Intrinsic::await_signal, {free(write_), parity})});
    For steady = loop_.head;
    Block uses = steady_uses(overlaps);
    if (overlaps) {
      append(uses, release);
      append(uses, refill);
    } else {
      steady.body = release;
      uses.insert(std::ranges::find_if(uses, is_wait), refill.begin(), refill.end());
    }
    steady.body.push_back(effect(Intrinsic::await_signal, {full(read_), parity}));
    append(steady.body, std::move(uses));
    advance(steady.body);
    steady.body.emplace_back(Assign{
        parity,
        select(equal(read_, work_.index(0)), binary(Op::bit_xor, parity, work_.index(1)), parity)});
    add_steady(std::move(steady), overlaps);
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
    const std::int64_t count = trip_count(steps).value_or(0);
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
    unroll(work_, only_if(later_iteration() < loop_.head.end, fills_of(later_iteration(), write_)),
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
  Expr early_;
  int ahead_ = 1;
  Block result_;
};

}  // namespace

Block run_ahead(Work& work, BufferedLoop loop) { return Pipeline(work, std::move(loop)).run(); }

}  // namespace treadle::gpu
