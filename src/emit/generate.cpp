#include "treadle/emit/generate.hpp"

#include <utility>

#include "emit/launcher.hpp"
#include "treadle/lower/lower.hpp"

namespace treadle {
namespace {

Target target_of(Language language) {
  return named_target(language == Language::opencl ? "opencl"
                      : language == Language::cuda ? "cuda"
                                                   : "c");
}

}  // namespace

CodeGenerationResult::CodeGenerationResult(lowered::Program program, Source source)
    : program_(std::move(program)), source_(std::move(source)) {}

std::string CodeGenerationResult::host_code() const {
  return printing::print_launcher(program_, source_).definitions;
}

std::vector<std::string> CodeGenerationResult::declarations() const {
  std::vector<std::string> result;
  result.reserve(source_.entry_points.size());
  for (const EntryPoint& entry : source_.entry_points) {
    result.push_back(entry.declaration);
  }
  return result;
}

CodeGenerationResult generate_code_v2(const Kernel& kernel) {
  return generate_code_v2(kernel, target_of(kernel.settings().target));
}

CodeGenerationResult generate_code_v2(const Kernel& kernel, const Target& target) {
  lowered::Program program = lower(kernel, target, {.exported = true});
  Source source = emit(program, {.exported = true});
  return {std::move(program), std::move(source)};
}

std::string generate_code(const Kernel& kernel) { return generate_code_v2(kernel).device_code(); }

std::vector<std::string> generate_header(const Kernel& kernel) {
  return generate_code_v2(kernel).declarations();
}

}  // namespace treadle
