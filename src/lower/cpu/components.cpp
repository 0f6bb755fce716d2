#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "lower/cpu/passes.hpp"
#include "lower/cpu/philox.hpp"
#include "lower/cpu/vectors.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"

namespace treadle::cpu {
namespace {

bool has_parts(DType type) { return type.is_complex() != type.is_vector(); }
int part_count(DType type) { return type.is_complex() ? 2 : type.lanes; }
DType part_type(DType type) { return type.real_part().element(); }

Expr member_at(const Expr& whole, int number) {
  const DType type = whole->type;
  return member(whole,
                type.is_vector() ? fmt::format("s{:x}", number)
                : number == 0    ? "real"
                                 : "imag",
                part_type(type));
}

/// The one part that a member names; nothing if it names several.
std::optional<std::size_t> part_number(const Expr& selection) {
  const std::string& text = selection->name.str();
  if (selection.operand(0)->type.is_complex()) {
    return text == "real" ? 0 : 1;
  }
  const bool is_numbered = text.size() == 2 && (text[0] == 's' || text[0] == 'S');
  if (!is_numbered && text.size() != 1) {
    return std::nullopt;
  }
  return std::string_view(is_numbered ? "0123456789abcdef" : "xyzw")
      .find(static_cast<char>(text.back() | ' '));
}

bool is_real(const Expr& expr) { return expr.is(Op::cast) && !expr.operand(0)->type.is_complex(); }

/// Part `k` of element `i` lies at `i * spacing + k * distance`.
struct Layout {
  std::int64_t spacing = 1;
  std::int64_t distance = 1;
};

class Splitter {
 public:
  explicit Splitter(Context& context) : context_(context) {}

  void run() {
    bool is_needed = false;
    visit_parts(context_.body(),
                [&](const Expr& part) { is_needed = is_needed || has_parts(part->type); });
    if (!is_needed) {
      return;
    }
    lowered::visit(context_.body(), [this](const Node& node) {
      const auto* assign = as<Assign>(node);
      const Expr& target = assign != nullptr ? assign->target : Expr{};
      const bool is_swizzle =
          target.is(Op::member) && has_parts(target.operand(0)->type) && !part_number(target);
      if (assign != nullptr && (is_swizzle || (assign->atomic && !is_sum_into(*assign)))) {
        whole_.insert(written_name(node));
      }
    });
    for (lowered::Parameter& parameter : context_.launch().parameters) {
      if (parameter.kind == lowered::Parameter::Kind::array &&
          splits(parameter.name, parameter.type)) {
        arrays_[parameter.name] = {parameter.type.bytes() / part_type(parameter.type).bytes(), 1};
        parameter.type = part_type(parameter.type);
      }
    }
    for (Storage& storage : context_.launch().storage) {
      split_array(storage);
    }
    context_.body() = translate(std::move(context_.body()));
  }

 private:
  static bool is_sum_into(const Assign& assign) {
    return assign.value.is(Op::add) && assign.value.operand(0) == assign.target &&
           !mentions(assign.value.operand(1), base_access(assign.target)->name);
  }

  [[nodiscard]] bool splits(Symbol name, DType type) const {
    return has_parts(type) && !whole_.contains(name);
  }

  /// Each part of a thread's own array gets a plane, so that no shuffle is needed.
  void split_array(Storage& storage) {
    if (splits(storage.name, storage.type) && !storage.initializer && !storage.size.null()) {
      arrays_[storage.name] = {1, storage.size->integer};
      storage.size = index_literal(storage.size->integer * part_count(storage.type));
      storage.type = part_type(storage.type);
    }
  }

  Block nested(const std::function<void()>& fill) {
    Block block;
    Block* const outer = std::exchange(out_, &block);
    fill();
    out_ = outer;
    return block;
  }

  Expr bind(const Expr& value) { return VectorBuilder(context_, *out_).bind(value); }

  Exprs bound(Exprs values) {
    std::ranges::transform(values, values.begin(),
                           [this](const Expr& value) { return bind(value); });
    return values;
  }

