#include "lower/witness.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::lowering {
namespace {

/// Values for the variables of a conflict's model.
class Point {
 public:
  Point(const Kernel& kernel, const IntegerModel& model, poly::Row values)
      : kernel_(kernel), model_(model), values_(std::move(values)) {}

  /// `expr` with numbers for its loops and sizes.
  [[nodiscard]] Expr at(const Expr& expr, int instance) const {
    return rewrite(expr, [&](const Expr& node) {
      for (std::size_t k = 0; k + 1 < values_.size() && is_known(node); ++k) {
        const auto& [atom, of] = model_.atoms()[k];
        if (atom.is(Op::variable) && atom->name == node->name && (of == 0 || of == instance)) {
          return Expr(values_[k + 1]);
        }
      }
      return node;
    });
  }

  [[nodiscard]] std::string sizes() const {
    std::string text;
    for (const auto& [atom, instance] : model_.atoms()) {
      if (is_known(atom) && kernel_.find_loop(atom->name) == nullptr) {
        text += fmt::format("{} {} = {},", text.empty() ? "with" : "", atom, at(atom, 0));
      }
    }
    return text.empty() ? text : text + " ";
  }

  [[nodiscard]] std::string describe(const Statement& statement, const Site& site,
                                     int instance) const {
    std::vector<std::string> iteration;
    const auto add = [&](Symbol name, const Expr& value) {
      iteration.push_back(fmt::format("{} = {}", name, simplify_index(at(value, instance))));
    };
    const std::vector<Origin> origins =
        statement.derived ? std::vector<Origin>{} : statement.origins;
    for (const auto& [iname, value] : origins) {
      add(iname, value);
    }
    for (const Symbol iname : site.nest->inames) {
      if (std::ranges::none_of(origins,
                               [&](const Origin& o) { return mentions(o.value, iname); })) {
        add(iname, variable(iname));
      }
    }
    return fmt::format("'{}' {} it{}{}", statement.id, site.is_write ? "writes" : "reads",
                       iteration.empty() ? "" : " at ", fmt::join(iteration, ", "));
  }

 private:
  [[nodiscard]] bool is_known(const Expr& node) const {
    return node.is(Op::variable) && !kernel_.is_written(node->name);
  }

  const Kernel& kernel_;
  const IntegerModel& model_;
  poly::Row values_;
};

std::string causes_of(const Kernel& kernel, const Symbols& culprits) {
  std::vector<std::string> causes;
  const auto add = [&](const std::string& cause) {
    if (std::ranges::find(causes, cause) == causes.end()) {
      causes.push_back(cause);
    }
  };
  for (const Symbol iname : culprits) {
    const Loop& loop = kernel.loop(iname);
    if (!loop.cause.empty()) {
      add(fmt::format(
          "'{}' {} {}", iname,
          loop.tag.kind == TagKind::none ? "comes from" : fmt::format("became {} in", loop.tag),
          loop.cause));
    }
  }
  for (const Nesting& nesting : kernel.nestings()) {
    const auto is_culprit = [&](Symbol name) {
      return std::ranges::any_of(kernel.parts_of(name),
                                 [&](Symbol i) { return contains(culprits, i); });
    };
    if (nesting.source == Nesting::Source::schedule &&
        std::ranges::any_of(nesting.inames, is_culprit)) {
      add("the loops were ordered by " + nesting.cause);
    }
  }
  return fmt::format("{}", fmt::join(causes, "; "));
}

}  // namespace

void refuse_if_real(const Survey& survey, Conflict& conflict, const Site& first, const Site& second,
                    const Symbols& culprits, Diagnostic diagnostic) {
  poly::Sample sample = conflict.model().sample();
  if (sample.feasibility == poly::Feasibility::empty) {
    return;
  }
  const Kernel& kernel = survey.kernel();
  const Statement& a = survey.graph()[first.statement];
  const Statement& b = survey.graph()[second.statement];
  const Point point(kernel, conflict.model(), std::move(sample.point));
  const Expr element =
      simplify_subscripts(map_operands(first.expr, [&](auto& e) { return point.at(e, 1); }));
  diagnostic.message.replace(diagnostic.message.find("{}"), 2, to_string(element));
  diagnostic.message = fmt::format("kernel '{}': {}", kernel.name(), diagnostic.message);
  diagnostic.place = &a == &b ? place_of(a) : place_of(a) + "\n" + place_of(b);
  diagnostic.witness =
      sample.feasibility == poly::Feasibility::unknown
          ? "the solver reached its limit before it could rule this out"
          : fmt::format("{}{} and {}{}", point.sizes(), point.describe(a, first, 1),
                        point.describe(b, second, 2),
                        conflict.model().is_exact() ? "" : ", if the subscripts turn out equal");
  diagnostic.note = causes_of(kernel, culprits);
  throw Error(std::move(diagnostic));
}

}  // namespace treadle::lowering
