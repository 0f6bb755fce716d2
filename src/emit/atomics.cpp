#include <optional>

#include "emit/parts.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

/// `target = target op operand`, or `target = operand` if `op` is `Op::variable`.
struct Update {
  Op op;
  Expr operand;
};

std::optional<Update> as_update(const lowered::Assign& node) {
  const auto reads_target = [&](const Expr& expr) {
    return any_node(expr, [&](const Expr& part) { return part == base_access(node.target); });
  };
  const Expr& value = node.value;
  if (!reads_target(value)) {
    return Update{Op::variable, value};
  }
  const bool commutes = value.is(Op::add) || value.is(Op::minimum) || value.is(Op::maximum) ||
                        value.is(Op::bit_and) || value.is(Op::bit_or) || value.is(Op::bit_xor);
  if (!commutes && !value.is(Op::subtract)) {
    return {};
  }
  if (value.operand(0) == node.target && !reads_target(value.operand(1))) {
    return value.is(Op::subtract) && !value->type.is_bool() ? Update{Op::add, -value.operand(1)}
                                                            : Update{value->op, value.operand(1)};
  }
  if (commutes && value.operand(1) == node.target && !reads_target(value.operand(0))) {
    return Update{value->op, value.operand(0)};
  }
  return {};
}

/// Sums and stores of complex numbers and vectors, whose parts do not affect each other.
void update_parts(Printer& printer, const Expr& target, const Update& update) {
  const DType type = target->type;
  const std::string operand = printer.fresh("operand");
  printer.open();
  printer.line(fmt::format("const {} {} = {};", printer.type_name(type), operand,
                           printer.text(update.operand)));
  const DType part_type = type.is_vector() ? type.element() : type.real_part();
  for (int k = 0; k < (type.is_vector() ? type.lanes : 2); ++k) {
    const Symbol selector = type.is_vector() ? fmt::format("s{:x}", k) : k == 0 ? "real" : "imag";
    const Expr part = member(target, selector, part_type);
    const Expr change = member(verbatim(operand, type), selector, part_type);
    atomic_update(printer,
                  {.target = part,
                   .value = update.op == Op::variable ? change : binary(update.op, part, change),
                   .atomic = true});
  }
  printer.close();
}

/// Retries on the aligned word that holds the target until no other work item came between.
void update_by_retrying(Printer& printer, const lowered::Assign& node) {
  const DType type = node.target->type;
  const DType word = arithmetic_word(type);
  const std::string word_name = printer.type_name(word);
  const std::string_view space = printer.space_qualifier(printer.space_of(node.target));
  const bool is_narrow = type.bytes() < word.bytes();
  const std::string slot = is_narrow ? fmt::format("tr_skip / {}", type.bytes()) : "0";
  const Expr old = verbatim(fmt::format("tr_old.parts[{}]", slot), type);

  printer.open();
  printer.line(
      fmt::format("{0}char* const tr_at = ({0}char*){1};", space, printer.address(node.target)));
  if (is_narrow) {
    printer.line("const int tr_skip = (int)((unsigned long)tr_at & 3);");
  }
  printer.line(fmt::format("{0}{1}* const tr_word = ({0}{1}*)(tr_at{2});", space, word_name,
                           is_narrow ? " - tr_skip" : ""));
  printer.line(fmt::format("union {{ {} word; {} parts[{}]; }} tr_old, tr_new;", word_name,
                           printer.type_name(type), word.bytes() / type.bytes()));
  printer.line(fmt::format("{} tr_seen = *(volatile {}{}*)tr_word;", word_name, space, word_name));
  printer.open("for (;;)");
  printer.line("tr_new.word = tr_old.word = tr_seen;");
  const Expr value =
      rewrite(node.value, [&](const Expr& part) { return part == node.target ? old : part; });
  printer.line(fmt::format("tr_new.parts[{}] = {};", slot, printer.text(value)));
  printer.line(fmt::format(
      "tr_seen = {};", printer.compare_and_swap(word, "tr_word", "tr_old.word", "tr_new.word")));
  printer.line("if (tr_seen == tr_old.word) break;");
  printer.close();
  printer.close();
}

}  // namespace

void atomic_update(Printer& printer, const lowered::Assign& node) {
  const DType type = node.target->type;
  const bool has_parts = type.is_vector() || type.is_complex();
  if (const auto update = as_update(node)) {
    const bool splits = type.is_vector() || update->op == Op::add;
    if (has_parts && splits && (update->op != Op::variable || type.bytes() > 8)) {
      update_parts(printer, node.target, *update);
      return;
    }
    if (!has_parts && !type.is_record()) {
      const std::string address = printer.address(node.target);
      const std::string operand = printer.text(update->operand);
      const std::string native =
          update->op == Op::variable
              ? fmt::format("*(volatile {}{}*){} = {}",
                            printer.space_qualifier(printer.space_of(node.target)),
                            printer.type_name(type), address, operand)
              : printer.native_atomic(update->op, type, address, operand);
      if (!native.empty()) {
        printer.line(native + ";");
        return;
      }
    }
  }
  if (type.bytes() > 8 || type.is_record()) {
    throw Error(ErrorCode::unsupported,
                fmt::format("no device can update '{}' atomically in this way: its type is {}",
                            base_access(node.target)->name, type),
                "add to it, or update its parts one by one");
  }
  update_by_retrying(printer, node);
}

}  // namespace treadle::printing
