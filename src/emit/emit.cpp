#include "treadle/emit/emit.hpp"

#include "emit/dialects.hpp"

namespace treadle {

namespace {

Source print(const lowered::Program& program, const EmitOptions& options) {
  switch (program.target.backend) {
    case Backend::opencl:
      return printing::emit_opencl(program, options);
    case Backend::cuda:
      return printing::emit_cuda(program, options);
    case Backend::cpu:
      break;
  }
  return options.exported ? printing::emit_c(program, options) : printing::emit_cpu(program);
}

}  // namespace

Source emit(const lowered::Program& program, const EmitOptions& options) {
  Source source = print(program, options);
  // They are options of OpenCL's compiler, of which the others share the preprocessor's.
  for (const std::string& flag : program.kernel.options().build_options) {
    const bool is_shared = flag.size() > 2 && (flag.starts_with("-D") || flag.starts_with("-I"));
    if (is_shared || program.target.backend == Backend::opencl) {
      source.compiler_flags.push_back(flag);
    }
  }
  return source;
}

}  // namespace treadle
