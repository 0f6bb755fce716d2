#include "emit/launcher.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "emit/launcher_texts.hpp"
#include "emit/names.hpp"
#include "emit/printer.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

using namespace launcher_texts;
using lowered::Parameter;

/// Statuses from here on are the launcher's own; the drivers' are all lower.
constexpr int first_refusal = 100000;

/// A C string literal, broken after each line and where it grows long.
std::string c_string(std::string_view bytes) {
  std::string text = "\"";
  for (std::size_t k = 0; k < bytes.size(); ++k) {
    const auto c = static_cast<unsigned char>(bytes[k]);
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    text += is_plain ? std::string(1, bytes[k]) : c == '\n' ? "\\n" : fmt::format("\\{:03o}", c);
    text += k + 1 < bytes.size() && (c == '\n' || k % 1000 == 999) ? "\"\n\"" : "";
  }
  return text + '"';
}

/// The type in plain C; empty for one that has no spelling that C and C++ share.
std::string plain_type(DType type) {
  if (type.is_vector() || type.is_complex() || type.is_record()) {
    return {};
  }
  return type.is_bool()      ? "bool"
         : type == float32   ? "float"
         : type == float64   ? "double"
         : type.is_integer() ? fmt::format("{}_t", type)
                             : "uint16_t";
}

class LauncherPrinter {
 public:
  LauncherPrinter(const lowered::Program& program, const Source& source)
      : program_(program),
        source_(source),
        backend_(program.target.backend),
        host_(hosts.at(static_cast<std::size_t>(backend_))),
        arguments_(program.kernel.arguments()) {
    TakenNames taken;
    for (const EntryPoint& entry : source.entry_points) {
      taken.insert(entry.name);
    }
    function_ = safe_function_name("launch_" + program.kernel.name(), taken);
  }

  Launcher print() {
    check_sizes();
    for (const lowered::Storage& storage : program_.temporaries) {
      line(fmt::format("{} {} = 0;", host_.handle, name(storage.name)));
    }
    std::ranges::for_each(program_.temporaries, [&](const auto& storage) { allocate(storage); });
    block(program_.host);
    for (const lowered::Storage& storage : program_.temporaries) {
      line(fmt::format(fmt::runtime(host_.release), name(storage.name)));
    }
    return {definitions(), declarations()};
  }

 private:
  std::string name(Symbol symbol) {
    auto& known = names_[symbol];
    if (known.empty()) {
      known = fmt::format("tr_{}_{}", names_.size(), safe_names({symbol}).front());
    }
    return known;
  }

  /// Integers are computed in 64 bits, so that the checks themselves do not overflow.
  std::string value(const Expr& expr) {
    static const std::unordered_map<Op, std::string_view> forms{
        {Op::add, "({} + {})"},
        {Op::subtract, "({} - {})"},
        {Op::multiply, "({} * {})"},
        {Op::divide, "((double){} / {})"},
        {Op::negate, "(-{})"},
        {Op::cast, "{}"},
        {Op::floor_divide, "tr_host_div({}, {})"},
        {Op::quotient, "tr_host_div({}, {})"},
        {Op::modulo, "tr_host_mod({}, {})"},
        {Op::remainder, "tr_host_mod({}, {})"},
        {Op::minimum, "tr_host_min({}, {})"},
        {Op::maximum, "tr_host_max({}, {})"},
        {Op::power, "tr_host_pow({}, {})"},
        {Op::select, "({} ? {} : {})"},
        {Op::less, "({} < {})"},
        {Op::less_equal, "({} <= {})"},
        {Op::greater, "({} > {})"},
        {Op::greater_equal, "({} >= {})"},
        {Op::equal, "({} == {})"},
        {Op::not_equal, "({} != {})"},
        {Op::logical_and, "({} && {})"},
        {Op::logical_or, "({} || {})"},
        {Op::logical_not, "(!{})"},
        {Op::shift_left, "({} << {})"},
        {Op::shift_right, "({} >> {})"},
        {Op::bit_and, "({} & {})"},
        {Op::bit_or, "({} | {})"},
        {Op::bit_xor, "({} ^ {})"},
        {Op::bit_not, "(~{})"}};
    if (expr.null() || expr.is(Op::integer)) {
      return expr.null() ? "1" : fmt::format("{}L", expr->integer);
    }
    if (expr.is(Op::real)) {
      return fmt::format("{:#}", expr->number.real());
    }
    if (expr.is(Op::variable)) {
      return (expr->type.is_float() ? "" : "(long)") + name(expr->name);
    }
    const auto form = forms.find(expr->op);
    if (form == forms.end()) {
      throw Error(
          ErrorCode::unsupported,
          fmt::format("kernel '{}': a launcher cannot compute {}", program_.kernel.name(), expr),
          "pass the result as an integer argument");
    }
    std::array<std::string, 3> parts;
    std::ranges::transform(expr->operands, parts.begin(),
                           [&](const Expr& part) { return value(part); });
    return fmt::format(fmt::runtime(form->second), parts[0], parts[1], parts[2]);
  }

