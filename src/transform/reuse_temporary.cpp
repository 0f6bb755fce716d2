#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names names;
};

bool have_one_layout(const Variable& a, const Variable& b) {
  return a.dtype == b.dtype && a.address_space == b.address_space &&
         strides_of(a) == strides_of(b) &&
         std::ranges::equal(a.axes, b.axes, {}, &Axis::extent, &Axis::extent);
}

/// `depends_on`, nearest first: it costs the statements in between, and not the whole kernel.
bool comes_after(const Kernel& kernel, Symbol later, Symbol earlier) {
  SymbolSet seen;
  Symbols pending{later};
  for (std::size_t k = 0; k < pending.size() && !seen.contains(earlier); ++k) {
    for (const Symbol id : kernel.statement(pending[k]).depends_on) {
      if (kernel.find_statement(id) != nullptr && seen.insert(id).second) {
        pending.push_back(id);
      }
    }
  }
  return seen.contains(earlier);
}

void expect_disjoint_lives(const Kernel& kernel, Symbol earlier, Symbol later) {
  const std::vector<const Statement*> writers = kernel.writers_of(later);
  for (const Statement* user : kernel.users_of(earlier)) {
    for (const Statement* writer : writers) {
      if (contains_any(user->within, writer->within) ||
          !comes_after(kernel, writer->id, user->id)) {
        refuse(kernel, *writer, fmt::format("'{}' is written while '{}' is alive", later, earlier),
               "separate their statements with separate_launches");
      }
    }
  }
}

Kernel reuse(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input);
  const Names& names = arguments.names;
  KernelEditor editor(kernel);
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Variable& temporary = kernel.variable(names[k]);
    if (temporary.is_argument() || temporary.initializer || !kernel.is_written(names[k]) ||
        !kernel.domains_using(names[k]).empty() ||
        !have_one_layout(temporary, kernel.variable(names[0]))) {
      refuse(kernel, fmt::format("'{}' is not a plain temporary like '{}'", names[k], names[0]));
    }
    if (k == 0) {
      continue;
    }
    expect_disjoint_lives(kernel, names[k - 1], names[k]);
    const auto rename = [&](const Expr& expr) { return rename_all(expr, {{names[k], names[0]}}); };
    for (const Statement* user : kernel.users_of(names[k])) {
      editor.set(map_expressions(editor.finish().statement(user->id), rename));
    }
    editor.remove_variable(names[k]);
  }
  return editor.finish();
}

const Definition<Arguments> definition{
    "reuse_temporary",
    Role::schedule,
    "Keeps temporaries that live one after another in the first.",
    reuse,
    {{"names", &Arguments::names, Need::required}}};

}  // namespace

Kernel reuse_temporary(const Kernel& kernel, const Names& names) {
  return definition(kernel, {names});
}

}  // namespace treadle
