#include "treadle/runtime/module.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/driver.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

void check_grid(const runtime::Entry& entry, const Grid& grid) {
  const Device& device = entry.context.driver()->device;
  std::int64_t items = 1;
  bool group_fits = true;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t size = grid.group_size[axis];
    group_fits = group_fits && size >= 1 && size <= device.max_work_item_sizes[axis] &&
                 !__builtin_mul_overflow(items, size, &items);
    const bool counts_items = grid.any_group_size && device.backend() == Backend::opencl;
    if (grid.groups[axis] > device.max_groups[axis] && !counts_items) {
      throw Error(
          ErrorCode::limit,
          fmt::format("kernel '{}': {} groups along axis {} are more than the {} of '{}'",
                      entry.name, grid.groups[axis], axis, device.max_groups[axis], device.id),
          "use larger groups, or put the longest loop on axis 0");
    }
  }
  if (!group_fits || items > entry.resources.max_group_size) {
    throw Error(
        ErrorCode::limit,
        fmt::format("kernel '{}': a work group of size {} is too large or empty; on '{}' "
                    "it may have {} work items, within {}",
                    entry.name, fmt::join(grid.group_size, " x "), device.id,
                    entry.resources.max_group_size, fmt::join(device.max_work_item_sizes, " x ")),
        "use a smaller group");
  }
}

template <class Resource>
void claim(const CommandQueue& queue, Resource& resource, const runtime::Entry& entry,
           std::size_t position) {
  runtime::Stream& stream = *queue.stream();
  if (resource.context != stream.context) {
    runtime::expect_same_context(queue, resource.context,
                                 fmt::format("argument {} of '{}'", position + 1, entry.name));
  }
  stream.claim(resource.user);
}

void claim_arguments(const CommandQueue& queue, const runtime::Entry& entry,
                     std::span<const LaunchArgument> arguments) {
  using Kind = LaunchArgument::Kind;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    const LaunchArgument& argument = arguments[k];
    if (argument.kind == Kind::memory) {
      if (const auto& memory = static_cast<const Buffer*>(argument.data)->memory()) {
        claim(queue, *memory, entry, k);
      }
    } else if (argument.kind == Kind::image || argument.kind == Kind::written_image) {
      claim(queue, *static_cast<const Image*>(argument.data)->texture(), entry, k);
    }
  }
}

std::shared_ptr<runtime::Entry> find_entry(runtime::Binary& binary, const std::string& name,
                                           std::int64_t scratch_bytes) {
  auto entry = binary.find(name, scratch_bytes);
  if (!entry) {
    const auto names = binary.names();
    throw Error(ErrorCode::unknown_name, fmt::format("the program has no kernel '{}'", name),
                names.empty() ? std::string() : suggest(name, names));
  }
  return entry;
}

}  // namespace

Event Function::launch(const CommandQueue& queue, const Grid& grid,
                       std::span<const LaunchArgument> arguments,
                       const FaultMessages& faults) const {
  return {queue.stream(), enqueue(queue, grid, arguments, faults)};
}

runtime::MarkerPointer Function::enqueue(const CommandQueue& queue, const Grid& grid,
                                         std::span<const LaunchArgument> arguments,
                                         const FaultMessages& faults) const {
  runtime::Stream& stream = *queue.stream();
  if (entry_->context != stream.context) {
    runtime::expect_same_context(queue, entry_->context, fmt::format("kernel '{}'", name()));
  }
  if (std::ranges::min(grid.groups) <= 0) {
    return stream.mark();
  }
  check_grid(*entry_, grid);
  claim_arguments(queue, *entry_, arguments);
  const int slot = faults ? stream.fault_slot(faults) : runtime::Stream::no_faults;
  auto marker = stream.launch(*entry_, grid, arguments, slot);
  if (faults) {
    stream.watch(slot);
    if (stream.is_borrowed) {
      stream.finish();
    }
  }
  return marker;
}

const std::string& Function::name() const { return entry_->name; }

const Function::Resources& Function::resources() const { return entry_->resources; }

Module::Module(const Context& context, const Source& source)
    : binary_(context.driver()->build(source)) {
  std::map<std::pair<std::string_view, std::int64_t>, std::shared_ptr<runtime::Entry>> found;
  for (const EntryPoint& point : source.entry_points) {
    auto& entry = found[{point.name, point.scratch_bytes}];
    if (!entry) {
      entry = find_entry(*binary_, point.name, point.scratch_bytes);
      entry->tensor_maps = point.tensor_maps;
    }
    functions_.emplace_back(entry);
  }
}

const Context& Module::context() const { return binary_->context; }

Function Module::function(const std::string& name) const {
  const auto listed = std::ranges::find(functions_, name, &Function::name);
  return listed != functions_.end() ? *listed : Function(find_entry(*binary_, name, 0));
}

std::vector<std::string> Module::names() const { return binary_->names(); }

const std::string& Module::log() const { return binary_->log; }

}  // namespace treadle
