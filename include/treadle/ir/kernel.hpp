#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "treadle/ir/loop.hpp"
#include "treadle/ir/statement.hpp"
#include "treadle/ir/step.hpp"
#include "treadle/ir/variable.hpp"

namespace treadle {

enum class Language : std::uint8_t { opencl, cuda, c, executable_c };
enum class MatmulPrecision : std::uint8_t { plain, split };

struct Options {
  bool return_dict = false;
  bool write_code = false;
  bool write_wrapper = false;
  bool no_numpy = false;
  bool skip_arg_checks = false;
  bool trace_assignments = false;
  bool trace_assignment_values = false;
  bool enforce_variable_access_ordered = true;
  bool enforce_array_accesses_within_bounds = true;
  bool check_dep_resolution = true;
  bool insert_gbarriers = false;
  MatmulPrecision matmul_precision = MatmulPrecision::plain;
  std::vector<std::string> build_options{};
};

/// A function that the user declares, with source in a preamble or in `source`.
struct UserFunction {
  Symbol name{};
  std::vector<DType> parameters{};
  DType result{};
  std::string name_in_source{};
  std::string source{};
};

/// What belongs to a kernel as a whole.
struct Settings {
  std::string name = "loopy_kernel";
  Exprs assumptions{};  ///< Conditions on the sizes, checked at each call.
  Options options{};
  Language target = Language::opencl;
  DType index_dtype = int32;
  std::vector<std::string> silenced_warnings{};  ///< Globs, such as `write_race(*)`.
  std::vector<std::string> preambles{};
  std::vector<std::string> tags{};
  std::vector<UserFunction> functions{};
  std::vector<std::shared_ptr<const Kernel>> callees{};
  bool is_callee = false;
};

/// Loops, statements and variables, with the transformations that led to them. Immutable and
/// safe to share between threads. Kernels share structure, so a copy is free and a look-up by
/// name takes constant time. A list is built once for each kernel, in linear time: a
/// transformation that touches few statements should not ask for one.
///
/// References and pointers stay valid as long as the kernel that gave them.
class Kernel {
 public:
  Kernel();

  [[nodiscard]] const Settings& settings() const;
  [[nodiscard]] const std::string& name() const { return settings().name; }
  [[nodiscard]] const Options& options() const { return settings().options; }

  // Lists, in the order of declaration.
  [[nodiscard]] const std::vector<const Statement*>& statements() const;
  [[nodiscard]] const std::vector<const Variable*>& variables() const;
  [[nodiscard]] const std::vector<const Variable*>& arguments() const;
  [[nodiscard]] const std::vector<const Domain*>& domains() const;
  [[nodiscard]] const std::vector<const Loop*>& loops() const;
  [[nodiscard]] const std::vector<const Rule*>& rules() const;
  [[nodiscard]] std::vector<Nesting> nestings() const;

  // Null if there is none.
  [[nodiscard]] const Statement* find_statement(Symbol id) const;
  [[nodiscard]] const Variable* find_variable(Symbol name) const;
  [[nodiscard]] const Loop* find_loop(Symbol name) const;
  [[nodiscard]] const Rule* find_rule(Symbol name) const;
  // These throw Error, naming the nearest valid name, if there is none.
  [[nodiscard]] const Statement& statement(Symbol id) const;
  [[nodiscard]] const Variable& variable(Symbol name) const;
  [[nodiscard]] const Loop& loop(Symbol name) const;
  [[nodiscard]] const Rule& rule(Symbol name) const;
  [[nodiscard]] const Domain& domain_of(Symbol iname) const;

  /// The statements that name a variable, a loop or a rule, in order. What a rule's body names
  /// does not count.
  [[nodiscard]] std::vector<const Statement*> users_of(Symbol name) const;
  [[nodiscard]] std::vector<const Statement*> writers_of(Symbol variable) const;
  [[nodiscard]] bool is_written(Symbol variable) const;
  /// The statements that list `id` among their dependencies, in order.
  [[nodiscard]] std::vector<const Statement*> dependents_of(Symbol id) const;
  /// The domains whose constraints name a loop, a size or a scalar, in order.
  [[nodiscard]] std::vector<const Domain*> domains_using(Symbol name) const;
  /// The present loops that `name` stands for, outermost first: itself, or what it was split
  /// into. Empty if there never was such a loop.
  [[nodiscard]] Symbols parts_of(Symbol name) const;
  /// The order in which loops were declared, retired ones included.
  [[nodiscard]] std::int64_t declaration_order(Symbol iname) const;
  /// Whether a variable, a rule or a present or retired loop has this name.
  [[nodiscard]] bool has_name(Symbol name) const;

  /// The kernel as it was built, and the steps that lead from that one to this.
  [[nodiscard]] Kernel base() const;
  [[nodiscard]] std::vector<Step> steps() const;
  /// This kernel, recorded as the result of `step` on `input`.
  [[nodiscard]] Kernel recorded_as(const Kernel& input, Step step) const;

  /// A default-made `T` that lives as long as this kernel and its copies: the place for a cache.
  /// `T` guards its own state, and must not hold this kernel.
  template <class T>
  [[nodiscard]] T& attachment() const {
    return *static_cast<T*>(
        attachment(typeid(T), [] { return std::shared_ptr<void>(std::make_shared<T>()); }));
  }

  struct Data;

 private:
  friend class KernelEditor;
  explicit Kernel(std::shared_ptr<const Data> data);
  [[nodiscard]] void* attachment(std::type_index type, std::shared_ptr<void> (*make)()) const;
  std::shared_ptr<const Data> data_;
};

/// Makes one kernel from another, at the cost of what is changed. It checks nothing.
class KernelEditor {
 public:
  explicit KernelEditor(const Kernel& kernel = {});
  KernelEditor(const KernelEditor&) = delete;
  KernelEditor& operator=(const KernelEditor&) = delete;
  ~KernelEditor();

  [[nodiscard]] Settings& settings();

  // Each replaces the entry of the same name, or else appends.
  void set(Statement statement);
  void set(Variable variable);
  void set(Rule rule);
  void set(Loop loop);
  /// Adds a new statement so that it is listed just before statement `next`.
  void insert_before(Symbol next, Statement statement);
  /// Leaves the dependencies on it in place.
  void remove_statement(Symbol id);
  /// Setting it again afterwards moves it to the end.
  void remove_variable(Symbol name);
  void remove_rule(Symbol name);

  /// Also makes a plain Loop for each of its inames that has none.
  void add_domain(Domain domain);
  /// Replaces the domain that holds `iname`. Loops that it gains are made; those that it loses
  /// are retired, unless another domain has taken them.
  void replace_domain(Symbol iname, Domain domain);
  /// Records that the retired loop `name` stands for `parts`, outermost first.
  void set_parts(Symbol name, Symbols parts);
  void add_nesting(Nesting nesting);
  void set_nestings(const std::vector<Nesting>& nestings);

  /// `wanted`, or `wanted_0`, `wanted_1`, ...: a name that is not taken and is not given twice.
  [[nodiscard]] Symbol fresh_name(std::string_view wanted);
  [[nodiscard]] Symbol fresh_id(std::string_view wanted);

  /// The kernel as edited so far, with no history. Takes constant time; editing may go on.
  [[nodiscard]] Kernel finish() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
