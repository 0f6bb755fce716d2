#include <algorithm>

#include "emit/dialects.hpp"
#include "emit/parts.hpp"
#include "lower/gpu/passes.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

using lowered::Parameter;

/// OpenCL C 1.2. A bool is a `uchar`, since no argument may be a `bool`.
class OpenClDialect final : public Printer {
 public:
  using Printer::Printer;

 private:
  std::int64_t function(const lowered::Launch& launch, const std::string& function_name) override {
    tables();
    std::vector<std::string> parameters;
    parameters.reserve(launch.parameters.size());
    for (const Parameter& parameter : launch.parameters) {
      parameters.push_back(parameter_declaration(parameter));
    }
    const std::string size = options().any_group_size
                                 ? ""
                                 : fmt::format("__attribute__((reqd_work_group_size({}))) ",
                                               fmt::join(launch.group_size, ", "));
    open(fmt::format("__kernel void {}{}({})", size, function_name, fmt::join(parameters, ", ")));
    for (const lowered::Storage& storage : launch.storage) {
      if (!storage.initializer) {
        line(fmt::format("__local {};", declaration(storage)));
      }
    }
    body(launch.body);
    close();
    return 0;
  }

  std::string parameter_declaration(const Parameter& parameter) {
    if (parameter.kind == Parameter::Kind::image) {
      if (parameter.is_written && parameter.image_rank == 3) {
        enable("cl_khr_3d_image_writes");
      }
      return fmt::format("__{}_only image{}d_t {}", parameter.is_written ? "write" : "read",
                         std::max(parameter.image_rank, 2), name(parameter.name));
    }
    if (parameter.is_constant) {
      return fmt::format("__constant {}* __restrict__ {}", type_name(parameter.type),
                         name(parameter.name));
    }
    return declaration(parameter);
  }

  void enable(const std::string& extension) {
    define(extension,
           [&] { return fmt::format("#pragma OPENCL EXTENSION {} : enable", extension); });
  }

  void barrier(const lowered::Barrier& node) override {
    line(node.fences_global_memory ? "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
                                   : "barrier(CLK_LOCAL_MEM_FENCE);");
  }

  // OpenCL's `prefetch` must stay inside its array, and drivers ignore it.
  void prefetch(const lowered::Prefetch& /*node*/) override {}

  std::string native_atomic(Op op, DType type, const std::string& address,
                            const std::string& operand) override {
    if (!type.is_integer() || type.bytes() < 4 || (type.bytes() == 8 && op != Op::add)) {
      return {};
    }
    const std::string_view operation = name_of(op);
    return fmt::format("{}_{}({}, {})", atomic_prefix(type),
                       operation.substr(operation.starts_with("bit_") ? 4 : 0, 3), address,
                       operand);
  }

  std::string compare_and_swap(DType word, const std::string& address, const std::string& expected,
                               const std::string& desired) override {
    return fmt::format("{}_cmpxchg({}, {}, {})", atomic_prefix(word), address, expected, desired);
  }

  std::string_view atomic_prefix(DType type) {
    if (type.bytes() == 4) {
      return "atomic";
    }
    enable("cl_khr_int64_base_atomics");
    return "atom";
  }

  static std::string_view image_suffix(DType pixel) {
    const DType channels = channels_of(pixel);
    return channels.is_float() ? "f" : channels.is_signed() ? "i" : "ui";
  }

  std::string position(const Expr& element) {
    Exprs coordinates = coordinates_of(element);
    if (coordinates.size() == 3) {
      coordinates.emplace_back(0);
    }
    return call(fmt::format("(int{})", coordinates.size()), coordinates).text;
  }

  Code read_image(const Expr& element) override {
    define("sampler", [] {
      return "__constant sampler_t tr_sampler =\n"
             "    CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;";
    });
    const std::string image = name(element->name);
    return from_channels(*this,
                         {fmt::format("read_image{}({}, tr_sampler, {})",
                                      image_suffix(element->type), image, position(element))},
                         element->type);
  }

  void write_image(const lowered::Assign& node) override {
    const std::string image = name(node.target->name);
    const std::string where = position(node.target);
    line(fmt::format("write_image{}({}, {}, {});", image_suffix(node.target->type), image, where,
                     to_channels(*this, node.value).text));
  }

  Code hardware_id(Op op, int axis) override {
    const char* kind = op == Op::local_id ? "local" : options().any_group_size ? "global" : "group";
    return c_cast(type_name(program().offset_type), {fmt::format("get_{}_id({})", kind, axis)});
  }

  Code intrinsic(const Expr& expr) override {
    return is_memory_intrinsic(expr) ? memory_intrinsic(*this, expr) : Printer::intrinsic(expr);
  }

  bool has_vector_operator(Op op, DType type) override { return is_lane_wise_in_c(op, type); }

  Code lane(Code vector, DType /*type*/, int index) override {
    return {fmt::format("{}.s{:x}", enclosed(std::move(vector), Precedence::postfix), index)};
  }

  Code reinterpret(Code value, DType /*from*/, DType to) override {
    return {fmt::format("as_{}({})", type_name(to), value.text)};
  }

  Code convert_half(Code value, DType from, DType to) override {
    const std::string function = helper(
        fmt::format("{}_from_{}", to, from), to, type_name(from) + " a",
        to == float16 ? "ushort bits;\nvstore_half_rte(a, 0, (__private half*)&bits);\nreturn bits;"
                      : "return vload_half(0, (const __private half*)&a);");
    return {fmt::format("{}({})", function, value.text)};
  }

  std::string builtin(std::string_view function, DType type) override {
    if (function == "jn" || function == "yn") {
      throw Error(ErrorCode::unsupported, "OpenCL has no Bessel functions",
                  "run the kernel on cpu or cuda, or supply the source with register_function");
    }
    if (type.is_float()) {
      return is_c_math(function) || function == "rsqrt" ? std::string(function) : "";
    }
    if (function == "count_ones") {
      return "popcount";
    }
    if (function == "leading_zeros") {
      return "clz";
    }
    if (function == "high_product") {
      return "mul_hi";
    }
    return function == "printf" ? "printf" : "";
  }

  std::string type_name(DType type) override {
    if (type == float64) {
      if (!program().target.has_float64) {
        throw Error(ErrorCode::unsupported,
                    fmt::format("kernel '{}' needs float64, which the device lacks",
                                program().kernel.name()),
                    "use float32 throughout, with literals such as 0.1f");
      }
      enable("cl_khr_fp64");
    }
    const std::string spelling = Printer::type_name(type == boolean ? uint8 : type);
    if (spelling.starts_with("unsigned")) {
      return spelling == "unsigned" ? "uint" : "u" + spelling.substr(spelling.find(' ') + 1);
    }
    return type == int8 ? "char" : spelling;
  }

  std::string vector_type(DType type) override {
    return fmt::format("{}{}", type_name(type.element()), type.lanes);
  }

  std::string_view space_qualifier(AddressSpace space) override {
    return space == AddressSpace::global  ? "__global "
           : space == AddressSpace::local ? "__local "
                                          : "";
  }

  std::string_view helper_qualifier() override { return "static inline"; }
  std::string_view table_qualifier() override { return "__constant"; }
};

}  // namespace

Source emit_opencl(const lowered::Program& program, const EmitOptions& options) {
  lowered::Program optimized = program;
  gpu::optimize(optimized);
  return OpenClDialect(optimized, options).print();
}

}  // namespace treadle::printing
