#include "transform/reach_callees.hpp"

#include <algorithm>
#include <exception>
#include <memory>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// Whether the callee has a loop on a hardware axis that one of its calls is on already.
bool takes_an_axis_twice(const Kernel& caller, const Kernel& callee) {
  return std::ranges::any_of(caller.users_of(callee.name()), [&](const Statement* call) {
    return std::ranges::any_of(call->within, [&](Symbol iname) {
      const Tag tag = caller.loop(iname).tag;
      return tag.is_hardware() && std::ranges::count(callee.loops(), tag, &Loop::tag) > 0;
    });
  });
}

/// Whether the callee took the step. Where the caller has taken it, the names may be the same by
/// chance, so the callee stays as it is unless the step fits it and its calls.
bool apply_to(std::shared_ptr<const Kernel>& callee, const Step& step, const Kernel& caller,
              bool caller_took_it) {
  try {
    const Kernel changed = apply_step(*callee, step);
    if (caller_took_it &&
        (changed.arguments() != callee->arguments() || takes_an_axis_twice(caller, changed))) {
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
    is_taken = apply_to(callee, step, caller, !unknown) || is_taken;
  }
  if (!is_taken) {
    std::rethrow_exception(unknown);
  }
  return editor.finish();
}

}  // namespace treadle
