#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/components.hpp"
#include "transform/fixed/reflections.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle {
namespace {

using fixed::Matrix;
using Statements = std::vector<const Statement*>;

constexpr std::size_t most_entries = std::size_t{1} << 21U;

struct Arguments {
  double tolerance = 1e-12;
};

/// The rows of one operator.
struct Operator {
  Matrix matrix{0, 0};
  Exprs operands;
  DType type;  ///< Of the coefficients.
};

std::optional<Operator> operator_of(const Statements& rows) {
  Operator result;
  std::vector<fixed::Row> read;
  std::unordered_map<Expr, std::size_t> columns;
  for (const Statement* statement : rows) {
    const fixed::Row& row = read.emplace_back(fixed::read_row(statement->value));
    result.type = row.type.known() ? promote(row.type, result.type.known() ? result.type : row.type)
                                   : result.type;
    for (const auto& [coefficient, operand] : row.terms) {
      if (operand.null() || !std::isfinite(std::abs(coefficient))) {
        return std::nullopt;
      }
      if (columns.try_emplace(operand, columns.size()).second) {
        result.operands.push_back(operand);
      }
    }
  }
  if (rows.size() * columns.size() > most_entries) {
    return std::nullopt;
  }
  result.matrix = Matrix(rows.size(), columns.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (const auto& [coefficient, operand] : read[i].terms) {
      result.matrix.at(i, columns[operand]) += coefficient;
    }
  }
  return result;
}

/// Builds the factored form of one operator. A null expression stands for zero.
class Factoring {
 public:
  struct Value {
    Symbol name;
    Expr value;
    bool is_row = false;
  };

  Factoring(KernelEditor& editor, fixed::TypeOf type_of, DType type, double tolerance)
      : editor_(editor), type_of_(std::move(type_of)), type_(type), tolerance_(tolerance) {}

  [[nodiscard]] bool has_factored() const { return has_factored_; }
  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

  Exprs apply(const Matrix& matrix, const Exprs& operands) {
    fixed::Components components(matrix.rows + matrix.columns);
    for (std::size_t k = 0; k < matrix.entries.size(); ++k) {
      if (matrix.entries[k] != 0.0) {
        components.connect(k / matrix.columns, matrix.rows + k % matrix.columns);
      }
    }
    Exprs results(matrix.rows);
    for (const std::vector<std::size_t>& lines : components.list()) {
      const auto rows =
          static_cast<std::size_t>(std::ranges::lower_bound(lines, matrix.rows) - lines.begin());
      Matrix part(rows, lines.size() - rows);
      Exprs used;
      for (std::size_t j = 0; j < part.columns; ++j) {
        const std::size_t column = lines[rows + j] - matrix.rows;
        used.push_back(operands[column]);
        for (std::size_t i = 0; i < rows; ++i) {
          part.at(i, j) = matrix.at(lines[i], column);
        }
      }
      const Exprs found = part.entries.empty() ? Exprs(rows) : apply_connected(part, used);
      for (std::size_t i = 0; i < rows; ++i) {
        results[lines[i]] = found[i];
      }
    }
    return results;
  }

 private:
  Expr name(std::string_view stem, Expr value, bool is_row = false) {
    values_.push_back({editor_.fresh_name(stem), std::move(value), is_row});
    named_.insert(values_.back().name);
    return variable(values_.back().name);
  }

  /// What we name has the operator's type already.
  [[nodiscard]] DType type_of(const Expr& expr) const {
    return any_node(expr, [&](const Expr& node) { return named_.contains(node->name); })
               ? type_
               : type_of_(expr);
  }

  Expr widened(const Expr& operand) const {
    return named_.contains(operand->name) ? operand : fixed::widened(operand, type_, type_of_);
  }

  Exprs apply_directly(const Matrix& matrix, const Exprs& operands) {
    Exprs results;
    for (std::size_t i = 0; i < matrix.rows; ++i) {
      fixed::Row row{type_};
      for (std::size_t j = 0; j < matrix.columns; ++j) {
        if (matrix.at(i, j) != 0.0) {
          row.terms.push_back({matrix.at(i, j), operands[j]});
        }
      }
      const auto known = [this](const Expr& expr) { return type_of(expr); };
      results.push_back(name("block_sum", fixed::write_row(row, known), true));
    }
    return results;
  }

  /// The even or the odd part of each result, at the first row of each pair.
  Exprs apply_half(const Matrix& matrix, const Exprs& operands, const fixed::Reflection& reflection,
                   double parity) {
    Exprs parts;
    for (const std::size_t j : reflection.columns.representatives(parity)) {
      const std::size_t image = reflection.columns.image[j];
      const Op op = parity * reflection.columns.sign[j] > 0 ? Op::add : Op::subtract;
      parts.push_back(image == j ? operands[j]
                                 : name(parity > 0 ? "even" : "odd",
                                        binary(op, widened(operands[j]), operands[image])));
    }
    const Exprs found = apply(fixed::half_of(matrix, reflection, parity, tolerance_), parts);
    const std::vector<std::size_t> rows = reflection.rows.representatives(parity);
    Exprs results(matrix.rows);
    for (std::size_t k = 0; k < rows.size(); ++k) {
      results[rows[k]] = found[k];
    }
    return results;
  }

  Expr signed_sum(const Expr& a, double a_sign, const Expr& b, double b_sign) {
    if (a.null() || b.null()) {
      const Expr& only = a.null() ? b : a;
      return only.null() || (a.null() ? b_sign : a_sign) > 0 ? only : name("mirrored", -only);
    }
    return name("mirrored", a_sign < 0 ? b - a : b_sign < 0 ? a - b : a + b);
  }