  Block translate(Block block) {
    return nested([&] {
      for (Node& node : block) {
        if (auto* declaration = as<Declare>(node)) {
          declare(std::move(*declaration));
        } else if (const auto* assignment = as<Assign>(node)) {
          assign(*assignment);
        } else if (const auto* prefetch = as<lowered::Prefetch>(node)) {
          const Expr& element = base_access(prefetch->element);
          const Expr first = is_split(element) ? parts(element)[0] : whole(element);
          out_->emplace_back(lowered::Prefetch{first});
        } else {
          map_own_expressions(node, [this](const Expr& expr) { return whole(expr); });
          for_each_body(node, [this](Block& body) { body = translate(std::move(body)); });
          out_->push_back(std::move(node));
        }
      }
    });
  }

  void declare(Declare node) {
    Storage& storage = node.storage;
    if (!storage.size.null() || storage.initializer || !splits(storage.name, storage.type)) {
      split_array(storage);
      node.value = node.value.null() ? node.value : whole(node.value);
      out_->emplace_back(std::move(node));
      return;
    }
    const Exprs values = node.value.null()
                             ? Exprs(static_cast<std::size_t>(part_count(storage.type)))
                             : parts(node.value);
    Exprs& own = variables_[storage.name];
    for (const Expr& value : values) {
      own.push_back(variable(context_.fresh(storage.name), part_type(storage.type)));
      out_->emplace_back(Declare{{.name = own.back()->name, .type = own.back()->type}, value});
    }
  }

  [[nodiscard]] bool is_split(const Expr& access) const {
    return is_access(access) &&
           (variables_.contains(access->name) || arrays_.contains(access->name));
  }

  /// `total + a*b - c*d` as `(total + a*b) - c*d`, which is two multiply-adds.
  static Expr regrouped(const Expr& update) {
    const bool has_sum =
        update.is(Op::add) && (update.operand(1).is(Op::add) || update.operand(1).is(Op::subtract));
    if (!has_sum) {
      return update;
    }
    const Expr& sum = update.operand(1);
    return binary(sum->op, update.operand(0) + sum.operand(0), sum.operand(1));
  }

  void assign(Assign node) {
    if (!is_split(node.target)) {
      node.value = whole(node.value);
      node.target = whole(node.target);
      out_->emplace_back(std::move(node));
      return;
    }
    const Symbol name = node.target->name;
    const bool is_sum = is_sum_into(node) && (node.atomic || context_.is_private(name));
    Exprs values = parts(is_sum ? node.value.operand(1) : node.value);
    // No part is stored before all are computed, since one may read another.
    if (!is_sum) {
      for (Expr& value : values) {
        const Symbol copy = context_.fresh("part");
        out_->emplace_back(declare_value(copy, value));
        value = variable(copy, value->type);
      }
    }
    const Exprs targets = parts(node.target);
    for (std::size_t k = 0; k < targets.size(); ++k) {
      node.target = targets[k];
      node.value = is_sum ? targets[k] + values[k] : values[k];
      node.value = is_sum && !node.atomic && context_.is_accumulator(name) ? regrouped(node.value)
                                                                           : node.value;
      out_->emplace_back(node);
    }
  }

  /// A select whose sides may need statements of their own, which must not run for the other side.
  Exprs choose(const Expr& condition, const std::function<Exprs(std::size_t)>& side) {
    const Expr test = whole(condition);
    std::array<Exprs, 2> values;
    If branch{test, nested([&] { values[0] = side(0); }), nested([&] { values[1] = side(1); })};
    Exprs results;
    if (branch.then_body.empty() && branch.else_body.empty()) {
      const Expr shared = values[0].size() > 1 ? bind(test) : test;
      std::ranges::transform(values[0], values[1], std::back_inserter(results),
                             [&](const Expr& a, const Expr& b) { return select(shared, a, b); });
      return results;
    }
    for (std::size_t k = 0; k < values[0].size(); ++k) {
      results.push_back(variable(context_.fresh("chosen"), values[0][k]->type));
      out_->emplace_back(Declare{{.name = results[k]->name, .type = results[k]->type}});
      branch.then_body.emplace_back(Assign{results[k], values[0][k]});
      branch.else_body.emplace_back(Assign{results[k], values[1][k]});
    }
    out_->emplace_back(std::move(branch));
    return results;
  }

