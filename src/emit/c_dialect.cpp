#include "emit/c_dialect.hpp"

#include <algorithm>
#include <bit>

#include "emit/dialects.hpp"
#include "emit/parts.hpp"
#include "lower/cpu/pipeline.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

constexpr std::string_view half_to_single = R"(#if defined __FLT16_MANT_DIG__
union { unsigned short bits; _Float16 value; } x = {a};
return x.value;
#else
union { unsigned bits; float value; } x = {(a & 0x7fffu) << 13};
x.value *= 0x1p112f;
if ((a & 0x7c00) == 0x7c00) x.bits |= 0x7f800000u;
x.bits |= (a & 0x8000u) << 16;
return x.value;
#endif)";

// Without the type: adding a power of two leaves the rounded significand in the lowest bits.
constexpr std::string_view to_half = R"(#if defined __FLT16_MANT_DIG__
union { _Float16 value; unsigned short bits; } x = {(_Float16)a};
return x.bits;
#else
union { double value; unsigned long bits; } x = {a}, unit;
const unsigned sign = x.bits >> 48 & 0x8000;
x.value = __builtin_fabs(x.value);
if (!(x.value < 65520)) return sign | (a != a ? 0x7e00 : 0x7c00);
const unsigned long exponent = x.value < 0x1p-14 ? 1009 : x.bits >> 52;
unit.bits = (exponent + 42) << 52;
x.value += unit.value;
return sign | (((exponent - 1009) << 10) + (x.bits - unit.bits));
#endif)";

}  // namespace

std::int64_t CDialect::function(const lowered::Launch& launch, const std::string& function_name) {
  tables();
  std::vector<std::string> parameters;
  parameters.reserve(launch.parameters.size());
  for (const lowered::Parameter& parameter : launch.parameters) {
    parameters.push_back(declaration(parameter));
  }
  open(fmt::format("void {}({})", function_name,
                   parameters.empty() ? "void" : fmt::to_string(fmt::join(parameters, ", "))));

  std::vector<std::size_t> axes;
  for (const std::size_t axis : {2U, 1U, 0U}) {
    if (!launch.groups[axis].null() && as_integer(launch.groups[axis]) != 1) {
      axes.push_back(axis);
      line(fmt::format("const long tr_groups{} = {};", axis, index(launch.groups[axis]).text));
    }
  }
  if (!axes.empty()) {
    line("#ifdef _OPENMP");
    line(fmt::format("#pragma omp parallel for collapse({})", axes.size()));
    line("#endif");
  }
  for (const std::size_t axis : axes) {
    open(
        fmt::format("for (long tr_group{0} = 0; tr_group{0} < tr_groups{0}; ++tr_group{0})", axis));
  }
  for (const lowered::Storage& storage : launch.storage) {
    if (!storage.initializer) {
      line(declaration(storage) + ";");
    }
  }
  body(launch.body);
  for (std::size_t k = 0; k <= axes.size(); ++k) {
    close();
  }
  return 0;
}

std::vector<std::string> CDialect::compiler_flags() { return {}; }

void CDialect::loop(const lowered::For& node) {
  if (!options().exported || node.tag.kind != TagKind::vector || !node.independent) {
    Printer::loop(node);
    return;
  }
  // Exported source leaves vectors to the compiler, which finds none in a loop that is unrolled.
  line("#ifndef __clang__");
  line("#pragma GCC ivdep");
  line("#endif");
  lowered::For plain = node;
  plain.tag = {};
  Printer::loop(plain);
}

std::string CDialect::unroll_pragma(std::int64_t count) {
  constexpr std::int64_t usual = 8;
  constexpr std::int64_t most = 65534;
  return fmt::format("#pragma GCC unroll {}", count == 0 ? usual : std::min(count, most));
}

void CDialect::barrier(const lowered::Barrier& /*node*/) {
  internal_error("a barrier is left in code for a CPU");
}

void CDialect::prefetch(const lowered::Prefetch& node) {
  line(fmt::format("__builtin_prefetch({});", address(node.element)));
}

