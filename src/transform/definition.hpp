#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "transform/convert.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {

/// The part of a Definition that does not depend on its arguments' type.
class Transformation {
 public:
  Transformation(const Transformation&) = delete;
  Transformation& operator=(const Transformation&) = delete;

  [[nodiscard]] const Signature& signature() const { return signature_; }
  /// `values` has an entry for each parameter: nothing where the default applies.
  [[nodiscard]] virtual Kernel apply(const Kernel& kernel,
                                     const std::vector<std::optional<Value>>& values) const = 0;

 protected:
  /// Enters the transformation in the registry.
  explicit Transformation(Signature signature);
  virtual ~Transformation() = default;
  /// Records the call, leaving out defaults, and runs `body` with it as the `current_step`.
  [[nodiscard]] Kernel run(const Kernel& kernel, std::vector<Value> values,
                           const std::function<Kernel()>& body) const;
  /// Runs `convert`, naming the parameter in the Error that it throws.
  void converting(std::size_t parameter, const std::function<void()>& convert) const;

 private:
  Signature signature_;
};

/// The outermost transformation that this thread is running, as text, for `Loop::cause`.
[[nodiscard]] std::string current_step();

/// Ties a transformation's function to its name and parameters, once for C++, Python and kernel
/// files. Define one at namespace scope, and call it from the public function:
///
///   struct Arguments : SplitOptions { Symbol iname; std::int64_t length = 0; };
///   Kernel split(const Kernel& kernel, const Arguments& arguments) { ... }
///   const Definition<Arguments> definition{
///       "split_iname", Role::schedule, "Splits a loop in two.", split,
///       {{"split_iname", &Arguments::iname, Need::required},
///        {"inner_length", &Arguments::length, Need::required},
///        {"outer_tag", &Arguments::outer_tag}}};
///   Kernel split_iname(...) { return definition(kernel, {options, iname, length}); }
///
/// Fields are in Python's order. Defaults are those of `Arguments{}`, and None stands for them.
/// The steps of the transformations that the function calls are not recorded.
enum class Need : std::uint8_t { optional, required, keywords };

template <class Arguments>
class Definition final : public Transformation {
 public:
  struct Field {
    /// A field that collects `keywords` is a vector of (name, value) pairs.
    template <class T, class Owner>
    Field(const char* name, T Owner::* member, Need need = Need::optional)
        : parameter{name, Convert<T>::python_type(), {}, need == Need::keywords},
          get([member](const Arguments& from) { return Convert<T>::to(from.*member); }),
          set([member](Arguments& to, const Value& from) { to.*member = Convert<T>::from(from); }) {
      if (need != Need::required) {
        parameter.default_value = get(Arguments{});
      }
    }
    Signature::Parameter parameter;
    std::function<Value(const Arguments&)> get;
    std::function<void(Arguments&, const Value&)> set;
  };
  using Function = Kernel (*)(const Kernel&, const Arguments&);

  Definition(const char* name, Role role, const char* summary, Function function,
             std::vector<Field> fields)
      : Transformation({name, role, summary, parameters_of(fields)}),
        function_(function),
        fields_(std::move(fields)) {}

  Kernel operator()(const Kernel& kernel, const Arguments& arguments) const {
    std::vector<Value> values;
    values.reserve(fields_.size());
    for (const Field& field : fields_) {
      values.push_back(field.get(arguments));
    }
    return run(kernel, std::move(values), [&] { return function_(kernel, arguments); });
  }

  [[nodiscard]] Kernel apply(const Kernel& kernel,
                             const std::vector<std::optional<Value>>& values) const override {
    Arguments arguments{};
    for (std::size_t k = 0; k < fields_.size(); ++k) {
      if (const auto& value = values[k]) {
        converting(k, [&] { fields_[k].set(arguments, *value); });
      }
    }
    return (*this)(kernel, arguments);
  }

 private:
  static std::vector<Signature::Parameter> parameters_of(const std::vector<Field>& fields) {
    std::vector<Signature::Parameter> parameters;
    parameters.reserve(fields.size());
    for (const Field& field : fields) {
      parameters.push_back(field.parameter);
    }
    return parameters;
  }

  Function function_;
  std::vector<Field> fields_;
};

}  // namespace treadle
