#include <algorithm>
#include <variant>

#include "emit/parts.hpp"
#include "emit/printer.hpp"
#include "support/format.hpp"
#include "support/overloaded.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

/// An assignment to several lanes at once, such as `v.xy = e`.
void assign_lanes(Printer& printer, const lowered::Assign& node) {
  const Expr& vector = node.target.operand(0);
  const std::string value = printer.fresh("lanes");
  printer.open();
  printer.line(fmt::format("const {} {} = {};", printer.type_name(node.target->type), value,
                           printer.text(node.value)));
  int from = 0;
  for (const int to : selected_lanes(node.target->name, vector->type.lanes)) {
    printer.line(fmt::format("{} = {};",
                             printer.lane(printer.expression(vector), vector->type, to).text,
                             printer.lane({value}, node.target->type, from++).text));
  }
  printer.close();
}

}  // namespace

void Printer::block(const lowered::Block& nodes) {
  for (const lowered::Node& node : nodes) {
    statement(node);
  }
}

void Printer::body(const lowered::Block& nodes) {
  const auto& parameters = launch_->parameters;
  if (parameters.empty() || parameters.back().kind != lowered::Parameter::Kind::faults) {
    block(nodes);
    return;
  }
  // A store at each check would keep the compiler from moving loads past it.
  line("int tr_fault = 0;");
  block(nodes);
  line(fmt::format("if (tr_fault != 0) *{} = tr_fault;", name(parameters.back().name)));
}

void Printer::statement(const lowered::Node& node) {
  std::visit(Overloaded{
                 [&](const lowered::Declare& declaration) { declare(declaration); },
                 [&](const lowered::Assign& assignment) { assign(assignment); },
                 [&](const lowered::For& repetition) { loop(repetition); },
                 [&](const lowered::If& choice) { branch(choice); },
                 [&](const lowered::Barrier& meeting) { barrier(meeting); },
                 [&](const lowered::Fault& fault) {
                   line(fmt::format("tr_fault = {};", fault.number + 1));
                 },
                 [&](const lowered::Prefetch& request) { prefetch(request); },
                 [&](const lowered::Effect& effect) { line(text(effect.call) + ";"); },
                 [](const lowered::Start&) { internal_error("a launch inside a launch"); },
             },
             node.kind());
}

void Printer::declare(const lowered::Declare& node) {
  const Symbol declared = node.storage.name;
  if (node.value.null()) {
    function_.assigned_scalars.insert(declared);
    line(declaration(node.storage) + ";");
    return;
  }
  const bool is_data = reads_data(node.value) || program_.kernel.find_variable(declared) != nullptr;
  if (is_data) {
    function_.assigned_scalars.insert(declared);
  }
  line(fmt::format("const {} = {};", declaration(node.storage),
                   is_data ? text(node.value) : condition(node.value).text));
}

void Printer::assign(const lowered::Assign& node) {
  if (node.target.is(Op::subscript)) {
    write_image(node);
  } else if (node.atomic && space_of(node.target) != AddressSpace::private_) {
    atomic_update(*this, node);
  } else if (node.target.is(Op::member) && node.target->type.is_vector() &&
             node.target.operand(0)->type.is_vector()) {
    assign_lanes(*this, node);
  } else if (node.streaming && !node.target.is(Op::member) &&
             space_of(node.target) == AddressSpace::global) {
    stream(node);
  } else {
    std::string target = text(node.target);
    line(target.append(" = ").append(text(node.value)) += ';');
  }
  const Options& wishes = program_.kernel.options();
  if (wishes.trace_assignments || wishes.trace_assignment_values) {
    trace(node);
  }
}

void Printer::stream(const lowered::Assign& node) {
  const std::string target = text(node.target);
  line(fmt::format("{} = {};", target, text(node.value)));
}

void Printer::write_image(const lowered::Assign& node) {
  const std::string target = read_image(node.target).text;
  line(fmt::format("{} = {};", target, text(node.value)));
}

void Printer::trace(const lowered::Assign& node) {
  const Expr& access = base_access(node.target);
  if (!is_access(access) || access.is(Op::subscript) || node.target->type.is_vector()) {
    return;
  }
  std::string format = "write " + name(access->name);
  std::string values;
  const auto show = [&](std::string_view spelling, DType type, const Expr& value) {
    format += spelling;
    values += ", " + text(cast(type, value));
  };
  if (access.is(Op::flat)) {
    show("[%ld]", int64, access.operand(0));
  }
  const DType type = node.target->type;
  if (program_.kernel.options().trace_assignment_values && !type.is_record()) {
    const DType widest = program_.target.has_float64 ? float64 : float32;
    if (type.is_complex()) {
      show(" = %.17g", widest, member(node.target, "real", type.real_part()));
      show("%+.17gj", widest, member(node.target, "imag", type.real_part()));
    } else {
      show(type.is_float() ? " = %.17g" : " = %ld", type.is_float() ? widest : int64, node.target);
    }
  }
  line(fmt::format("{}(\"{}\\n\"{});", builtin("printf", {}), format, values));
}

std::string Printer::unroll_pragma(std::int64_t count) {
  return count == 0 ? "#pragma unroll" : fmt::format("#pragma unroll {}", count);
}

void Printer::loop(const lowered::For& node) {
  const std::string iname = name(node.iname);
  std::string start =
      fmt::format("{} {} = {}", type_name(program_.offset_type), iname, index(node.begin).text);
  std::string end = enclosed(index(node.end), Precedence::shift);
  if (!node.end->operands.empty()) {
    const std::string bound = fresh("end");
    start += fmt::format(", {} = {}", bound, end);
    end = bound;
  }

  std::string pragma;
  const auto first = as_integer(node.begin);
  const auto last = as_integer(node.end);
  if (node.tag.kind == TagKind::unroll_hint) {
    pragma = unroll_pragma(node.tag.axis);
  } else if (first && last &&
             (node.tag.kind == TagKind::unroll || node.tag.kind == TagKind::ilp ||
              node.tag.kind == TagKind::vector)) {
    pragma = unroll_pragma(std::max<std::int64_t>((*last - *first + node.step - 1) / node.step, 1));
  }
  if (!pragma.empty()) {
    line(pragma);
  }

  const std::string step =
      node.step == 1 ? "++" + iname : fmt::format("{} += {}", iname, node.step);
  open(fmt::format("for ({}; {}; {})", start, loop_test(node, iname + " < " + end), step));
  block(node.body);
  close();
}

void Printer::branch(const lowered::If& node) {
  open(fmt::format("if ({})", condition(node.condition).text));
  block(node.then_body);
  if (!node.else_body.empty()) {
    --function_.depth;
    open("} else");
    block(node.else_body);
  }
  close();
}

}  // namespace treadle::printing