  void line(std::string_view text) { body_ += fmt::format("{:{}}{}\n", "", 2 * depth_, text); }
  void open(std::string_view head) {
    line(fmt::format("{} {{", head));
    ++depth_;
  }
  void close() {
    --depth_;
    line("}");
  }
  void attempt(std::string_view statement) { line(fmt::format("if (!tr_status) {}", statement)); }

  void require(const Expr& condition, std::string message) {
    line(fmt::format("if (!{}) return {};", value(condition), first_refusal + refusals_.size()));
    refusals_.push_back(std::move(message));
  }

  void check_sizes() {
    for (const lowered::Requirement& requirement : program_.requirements) {
      const auto is_passed = [&](Symbol size) {
        return program_.kernel.find_variable(size) != nullptr;
      };
      if (std::ranges::all_of(free_names(requirement.condition), is_passed)) {
        require(requirement.condition, requirement.message);
      }
    }
    for (const Expr& condition : program_.narrow_offsets) {
      require(condition, "the sizes need 64-bit offsets; export the kernel with wide offsets");
    }
  }

  void allocate(const lowered::Storage& storage) {
    const std::string bytes =
        fmt::format("tr_host_max({}, 1) * {}", value(storage.size), storage.type.bytes());
    attempt(fmt::format(fmt::runtime(host_.allocate), name(storage.name), bytes));
    if (const HostArray& contents = storage.initializer) {
      const std::string table = name(storage.name) + "_contents";
      line(fmt::format("static const char {}[] = {};", table,
                       c_string({reinterpret_cast<const char*>(contents.data()),
                                 static_cast<std::size_t>(contents.bytes())})));
      attempt(fmt::format(fmt::runtime(host_.upload), name(storage.name), bytes, table));
    }
  }

  void block(const lowered::Block& nodes) {
    for (const lowered::Node& node : nodes) {
      if (const auto* loop = std::get_if<lowered::For>(&node)) {
        open(fmt::format("for ({0} {1} = {2}; {1} < {3} && !tr_status; {1} += {4})",
                         plain_type(program_.offset_type), name(loop->iname), value(loop->begin),
                         value(loop->end), loop->step));
        block(loop->body);
      } else if (const auto* choice = std::get_if<lowered::If>(&node)) {
        open(fmt::format("if ({})", value(choice->condition)));
        block(choice->then_body);
        if (!choice->else_body.empty()) {
          close();
          open("else");
          block(choice->else_body);
        }
      } else {
        open("if (!tr_status)");
        start(std::get<lowered::Start>(node).index);
      }
      close();
    }
  }

  /// Whether the functions take their parameters one by one, and share out their groups themselves.
  [[nodiscard]] bool is_plain_c() const {
    return backend_ == Backend::cpu && !source_.entry_points.front().declaration.empty();
  }

  static bool is_by_address(const Parameter& parameter) {
    return parameter.kind == Parameter::Kind::value && plain_type(parameter.type).empty();
  }

