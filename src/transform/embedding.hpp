#pragma once

#include "transform/editing.hpp"

namespace treadle {

/// Copies the loops, temporaries and statements of one kernel, which has no rules, into another
/// under names that are free there.
class Embedding {
 public:
  /// A name or an id is `prefix + name`, and a temporary's ends in `suffix`.
  Embedding(KernelEditor& editor, const Kernel& guest, const std::string& prefix,
            const std::string& suffix = {});

  [[nodiscard]] Symbol name(Symbol guest_name) const;

  /// Adds the loops and temporaries and returns the statements. `bind` is applied to every
  /// expression after the renaming, to replace the guest's arguments.
  [[nodiscard]] std::vector<Statement> copy(const ExprMap& bind);

 private:
  [[nodiscard]] Symbols names(Symbols guest_names) const;
  void copy_loops();

  KernelEditor& editor_;
  const Kernel& guest_;
  Symbols loops_;  ///< Present and retired, in the order of declaration.
  Renaming names_;
  Renaming ids_;
};

}  // namespace treadle
