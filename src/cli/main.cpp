#include <CLI/CLI.hpp>
#include <cstdio>
#include <new>

#include "cli/command.hpp"
#include "treadle/support/error.hpp"

namespace treadle::cli {
namespace {

constexpr int failure = 1;
constexpr int misuse = 2;

std::string first_name(const Option& option) {
  return option.names.substr(0, option.names.find(','));
}

void declare(CLI::App& parser, const Option& option) {
  if (option.value.empty()) {
    parser.add_flag(option.names)->description(option.help);
    return;
  }
  CLI::Option* added = parser.add_option(option.names)->description(option.help);
  added->type_name(option.value)->expected(1)->required(!option.names.starts_with('-'));
  if (option.repeats) {
    added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

Options options_of(const CLI::App& parser, const Command& command) {
  Options::Values values;
  for (const Option& option : command.options) {
    if (const CLI::Option* given = parser.get_option(first_name(option)); given->count() > 0) {
      values[first_name(option)] = given->results();
    }
  }
  return Options(std::move(values));
}

int run(int count, char** words) {
  CLI::App parser("Schedules, checks and runs loop kernels on CPUs, OpenCL and CUDA.", "treadle");
  parser.set_version_flag("--version", "treadle " TREADLE_VERSION);
  parser.require_subcommand(1);
  std::vector<std::string> names;
  for (const auto& [name, command] : commands()) {
    names.push_back(name);
    CLI::App* subcommand = parser.add_subcommand(name, command->summary);
    for (const Option& option : command->options) {
      declare(*subcommand, option);
    }
  }
  try {
    parser.parse(count, words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) {
      return parser.exit(error);
    }
    const std::string first = count > 1 ? words[1] : "";
    const Error mistake =
        commands().contains(first)
            ? Error(ErrorCode::syntax, error.what(), "see `treadle " + first + " --help`")
            : Error(ErrorCode::unknown_name,
                    first.empty() ? "no command is given" : "there is no command '" + first + "'",
                    suggest(first, names));
    std::fprintf(stderr, "%s\n", mistake.what());
    return misuse;
  }
  const CLI::App& chosen = *parser.get_subcommands().front();
  const Command& command = *commands().at(chosen.get_name());
  command.run(options_of(chosen, command));
  if (std::fflush(stdout) != 0) {
    throw Error(ErrorCode::file, "standard output cannot be written");
  }
  return 0;
}

}  // namespace
}  // namespace treadle::cli

int main(int count, char** words) {
  try {
    return treadle::cli::run(count, words);
  } catch (const treadle::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  } catch (const std::bad_alloc&) {
    std::fputs("error[out_of_memory]: the host's memory is used up\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return treadle::cli::failure;
}
