#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "emit/c_dialect.hpp"
#include "emit/cpu_vectors.hpp"
#include "emit/dialects.hpp"
#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/pipeline.hpp"
#include "lower/cpu/tree.hpp"
#include "support/format.hpp"

namespace treadle::printing {
namespace {

using cpu::Intrinsic;
using lowered::Parameter;
using lowered::Storage;

constexpr std::int64_t scratch_alignment = 64;
constexpr int few_registers = 16;

/// gcc's default allocator spills inside the hot loops of a long function, at up to half the speed.
/// Predictive commoning keeps the last results of a recurrence such as `y[i - 1]` in registers.
/// Before version 12 the pragma would also undo flags of the command line.
constexpr std::string_view gcc_options = R"(#if __GNUC__ >= 12 && !defined __clang__
#pragma GCC optimize("ira-algorithm=priority", "predictive-commoning")
#endif

)";

/// The work is in a function of its own, since compilers heed `restrict` only on parameters.
class CpuDialect final : public CDialect {
 public:
  CpuDialect(const lowered::Program& program, std::vector<std::vector<cpu::Part>> parts)
      : CDialect(program, {}), parts_(std::move(parts)) {}

 private:
  [[nodiscard]] const std::vector<cpu::Part>& parts() const {
    return parts_[static_cast<std::size_t>(&launch() - program().launches.data())];
  }

  [[nodiscard]] std::string parameter(const Storage& storage) {
    const bool is_array = !storage.size.null();
    return fmt::format("{}{}{} {}", !is_array || storage.read_only ? "const " : "",
                       type_name(storage.type), is_array ? "* __restrict__" : "",
                       name(storage.name));
  }

  void print_parts() {
    for (std::size_t number = 0; number < parts().size(); ++number) {
      std::vector<std::string> parameters;
      for (const Storage& storage : parts()[number].parameters) {
        parameters.push_back(parameter(storage));
      }
      open(fmt::format("__attribute__((noinline)) static void {}_part{}({})", function_name_,
                       number, fmt::join(parameters, ", ")));
      body(parts()[number].body);
      close();
      line("");
    }
  }

  std::int64_t function(const lowered::Launch& launch, const std::string& function_name) override {
    function_name_ = function_name;
    streams_ = false;
    tables();
    print_parts();
    std::vector<std::string> parameters{"const long tr_first", "const long tr_last"};
    std::vector<std::string> arguments{"tr_first", "tr_last"};
    for (const Parameter& each : launch.parameters) {
      const bool is_value = each.kind == Parameter::Kind::value;
      const bool is_faults = each.kind == Parameter::Kind::faults;
      parameters.push_back(parameter({.name = each.name,
                                      .type = is_faults ? int32 : each.type,
                                      .size = is_value ? Expr{} : Expr(0),
                                      .read_only = !each.is_written && !is_faults}));
      arguments.push_back(fmt::format(
          "{}tr_arguments[{}]", is_value ? fmt::format("*(const {}*)", type_name(each.type)) : "",
          arguments.size() - 2));
    }
    std::int64_t scratch_bytes = 0;
    for (Storage storage : launch.storage) {
      if (!storage.initializer) {
        storage.size = storage.size.null() ? Expr(1) : storage.size;
        parameters.push_back(parameter(storage));
        arguments.push_back(fmt::format("(void*)((char*)tr_scratch + {})", scratch_bytes));
        scratch_bytes +=
            cpu::round_up(storage.size->integer * storage.type.bytes(), scratch_alignment);
      }
    }
    open(fmt::format("static inline void {}_groups({})", function_name,
                     fmt::join(parameters, ", ")));
    body(launch.body);
    close();
    line("");
    open(fmt::format(
        "void {}(void* const* tr_arguments, long tr_first, long tr_last, void* tr_scratch)",
        function_name));
    line(fmt::format("{}_groups({});", function_name, fmt::join(arguments, ", ")));
    if (streams_) {
      line(R"(__asm__ volatile("sfence" ::: "memory");)");
    }
    close();
    return scratch_bytes;
  }

  [[nodiscard]] std::vector<std::string> compiler_flags() override {
    // The code is in vectors and unrolled already.
    std::vector<std::string> flags{"-fno-tree-vectorize", "-fno-tree-slp-vectorize", "-w"};
    if (is_defined(std::string(vector_library_key))) {
      flags.insert(flags.end(), {"-Wl,--no-as-needed", "-lmvec"});
    }
    return flags;
  }

