#include "runtime/executor/plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>

#include "runtime/build.hpp"
#include "support/format.hpp"
#include "support/overloaded.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace {

/// Operations past which a call on `cpu` lets other threads of the caller run.
constexpr double long_work = 1e5;
constexpr std::int64_t narrow_limit = std::numeric_limits<std::int32_t>::max();

Layout in_bytes(DType dtype, const Shape& shape, Shape strides) {
  for (std::int64_t& stride : strides) {
    if (__builtin_mul_overflow(stride, dtype.bytes(), &stride)) {
      throw Error(ErrorCode::out_of_memory, "an array of these sizes cannot be addressed");
    }
  }
  return {dtype, shape, std::move(strides)};
}

bool has_declared_strides(const CallArgument& argument) {
  const Shape& shape = argument.layout.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && argument.layout.strides[axis] != argument.declared_strides[axis]) {
      return std::ranges::count(shape, 0) > 0;
    }
  }
  return true;
}

/// Whether the kernel computes with the array's offsets, which ties it to the declared layout.
bool uses_offsets(const Kernel& kernel, Symbol array) {
  bool found = false;
  for (const Statement* user : kernel.users_of(array)) {
    for_each_expression(*user, [&](const Expr& expr) {
      found = found || any_node(expr, [&](const Expr& node) {
                return (node.is(Op::flat) && node->name == array) ||
                       (is_indexof(node) && node.operand(0)->name == array);
              });
    });
  }
  return found;
}

bool overlaps_itself(const ArrayLayout& layout) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1) {
      axes.emplace_back(std::abs(layout.strides[axis]), layout.shape[axis]);
    }
  }
  std::ranges::sort(axes);
  std::int64_t span = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride < span) {
      return true;
    }
    span += stride * (extent - 1);
  }
  return false;
}

struct ZeroedOutputs {
  std::mutex mutex;
  std::unordered_map<Symbol, bool> known;
};

/// Whether some of an output's first values may survive the call.
bool must_be_zeroed(const Kernel& kernel, Symbol array) {
  auto& cache = kernel.attachment<ZeroedOutputs>();
  const std::scoped_lock lock(cache.mutex);
  if (!cache.known.contains(array)) {
    cache.known[array] = needs_initial_values(kernel, array);
  }
  return cache.known[array];
}

class Planner {
 public:
  Planner(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments)
      : kernel_(kernel),
        queue_(queue),
        arguments_(arguments),
        call_(match_call(kernel, describe(kernel, arguments))) {
    plan_.passes_offsets = queue.device().offset_alignment > 1;
    for (const CallArgument& argument : call_.arguments) {
      if (argument.is_array) {
        place(argument);
      }
    }
  }

  [[nodiscard]] schedule::Problem problem() const {
    return schedule::make_problem(placed_kernel(call_, request_.placements), queue_.target(),
                                  schedule::size_classes(call_));
  }

  Plan run(bool auto_schedule) {
    request_.auto_schedule = auto_schedule;
    // PoCL 3.1 and 7.1 lose or repeat stores around barriers, and abort on some nests of them.
    request_.lowering.without_barriers = is_pocl(queue_.device());
    if (!plan_.demands.empty()) {
      return std::move(plan_);
    }
    choose_variant();
    plan_.variant->load(queue_);
    plan_.sizes = call_.sizes;
    for (const CallArgument& argument : call_.arguments) {
      add_argument(argument);
    }
    add_temporaries();
    for (const lowered::Launch& launch : program().launches) {
      add_launch(launch);
    }
    return std::move(plan_);
  }

 private:
  [[nodiscard]] const lowered::Program& program() const { return plan_.variant->program(); }

  [[noreturn]] void refuse(Symbol name, std::string_view problem, std::string help) const {
    throw Error(ErrorCode::argument_value,
                fmt::format("kernel '{}': argument '{}' {}", call_.kernel.name(), name, problem),
                std::move(help));
  }

  Expr add_size(const std::string& wanted, std::int64_t value) {
    const Symbol name = KernelEditor(call_.kernel).fresh_name(wanted);
    call_.sizes[name] = value;
    return variable(name);
  }

