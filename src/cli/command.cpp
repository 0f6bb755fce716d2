#include "cli/command.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <utility>

#include "treadle/io/file.hpp"
#include "treadle/support/error.hpp"

namespace treadle::cli {
namespace {

std::map<std::string, const Command*>& registered() {
  static std::map<std::string, const Command*> all;
  return all;
}

[[noreturn]] void reject(std::string_view option, std::string_view text, std::string_view wanted) {
  throw Error(ErrorCode::argument_value,
              fmt::format("{} takes {}, not '{}'", option, wanted, text));
}

}  // namespace

std::vector<std::string> Options::texts(std::string_view name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : std::vector<std::string>{};
}

std::string Options::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? texts(name).back() : std::string(fallback);
}

double Options::number(std::string_view name, double fallback) const {
  if (!has(name)) {
    return fallback;
  }
  const std::string given = text(name);
  const char* last = given.data() + given.size();
  double value = 0;
  const auto [end, error] =
      std::from_chars(given.data() + (given.starts_with('+') ? 1 : 0), last, value);
  if (error != std::errc() || end != last) {
    reject(name, given, "a number");
  }
  return value;
}

std::int64_t Options::count(std::string_view name, std::int64_t fallback,
                            std::int64_t least) const {
  const double value = number(name, static_cast<double>(fallback));
  if (value != std::floor(value) || value < static_cast<double>(least) || value > 0x1p53) {
    reject(name, text(name), fmt::format("a whole number of at least {}", least));
  }
  return static_cast<std::int64_t>(value);
}

std::map<std::string, std::string> Options::pairs(std::string_view name) const {
  std::map<std::string, std::string> result;
  for (const std::string& pair : texts(name)) {
    const std::size_t sign = pair.find('=');
    if (sign == 0 || sign == std::string::npos || sign + 1 == pair.size()) {
      reject(name, pair, "NAME=VALUE");
    }
    if (!result.emplace(pair.substr(0, sign), pair.substr(sign + 1)).second) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("{} names '{}' twice", name, pair.substr(0, sign)));
    }
  }
  return result;
}

Command::Command(std::string name, std::string summary, std::vector<Option> options, Run run)
    : name(std::move(name)), summary(std::move(summary)), options(std::move(options)), run(run) {
  registered()[this->name] = this;
}

const std::map<std::string, const Command*>& commands() { return registered(); }

Option device_option() {
  return {"--device,-d", "DEVICE",
          "A name from `treadle devices`. Default: $TREADLE_DEVICE, else a GPU, else cpu"};
}

void write_output(const Options& options, std::string_view text) {
  if (const std::string path = options.text("--output", "-"); path != "-") {
    write_file(path, {text});
  } else {
    fmt::print("{}", text);
  }
}

}  // namespace treadle::cli
