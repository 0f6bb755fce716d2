#pragma once

#include <string>
#include <vector>

#include "treadle/emit/emit.hpp"

namespace treadle {

/// A kernel's source for others to build and launch. It has the schedule that it was given and
/// exactly the kernel's arguments, so subscripts that depend on data are not checked.
class CodeGenerationResult {
 public:
  CodeGenerationResult(lowered::Program program, Source source);

  /// One function for each launch: the kernel's name, then that name with `_0`, `_1`, ...
  [[nodiscard]] const std::string& device_code() const { return source_.text; }
  /// The launcher `launch_<name>`, as `export_kernel` describes it. In C and CUDA it follows the
  /// device code in one file; for OpenCL it is a C file of its own.
  [[nodiscard]] std::string host_code() const;
  /// The declaration of each function of `device_code`.
  [[nodiscard]] std::vector<std::string> declarations() const;

  [[nodiscard]] const lowered::Program& program() const { return program_; }
  [[nodiscard]] const Source& source() const { return source_; }

 private:
  lowered::Program program_;
  Source source_;
};

/// Source in the language of the kernel's target, which is OpenCL C by default.
/// Throws Error as `lower` does. Cost: linear in the statements.
[[nodiscard]] CodeGenerationResult generate_code_v2(const Kernel& kernel);
/// Source for a kind of device, such as `named_target("sm_90")`.
[[nodiscard]] CodeGenerationResult generate_code_v2(const Kernel& kernel, const Target& target);

/// `generate_code_v2(kernel).device_code()`
[[nodiscard]] std::string generate_code(const Kernel& kernel);
/// `generate_code_v2(kernel).declarations()`
[[nodiscard]] std::vector<std::string> generate_header(const Kernel& kernel);

}  // namespace treadle
