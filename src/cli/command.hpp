#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::cli {

struct Option {
  /// "--device", "--output,-o", or a name with no dashes for a required positional argument.
  std::string names;
  std::string value;  ///< What the help calls its value, such as "FILE". Empty for a flag.
  std::string help;
  bool repeats = false;
};

/// What the user gave, under the first name of each option.
class Options {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;
  explicit Options(Values values) : values_(std::move(values)) {}

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  [[nodiscard]] std::vector<std::string> texts(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name, std::string_view fallback = {}) const;
  /// Throws Error for text that is not a number.
  [[nodiscard]] double number(std::string_view name, double fallback) const;
  /// Throws Error for text that is not a whole number from `least` up.
  [[nodiscard]] std::int64_t count(std::string_view name, std::int64_t fallback,
                                   std::int64_t least = 0) const;
  /// The values of an option whose values are `NAME=VALUE`. Throws Error for another form, and for
  /// a name that comes twice.
  [[nodiscard]] std::map<std::string, std::string> pairs(std::string_view name) const;

 private:
  Values values_;
};

/// A subcommand. Define one at namespace scope, in its own file:
///
///   const Command command{"devices", "Lists the devices.", {}, list_devices};
///
/// An Error that `run` throws is printed, and makes the exit status 1.
struct Command {
  using Run = void (*)(const Options&);
  Command(std::string name, std::string summary, std::vector<Option> options, Run run);

  std::string name;
  std::string summary;
  std::vector<Option> options;
  Run run;
};

/// By name.
[[nodiscard]] const std::map<std::string, const Command*>& commands();

[[nodiscard]] Option device_option();

/// Writes the whole text to the file `--output`, or to standard output if there is none.
void write_output(const Options& options, std::string_view text);

}  // namespace treadle::cli