  /// The expression with no split variable in it.
  Expr whole(const Expr& expr) {
    if (!any_node(expr, [](const Expr& part) { return has_parts(part->type); })) {
      return expr;
    }
    if (is_split(expr)) {
      return assemble(expr->type, parts(expr));
    }
    if (expr.is(Op::select) && !expr.operand(0)->type.is_vector()) {
      return choose(expr.operand(0),
                    [&](std::size_t side) { return Exprs{whole(expr.operand(side + 1))}; })[0];
    }
    if ((expr.is(Op::logical_and) || expr.is(Op::logical_or)) && !expr->type.is_vector()) {
      return whole(expr.is(Op::logical_and)
                       ? select(expr.operand(0), expr.operand(1), truth(false))
                       : select(expr.operand(0), truth(true), expr.operand(1)));
    }
    if (const Expr part = has_parts(expr->type) ? Expr{} : from_parts(expr); !part.null()) {
      return part;
    }
    return map_operands(expr, [this](const Expr& operand) { return whole(operand); });
  }

  /// A scalar that is computed from the parts of its operand; null if there is no rule for it.
  Expr from_parts(const Expr& expr) {
    if (expr->operands.size() != 1 || !has_parts(expr.operand(0)->type)) {
      return {};
    }
    const Expr& operand = expr.operand(0);
    if (expr.is(Op::member)) {
      const auto number = part_number(expr);
      return number && (is_split(operand) || !is_access(base_access(operand)))
                 ? parts(operand)[*number]
                 : Expr{};
    }
    const std::string& function = expr->name.str();
    if (!expr.is(Op::call) || !operand->type.is_complex() || find_builtin(expr->name) == nullptr) {
      return {};
    }
    if (function == "real" || function == "imag") {
      return parts(operand)[function == "real" ? 0 : 1];
    }
    return function == "abs" ? call("hypot", parts(operand), expr->type) : Expr{};
  }

  Expr assemble(DType type, const Exprs& values) {
    if (type.is_vector()) {
      return call("make_vector", values, type);
    }
    Expr result = variable(context_.fresh("whole"), type);
    out_->emplace_back(Declare{{.name = result->name, .type = type}});
    out_->emplace_back(Assign{member_at(result, 0), values[0]});
    out_->emplace_back(Assign{member_at(result, 1), values[1]});
    return result;
  }

  Exprs for_each_part(DType type, const std::function<Expr(int)>& make) {
    Exprs result;
    for (int k = 0; k < part_count(type); ++k) {
      result.push_back(make(k));
    }
    return result;
  }

  Exprs parts(const Expr& expr) {
    const DType type = expr->type;
    if (expr.is(Op::variable) && is_split(expr)) {
      return variables_.at(expr->name);
    }
    if (is_split(expr)) {
      const Layout layout = arrays_.at(expr->name);
      const Expr first = index_literal(layout.spacing) * whole(expr.operand(0));
      return for_each_part(type, [&](int k) {
        return flat(expr->name,
                    context_.indices().simplify(first + index_literal(k * layout.distance)),
                    part_type(type));
      });
    }
    if (is_literal(expr) && (type.is_vector() || !expr.is(Op::integer))) {
      return for_each_part(type, [&](int k) {
        return type.is_vector()
                   ? with_type(expr, type.element())
                   : real(k == 0 ? expr->number.real() : expr->number.imag(), part_type(type));
      });
    }
    if (expr.is(Op::select) && !expr.operand(0)->type.is_vector()) {
      return choose(expr.operand(0),
                    [&](std::size_t side) { return parts(expr.operand(side + 1)); });
    }
    if (Exprs result = type.is_vector() ? vector_parts(expr) : complex_parts(expr);
        !result.empty()) {
      return result;
    }
    const Expr value = is_access(base_access(expr)) && !is_split(base_access(expr))
                           ? whole(expr)
                           : bind(whole(expr));
    return for_each_part(type, [&](int k) { return member_at(value, k); });
  }

  Exprs vector_parts(const Expr& expr) {
    const BuiltinFunction* function = expr.is(Op::call) ? find_builtin(expr->name) : nullptr;
    if (function != nullptr && function->typing == Typing::vector) {
      return map_operands(expr, [this](const Expr& operand) { return whole(operand); })->operands;
    }
    if (function != nullptr && function->name == "philox4x32") {
      Exprs counter = parts(expr.operand(0));
      Exprs key = parts(expr.operand(1));
      VectorBuilder builder(context_, *out_);
      return philox4x32(builder, std::move(counter), std::move(key));
    }
    const bool is_lane_wise =
        expr.is(Op::call)
            ? function != nullptr && function->typing != Typing::random
            : expr.is(Op::cast) || (expr->op >= Op::select && expr->op <= Op::logical_or);
    if (!is_lane_wise || std::ranges::any_of(expr->operands, [](const Expr& operand) {
          return operand->type.is_complex();
        })) {
      return {};
    }
    std::vector<Exprs> operands;
    for (const Expr& operand : expr->operands) {
      operands.push_back(operand->type.is_vector() ? parts(operand)
                                                   : Exprs(expr->type.lanes, bind(whole(operand))));
    }
    return for_each_part(expr->type, [&](int k) {
      Exprs own;
      std::ranges::transform(operands, std::back_inserter(own), [&](const Exprs& lanes) {
        return lanes[static_cast<std::size_t>(k)];
      });
      return with_type(with_operands(expr, std::move(own)), expr->type.element());
    });
  }

