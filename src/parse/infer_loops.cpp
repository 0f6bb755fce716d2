#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "parse/inference.hpp"
#include "support/format.hpp"
#include "treadle/support/limits.hpp"

namespace treadle {
namespace {

void check_reductions(const Statement& statement, const Statement& expanded) {
  for_each_expression(expanded, [&](const Expr& expr) {
    visit(expr, [&](const Expr& node) {
      for (const Symbol iname : node->inames) {
        if (node.is(Op::reduce) && contains(statement.within, iname)) {
          refuse_statement(statement, ErrorCode::definition,
                           fmt::format("this reduces over '{}', but also runs in that loop", iname),
                           "give the reduction a loop of its own");
        }
      }
    });
  });
}

/// A statement runs in the loops that it names and those of its blocks. Outside blocks it also
/// runs in the loops that bound these, and in those in which a value that it reads changes.
class Inference {
 public:
  Inference(Outline& outline, const Kernel& kernel, std::vector<StatementUse>& uses)
      : entries_(outline.entries), kernel_(kernel), uses_(uses), bound_(uses.size()) {
    for (std::size_t k = 0; k < uses.size(); ++k) {
      start(k);
    }
  }

  void propagate() {
    std::deque<std::size_t> waiting;
    std::vector<bool> is_waiting(entries_.size());
    const auto wake = [&](std::size_t k) {
      if (!entries_[k].loops_are_final && !is_waiting[k]) {
        is_waiting[k] = true;
        waiting.push_back(k);
      }
    };
    for (std::size_t k = 0; k < entries_.size(); ++k) {
      wake(k);
    }
    for (; !waiting.empty(); waiting.pop_front()) {
      const std::size_t k = waiting.front();
      is_waiting[k] = false;
      if (inherit(k)) {
        for (const Symbol name : uses_[k].writes) {
          flows_[name].loops.reset();
          std::ranges::for_each(flows_[name].readers, wake);
        }
      }
    }
  }

  void finish() {
    for (std::size_t k = 0; k < entries_.size(); ++k) {
      Statement& statement = entries_[k].statement;
      if (std::cmp_greater(statement.within.size(), limits::loop_nesting)) {
        refuse_statement(statement, ErrorCode::limit,
                         fmt::format("this runs in more than {} loops", limits::loop_nesting));
      }
      if (!bound_[k].empty()) {
        check_reductions(statement, uses_[k].statement);
      }
      std::ranges::sort(statement.within, {},
                        [&](Symbol iname) { return kernel_.declaration_order(iname); });
      if (statement.origins.empty() && !statement.derived) {
        for (const Symbol iname : statement.within) {
          statement.origins.push_back({iname, variable(iname)});
        }
      }
      std::erase_if(statement.origins, [](const Origin& origin) { return origin.iname.empty(); });
      uses_[k].statement.within = statement.within;
    }
  }

 private:
  struct Flow {
    std::vector<std::size_t> writers;
    std::vector<std::size_t> readers;
    std::optional<Symbols> loops;  ///< Those in which every writer overwrites the same element.
  };

  void start(std::size_t k) {
    StatementUse& use = uses_[k];
    Symbols& within = entries_[k].statement.within;
    for (const Symbol iname : std::exchange(within, {})) {
      add_unique(within, iname);
    }
    for (const Symbol name : use.reads) {
      if (kernel_.find_loop(name) != nullptr) {
        add_unique(within, name);
      }
    }
    std::erase_if(use.reads, [&](Symbol name) { return contains(within, name); });
    bound_[k] = bound_inames(use.statement);
    for (const Symbol name : use.writes) {
      flows_[name].writers.push_back(k);
    }
    if (!entries_[k].loops_are_final) {
      for (const Symbol name : use.reads) {
        flows_[name].readers.push_back(k);
      }
    }
    for (std::size_t next = 0; next < within.size(); ++next) {
      read_bounds(k, within[next]);
    }
    for (const Symbol iname : bound_[k]) {
      read_bounds(k, iname);
    }
  }

  /// What the domain of `iname` names besides its own loops and the sizes.
  const Symbols& bounds_of(Symbol iname) {
    const Domain& domain = kernel_.domain_of(iname);
    const auto [found, is_new] = bounds_.try_emplace(&domain);
    if (is_new) {
      found->second = free_names(call({}, domain.constraints));
      std::erase_if(found->second, [&](Symbol name) {
        const Variable* variable = kernel_.find_variable(name);
        return variable != nullptr ? variable->kind == VariableKind::value
                                   : contains(domain.inames, name);
      });
    }
    return found->second;
  }

  void read_bounds(std::size_t k, Symbol iname) {
    const bool is_open = !entries_[k].loops_are_final;
    for (const Symbol name : bounds_of(iname)) {
      if (kernel_.find_loop(name) == nullptr) {
        if (!contains(uses_[k].reads, name)) {
          uses_[k].reads.push_back(name);
          flows_[name].readers.push_back(k);
        }
      } else if (is_open && !contains(bound_[k], name) && !contains(bound_[k], iname)) {
        add_unique(entries_[k].statement.within, name);
      }
    }
  }

  const Symbols& loops_of(Flow& flow) {
    if (flow.loops) {
      return *flow.loops;
    }
    Symbols common = flow.writers.empty() ? Symbols{} : entries_[flow.writers[0]].statement.within;
    for (std::size_t next = 0; next < flow.writers.size() && !common.empty(); ++next) {
      const std::size_t k = flow.writers[next];
      std::erase_if(common, [&](Symbol iname) {
        return !contains(entries_[k].statement.within, iname) ||
               std::ranges::any_of(uses_[k].statement.targets,
                                   [&](const Expr& target) { return mentions(target, iname); });
      });
    }
    return flow.loops.emplace(std::move(common));
  }

  /// Tells whether the statement gained a loop.
  bool inherit(std::size_t k) {
    Symbols& within = entries_[k].statement.within;
    const std::size_t before = within.size();
    std::size_t done = before;
    for (std::size_t read = 0; read < uses_[k].reads.size(); ++read) {
      for (const Symbol iname : loops_of(flows_[uses_[k].reads[read]])) {
        if (!contains(bound_[k], iname)) {
          add_unique(within, iname);
        }
      }
      for (; done < within.size(); ++done) {
        read_bounds(k, within[done]);
      }
    }
    return within.size() > before;
  }

  std::vector<Outline::Entry>& entries_;
  const Kernel& kernel_;
  std::vector<StatementUse>& uses_;
  std::vector<Symbols> bound_;
  std::unordered_map<Symbol, Flow> flows_;
  std::unordered_map<const Domain*, Symbols> bounds_;
};

}  // namespace

void infer_loops(Outline& outline, const Kernel& kernel, std::vector<StatementUse>& uses) {
  Inference inference(outline, kernel, uses);
  inference.propagate();
  inference.finish();
}

}  // namespace treadle