  void start(std::size_t number) {
    const lowered::Launch& launch = program_.launches[number];
    const EntryPoint& entry = source_.entry_points[number];
    std::vector<std::string> arguments;
    for (const Parameter& parameter : launch.parameters) {
      const bool by_address = is_by_address(parameter);
      if (is_plain_c()) {
        const std::string read =
            by_address ? fmt::format("*(const tr_{}*)", mangled(parameter.type)) : "";
        arguments.push_back(read + name(parameter.name));
      } else {
        const bool is_pointer =
            by_address || (backend_ == Backend::cpu && parameter.kind != Parameter::Kind::value);
        arguments.push_back((is_pointer ? "(void*)" : "(void*)&") + name(parameter.name));
      }
    }
    if (is_plain_c()) {
      line(fmt::format("{}({});", entry.name, fmt::join(arguments, ", ")));
      return;
    }
    line(fmt::format("const long tr_groups[] = {{{}, {}, {}}};", value(launch.groups[0]),
                     value(launch.groups[1]), value(launch.groups[2])));
    open("if (tr_groups[0] > 0 && tr_groups[1] > 0 && tr_groups[2] > 0)");
    if (backend_ == Backend::opencl) {
      start_on_opencl(number, arguments);
    } else {
      arguments.emplace_back("0");
      line(fmt::format("void* tr_arguments[] = {{{}}};", fmt::join(arguments, ", ")));
      backend_ == Backend::cuda ? start_on_cuda(launch, entry) : start_on_cpu(launch, entry);
    }
    close();
  }

