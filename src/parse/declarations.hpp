#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/parse/builder.hpp"
#include "treadle/transform/settings.hpp"

// Variables and options by loopy's names, which Python and kernel files share.

namespace treadle {

/// The arguments of `call` by name, where the positional ones are `leading`.
/// Throws Error if there are more of those.
[[nodiscard]] NamedValues by_name(const Step& call,
                                  std::initializer_list<std::string_view> leading);

/// The variable that a call of `GlobalArg`, `ArrayArg`, `ConstantArg`, `ImageArg`, `ValueArg` or
/// `TemporaryVariable` declares. An array that states no order has `default_order`.
[[nodiscard]] Variable declared_variable(const Step& call, Order default_order);
/// The inverse, with only the arguments that differ from their defaults.
[[nodiscard]] Step declaration_of(const Variable& variable);

/// `function("name", [parameter types], result type, name_in_source=..., source=...)`
[[nodiscard]] UserFunction declared_function(const Step& call);
[[nodiscard]] Step declaration_of(const UserFunction& function);

/// Sets a keyword of `make_kernel`, or one of its `options`. Throws Error for an unknown name.
void set_kernel_option(KernelOptions& options, const std::string& name, const Value& value);
/// The keywords and options in which `settings` differ from the defaults, but for the name, the
/// assumptions, the functions and the callees.
[[nodiscard]] NamedValues keywords_of(const Settings& settings);
/// Every one of the options.
[[nodiscard]] NamedValues keywords_of(const Options& options);

[[nodiscard]] std::string_view to_string(Language language);

}  // namespace treadle
