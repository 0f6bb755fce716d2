#include "treadle/emit/emit.hpp"

#include "emit/dialects.hpp"

namespace treadle {

Source emit(const lowered::Program& program, const EmitOptions& options) {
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

}  // namespace treadle