  void start_on_opencl(std::size_t number, const std::vector<std::string>& arguments) {
    const lowered::Launch& launch = program_.launches[number];
    line(fmt::format("cl_kernel tr_kernel = tr_program->kernels[{}];", number));
    line(fmt::format("const size_t tr_size[] = {{{}}};", fmt::join(launch.group_size, ", ")));
    line(
        "const size_t tr_items[] = {tr_size[0] * tr_groups[0], tr_size[1] * tr_groups[1], "
        "tr_size[2] * tr_groups[2]};");
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const Parameter& parameter = launch.parameters[k];
      const bool is_value = parameter.kind == Parameter::Kind::value;
      attempt(fmt::format("tr_status = clSetKernelArg(tr_kernel, {}, {}, {});", k,
                          is_value ? std::to_string(parameter.type.bytes()) : "sizeof(cl_mem)",
                          arguments[k]));
    }
    attempt(
        "tr_status = clEnqueueNDRangeKernel(tr_queue, tr_kernel, 3, 0, tr_items, tr_size, 0, 0, "
        "0);");
  }

  void start_on_cpu(const lowered::Launch& launch, const EntryPoint& entry) {
    attempt(
        fmt::format("tr_status = tr_host_run({}, tr_arguments, tr_groups[0] * tr_groups[1] * "
                    "tr_groups[2], {}, {});",
                    entry.name, value(launch.work), entry.scratch_bytes));
  }

  void start_on_cuda(const lowered::Launch& launch, const EntryPoint& entry) {
    if (entry.scratch_bytes > 0) {
      attempt(
          fmt::format("tr_status = cudaFuncSetAttribute((const void*){}, "
                      "cudaFuncAttributeMaxDynamicSharedMemorySize, {});",
                      entry.name, entry.scratch_bytes));
    }
    attempt(
        fmt::format("tr_status = cudaLaunchKernel((const void*){}, dim3(tr_groups[0], "
                    "tr_groups[1], tr_groups[2]), "
                    "dim3({}), tr_arguments, {}, (cudaStream_t)tr_stream);",
                    entry.name, fmt::join(launch.group_size, ", "), entry.scratch_bytes));
  }

  [[nodiscard]] std::string type_of(const Variable& argument) const {
    const std::string plain = plain_type(argument.dtype);
    if (argument.kind == VariableKind::value) {
      return plain.empty() ? "const void*" : plain;
    }
    if (backend_ == Backend::opencl ||
        (backend_ == Backend::cuda && argument.kind == VariableKind::image)) {
      return backend_ == Backend::opencl ? "cl_mem" : "unsigned long long";
    }
    return fmt::format("{}{}*", program_.kernel.is_written(argument.name) ? "" : "const ",
                       plain.empty() ? "void" : plain);
  }

  [[nodiscard]] std::string parameters(const std::vector<std::string>& names,
                                       std::string_view prefix) const {
    std::string text = fmt::format(fmt::runtime(host_.leading_parameters), function_, prefix);
    for (std::size_t k = 0; k < names.size(); ++k) {
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", type_of(*arguments_[k]), names[k]);
    }
    return text.empty() ? "void" : text;
  }

  std::string definitions() {
    std::vector<std::string> names;
    std::ranges::transform(arguments_, std::back_inserter(names),
                           [&](const Variable* one) { return name(one->name); });
    std::string text = fmt::format("#include <stdbool.h>\n#include <stdint.h>\n{}\n{}\n",
                                   host_.includes, arithmetic);
    if (backend_ == Backend::cpu && !is_plain_c()) {
      text += run_groups;
    }
    if (backend_ == Backend::opencl) {
      std::vector<std::string> kernels;
      std::ranges::transform(source_.entry_points, std::back_inserter(kernels), c_string,
                             &EntryPoint::name);
      text += fmt::format(opencl_program, function_, kernels.size(), fmt::join(kernels, ", "),
                          c_string(source_.text),
                          c_string(fmt::to_string(fmt::join(source_.compiler_flags, " "))));
    }
    const std::string_view linkage = backend_ == Backend::cuda ? "extern \"C\" " : "";
    text += fmt::format("{}int {}({}) {{\n  int tr_status = 0;\n{}  return tr_status;\n}}\n\n",
                        linkage, function_, parameters(names, "tr_"), body_);
    text += fmt::format("{}const char* {}_error(int tr_status) {{\n", linkage, function_);
    for (std::size_t k = 0; k < refusals_.size(); ++k) {
      text += fmt::format("  if (tr_status == {}) return {};\n", first_refusal + k,
                          c_string(refusals_[k]));
    }
    return text +
           fmt::format("  return tr_status ? {} : \"no error\";\n}}\n", host_.driver_message);
  }

  [[nodiscard]] std::string declarations() const {
    Symbols symbols;
    std::ranges::transform(arguments_, std::back_inserter(symbols), &Variable::name);
    const std::vector<std::string> names = safe_names(symbols, {"program", "queue", "stream"});
    std::string shapes;
    for (std::size_t k = 0; k < names.size(); ++k) {
      shapes += describe(*arguments_[k], names[k]);
    }
    return fmt::format(
        header, function_, host_.header_includes,
        backend_ == Backend::opencl ? fmt::format(opencl_declarations, function_) : "", shapes,
        host_.remarks, parameters(names, ""));
  }

  /// A line of the header's comment, for an argument whose C type does not say it all.
  static std::string describe(const Variable& argument, const std::string& name) {
    if (argument.kind == VariableKind::value && !plain_type(argument.dtype).empty()) {
      return {};
    }
    const auto listed = [](const Exprs& entries) {
      std::string text;
      for (const Expr& entry : entries) {
        text += (text.empty() ? "" : ", ") + (entry.null() ? "any" : to_string(entry));
      }
      return text;
    };
    Exprs extents;
    std::ranges::transform(argument.axes, std::back_inserter(extents), &Axis::extent);
    std::string text = extents.empty() ? fmt::format("one {}", argument.dtype)
                                       : fmt::format("{}, shape ({}), strides ({})", argument.dtype,
                                                     listed(extents), listed(strides_of(argument)));
    for (auto end = text.find("*/"); end != std::string::npos; end = text.find("*/")) {
      text.insert(end + 1, " ");
    }
    return fmt::format(" *   {}: {}\n", name, text);
  }

  const lowered::Program& program_;
  const Source& source_;
  Backend backend_;
  const Host& host_;
  const std::vector<const Variable*>& arguments_;
  std::string function_;
  std::unordered_map<Symbol, std::string> names_;
  std::vector<std::string> refusals_;
  std::string body_;
  int depth_ = 1;
};

}  // namespace

Launcher print_launcher(const lowered::Program& program, const Source& source) {
  return LauncherPrinter(program, source).print();
}

}  // namespace treadle::printing