  /// gcc would move a loop that a check guards out of line, which costs short rows a seventh.
  void block(const lowered::Block& nodes) override {
    const auto is_fault = [](const lowered::Block& body) {
      return body.size() == 1 && std::holds_alternative<lowered::Fault>(body[0]);
    };
    for (auto node = nodes.begin(); node != nodes.end(); ++node) {
      const auto* check = std::get_if<lowered::If>(&*node);
      const auto* next = node + 1 != nodes.end() ? std::get_if<lowered::If>(&node[1]) : nullptr;
      if (check == nullptr ||
          !(is_fault(check->else_body) || (next != nullptr && is_fault(next->then_body) &&
                                           next->condition == !check->condition))) {
        statement(*node);
        continue;
      }
      const std::string usual = fmt::format("__builtin_expect({}, 1)", text(check->condition));
      statement(lowered::If{verbatim(usual, boolean), check->then_body, check->else_body});
    }
  }

  /// The vectors that an innermost loop carries, on a target with few registers.
  [[nodiscard]] std::vector<std::string> scarce_totals(const lowered::For& node) {
    std::vector<std::string> totals;
    if (program().target.vector_registers > few_registers || cpu::has_loop(node.body)) {
      return totals;
    }
    cpu::NameSet seen;  // What the body declares is not carried.
    for (const lowered::Node& inner : node.body) {
      if (const auto* own = cpu::as<lowered::Declare>(inner)) {
        seen.insert(own->storage.name);
      }
      const auto* update = cpu::as<lowered::Assign>(inner);
      if (update != nullptr && update->target.is(Op::variable) &&
          fits_x86_register(program().target, update->target->type) &&
          mentions(update->value, update->target->name) &&
          seen.insert(update->target->name).second) {
        totals.push_back(name(update->target->name));
      }
    }
    return totals;
  }

  /// gcc takes any loop for a short one, and then reads a tile's addresses from the stack.
  [[nodiscard]] std::string loop_test(const lowered::For& node, std::string test) override {
    return scarce_totals(node).empty()
               ? test
               : fmt::format("__builtin_expect_with_probability({}, 1, 0.998)", test);
  }

  /// gcc would spill a total of a large tile, at half the speed, to keep a value that is used only
  /// between tiles. So the totals claim their registers before the loop, and the rest are emptied.
  void loop(const lowered::For& node) override {
    const std::vector<std::string> totals = scarce_totals(node);
    if (const auto spare = few_registers - std::ssize(totals);
        spare >= 2 && spare < few_registers / 2) {
      line(fmt::format(R"(__asm__("" : "+x"({}) : : "xmm{}");)", fmt::join(totals, R"(), "+x"()"),
                       fmt::join(std::views::iota(0L, spare), R"(", "xmm)")));
    }
    CDialect::loop(node);
  }

  /// A masked first assignment blends with the old value. If there is none, the compiler holds a
  /// register for it from the start of the function, and spills in the loops on the way.
  void declare(const lowered::Declare& node) override {
    CDialect::declare(node);
    if (node.value.null() && node.storage.size.null() && node.storage.type.is_vector()) {
      line(fmt::format("{} = ({}){{}};", name(node.storage.name), type_name(node.storage.type)));
    }
  }

  void assign(const lowered::Assign& node) override {
    lowered::Assign own = node;
    // One thread runs a whole group.
    own.atomic = node.atomic && space_of(node.target) == AddressSpace::global;
    CDialect::assign(own);
  }

  [[nodiscard]] Code expression(const Expr& expr) override {
    auto code = cpu_arithmetic(*this, expr);
    return code ? std::move(*code) : CDialect::expression(expr);
  }

  [[nodiscard]] Code intrinsic(const Expr& expr) override {
    if (is(expr, Intrinsic::first_group) || is(expr, Intrinsic::last_group)) {
      return {is(expr, Intrinsic::first_group) ? "tr_first" : "tr_last"};
    }
    if (is(expr, Intrinsic::part)) {
      std::vector<std::string> arguments;
      for (const Storage& storage :
           parts()[static_cast<std::size_t>(expr.operand(0)->integer)].parameters) {
        arguments.push_back(name(storage.name));
      }
      return {fmt::format("{}_part{}({})", function_name_, expr.operand(0)->integer,
                          fmt::join(arguments, ", "))};
    }
    streams_ = streams_ || (is(expr, Intrinsic::stream) &&
                            fits_x86_register(program().target, expr.operand(1)->type));
    return cpu_intrinsic(*this, expr);
  }

  std::vector<std::vector<cpu::Part>> parts_;
  std::string function_name_;
  bool streams_ = false;
};

}  // namespace

Source emit_cpu(const lowered::Program& program) {
  lowered::Program optimized = program;
  auto parts = cpu::optimize(optimized);
  Source source = CpuDialect(optimized, std::move(parts)).print();
  source.text.insert(0, gcc_options);
  return source;
}

}  // namespace treadle::printing
