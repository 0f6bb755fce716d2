#include "analysis/call_types.hpp"

#include <mutex>
#include <utility>

#include "treadle/analysis/call.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct TypedKernels {
  std::mutex mutex;
  std::vector<std::pair<std::vector<GivenType>, Kernel>> entries;
};

Kernel make_typed(const Kernel& declared, const std::vector<GivenType>& types) {
  const std::vector<ArgumentUse>& uses = argument_uses(declared);
  KernelEditor editor(expand_subst(declared));
  for (std::size_t k = 0; k < types.size(); ++k) {
    Variable argument = *declared.arguments()[k];
    if (types[k].dtype.known()) {
      argument.dtype = types[k].dtype;
      argument.is_weak |= types[k].is_weak;
    } else if (!argument.dtype.known() && !uses[k].is_used) {
      argument.dtype = argument.kind == VariableKind::value ? int32 : float64;
    }
    if (types[k].widens_loops) {
      editor.settings().index_dtype = int64;
    }
    editor.set(std::move(argument));
  }
  return KernelEditor(infer_types(editor.finish())).finish();
}

}  // namespace

Kernel typed_for_call(const Kernel& kernel, const std::vector<GivenType>& types) {
  auto& cache = kernel.attachment<TypedKernels>();
  const std::scoped_lock lock(cache.mutex);
  for (const auto& [known, typed] : cache.entries) {
    if (known == types) {
      return typed;
    }
  }
  return cache.entries.emplace_back(types, make_typed(kernel, types)).second;
}

}  // namespace treadle