  Exprs product(const Expr& left, const Expr& right) {
    if (is_real(left) || is_real(right)) {
      const Expr factor = bind(parts(is_real(left) ? left : right)[0]);
      const Exprs other = parts(is_real(left) ? right : left);
      return {factor * other[0], factor * other[1]};
    }
    const Exprs a = bound(parts(left));
    const Exprs b = bound(parts(right));
    return {a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]};
  }

  /// Scales by the larger part of the divisor, so that its square cannot overflow.
  Exprs ratio(const Expr& dividend, const Expr& divisor) {
    const Exprs a = bound(parts(dividend));
    const Exprs b = bound(parts(divisor));
    if (is_real(divisor)) {
      return {a[0] / b[0], a[1] / b[0]};
    }
    const DType type = a[0]->type;
    const Expr one = real(1, type);
    const Expr is_flat = bind(call("fabs", {b[0]}, type) >= call("fabs", {b[1]}, type));
    const Expr larger = bind(select(is_flat, b[0], b[1]));
    const Expr smaller = bind(select(is_flat, b[1], b[0]));
    const Expr is_zero = bind(equal(larger, zero_of(type)));
    const Expr slope = bind(select(is_zero, larger, smaller / larger));
    const Expr scale = bind(select(is_zero, zero_of(type), larger + smaller * slope));
    const Expr re = bind(select(is_flat, one, slope));
    const Expr im = bind(select(is_flat, slope, one));
    return {(a[0] * re + a[1] * im) / scale, (a[1] * re - a[0] * im) / scale};
  }

  Exprs complex_parts(const Expr& expr) {
    const DType type = part_type(expr->type);
    const auto is_call = [&](std::string_view name) {
      return expr.is(Op::call) && expr->name.str() == name;
    };
    if (is_real(expr)) {
      return {cast(type, whole(expr.operand(0))), zero_of(type)};
    }
    if (expr.is(Op::multiply)) {
      return product(expr.operand(0), expr.operand(1));
    }
    if (expr.is(Op::divide)) {
      return ratio(expr.operand(0), expr.operand(1));
    }
    if (expr.is(Op::power) && is_literal(expr.operand(1)) &&
        (expr.operand(1)->number == 2.0 || expr.operand(1)->integer == 2)) {
      const Exprs a = bound(parts(expr.operand(0)));
      return {a[0] * a[0] - a[1] * a[1], real(2, type) * a[0] * a[1]};
    }
    if (expr.is(Op::add) || expr.is(Op::subtract)) {
      const Exprs a = parts(expr.operand(0));
      const Exprs b = parts(expr.operand(1));
      return {binary(expr->op, a[0], b[0]), binary(expr->op, a[1], b[1])};
    }
    if (is_call("exp")) {
      const Exprs a = bound(parts(expr.operand(0)));
      const Expr length = bind(call("exp", {a[0]}, type));
      return {length * call("cos", {a[1]}, type),
              select(equal(a[1], zero_of(type)), a[1], length * call("sin", {a[1]}, type))};
    }
    if (!expr.is(Op::cast) && !expr.is(Op::negate) && !is_call("conj")) {
      return {};
    }
    const Exprs a = parts(expr.operand(0));
    return expr.is(Op::cast) ? Exprs{cast(type, a[0]), cast(type, a[1])}
                             : Exprs{expr.is(Op::negate) ? -a[0] : a[0], -a[1]};
  }

  Context& context_;
  NameSet whole_;  ///< The variables that stay as they are.
  std::unordered_map<Symbol, Exprs> variables_;
  std::unordered_map<Symbol, Layout> arrays_;
  Block* out_ = nullptr;
};

}  // namespace

void split_components(Context& context) { Splitter(context).run(); }

}  // namespace treadle::cpu
