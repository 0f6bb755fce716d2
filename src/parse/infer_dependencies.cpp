#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>

#include "parse/inference.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"
#include "treadle/parse/match.hpp"

namespace treadle {
namespace {

class Inference {
 public:
  Inference(Outline& outline, const Kernel& kernel, const std::vector<StatementUse>& uses)
      : outline_(outline), kernel_(kernel), uses_(uses) {
    positions_.reserve(uses.size());
    only_writers_.reserve(uses.size());
    for (std::size_t k = 0; k < uses.size(); ++k) {
      positions_.emplace(id_at(k), k);
      for (const Symbol name : uses[k].writes) {
        if (const auto [found, is_first] = only_writers_.emplace(name, k); !is_first) {
          found->second.reset();
        }
      }
    }
  }

  void infer(std::size_t k) {
    Draft& draft = outline_.entries[k];
    Statement& statement = draft.statement;
    Symbols ids;
    for (const Symbol pattern : statement.depends_on) {
      const Symbols found = resolved(pattern, statement);
      ids.insert(ids.end(), found.begin(), found.end());
    }
    if (!draft.dependency_query.empty()) {
      const Symbols found = queried(draft.dependency_query, statement);
      ids.insert(ids.end(), found.begin(), found.end());
    }
    if (outline_.options.seq_dependencies) {
      if (k > 0) {
        ids.push_back(id_at(k - 1));
      }
    } else if (!draft.dependencies_are_final) {
      add_writers(k, ids);
    }
    std::ranges::sort(ids, {}, [&](Symbol id) { return positions_.at(id); });
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    statement.depends_on = std::move(ids);
    resolve_no_sync(draft);
  }

 private:
  [[nodiscard]] Symbol id_at(std::size_t k) const { return outline_.entries[k].statement.id; }

  void add_writers(std::size_t reader, Symbols& ids) const {
    for (const Symbol name : uses_[reader].reads) {
      const auto found = only_writers_.find(name);
      const std::size_t writer =
          found != only_writers_.end() ? found->second.value_or(reader) : reader;
      if (writer == reader) {
        continue;
      }
      // Whether the old or the new value is meant is for the user to say.
      const Variable& variable = kernel_.variable(name);
      if (writer < reader || !variable.is_argument() || variable.is_input == false) {
        ids.push_back(id_at(writer));
      }
    }
  }

  void resolve_no_sync(Draft& draft) {
    std::vector<NoSync> promises;
    for (const auto& [pattern, scope] : draft.statement.no_sync_with) {
      for (const Symbol id : resolved(pattern, draft.statement)) {
        promises.push_back({id, scope});
      }
    }
    for (const auto& [query, scope] : draft.no_sync_queries) {
      for (const Symbol id : queried(query, draft.statement)) {
        promises.push_back({id, scope});
      }
    }
    draft.statement.no_sync_with = std::move(promises);
  }

  Symbols resolved(Symbol pattern, const Statement& user) {
    if (positions_.contains(pattern)) {
      return {pattern};
    }
    const auto [found, is_new] = globs_.try_emplace(pattern);
    for (std::size_t k = 0; is_new && is_glob(pattern.str()) && k < uses_.size(); ++k) {
      if (fits_glob(pattern.str(), id_at(k).str())) {
        found->second.push_back(id_at(k));
      }
    }
    return others(found->second, pattern.str(), user);
  }

  Symbols queried(const std::string& query, const Statement& user) {
    if (!searchable_) {
      KernelEditor editor(kernel_);
      for (const Draft& draft : outline_.entries) {
        editor.set(draft.statement);
      }
      searchable_ = editor.finish();
    }
    Symbols ids;
    for (const Statement* statement : matching(*searchable_, query)) {
      ids.push_back(statement->id);
    }
    return others(std::move(ids), query, user);
  }

  [[nodiscard]] Symbols others(Symbols ids, std::string_view wanted, const Statement& user) const {
    if (ids.empty() && outline_.options.options.check_dep_resolution) {
      std::vector<std::string> valid;
      for (const Draft& draft : outline_.entries) {
        valid.push_back(draft.statement.id.str());
      }
      refuse_statement(user, ErrorCode::unknown_name,
                       fmt::format("statement '{}' names '{}', which did not resolve to any "
                                   "statement",
                                   user.id, wanted),
                       suggest(wanted, valid));
    }
    std::erase(ids, user.id);
    return ids;
  }

  Outline& outline_;
  const Kernel& kernel_;
  const std::vector<StatementUse>& uses_;
  std::unordered_map<Symbol, std::size_t> positions_;
  std::unordered_map<Symbol, std::optional<std::size_t>> only_writers_;
  std::unordered_map<Symbol, Symbols> globs_;
  std::optional<Kernel> searchable_;
};

}  // namespace

void infer_dependencies(Outline& outline, const Kernel& kernel,
                        const std::vector<StatementUse>& uses) {
  Inference inference(outline, kernel, uses);
  for (std::size_t k = 0; k < uses.size(); ++k) {
    inference.infer(k);
  }
}

}  // namespace treadle