  void demand_copy(const CallArgument& argument, std::int64_t alignment) {
    plan_.demands.push_back(
        {static_cast<std::size_t>(argument.given), alignment,
         in_bytes(argument.layout.dtype, argument.layout.shape, argument.declared_strides)});
  }

  void place(const CallArgument& argument) {
    const Variable& declared = call_.kernel.variable(argument.name);
    for (std::size_t axis = 0; axis < argument.layout.shape.size(); ++axis) {
      if (declared.axes[axis].extent.null()) {
        call_.sizes[lowered::extent_parameter(argument.name, axis)] = argument.layout.shape[axis];
        request_.lowering.wide_offsets |= argument.layout.shape[axis] > narrow_limit;
      }
    }
    const Array* array =
        argument.given < 0
            ? nullptr
            : std::get_if<Array>(&arguments_[static_cast<std::size_t>(argument.given)].value);
    Placement placement{argument.name};
    if (array != nullptr && !place_given(argument, *array, placement)) {
      demand_copy(argument, 0);
    }
    const std::int64_t stated = declared.offset.null() ? 0 : call_.evaluate(declared.offset);
    if (stated != 0 && array != nullptr && stated * array->dtype().bytes() != array->offset()) {
      skip_offset(argument, stated, placement);
    }
    if (!placement.strides.empty() || !placement.offset.null() || !declared.offset.null() ||
        declared.any_offset) {
      request_.placements.push_back(std::move(placement));
    }
  }

  /// A view that starts at the declared offset is the array itself. Any other array is the memory
  /// that the offset counts from, so less of it is left for the subscripts.
  void skip_offset(const CallArgument& argument, std::int64_t stated, Placement& placement) {
    if (stated < 0 || argument.declared_strides != Shape{1} || !placement.strides.empty()) {
      refuse(argument.name, fmt::format("does not start at its declared offset of {}", stated),
             "pass a view that starts there, and leave the offset out");
    }
    const std::int64_t start = placement.offset.null() ? 0 : call_.sizes.at(placement.offset->name);
    placement.offset = add_size(argument.name.str() + "_start", start + stated);
    placement.extent = add_size(argument.name.str() + "_rest", argument.layout.shape[0] - stated);
  }

