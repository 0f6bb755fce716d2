#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/parse/variables.hpp"

namespace treadle {

/// What `make_kernel` and `KernelBuilder` take besides loops, statements and variables.
struct KernelOptions {
  std::string name = "loopy_kernel";
  std::string assumptions{};  ///< Such as "n >= 1 and n mod 4 = 0".
  /// Whether a name that is not declared becomes an argument, as with loopy's `...`.
  bool infer_arguments = true;
  /// These arguments come first, then the other declared ones, then the inferred ones by name.
  Names argument_order{};
  bool seq_dependencies = false;  ///< Each statement depends on the one before it.
  std::vector<std::pair<Symbol, Expr>> fixed_parameters{};
  Order default_order = Order::row_major;  ///< Of the arrays that are not declared.
  bool any_offset = false;                 ///< Likewise: loopy's `default_offset=auto`.
  std::vector<Names> loop_priority{};
  Options options{};
  Language target = Language::opencl;
  DType index_dtype = int32;
  std::vector<std::string> silenced_warnings{};
  std::vector<std::string> preambles{};
  std::vector<std::string> tags{};
  std::vector<UserFunction> functions{};
  bool is_callee = false;  ///< As `make_function` makes it.
};

/// A statement before inference. In `statement`, an empty id is made up; `depends_on` and
/// `no_sync_with` may hold globs; and `within` lists loops besides those that it names.
struct Draft {
  Statement statement{};
  bool loops_are_final = false;         ///< `within` is complete: `inames=i:j`.
  bool dependencies_are_final = false;  ///< `depends_on` is complete: `dep=*a:b`.
  std::string id_prefix{};
  /// For each target, the type of the temporary that it declares: unknown for `<>`.
  std::vector<std::optional<DType>> declares{};
  /// `dup=i->j`: loops of which it gets a copy. An empty new name is made up.
  std::vector<std::pair<Symbol, Symbol>> duplicates{};
  std::string dependency_query{};  ///< A match string.
  std::vector<std::pair<std::string, SyncScope>> no_sync_queries{};
};

/// An array by name, whose elements are written `a(i, j + 1)`.
struct ArrayName {
  Symbol name;

  template <class... Indices>
  [[nodiscard]] Expr operator()(const Indices&... indices) const {
    return subscript(name, Exprs{Expr(indices)...});
  }
};

/// Makes a kernel from expressions, with the inference that `make_kernel` does:
///
///   KernelBuilder builder({.name = "scale"});
///   const Expr i = builder.add_loop("i", 0, variable("n"));
///   const ArrayName x = builder.array(global_arg("x", float32)), y{"y"};
///   builder.assign(y(i), 2 * x(i));
///   const Kernel kernel = builder.build();
///
/// Cost: linear in what is added.
class KernelBuilder {
 public:
  explicit KernelBuilder(KernelOptions options = {});
  KernelBuilder(KernelBuilder&&) noexcept;
  KernelBuilder& operator=(KernelBuilder&&) noexcept;
  ~KernelBuilder();

  /// A loop over `begin <= iname < end`, as a variable.
  Expr add_loop(Symbol iname, const Expr& begin, const Expr& end);
  void add_domain(Domain domain);
  void add_domain(std::string_view text);
  void assume(const Expr& condition);

  /// A name such as "x, y" declares several variables alike.
  void declare(Variable variable);
  ArrayName array(Variable variable);
  Expr scalar(Variable variable);
  void add_rule(Rule rule);

  /// `target = value`, with the other fields as in `Draft::statement`.
  void assign(Expr target, Expr value, Statement attributes = {});
  /// `<> target = value`, which also declares the temporary. Returns `target`.
  Expr define(Expr target, Expr value, Statement attributes = {});
  void add(Draft draft);
  /// Statements, blocks and rules in the kernel language. Lines count on from the text before,
  /// unless `first_line` is given.
  void add_text(std::string_view text, std::optional<int> first_line = {});

  // Blocks, which hold the statements that are added until `end`.
  void begin_for(const Names& inames);
  void begin_if(Expr condition);
  void begin_elif(Expr condition);
  void begin_else();
  /// Gives its attributes to each statement.
  void begin_with(const Draft& attributes);
  void end();

  /// Infers arguments, shapes, loops and dependencies. Throws Error for a malformed kernel.
  [[nodiscard]] Kernel build() const&;
  [[nodiscard]] Kernel build() &&;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
