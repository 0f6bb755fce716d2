#include "runtime/executor/variant.hpp"

#include <cstdio>
#include <iterator>
#include <map>
#include <utility>

#include "analysis/strides.hpp"
#include "schedule/strategy.hpp"
#include "support/format.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/transform/settings.hpp"

namespace treadle::runtime {
namespace {

struct Variants {
  std::mutex mutex;
  /// Under a request with its size classes, and under the request with the schedule it got.
  std::map<std::string, std::shared_ptr<Variant>> known;
};

std::string key_of(const VariantRequest& request, const Context& context) {
  std::string key = fmt::format("{} {} {}", context.id(), request.lowering.wide_offsets,
                                request.lowering.flat_grid);
  for (const Placement& placement : request.placements) {
    fmt::format_to(std::back_inserter(key), " {}[{}]{}{}", placement.array,
                   fmt::join(placement.strides, ","), placement.offset.null(),
                   placement.extent.null());
  }
  return key;
}

using FixedSizes = std::vector<std::pair<std::string, Expr>>;

/// The tiny sizes of a large call, such as the 3 of many points in space. As constants they turn
/// short loops into straight code and strided accesses into shuffles.
FixedSizes tiny_sizes(const Call& call, const Target& target) {
  const std::int64_t tiny = target.is_gpu ? 8 : 32;
  const double large = target.is_gpu ? 1 << 20 : 1 << 14;
  FixedSizes fixed;
  double volume = 1;
  for (const CallArgument& argument : call.arguments) {
    const auto size = call.sizes.find(argument.name);
    if (size != call.sizes.end() && !call.kernel.domains_using(argument.name).empty()) {
      volume *= static_cast<double>(size->second);
      if (size->second >= (target.is_gpu ? 2 : 1) && size->second <= tiny) {
        fixed.emplace_back(argument.name.str(), size->second);
      }
    }
  }
  return volume >= large ? fixed : FixedSizes{};
}

/// Those of the kernel's `stride_conditions` that the call meets. They let its rows run in
/// parallel.
Exprs conditions_met(const Call& call) {
  Exprs met = stride_conditions(call.kernel);
  std::erase_if(met, [&](const Expr& condition) {
    const auto is_known = [&](Symbol name) { return call.sizes.contains(name); };
    return !std::ranges::all_of(free_names(condition), is_known) || call.evaluate(condition) == 0;
  });
  return met;
}

std::string steps_text(const Kernel& kernel) {
  std::string text;
  for (const Step& step : kernel.steps()) {
    text += to_string(step);
  }
  return text;
}

}  // namespace

Variant::Variant(Kernel scheduled, const Kernel& specialised, const Target& target,
                 const LowerOptions& options)
    : kernel_(std::move(scheduled)),
      program_(lower(specialised, target, options)),
      source_(emit(program_)),
      faults_(std::make_shared<const std::vector<std::string>>(program_.faults)) {}

void Variant::load(const CommandQueue& queue) {
  std::call_once(loaded_, [&] {
    if (kernel_.options().write_code) {
      fmt::print("{}\n", source_.text);
      std::fflush(stdout);
    }
    if (!program_.launches.empty()) {
      functions_ = Module(queue.context(), source_).functions();
    }
    tables_.clear();
    for (const lowered::Storage& temporary : program_.temporaries) {
      const HostArray& values = temporary.initializer;
      tables_.push_back(values ? Buffer(queue.context(),
                                        {values.data(), static_cast<std::size_t>(values.bytes())})
                               : Buffer());
    }
  });
}

Kernel placed_kernel(const Call& call, const std::vector<Placement>& placements) {
  KernelEditor editor(call.kernel);
  const auto declare = [&](const Expr& size) {
    if (size.is(Op::variable)) {
      editor.set(Variable{.name = size->name, .kind = VariableKind::value, .dtype = int64});
    }
  };
  for (const Placement& placement : placements) {
    Variable array = call.kernel.variable(placement.array);
    array.any_offset = false;
    array.offset = placement.offset;
    declare(placement.offset);
    if (!placement.extent.null()) {
      array.axes[0].extent = placement.extent;
      declare(placement.extent);
    }
    for (std::size_t axis = 0; axis < placement.strides.size(); ++axis) {
      array.axes[axis].stride = placement.strides[axis];
      array.axes[axis].kind = Axis::Kind::strided;
      declare(placement.strides[axis]);
    }
    editor.set(std::move(array));
  }
  for (const Expr& condition : conditions_met(call)) {
    editor.settings().assumptions.push_back(condition);
  }
  return editor.finish();
}

std::shared_ptr<Variant> variant_for(const Call& call, const VariantRequest& request,
                                     const Context& context) {
  const FixedSizes fixed = tiny_sizes(call, context.target());
  std::string base = key_of(request, context);
  for (const auto& [name, value] : fixed) {
    fmt::format_to(std::back_inserter(base), " {}={}", name, value);
  }
  fmt::format_to(std::back_inserter(base), " {}", fmt::join(conditions_met(call), ","));
  const bool is_automatic = request.auto_schedule && !has_schedule(call.kernel);
  Sizes classes;
  std::string key = base;
  if (is_automatic) {
    classes = schedule::size_classes(call);
    key += " for";
    for (const auto& [name, size] : classes) {
      fmt::format_to(std::back_inserter(key), " {}", size);
    }
  }
  auto& variants = call.kernel.attachment<Variants>();
  const std::scoped_lock lock(variants.mutex);
  if (const auto found = variants.known.find(key); found != variants.known.end()) {
    return found->second;
  }
  std::shared_ptr<Variant> variant;
  const auto build = [&](const Kernel& scheduled) {
    const std::string scheduled_key = base + steps_text(scheduled);
    const auto found = variants.known.find(scheduled_key);
    variant = found != variants.known.end()
                  ? found->second
                  : std::make_shared<Variant>(
                        scheduled, fixed.empty() ? scheduled : fix_parameters(scheduled, fixed),
                        context.target(), request.lowering);
    variants.known[scheduled_key] = variant;
  };
  const Kernel placed = placed_kernel(call, request.placements);
  if (is_automatic) {
    schedule::choose(schedule::make_problem(placed, context.target(), classes), build);
  }
  if (!variant) {
    build(placed);
  }
  return variants.known[key] = variant;
}

}  // namespace treadle::runtime