  /// Returns false if the array cannot be used where it lies.
  bool place_given(const CallArgument& argument, const Array& array, Placement& placement) {
    const ArrayLayout& layout = argument.layout;
    const std::int64_t bytes = layout.dtype.bytes();
    if (!has_declared_strides(argument)) {
      if (argument.is_written && overlaps_itself(layout)) {
        refuse(argument.name, "is written, but its strides give several elements one place",
               "pass a copy");
      }
      if (uses_offsets(call_.kernel, argument.name)) {
        return false;
      }
      for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
        const std::int64_t stride = layout.shape[axis] > 1 ? layout.strides[axis] : 0;
        // To the checks, a literal 0 in a written array would be a race along that axis.
        placement.strides.push_back(
            (stride == 0 && !argument.is_written) || stride == 1
                ? Expr(stride)
                : add_size(fmt::format("{}_step_{}", argument.name, axis), stride));
      }
    }
    std::int64_t reach = array.layout().range().last - array.layout().range().first;
    if (plan_.passes_offsets && array.offset() != 0) {
      placement.offset = add_size(argument.name.str() + "_start", array.offset() / bytes);
      reach = array.layout().range().last;
    }
    request_.lowering.wide_offsets |= reach / bytes > narrow_limit;
    return true;
  }

  [[nodiscard]] bool is_static(const Expr& expr) const {
    return std::ranges::all_of(free_names(expr),
                               [&](Symbol name) { return call_.sizes.contains(name); });
  }

  [[nodiscard]] bool fits_the_grid(const lowered::Launch& launch) const {
    for (std::size_t axis = 1; axis < launch.groups.size(); ++axis) {
      const Expr& groups = launch.groups[axis];
      if (!groups.null() && is_static(groups) &&
          call_.evaluate(groups) > queue_.device().max_groups[axis]) {
        return false;
      }
    }
    return true;
  }

  void choose_variant() {
    plan_.variant = variant_for(call_, request_, queue_.context());
    const bool is_narrow = std::ranges::all_of(
        program().narrow_offsets, [&](const Expr& fits) { return call_.evaluate(fits) != 0; });
    const bool fits = std::ranges::all_of(
        program().launches, [&](const lowered::Launch& launch) { return fits_the_grid(launch); });
    if (!is_narrow || !fits) {
      request_.lowering.wide_offsets |= !is_narrow;
      request_.lowering.flat_grid = !fits;
      plan_.variant = variant_for(call_, request_, queue_.context());
    }
    for (const lowered::Requirement& requirement : program().requirements) {
      if (call_.evaluate(requirement.condition) == 0) {
        std::vector<std::string> values;
        for (const Symbol name : free_names(requirement.condition)) {
          values.push_back(fmt::format("{} = {}", name, call_.sizes.at(name)));
        }
        throw Error(
            {.code = requirement.is_assumption ? ErrorCode::argument_value : ErrorCode::bounds,
             .message = fmt::format("kernel '{}': {}", call_.kernel.name(), requirement.message),
             .witness = fmt::format("with {}", fmt::join(values, ", ")),
             .help = fmt::format("the sizes must satisfy {}", requirement.condition)});
      }
    }
  }

  void add_argument(const CallArgument& argument) {
    const auto given = static_cast<std::size_t>(argument.given);
    Slot& slot = slots_[argument.name];
    if (!argument.is_array) {
      if (argument.given >= 0 && !call_.sizes.contains(argument.name)) {
        slot = {Slot::Kind::converted, plan_.conversions.size()};
        plan_.conversions.push_back({argument.name, given, argument.value.dtype()});
      } else {
        slot = add_constant(argument.value);
      }
      return;
    }
    Layout layout = in_bytes(argument.layout.dtype, argument.layout.shape, argument.layout.strides);
    if (argument.given >= 0) {
      slot = {Slot::Kind::given, given};
      if (!std::holds_alternative<Image>(arguments_[given].value)) {
        require_alignment(argument);
      } else if (argument.is_written) {
        slot.kind = Slot::Kind::written_image;
      }
    } else if (kernel_.variable(argument.name).kind == VariableKind::image) {
      refuse(argument.name, "is an image, which the call cannot make", "pass an Image or an array");
    } else if (argument.is_output) {
      slot = {Slot::Kind::output, made_outputs_++};
    } else if (argument.is_written || !argument.declared_strides.empty()) {
      slot = {Slot::Kind::temporary, plan_.temporaries.size()};
      plan_.temporaries.push_back({layout.range().last});
    }
    if (argument.is_output) {
      const auto& axes = kernel_.variable(argument.name).axes;
      plan_.outputs.push_back({argument.name, argument.given, std::move(layout),
                               argument.given < 0 && must_be_zeroed(call_.kernel, argument.name)});
      plan_.has_separate_outputs |= std::ranges::count(axes, Axis::Kind::separate, &Axis::kind) > 0;
    }
  }

  void require_alignment(const CallArgument& argument) {
    if (alignments_.empty()) {
      for (const lowered::Launch& launch : program().launches) {
        for (const lowered::Parameter& parameter : launch.parameters) {
          alignments_[parameter.name] = std::max(alignments_[parameter.name], parameter.alignment);
        }
      }
    }
    const std::int64_t alignment = alignments_[argument.name];
    // That of a scalar is seen to before the plan is looked up.
    if (alignment > least_alignment(argument.layout.dtype)) {
      demand_copy(argument, alignment);
    }
  }

  Slot add_constant(const Number& value) {
    plan_.constants.push_back(value);
    return {Slot::Kind::constant, plan_.constants.size() - 1};
  }

  void add_temporaries() {
    for (std::size_t k = 0; k < program().temporaries.size(); ++k) {
      const lowered::Storage& storage = program().temporaries[k];
      const std::int64_t size = storage.size.null() ? 1 : call_.evaluate(storage.size);
      slots_[storage.name] = {Slot::Kind::temporary, plan_.temporaries.size()};
      plan_.temporaries.push_back(
          {in_bytes(storage.type, {}, {std::max<std::int64_t>(size, 0)}).strides[0],
           plan_.variant->table(k), storage.read_only});
    }
  }

  Slot slot_for(const lowered::Parameter& parameter) {
    if (const auto size = call_.sizes.find(parameter.name); size != call_.sizes.end()) {
      return add_constant(Number(size->second).as(parameter.type));
    }
    const auto [entry, is_new] =
        slots_.try_emplace(parameter.name, Slot{Slot::Kind::host_loop, plan_.host_loops.size()});
    if (is_new) {
      plan_.host_loops.emplace_back(parameter.name, parameter.type);
    }
    return entry->second;
  }

  void add_launch(const lowered::Launch& launch) {
    PlannedLaunch planned;
    for (const lowered::Parameter& parameter : launch.parameters) {
      if (parameter.kind == lowered::Parameter::Kind::faults) {
        planned.can_fault = true;
      } else {
        planned.slots.push_back(slot_for(parameter));
      }
    }
    const auto varies = [&](const Expr& expr) { return !expr.null() && !is_static(expr); };
    planned.grid_varies = std::ranges::any_of(launch.groups, varies) || varies(launch.work);
    if (!planned.grid_varies) {
      planned.grid = grid_of(launch, [&](Symbol name) { return call_.sizes.at(name); });
    }
    auto work = static_cast<double>(planned.grid.work);
    for (const std::int64_t groups : planned.grid.groups) {
      work *= static_cast<double>(groups);
    }
    const bool repeats = std::ranges::any_of(program().host, [](const lowered::Node& node) {
      return !std::holds_alternative<lowered::Start>(node);
    });
    plan_.is_long |= repeats || (queue_.backend() == Backend::cpu && work > long_work);
    plan_.launches.push_back(std::move(planned));
  }

  const Kernel& kernel_;
  const CommandQueue& queue_;
  const Arguments& arguments_;
  Call call_;
  VariantRequest request_;
  Plan plan_;
  std::size_t made_outputs_ = 0;
  std::unordered_map<Symbol, Slot> slots_;
  std::unordered_map<Symbol, std::int64_t> alignments_;
};

