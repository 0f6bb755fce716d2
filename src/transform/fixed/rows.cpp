#include "transform/fixed/rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "treadle/analysis/types.hpp"

namespace treadle::fixed {
namespace {

constexpr std::string_view tag_prefix = "row_of_";

struct Addend {
  bool is_negative = false;
  Expr value;
};

/// Long sums are taken in runs, which keeps expressions shallow. `widen` is applied to the first
/// addend of each run, and promotes the others with it.
Expr add_up(std::span<const Addend> addends, const std::function<Expr(const Expr&)>& widen) {
  constexpr std::size_t longest_run = 128;
  if (addends.size() > longest_run) {
    const std::size_t half = addends.size() / 2;
    return add_up(addends.first(half), widen) + add_up(addends.subspan(half), widen);
  }
  Expr total = widen(addends.front().value);
  if (addends.front().is_negative) {
    total = -total;
  }
  for (const Addend& addend : addends.subspan(1)) {
    total = addend.is_negative ? total - addend.value : total + addend.value;
  }
  return total;
}

/// Whether the negated coefficient is written instead, after a minus sign.
bool is_negative(Coefficient value, DType type) {
  if (type.is_signed() &&
      -value.real() == std::ldexp(1.0, static_cast<int>(8 * type.bytes() - 1))) {
    return false;
  }
  return value.real() != 0 ? value.real() < 0 : value.imag() < 0;
}

struct Group {
  Coefficient coefficient;
  std::vector<Addend> addends;
};

std::vector<Group> groups_of(const Row& row, bool factor_equal) {
  std::vector<Group> groups;
  std::map<std::pair<double, double>, std::size_t> places;
  for (const auto& [coefficient, operand] : row.terms) {
    const bool negative = is_negative(coefficient, row.type);
    const Coefficient magnitude = negative ? Coefficient() - coefficient : coefficient;
    // Infinity does not distribute over a sum.
    const bool may_share = factor_equal && !operand.null() && std::isfinite(std::abs(magnitude));
    std::size_t place = groups.size();
    if (may_share) {
      place = places.try_emplace({magnitude.real(), magnitude.imag()}, place).first->second;
    }
    if (place == groups.size()) {
      groups.push_back({magnitude, {}});
    }
    groups[place].addends.push_back({negative, operand});
  }
  return groups;
}

void read_terms(const Expr& sum, Coefficient factor, Row& row) {
  const auto note_type = [&](DType type) {
    if (type.known()) {
      row.type = row.type.known() ? promote(row.type, type.element()) : type.element();
    }
  };
  // Part by part where possible, since a complex product turns an infinity into NaN.
  const auto times = [&](Coefficient value) {
    return factor.imag() == 0  ? value * factor.real()
           : value.imag() == 0 ? factor * value.real()
                               : factor * value;
  };
  if (const auto constant = value_of(sum)) {
    note_type(sum->type);
    if (*constant != 0.0) {
      row.terms.push_back({times(*constant), {}});
    }
  } else if (sum.is(Op::add) || sum.is(Op::subtract)) {
    read_terms(sum.operand(0), factor, row);
    read_terms(sum.operand(1), sum.is(Op::add) ? factor : -factor, row);
  } else if (sum.is(Op::negate)) {
    read_terms(sum.operand(0), -factor, row);
  } else if (sum.is(Op::cast) && sum->type.real_part().is_float()) {
    note_type(sum->type);
    read_terms(sum.operand(0), factor, row);
  } else if (const auto value = sum.is(Op::multiply) ? value_of(sum.operand(0)) : std::nullopt) {
    note_type(sum.operand(0)->type);
    read_terms(sum.operand(1), times(*value), row);
  } else {
    row.terms.push_back({factor, sum});
  }
}

}  // namespace

Kernel with_certain_types(const Kernel& kernel) {
  for (const Variable* argument : kernel.arguments()) {
    const auto reads = [&](const Statement* user) {
      return contains(read_names(*user), argument->name);
    };
    if (!argument->dtype.known() && kernel.is_written(argument->name) &&
        std::ranges::any_of(kernel.users_of(argument->name), reads)) {
      return kernel;
    }
  }
  return infer_known_types(kernel);
}

std::optional<Coefficient> value_of(const Expr& literal) {
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  if (literal.is(Op::integer)) {
    const std::int64_t lowest = literal->type == uint64 ? 0 : -exact;
    if (literal->integer < lowest || literal->integer > exact) {
      return std::nullopt;
    }
    return static_cast<double>(literal->integer);
  }
  return is_literal(literal) ? std::optional(literal->number) : std::nullopt;
}

Expr literal_of(Coefficient value, DType type) {
  if (type.is_integer() || type.is_bool()) {
    return integer(static_cast<std::int64_t>(value.real()), type);
  }
  if (type.real_part() == float32) {
    value = static_cast<std::complex<float>>(value);
  }
  return type.is_complex() || value.imag() != 0 ? complex(value, type) : real(value.real(), type);
}

Expr widened(const Expr& value, DType type, const TypeOf& type_of) {
  if (!type.known()) {
    return value;
  }
  Expr product = literal_of(1.0, type) * value;
  const DType own = type_of(value);
  if (!own.known() || is_literal(value)) {
    return product;
  }
  const DType wanted = type_of(product);
  return own == wanted && promote(own, type) == own ? value : cast(wanted, value);
}

Expr write_row(const Row& row, const TypeOf& type_of, bool factor_equal) {
  const auto widen = [&](const Expr& value) { return widened(value, row.type, type_of); };
  std::vector<Addend> products;
  std::vector<Addend> units;
  for (Group& group : groups_of(row, factor_equal)) {
    const Addend first = group.addends.front();
    if (first.value.null()) {
      products.push_back({first.is_negative, literal_of(group.coefficient, row.type)});
    } else if (group.coefficient == 1.0) {
      units.insert(units.end(), group.addends.begin(), group.addends.end());
    } else {
      for (Addend& addend : group.addends) {
        addend.is_negative = addend.is_negative != first.is_negative;
      }
      const Expr operand = group.addends.size() == 1 ? first.value : add_up(group.addends, widen);
      const bool is_real = group.coefficient.imag() == 0 && type_of(operand).is_complex();
      const DType type = is_real ? row.type.real_part() : row.type;
      products.push_back({first.is_negative, literal_of(group.coefficient, type) * operand});
    }
  }
  products.insert(products.end(), units.begin(), units.end());
  if (products.empty()) {
    return literal_of(0.0, row.type);
  }
  return add_up(products, [&](const Expr& value) {
    const bool is_typed =
        is_literal(value) || (value.is(Op::multiply) && is_literal(value.operand(0)));
    return is_typed ? value : widen(value);
  });
}

Row read_row(const Expr& sum) {
  Row row;
  read_terms(sum, 1.0, row);
  return row;
}

Symbol operator_tag(Symbol name) { return std::string(tag_prefix) + name.str(); }

Symbol operator_of(const Statement& statement) {
  const auto found = std::ranges::find_if(
      statement.tags, [](Symbol tag) { return tag.str().starts_with(tag_prefix); });
  return found != statement.tags.end() ? *found : Symbol();
}

}  // namespace treadle::fixed
