#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "parse/lexer.hpp"
#include "treadle/parse/builder.hpp"

namespace treadle {

/// A kernel as it was stated, before inference.
struct Outline {
  struct Entry : Draft {
    Symbols blocks{};  ///< The loops of the `for` blocks around it, outermost first.
  };
  KernelOptions options{};
  std::vector<Domain> domains{};
  Symbols listed_sizes{};  ///< From `[n] ->`: arguments even if nothing names them.
  Exprs assumptions{};
  std::vector<Variable> variables{};
  std::vector<Rule> rules{};
  std::vector<Entry> entries{};

  // What a kernel file may state of a kernel that was transformed before it was stored.
  struct LoopRecord : Loop {
    bool is_retired = false;
    Symbols parts{};
  };
  std::vector<LoopRecord> loops{};  ///< If there are any, domains are taken as they are.
  std::vector<Loop> slabs{};        ///< Loops that differ from plain ones only in their slabs.
  std::vector<Nesting> nestings{};
  std::vector<std::shared_ptr<const Kernel>> callees{};
};

/// Fills an Outline, and keeps track of the open blocks. See KernelBuilder.
class Outliner {
 public:
  Outline outline;

  void add_domain(std::string_view text);
  void declare(Variable variable);
  void add(Draft draft);
  void add_text(std::string_view text, std::optional<int> first_line = {});
  void begin_for(const Symbols& inames, int line = 0);
  void begin_if(Expr condition, int line = 0);
  /// `elif`, or `else` if `condition` is null.
  void begin_branch(Expr condition, int line = 0);
  void begin_with(const Draft& attributes, int line = 0);
  void end(int line = 0);
  /// Throws Error if a block is open.
  void expect_closed() const;

 private:
  struct Block {
    std::string opening;
    int line = 0;
    Outline::Entry inherited{};  ///< What this block and those around it give each statement.
    Exprs conditions{};          ///< Of an `if` and its `elif`s.
    bool takes_branch = false;
    std::size_t first_entry = 0;
  };
  Block& open(std::string opening, int line);
  void check_conditions_stay(const Block& block) const;
  std::vector<Block> blocks_;
  int next_line_ = 1;
};

/// Reads statements, blocks and rules up to the end of the text.
void read_statements(Lexer& lexer, Outliner& outliner);

/// An outline of `kernel` as it is now, in which nothing is left to infer.
[[nodiscard]] Outline outline_of(const Kernel& kernel);

/// The kernel that `outline` states. See `KernelBuilder::build`.
[[nodiscard]] Kernel complete(Outline outline);

}  // namespace treadle