std::string CDialect::native_atomic(Op op, DType type, const std::string& address,
                                    const std::string& operand) {
  if (!type.is_integer() || op == Op::minimum || op == Op::maximum) {
    return {};
  }
  const std::string_view operation = op == Op::add ? "add" : name_of(op).substr(4);
  return fmt::format("__atomic_fetch_{}({}, {}, __ATOMIC_RELAXED)", operation, address, operand);
}

std::string CDialect::compare_and_swap(DType /*word*/, const std::string& address,
                                       const std::string& expected, const std::string& desired) {
  return fmt::format("__sync_val_compare_and_swap({}, {}, {})", address, expected, desired);
}

Code CDialect::hardware_id(Op op, int axis) {
  const Expr& groups = launch().groups.at(static_cast<std::size_t>(axis));
  if (op == Op::local_id || groups.null() || as_integer(groups) == 1) {
    return {"0"};
  }
  return {fmt::format("tr_group{}", axis)};
}

bool CDialect::has_vector_operator(Op op, DType type) { return is_lane_wise_in_c(op, type); }

Code CDialect::lane(Code vector, DType /*type*/, int index) {
  return {fmt::format("{}[{}]", enclosed(std::move(vector), Precedence::postfix), index)};
}

Code CDialect::reinterpret(Code value, DType from, DType to) {
  return {fmt::format("((union {{ {} from; {} to; }}){{{}}}).to", type_name(from), type_name(to),
                      value.text)};
}

Code CDialect::convert_half(Code value, DType from, DType to) {
  const std::string function =
      helper(fmt::format("{}_from_{}", to, from), to, type_name(from) + " a",
             to == float16 ? to_half : half_to_single);
  return {fmt::format("{}({})", function, value.text)};
}

std::string CDialect::builtin(std::string_view function, DType type) {
  const std::string symbol = fmt::format("{}{}", function, type == float32 ? "f" : "");
  if (function == "jn" || function == "yn") {  // clang has no builtin for these.
    define(symbol, [&] {
      return fmt::format(R"(extern {0} tr_{1}(int, {0}) __asm__("{1}");)", type_name(type), symbol);
    });
    return "tr_" + symbol;
  }
  if (type.is_float()) {
    return is_c_math(function) ? "__builtin_" + symbol : "";
  }
  const bool is_wide = type == uint64;
  if (function == "count_ones") {
    return is_wide ? "__builtin_popcountl" : "__builtin_popcount";
  }
  if (function == "leading_zeros") {
    return is_wide ? "__builtin_clzl" : "__builtin_clz";
  }
  if (function == "high_product") {
    return helper(
        "high_product_" + mangled(type), type, fmt::format("{0} a, {0} b", type_name(type)),
        is_wide ? "return (unsigned __int128)a * b >> 64;" : "return (unsigned long)a * b >> 32;");
  }
  return function == "printf" ? "__builtin_printf" : "";
}

std::string CDialect::type_name(DType type) {
  return type == boolean ? "_Bool" : Printer::type_name(type);
}

std::string CDialect::vector_type(DType type) {
  const std::string key = mangled(type);
  define(key, [&] {
    const DType element = type.is_bool() ? uint8 : type.element();
    return fmt::format("typedef {} tr_{} __attribute__((vector_size({}), aligned({}), may_alias));",
                       type_name(element), key, element.bytes() * std::bit_ceil(type.lanes),
                       element.bytes());
  });
  return "tr_" + key;
}

std::string_view CDialect::helper_qualifier() { return "static inline"; }

std::string_view CDialect::table_qualifier() { return "static const"; }

Source emit_c(const lowered::Program& program, const EmitOptions& options) {
  const bool has_work_items =
      std::ranges::any_of(program.launches, [](const lowered::Launch& launch) {
        bool found = launch.group_size != std::array<std::int64_t, 3>{1, 1, 1};
        lowered::visit(launch.body, [&](const lowered::Node& node) {
          found = found || std::holds_alternative<lowered::Barrier>(node);
        });
        return found;
      });
  if (!has_work_items) {
    return CDialect(program, options).print();
  }
  lowered::Program serial = program;
  cpu::serialize_work_items(serial);
  return CDialect(serial, options).print();
}

}  // namespace treadle::printing
