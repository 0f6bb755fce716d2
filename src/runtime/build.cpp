#include "runtime/build.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "support/environment.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/io/file.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace {

bool includes_user_files(const Source& source) {
  const auto has_flag = [&](std::string_view start) {
    return std::ranges::any_of(source.compiler_flags,
                               [&](const std::string& flag) { return flag.starts_with(start); });
  };
  if (has_flag("-include") || has_flag("--pre-include")) {
    return true;
  }
  const bool has_folders = has_flag("-I") || has_flag("--include-path") || has_flag("-isystem");
  const std::string_view text = source.text;
  for (auto at = text.find("include"); at != std::string_view::npos;
       at = text.find("include", at + 1)) {
    const auto next = text.find_first_not_of(" \t", at + std::string_view("include").size());
    if (has_folders || (next != std::string_view::npos && text[next] == '"')) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::optional<CacheKey> key_for(const Source& source, std::string_view toolchain) {
  if (includes_user_files(source)) {
    return std::nullopt;
  }
  return CacheKey{toolchain, fmt::to_string(fmt::join(source.compiler_flags, "\n")), source.text};
}

std::string cached_build(const Source& source, std::string_view toolchain,
                         const std::function<std::string()>& compile) {
  const auto key = key_for(source, toolchain);
  if (auto binary = key ? load_cached(*key) : std::nullopt) {
    return std::move(*binary);
  }
  std::string binary = compile();
  if (key) {
    store_cached(*key, binary);
  }
  return binary;
}

std::optional<std::filesystem::path> dump(const Source& source, std::string_view extension,
                                          std::string_view contents) {
  const std::filesystem::path folder = environment("TREADLE_DUMP_DIR");
  if (folder.empty()) {
    return std::nullopt;
  }
  std::error_code ignored;  // Writing the file reports the reason.
  std::filesystem::create_directories(folder, ignored);
  const CacheKey key{source.text, fmt::to_string(fmt::join(source.compiler_flags, "\n"))};
  const std::string name = source.entry_points.empty() ? "program" : source.entry_points[0].name;
  auto path = std::filesystem::absolute(folder) /
              fmt::format("{:.80}-{:.8}.{}", name, key.str(), extension);
  write_file(path, {contents});
  return path;
}

void throw_build_failure(std::string_view compiler, std::string_view log) {
  constexpr std::size_t longest_log = 20000;
  log = log.substr(0, std::min(longest_log, log.find_last_not_of(" \n") + 1));
  throw Error(ErrorCode::compile, fmt::format("the build failed; {} says:\n{}", compiler, log),
              "mend the source or the build options; TREADLE_DUMP_DIR=folder keeps each source");
}

Library Library::open(const std::string& name) {
  return {dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)};
}

void* Library::address(const char* name) const {
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

void refuse_after_fork(std::string_view driver) {
  throw Error(ErrorCode::device,
              fmt::format("{} was started before this process was forked, and does not work in "
                          "the child",
                          driver),
              "open the device only after the fork, start processes with 'spawn', or use 'cpu'");
}

}  // namespace treadle::runtime
