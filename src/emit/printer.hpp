#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "treadle/emit/emit.hpp"

namespace treadle::printing {

/// C's operator precedence, loosest first.
enum class Precedence : std::uint8_t {
  conditional,
  logical_or,
  logical_and,
  bitwise,
  comparison,
  shift,
  sum,
  product,
  prefix,
  postfix,
};

/// The text of an expression, and how tightly it binds.
struct Code {
  std::string text;
  Precedence precedence = Precedence::postfix;
};

/// The text, in parentheses unless it binds at least as tightly as `least`.
[[nodiscard]] std::string enclosed(Code code, Precedence least);
/// `left symbol right`, for an operator that groups from the left.
[[nodiscard]] Code infix(Code left, std::string_view symbol, Code right, Precedence precedence);
/// `(type)operand`
[[nodiscard]] Code c_cast(std::string_view type, Code operand);
/// An expression that prints as `text`, which must bind as tightly as a name.
[[nodiscard]] Expr verbatim(std::string_view text, DType type);
/// A type as part of an identifier, such as "float32x4".
[[nodiscard]] std::string mangled(DType type);

/// The one printer for the C family. A dialect overrides the hooks; an override handles the cases
/// that it knows and leaves the others to its base.
///
/// Values: float16 and bfloat16 are their bits in an `unsigned short`, and a complex number is a
/// struct with `re` and `im`. Any operation on vectors that a dialect does not handle becomes a
/// helper that works lane by lane. Every identifier of our own starts with `tr_`, and no user's
/// does.
class Printer {
 public:
  Printer(const lowered::Program& program, const EmitOptions& options);
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  virtual ~Printer() = default;

  /// The helpers in use, the user's preambles, and `function` of each of the program's launches.
  /// Unless the source is exported, launches that differ only in names share a function.
  [[nodiscard]] Source print();

  // Hooks for whole functions.

  /// Prints the function of `launch`, and gives its `EntryPoint::scratch_bytes`.
  /// It may print other functions before it, named by appending to `function_name`.
  virtual std::int64_t function(const lowered::Launch& launch,
                                const std::string& function_name) = 0;
  [[nodiscard]] virtual std::vector<std::string> compiler_flags() { return {}; }

  // Hooks for statements.

  virtual void statement(const lowered::Node& node);
  virtual void declare(const lowered::Declare& node);
  virtual void assign(const lowered::Assign& node);
  virtual void loop(const lowered::For& node);
  /// What a loop tests before each iteration, given the comparison with its end.
  [[nodiscard]] virtual std::string loop_test(const lowered::For& /*node*/, std::string test) {
    return test;
  }
  /// The pragma that unrolls the next loop `count` times; 0 leaves the count to the compiler.
  [[nodiscard]] virtual std::string unroll_pragma(std::int64_t count);
  virtual void barrier(const lowered::Barrier& node) = 0;
  virtual void prefetch(const lowered::Prefetch& node) = 0;
  /// A store that bypasses the cache. The default is a plain one.
  virtual void stream(const lowered::Assign& node);
  /// The atomic `*address = *address op operand`; empty text if the dialect has none for this
  /// type. `Op::variable` stands for a plain store.
  [[nodiscard]] virtual std::string native_atomic(Op op, DType type, const std::string& address,
                                                  const std::string& operand) = 0;
  /// An expression that gives what `*address` held. `word` is uint32 or uint64.
  [[nodiscard]] virtual std::string compare_and_swap(DType word, const std::string& address,
                                                     const std::string& expected,
                                                     const std::string& desired) = 0;
  virtual void write_image(const lowered::Assign& node);

  // Hooks for expressions. Every operand is printed through `expression`.

  [[nodiscard]] virtual Code expression(const Expr& expr);
  [[nodiscard]] virtual Code hardware_id(Op op, int axis) = 0;
  /// Any `Op::intrinsic`. The default knows none.
  [[nodiscard]] virtual Code intrinsic(const Expr& expr);
  /// The default reads a dense array.
  [[nodiscard]] virtual Code read_image(const Expr& element);
  /// Whether C's operator does what `op` means on vectors of this type.
  [[nodiscard]] virtual bool has_vector_operator(Op op, DType type);
  /// Lane `index` of a vector, which can also be assigned to.
  [[nodiscard]] virtual Code lane(Code vector, DType type, int index) = 0;
  /// The bits of `value` as another scalar type of the same size.
  [[nodiscard]] virtual Code reinterpret(Code value, DType from, DType to) = 0;
  /// Between float16 and float32, and from float64 to float16.
  [[nodiscard]] virtual Code convert_half(Code value, DType from, DType to) = 0;
  /// The name of a function of C's or OpenCL's library on `type`; empty if the dialect lacks it.
  [[nodiscard]] virtual std::string builtin(std::string_view function, DType type) = 0;

