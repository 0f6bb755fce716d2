#include "transform/stated_footprint.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// The terms of `index` in the `parts` of a loop, scaled so that the last part counts by one.
Expr value_in(const Expr& index, const Symbols& parts) {
  Linear linear = linear_of(index);
  linear.constant = 0;
  std::erase_if(linear.terms,
                [&](const Linear::Term& term) { return !mentions_any(term.atom, parts); });
  const std::int64_t scale = linear.coefficient(parts.back());
  for (Linear::Term& term : linear.terms) {
    term.coefficient /= scale == 0 ? 1 : scale;
  }
  const Expr value = to_expr(linear);
  return contains_all(free_names(value), parts) ? value : Expr();
}

Expr present_value(const Kernel& kernel, Symbol retired, const std::vector<UseSite>& uses) {
  const Symbols parts = kernel.parts_of(retired);
  for (const UseSite& use : uses) {
    for (const Origin& origin : use.statement->origins) {
      if (origin.iname == retired) {
        return origin.value;
      }
    }
    for (const Expr& index : use.indices) {
      if (Expr value = value_in(index, parts); !value.null()) {
        return value;
      }
    }
  }
  refuse(kernel, fmt::format("no use depends on the loop '{}' that the footprint names", retired));
}

Expr parse_index(const Kernel& kernel, const std::string& text, const std::vector<UseSite>& uses) {
  Expr index = expand_rules(kernel, parse_expression(text));
  for (const Symbol name : free_names(index)) {
    if (kernel.parts_of(name).empty()) {
      static_cast<void>(kernel.variable(name));
    } else if (kernel.find_loop(name) == nullptr) {
      index = substitute(index, name, present_value(kernel, name, uses));
    }
  }
  return index;
}

}  // namespace

std::vector<UseSite> stated_footprint(const Kernel& kernel, Symbol name,
                                      const std::vector<std::vector<std::string>>& footprints,
                                      const std::vector<UseSite>& uses) {
  const Variable* array = kernel.find_variable(name);
  std::vector<UseSite> stated;
  for (const std::vector<std::string>& entries : footprints) {
    const std::size_t count = entries == std::vector<std::string>{""} ? 0 : entries.size();
    if (count != uses.front().indices.size()) {
      refuse(kernel, fmt::format("'{}' takes {} indices, and its footprint has {}", name,
                                 uses.front().indices.size(), count));
    }
    UseSite& use = stated.emplace_back(
        UseSite{.statement = uses.front().statement, .expr = uses.front().expr});
    for (std::size_t axis = 0; axis < count; ++axis) {
      const std::vector<std::string> ends = split_outside_brackets(entries[axis], ':');
      if (ends.size() == 1) {
        use.indices.push_back(parse_index(kernel, ends[0], uses));
        continue;
      }
      const Expr whole = array != nullptr ? array->axes[axis].extent : Expr();
      const Expr end = ends[1].empty() ? whole : parse_index(kernel, ends[1], uses);
      if (ends.size() > 2 || end.null()) {
        refuse(kernel,
               fmt::format("the range '{}' of '{}' needs an end and no step", entries[axis], name));
      }
      const Expr place = variable(fmt::format("#range{}", axis));
      use.indices.push_back(place);
      use.ranges.push_back(place->name);
      use.guards.push_back((ends[0].empty() ? Expr(0) : parse_index(kernel, ends[0], uses)) <=
                           place);
      use.guards.push_back(place < end);
    }
    Exprs all = use.indices;
    append(all, use.guards);
    use.loops = free_names(all_of(all));
    std::erase_if(use.loops, [&](Symbol each) { return kernel.find_loop(each) == nullptr; });
  }
  return stated;
}

void parse_use(const Kernel& kernel, const std::string& text, StageRequest& request) {
  const std::size_t open = text.find_first_of("([");
  const std::vector<std::string> head = split_outside_brackets(text.substr(0, open), '$');
  const Symbol tag = head.size() > 1 ? Symbol(head[1]) : Symbol();
  if (!request.used.empty() && (request.used.str() != head[0] || request.tag != tag)) {
    refuse(kernel,
           fmt::format("'{}' and '{}' are not uses of one name and tag", request.used, text));
  }
  request.used = head[0];
  request.tag = tag;
  if (open != std::string::npos) {
    const std::size_t close = text.find_last_not_of(" \t\r\n");
    if (text[close] != (text[open] == '(' ? ')' : ']')) {
      refuse(kernel, fmt::format("the bracket in '{}' is not closed at its end", text));
    }
    request.footprints.push_back(
        split_outside_brackets(text.substr(open + 1, close - open - 1), ','));
  }
}

}  // namespace treadle
