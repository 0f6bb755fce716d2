#include "emit/ptx.hpp"

#include <algorithm>
#include <span>

#include "lower/gpu/bulk_copies.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"

namespace treadle::printing {
namespace {

using gpu::Intrinsic;
using Texts = std::vector<std::string>;

/// An instruction that also orders the accesses to memory around it.
Code ordered(std::string_view instruction) {
  return {fmt::format(R"(asm volatile("{}" ::: "memory"))", instruction)};
}

std::string shared_address(std::string_view pointer) {
  return fmt::format("(unsigned)__cvta_generic_to_shared({})", pointer);
}

/// `{%first, ...}`
std::string registers(std::size_t first, std::size_t count) {
  Texts names;
  for (std::size_t k = first; k < first + count; ++k) {
    names.push_back(fmt::format("%{}", k));
  }
  return fmt::format("{{{}}}", fmt::join(names, ", "));
}

std::string updated(Printer& printer, std::span<const Expr> accumulators) {
  Texts operands;
  for (const Expr& accumulator : accumulators) {
    operands.push_back(fmt::format(R"("+{}"({}))", accumulator->type == float64 ? 'd' : 'f',
                                   printer.text(accumulator)));
  }
  return fmt::to_string(fmt::join(operands, ", "));
}

const MatrixInstruction& instruction_of(const Expr& call) {
  return matrix_instructions()[static_cast<std::size_t>(call.operand(0)->integer)];
}

Code load_if(Printer& printer, const Expr& call) {
  const DType type = call->type;
  const auto words = static_cast<std::size_t>(std::max<std::int64_t>(type.bytes() / 4, 1));
  const bool is_short = type.bytes() == 2;
  Texts outputs;
  for (std::size_t k = 0; k < words; ++k) {
    outputs.push_back(fmt::format(R"("+{}"(bits[{}]))", is_short ? 'h' : 'r', k));
  }
  const std::string function = printer.helper(
      "load_" + mangled(type), type, "const void* from, bool exists",
      fmt::format("unsigned{0} bits[{1}] = {{}};\n"
                  "asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{1}, 0; @p ld.global.nc{2}.b{3} "
                  "{4}, [%{5}]; }}\"\n"
                  "    : {6} : \"r\"((int)exists), \"l\"(from));\n"
                  "{7} value;\nmemcpy(&value, bits, sizeof value);\nreturn value;",
                  is_short ? " short" : "", words, words > 1 ? fmt::format(".v{}", words) : "",
                  is_short ? 16 : 32, words > 1 ? registers(0, words) : "%0", words + 1,
                  fmt::join(outputs, ", "), printer.type_name(type)));
  const std::string from = printer.address(call.operand(0));
  return {fmt::format("{}({}, {})", function, from, printer.condition(call.operand(1)).text)};
}

Code copy(Printer& printer, const Expr& call) {
  const std::int64_t bytes = call.operand(2)->integer;
  // Whole vectors can go around the first-level cache, where they would only displace others.
  const std::string function = printer.helper(
      fmt::format("copy{}", bytes), {}, "void* to, const void* from, bool exists",
      fmt::format("asm volatile(\"cp.async.{0}.shared.global [%0], [%1], {1}, %2;\"\n"
                  "    :: \"r\"({2}), \"l\"(from), \"r\"(exists ? {1} : 0) : \"memory\");",
                  bytes == gpu::widest_bytes ? "cg" : "ca", bytes, shared_address("to")));
  const std::string to = printer.address(call.operand(0));
  const std::string from = printer.address(call.operand(1));
  return {
      fmt::format("{}({}, {}, {})", function, to, from, printer.condition(call.operand(3)).text)};
}

Code on_signal(Printer& printer, std::string_view instruction, const Expr& call) {
  const std::string signal = shared_address(printer.address(call.operand(0)));
  return {fmt::format(R"(asm volatile("{}" :: "r"({}), "r"((int)({})) : "memory"))", instruction,
                      signal, printer.text(call.operand(1)))};
}

Code copy_tile(Printer& printer, const Expr& call) {
  const std::string to = shared_address(printer.address(call.operand(0)));
  const std::string signal = shared_address(printer.address(call.operand(3)));
  if (const Expr& box = call.operand(1); gpu::is(box, Intrinsic::box)) {
    Texts operands;
    for (const Expr& operand : box->operands) {
      operands.push_back(printer.text(operand));
    }
    return {fmt::format(
        "asm "
        "volatile(\"cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {{%2, %3, %4}}], [%5];\" "
        R"(:: "r"({}), "l"(&{}), "r"({}), "r"({}), "r"({}), "r"({}) : "memory"))",
        to, operands[0], operands[1], operands[2], operands[3], signal)};
  }
  const std::string from = printer.address(call.operand(1));
  return {fmt::format(
      "asm volatile(\"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
      "[%1], %2, [%3];\" "
      R"(:: "r"({}), "l"({}), "r"({}), "r"({}) : "memory"))",
      to, from, call.operand(2)->integer, signal)};
}

/// The operand for a register of a fragment, from its elements.
std::string fragment_register(Printer& printer, const MatrixInstruction& instruction,
                              std::span<const Expr> elements) {
  const std::string first = printer.text(elements[0]);
  if (instruction.operand == float64) {
    return fmt::format(R"("d"({}))", first);
  }
  if (instruction.packing() == 2) {
    return fmt::format(R"("r"({} | (unsigned){} << 16))", first, printer.text(elements[1]));
  }
  const std::string round = printer.helper(
      "to_tf32", uint32, "float a",
      "unsigned bits;\nasm(\"cvt.rna.tf32.f32 %0, %1;\" : \"=r\"(bits) : \"f\"(a));\nreturn bits;");
  return fmt::format(R"("r"({}({})))", round, first);
}

Code warp_product(Printer& printer, const Expr& call) {
  const MatrixInstruction& instruction = instruction_of(call);
  const auto sums = static_cast<std::size_t>(instruction.accumulator_elements());
  const auto packing = static_cast<std::size_t>(instruction.packing());
  const std::size_t lefts = static_cast<std::size_t>(instruction.left_elements()) / packing;
  const std::span<const Expr> operands = std::span(call->operands).subspan(1);
  Texts inputs;
  for (std::size_t k = sums; k < operands.size(); k += packing) {
    inputs.push_back(fragment_register(printer, instruction, operands.subspan(k, packing)));
  }
  return {fmt::format(
      R"(asm("mma.sync.aligned.m{0}n8k{1}.row.col.f{2}.{3}.{3}.f{2} {4}, {5}, {6}, {4};" : {7} : {8}))",
      instruction.rows, instruction.depth, 8 * instruction.accumulator.bytes(),
      instruction.operand_format, registers(0, sums), registers(sums, lefts),
      registers(sums + lefts, inputs.size() - lefts), updated(printer, operands.first(sums)),
      fmt::join(inputs, ", "))};
}

Code descriptor(Printer& printer, const Expr& call) {
  // Addresses and distances count 16 bytes, and the top bits select the swizzle of 128 bytes. The
  // offset is added last, so that one addition leads from a descriptor to the next.
  const Expr& element = call.operand(0);
  const std::int64_t unit = 16 / element->type.bytes();
  Linear offset = linear_of(element.operand(0));
  offset.constant /= unit;
  for (Linear::Term& term : offset.terms) {
    term.coefficient /= unit;
  }
  const std::string start = shared_address(printer.address(with_operands(element, {0})));
  return {fmt::format("(({} >> 4 & 0x3fff | {:#x}u) + (unsigned)({}) | {:#x}ul << 32)", start,
                      call.operand(1)->integer / 16 * 0x10000, printer.index(to_expr(offset)).text,
                      call.operand(2)->integer / 16 + 0x40000000)};
}

Code warpgroup_product(Printer& printer, const Expr& call) {
  const std::span<const Expr> sums = std::span(call->operands).subspan(6);
  const std::string left = printer.text(call.operand(1));
  const std::string right = printer.text(call.operand(2));
  return {fmt::format(
      R"(asm volatile("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, %{3}, %{4}, {5}, 1, 1, {6}, {7};" : {8} : "l"({9}), "l"({10})))",
      2 * sums.size(), instruction_of(call).operand_format, registers(0, sums.size()), sums.size(),
      sums.size() + 1, call.operand(5)->integer, call.operand(3)->integer, call.operand(4)->integer,
      updated(printer, sums), left, right)};
}

}  // namespace

Code ptx_intrinsic(Printer& printer, const Expr& expr) {
  switch (gpu::kind_of(expr)) {
    case Intrinsic::load_if:
      return load_if(printer, expr);
    case Intrinsic::copy:
      return copy(printer, expr);
    case Intrinsic::commit_copies:
      return ordered("cp.async.commit_group;");
    case Intrinsic::await_copies:
      return ordered(fmt::format("cp.async.wait_group {};", expr.operand(0)->integer));
    case Intrinsic::reset_signal:
      return on_signal(printer, "mbarrier.init.shared.b64 [%0], %1;", expr);
    case Intrinsic::arrive:
      return on_signal(printer,
                       as_integer(expr.operand(1)) == 0
                           ? "mbarrier.arrive.shared.b64 _, [%0];"
                           : "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;",
                       expr);
    case Intrinsic::await_signal:
      return on_signal(printer,
                       "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; "
                       "@!p bra again; }",
                       expr);
    case Intrinsic::copy_tile:
      return copy_tile(printer, expr);
    case Intrinsic::warp_product:
      return warp_product(printer, expr);
    case Intrinsic::first_in_warp:
      return {fmt::format("__shfl_sync(0xffffffffu, {}, 0)", printer.index(expr.operand(0)).text)};
    case Intrinsic::is_elected:
      return {printer.helper("is_elected", boolean, "",
                             "unsigned one;\nasm volatile(\"{ .reg .pred p; elect.sync _|p, -1; "
                             "selp.b32 %0, 1, 0, p; }\" : \"=r\"(one));\nreturn one;") +
              "()"};
    case Intrinsic::descriptor:
      return descriptor(printer, expr);
    case Intrinsic::warpgroup_product:
      return warpgroup_product(printer, expr);
    case Intrinsic::begin_products:
      return ordered("wgmma.fence.sync.aligned;");
    case Intrinsic::commit_products:
      return ordered("wgmma.commit_group.sync.aligned;");
    case Intrinsic::await_products:
      return ordered(fmt::format("wgmma.wait_group.sync.aligned {};", expr.operand(0)->integer));
    case Intrinsic::pin:
      return {
          fmt::format(R"(asm volatile("" : {} :: "memory"))", updated(printer, expr->operands))};
    case Intrinsic::publish_stores:
      return ordered("fence.proxy.async.shared::cta;");
    default:
      return printer.Printer::intrinsic(expr);
  }
}

std::vector<TensorMap> tensor_maps_of(const lowered::Launch& launch) {
  const auto position_of = [&](Symbol name) {
    return static_cast<std::size_t>(
        std::ranges::find(launch.parameters, name, &lowered::Parameter::name) -
        launch.parameters.begin());
  };
  const auto by_position = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      return node.is(Op::variable) ? with_name(node, std::to_string(position_of(node->name)))
                                   : node;
    });
  };
  std::vector<TensorMap> maps;
  for (const Expr& matrix : gpu::matrices_of(launch)) {
    maps.push_back({position_of(matrix.operand(0)->name), by_position(matrix.operand(1)),
                    by_position(matrix.operand(2)), by_position(matrix.operand(3)),
                    matrix.operand(4)->integer});
  }
  return maps;
}

bool is_architecture_specific(const lowered::Program& program) {
  bool found = false;
  for (const lowered::Launch& launch : program.launches) {
    lowered::visit(launch.body, [&](const lowered::Node& node) {
      found = found || gpu::is(node, Intrinsic::begin_products);
    });
  }
  return found;
}

}  // namespace treadle::printing
