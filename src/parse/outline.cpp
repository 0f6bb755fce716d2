#include "parse/outline.hpp"

#include <utility>

#include "parse/domain_parser.hpp"
#include "support/format.hpp"
#include "treadle/support/limits.hpp"

namespace treadle {
namespace {

template <class T>
void prepend(std::vector<T>& to, const std::vector<T>& first) {
  to.insert(to.begin(), first.begin(), first.end());
}

void add_all(Symbols& to, const Symbols& names) {
  for (const Symbol name : names) {
    add_unique(to, name);
  }
}

Outline::Entry merged(const Outline::Entry& outer, Draft draft) {
  Outline::Entry entry{std::move(draft), outer.blocks};
  Statement& statement = entry.statement;
  const Statement& given = outer.statement;
  add_all(statement.within, given.within);
  add_all(statement.tags, given.tags);
  add_all(statement.groups, given.groups);
  add_all(statement.conflicts, given.conflicts);
  prepend(statement.predicates, given.predicates);
  prepend(statement.depends_on, given.depends_on);
  prepend(statement.no_sync_with, given.no_sync_with);
  prepend(entry.duplicates, outer.duplicates);
  prepend(entry.no_sync_queries, outer.no_sync_queries);
  statement.atomic = statement.atomic || given.atomic;
  statement.fences_global_memory = statement.fences_global_memory || given.fences_global_memory;
  statement.priority = statement.priority != 0 ? statement.priority : given.priority;
  entry.loops_are_final = entry.loops_are_final || outer.loops_are_final;
  entry.dependencies_are_final = entry.dependencies_are_final || outer.dependencies_are_final;
  if (entry.id_prefix.empty()) {
    entry.id_prefix = outer.id_prefix;
  }
  if (!outer.dependency_query.empty()) {
    entry.dependency_query =
        entry.dependency_query.empty()
            ? outer.dependency_query
            : fmt::format("({}) or ({})", outer.dependency_query, entry.dependency_query);
  }
  return entry;
}

[[noreturn]] void refuse(ErrorCode code, std::string message, int line, std::string_view text,
                         std::string help = {}) {
  throw Error({.code = code,
               .message = std::move(message),
               .place = show_place(line, text),
               .help = std::move(help)});
}

void check_nesting(std::size_t depth, int line, std::string_view text) {
  if (std::cmp_greater_equal(depth, limits::expression_depth)) {
    refuse(ErrorCode::limit,
           fmt::format("blocks or branches are nested more than {} deep", limits::expression_depth),
           line, text);
  }
}

}  // namespace

void Outliner::add_domain(std::string_view text) {
  outline.domains.push_back(parse_domain(text, outline.listed_sizes));
}

void Outliner::declare(Variable variable) {
  const Symbol all = variable.name;
  for (const Symbol name : is_identifier(all.str()) ? Names{all} : Names(all.str())) {
    variable.name = name;
    Variable& added = outline.variables.emplace_back(variable);
    for (std::size_t k = 0; name != all && k < added.axes.size(); ++k) {
      if (Expr& stride = added.axes[k].stride; !stride.null() && stride == any_stride(all, k)) {
        stride = any_stride(name, k);
      }
    }
  }
}

void Outliner::add(Draft draft) {
  outline.entries.push_back(blocks_.empty() ? Outline::Entry{std::move(draft)}
                                            : merged(blocks_.back().inherited, std::move(draft)));
}

void Outliner::add_text(std::string_view text, std::optional<int> first_line) {
  // People count from the line after the opening quotes.
  if (!first_line && text.starts_with('\n')) {
    text.remove_prefix(1);
  }
  Lexer lexer(text, first_line.value_or(next_line_));
  read_statements(lexer, *this);
  next_line_ = lexer.line() + 1;
}

Outliner::Block& Outliner::open(std::string opening, int line) {
  Block block{.opening = std::move(opening), .line = line, .first_entry = outline.entries.size()};
  check_nesting(blocks_.size(), line, block.opening);
  if (!blocks_.empty()) {
    block.inherited = blocks_.back().inherited;
  }
  return blocks_.emplace_back(std::move(block));
}

void Outliner::begin_for(const Symbols& inames, int line) {
  Block& block = open("for " + join(inames), line);
  for (const Symbol iname : inames) {
    if (contains(block.inherited.blocks, iname)) {
      refuse(ErrorCode::definition, fmt::format("the loop '{}' is open already", iname), line,
             block.opening, "a loop inside another needs a name of its own");
    }
    block.inherited.blocks.push_back(iname);
  }
  add_all(block.inherited.statement.within, inames);
  block.inherited.loops_are_final = true;
}

void Outliner::begin_if(Expr condition, int line) {
  Block& block = open("if " + to_string(condition), line);
  block.takes_branch = true;
  block.conditions = {condition};
  block.inherited.statement.predicates.push_back(std::move(condition));
}

void Outliner::begin_branch(Expr condition, int line) {
  const std::string text = condition.null() ? "else" : "elif " + to_string(condition);
  if (blocks_.empty() || !blocks_.back().takes_branch) {
    refuse(ErrorCode::syntax, "this branch follows no 'if'", line, text,
           "close any other block with 'end' first");
  }
  Block& block = blocks_.back();
  Exprs& predicates = block.inherited.statement.predicates;
  check_nesting(predicates.size(), line, text);
  predicates.back() = !predicates.back();
  block.takes_branch = !condition.null();
  if (block.takes_branch) {
    block.conditions.push_back(condition);
    predicates.push_back(std::move(condition));
  }
}

void Outliner::begin_with(const Draft& attributes, int line) {
  if (!attributes.statement.id.empty()) {
    refuse(ErrorCode::definition, "the statements of a block cannot share an id", line,
           fmt::format("with {{id={}}}", attributes.statement.id), "write 'id_prefix'");
  }
  Block& block = open("with {...}", line);
  block.inherited = merged(block.inherited, attributes);
}

/// Each statement tests the condition for itself, so a write would change it for the others.
void Outliner::check_conditions_stay(const Block& block) const {
  const std::size_t count = outline.entries.size() - block.first_entry;
  if (block.conditions.empty() ||
      (count == 1 && outline.entries.back().blocks == block.inherited.blocks)) {
    return;
  }
  const Symbols read = free_names(call({}, block.conditions));
  for (std::size_t k = block.first_entry; k < outline.entries.size(); ++k) {
    const Statement& statement = outline.entries[k].statement;
    for (const Symbol name : written_names(statement)) {
      if (contains(read, name)) {
        refuse(ErrorCode::definition,
               fmt::format("'{}' is written inside '{}', whose condition reads it", name,
                           block.opening),
               statement.line, summary(statement),
               "keep the condition in a temporary first, as in '<> flag = ...'");
      }
    }
  }
}

void Outliner::end(int line) {
  if (blocks_.empty()) {
    refuse(ErrorCode::syntax, "this 'end' closes no block", line, "end");
  }
  check_conditions_stay(blocks_.back());
  blocks_.pop_back();
}

void Outliner::expect_closed() const {
  if (!blocks_.empty()) {
    refuse(ErrorCode::syntax, "this block is never closed", blocks_.back().line,
           blocks_.back().opening, "add a line with 'end'");
  }
}

}  // namespace treadle
