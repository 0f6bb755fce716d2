#include <algorithm>

#include "analysis/lifetimes.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/products.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

constexpr int most_stages = 16;

struct Arguments {
  Names arrays;
  int stages = 2;
  int bytes = 128;
};

Variable as_local_array(const Kernel& kernel, Symbol name) {
  Variable array = kernel.variable(name);
  if (array.is_argument() || array.axes.empty() || array.initializer ||
      !array.base_storage.empty() ||
      (array.address_space != AddressSpace::local &&
       array.address_space != AddressSpace::automatic)) {
    refuse(kernel, fmt::format("'{}' is not an array of its own in local memory", name),
           "make one with add_prefetch or precompute");
  }
  array.address_space = AddressSpace::local;
  return array;
}

/// Rules must be expanded.
void check_fill(Survey& survey, Symbol buffer) {
  const Kernel& kernel = survey.kernel();
  const auto writers = kernel.writers_of(buffer);
  if (writers.size() != 1 || writers[0]->atomic || writers[0]->targets.size() != 1) {
    refuse(kernel, fmt::format("'{}' must be filled by one plain statement", buffer));
  }
  const Statement& fill = *writers[0];
  for (const Symbol name : read_names(fill)) {
    if (kernel.is_written(name)) {
      refuse(
          kernel, fill,
          fmt::format("'{}' cannot be filled early, since the kernel writes '{}'", buffer, name));
    }
  }
  Symbols around = fill.within;
  for (const Statement* user : kernel.users_of(buffer)) {
    std::erase_if(around, [&](Symbol iname) {
      const Tag tag = kernel.loop(iname).tag;
      return tag.is_hardware() || tag.is_lane() ||
             (!contains(user->within, iname) && !contains(bound_inames(*user), iname));
    });
  }
  if (around.empty()) {
    refuse(kernel, fill,
           fmt::format("no sequential loop holds both the fill of '{}' and its uses", buffer));
  }
  for (const Symbols& confining : confining_loops(survey, buffer)) {
    if (!contains_all(confining, around)) {
      refuse(kernel, fill,
             fmt::format("'{}' may carry values between iterations of '{}'", buffer,
                         join(around, "', '")));
    }
  }
}

Kernel rotate(const Kernel& kernel, const Arguments& arguments) {
  if (arguments.stages < 2 || arguments.stages > most_stages) {
    refuse(kernel,
           fmt::format("there must be 2 to {} stages, not {}", most_stages, arguments.stages));
  }
  const Kernel expanded = kernel.rules().empty() ? kernel : expand_subst(kernel);
  Survey survey(expanded);
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.arrays) {
    Variable buffer = as_local_array(kernel, name);
    check_fill(survey, name);
    buffer.stages = arguments.stages;
    editor.set(std::move(buffer));
    Statement fill = *kernel.writers_of(name).front();
    fill.asynchronous = true;
    editor.set(std::move(fill));
  }
  return editor.finish();
}

Kernel permute(const Kernel& kernel, const Arguments& arguments) {
  if (arguments.bytes != 32 && arguments.bytes != 64 && arguments.bytes != 128) {
    refuse(kernel, fmt::format("a swizzle spans 32, 64 or 128 bytes, not {}", arguments.bytes));
  }
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.arrays) {
    Variable array = as_local_array(kernel, name);
    array.swizzle_bytes = arguments.bytes;
    editor.set(std::move(array));
  }
  return editor.finish();
}

const Definition<Arguments> rotate_definition{
    "multi_buffer",
    Role::schedule,
    "Fetches later tiles into copies of a local array while the present one is used.",
    rotate,
    {{"buffers", &Arguments::arrays, Need::required}, {"stages", &Arguments::stages}}};

const Definition<Arguments> swizzle_definition{
    "swizzle",
    Role::schedule,
    "Spreads the columns of local arrays over the banks.",
    permute,
    {{"arrays", &Arguments::arrays, Need::required}, {"bytes", &Arguments::bytes}}};

}  // namespace

Kernel multi_buffer(const Kernel& kernel, const Names& buffers, int stages) {
  return rotate_definition(kernel, {.arrays = buffers, .stages = stages});
}

Kernel swizzle(const Kernel& kernel, const Names& arrays, int bytes) {
  return swizzle_definition(kernel, {.arrays = arrays, .bytes = bytes});
}

}  // namespace treadle