  Exprs apply_connected(const Matrix& matrix, const Exprs& operands) {
    const auto reflection = fixed::best_reflection(matrix, tolerance_);
    if (!reflection) {
      return apply_directly(matrix, operands);
    }
    has_factored_ = true;
    const Exprs even = apply_half(matrix, operands, *reflection, 1);
    const Exprs odd = apply_half(matrix, operands, *reflection, -1);
    Exprs results(matrix.rows);
    for (std::size_t i = 0; i < matrix.rows; ++i) {
      const std::size_t image = reflection->rows.image[i];
      const double sign = reflection->rows.sign[i];
      if (i <= image) {
        results[i] = signed_sum(even[i], 1, odd[i], 1);
      }
      if (i < image) {
        results[image] = signed_sum(even[i], sign, odd[i], -sign);
      }
    }
    return results;
  }

  KernelEditor& editor_;
  fixed::TypeOf type_of_;
  DType type_;
  double tolerance_;
  std::vector<Value> values_;
  SymbolSet named_;
  bool has_factored_ = false;
};

/// Whether all rows can be computed where the first is: they are one stretch of a chain of
/// statements, which changes none of their operands.
bool may_gather(const Kernel& kernel, const Statements& rows, const Exprs& operands) {
  SymbolSet read;
  for (const Expr& operand : operands) {
    std::ranges::copy(free_names(operand), std::inserter(read, read.end()));
  }
  const Statement* statement = rows.back();
  for (std::size_t left = rows.size(); statement->within == rows.front()->within;) {
    if (statement == rows[left - 1] && (!statement->predicates.empty() || --left == 0)) {
      return left == 0;
    }
    if (statement->depends_on.size() != 1) {
      return false;
    }
    statement = &kernel.statement(statement->depends_on.front());
    if (std::ranges::any_of(written_names(*statement),
                            [&](Symbol n) { return read.contains(n); })) {
      return false;
    }
  }
  return false;
}

double absolute_tolerance(const Operator& found, double relative) {
  double largest = 0;
  for (const fixed::Coefficient entry : found.matrix.entries) {
    largest = std::max(largest, std::abs(entry));
  }
  const double rounding = found.type.real_part() == float32
                              ? std::numeric_limits<float>::epsilon()
                              : std::numeric_limits<double>::epsilon();
  return largest * std::max(relative, 2 * rounding);
}

void factor_operator(const Kernel& typed, const Statements& rows, double tolerance,
                     KernelEditor& editor) {
  std::optional<Operator> found = operator_of(rows);
  if (!found || !may_gather(typed, rows, found->operands)) {
    return;
  }
  // Halved coefficients need a floating type.
  if (const DType type = type_of(typed, rows.front()->value).element(); !found->type.is_complex()) {
    found->type = type.known() ? type.real_part() : found->type;
  }
  if (found->type.real_part() != float32 && found->type.real_part() != float64) {
    return;
  }
  Factoring factoring(
      editor, [&](const Expr& expr) { return type_of(typed, expr); }, found->type,
      absolute_tolerance(*found, tolerance));
  const Exprs results = factoring.apply(found->matrix, found->operands);
  if (!factoring.has_factored()) {
    return;
  }

  const Statement& first = *rows.front();
  const Symbol tag = fixed::operator_of(first);
  Symbols before = first.depends_on;
  for (const auto& [name, value, is_row] : factoring.values()) {
    editor.set(Variable{
        .name = name, .kind = VariableKind::temporary, .address_space = AddressSpace::private_});
    const Symbol id = editor.fresh_id(name.str());
    editor.insert_before(first.id, {.id = id,
                                    .targets = {variable(name)},
                                    .value = value,
                                    .within = first.within,
                                    .depends_on = std::exchange(before, {id}),
                                    .tags = is_row ? Symbols{tag} : Symbols{},
                                    .origins = first.origins,
                                    .line = first.line});
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    Statement statement = *rows[i];
    statement.value = results[i].null() ? fixed::literal_of(0.0, found->type) : results[i];
    statement.depends_on = i == 0 ? before : statement.depends_on;
    std::erase(statement.tags, tag);
    editor.set(std::move(statement));
  }
}

Kernel factor(const Kernel& kernel, const Arguments& arguments) {
  if (!(arguments.tolerance >= 0 && arguments.tolerance < 1)) {
    throw Error(
        ErrorCode::argument_value,
        fmt::format("factor_symmetries(): the tolerance {} is not in [0, 1)", arguments.tolerance));
  }
  const Kernel typed = fixed::with_certain_types(kernel);
  std::map<Symbol, Statements> operators;
  for (const Statement* statement : typed.statements()) {
    if (const Symbol tag = fixed::operator_of(*statement); !tag.empty()) {
      operators[tag].push_back(statement);
    }
  }
  KernelEditor editor(kernel);
  for (const auto& entry : operators) {
    factor_operator(typed, entry.second, arguments.tolerance, editor);
  }
  return editor.finish();
}

const Definition<Arguments> definition{
    "factor_symmetries",
    Role::meaning,
    "Factors the reflections out of fixed operators. Errors are then bounded by norms only.",
    factor,
    {{"tolerance", &Arguments::tolerance}}};

}  // namespace

Kernel factor_symmetries(const Kernel& kernel, double tolerance) {
  return definition(kernel, {tolerance});
}

}  // namespace treadle