ArrayLayout layout_of(const Kernel& kernel, Symbol name, const Image& image) {
  const Variable* declared = kernel.find_variable(name);
  if (declared == nullptr) {
    return {};
  }
  if (declared->kind != VariableKind::image) {
    throw Error(
        ErrorCode::argument_type,
        fmt::format("kernel '{}': argument '{}' is not declared as an image", kernel.name(), name),
        "pass an array, or declare it with ImageArg");
  }
  const bool fits = declared->dtype.known() && ImageFormat::of(declared->dtype) == image.format();
  Shape shape = image.shape();
  if (declared->axes.size() == 1 && shape.size() == 2 && shape[0] == 1) {
    shape.erase(shape.begin());
  }
  return {fits ? declared->dtype : image.format().dtype(), std::move(shape)};
}

}  // namespace

std::vector<GivenArgument> describe(const Kernel& kernel, const Arguments& arguments) {
  std::vector<GivenArgument> given;
  given.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    using Described = std::variant<Number, ArrayLayout>;
    const auto of_array = [](const Array& array) -> Described {
      Shape strides = array.strides();
      for (std::int64_t& stride : strides) {
        stride /= array.dtype().bytes();
      }
      return ArrayLayout{array.dtype(), array.shape(), std::move(strides)};
    };
    given.push_back(
        {argument.name,
         std::visit(Overloaded{[](const Number& number) -> Described { return number; }, of_array,
                               [&](const Image& image) -> Described {
                                 return layout_of(kernel, argument.name, image);
                               }},
                    argument.value)});
  }
  return given;
}

schedule::Problem problem_of(const Kernel& kernel, const CommandQueue& queue,
                             const Arguments& arguments) {
  return Planner(kernel, queue, arguments).problem();
}

Plan make_plan(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
               bool auto_schedule) {
  return Planner(kernel, queue, arguments).run(auto_schedule);
}

}  // namespace treadle::runtime
