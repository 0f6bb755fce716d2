#include "transform/reach_callees.hpp"

#include <exception>
#include <memory>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// Whether the callee took the step. Where the caller has taken it, the names may be the same by
/// chance, so a callee that refuses it, or whose arguments it would change, stays as it is.
bool apply_to(std::shared_ptr<const Kernel>& callee, const Step& step, bool caller_took_it) {
  try {
    const Kernel changed = apply_step(*callee, step);
    if (caller_took_it && changed.arguments() != callee->arguments()) {
      return false;
    }
    callee = std::make_shared<const Kernel>(changed);
    return true;
  } catch (const Error& error) {
    if (!caller_took_it && error.code() != ErrorCode::unknown_name) {
      throw;
    }
    return false;
  }
}

}  // namespace

Kernel apply_with_callees(const Kernel& kernel, const Step& step, Role role,
                          const std::function<Kernel()>& on_caller) {
  Kernel caller = kernel;
  std::exception_ptr unknown;
  try {
    caller = on_caller();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unknown_name) {
      throw;
    }
    unknown = std::current_exception();
  }
  if (!unknown && role == Role::meaning) {
    return caller;
  }
  KernelEditor editor(caller);
  bool is_taken = !unknown;
  for (std::shared_ptr<const Kernel>& callee : editor.settings().callees) {
    is_taken = apply_to(callee, step, !unknown) || is_taken;
  }
  if (!is_taken) {
    std::rethrow_exception(unknown);
  }
  return editor.finish();
}

}  // namespace treadle