  // Hooks for declarations.

  /// Defines the type first where it needs a definition.
  [[nodiscard]] virtual std::string type_name(DType type);
  [[nodiscard]] virtual std::string vector_type(DType type) = 0;
  /// The qualifier of a pointer's target, followed by a space; or nothing.
  [[nodiscard]] virtual std::string_view space_qualifier(AddressSpace space);
  [[nodiscard]] virtual std::string_view helper_qualifier() = 0;
  [[nodiscard]] virtual std::string_view table_qualifier() = 0;

  // For dialects, and for the parts of the printer in parts.hpp.

  [[nodiscard]] const lowered::Program& program() const { return program_; }
  [[nodiscard]] const EmitOptions& options() const { return options_; }
  [[nodiscard]] const lowered::Launch& launch() const { return *launch_; }

  /// What stands for a user's name in the present function. The text is a token that `print`
  /// replaces: paste it anywhere but in a helper, and do not look inside it.
  [[nodiscard]] std::string name(Symbol name);
  /// `tr_<stem><number>`, different at each call in a function.
  [[nodiscard]] std::string fresh(std::string_view stem);

  void line(std::string_view text);
  /// `head {`, and indents.
  void open(std::string_view head = {});
  void close();
  virtual void block(const lowered::Block& nodes);
  /// `block`, between the declaration of `int tr_fault` and the store that reports it, if the
  /// launch has a parameter for faults. A fault sets `tr_fault` to its number plus one.
  void body(const lowered::Block& nodes);

  /// `expression(expr)` at any precedence.
  [[nodiscard]] std::string text(const Expr& expr) { return expression(expr).text; }
  /// As `expression`, for integer arithmetic that cannot overflow and so need not wrap around.
  [[nodiscard]] Code index(const Expr& expr);
  /// False inside `index`.
  [[nodiscard]] bool wraps_around() const { return wraps_around_; }
  /// `index` for a condition on loops and sizes alone, and otherwise `expression`.
  [[nodiscard]] Code condition(const Expr& expr);
  /// Where the variable or the element lies.
  [[nodiscard]] AddressSpace space_of(const Expr& access) const;
  /// `&element`
  [[nodiscard]] std::string address(const Expr& element);
  /// `function(operands...)`
  [[nodiscard]] Code call(std::string_view function, const Exprs& operands);
  /// The operator or function of `expr` on each lane of its operands; scalar operands are shared.
  [[nodiscard]] Code lane_by_lane(const Expr& expr);

  /// `T name`, `T name[size]` or `T name[size] = {...}`, with any alignment and no semicolon.
  [[nodiscard]] std::string declaration(const lowered::Storage& storage);
  /// `const T* restrict name` or `const T name`. An image is a pointer.
  [[nodiscard]] std::string declaration(const lowered::Parameter& parameter);
  /// Defines the launch's initialised tables. Call it before printing the function's head.
  void tables();

  /// Puts the text that `make` gives at the top of the source, once for each `key`, after whatever
  /// `make` itself defines.
  void define(const std::string& key, const std::function<std::string()>& make);
  [[nodiscard]] bool is_defined(const std::string& key) const { return defined_.contains(key); }
  /// A number that is the same for equal descriptions, to name what has no short name.
  [[nodiscard]] std::size_t number_of(const std::string& description);
  /// Defines the helper `result tr_<key>(parameters) { body }` and gives its name.
  std::string helper(const std::string& key, DType result, std::string_view parameters,
                     std::string_view body);

 private:
  /// What starts afresh with each launch.
  struct Function {
    std::string text;
    int depth = 0;
    int fresh_names = 0;
    Symbols names;
    std::unordered_map<Symbol, std::string> tokens;
    std::unordered_map<Symbol, AddressSpace> spaces;
    std::unordered_set<Symbol> assigned_scalars;
    bool restricts_inputs = true;
    bool restricts_outputs = true;
  };

  void begin(const lowered::Launch& launch);
  [[nodiscard]] std::string with_names(const std::string& function_name) const;
  /// Whether it depends on memory or on a variable that may hold any value, and so may overflow.
  [[nodiscard]] bool reads_data(const Expr& expr) const;
  void branch(const lowered::If& node);
  void trace(const lowered::Assign& node);

  const lowered::Program& program_;
  EmitOptions options_;
  const lowered::Launch* launch_ = nullptr;
  Function function_;
  bool wraps_around_ = true;
  std::string definitions_;
  std::unordered_set<std::string> defined_;
  std::unordered_map<std::string, std::size_t> numbers_;
};

}  // namespace treadle::printing
