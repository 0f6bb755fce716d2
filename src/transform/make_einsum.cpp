#include <algorithm>
#include <cctype>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/kernels.hpp"

namespace treadle {
namespace {

[[noreturn]] void refuse_spec(const std::string& spec, std::string_view fault) {
  throw Error(ErrorCode::argument_value, fmt::format("the contraction '{}' {}", spec, fault),
              "write it as in \"ij,jk->ik\", with one array's name for each operand");
}

/// `wanted`, with underscores added until it is not an array's name.
Symbol apart_from(std::string wanted, const Symbols& arrays) {
  while (contains(arrays, wanted)) {
    wanted += '_';
  }
  return wanted;
}

Symbols loops_of(const std::string& spec, const std::string& letters, const Symbols& arrays) {
  Symbols loops;
  for (const char letter : letters) {
    if (std::isalpha(static_cast<unsigned char>(letter)) != 0) {
      loops.push_back(apart_from({letter}, arrays));
    } else if (letter != ' ') {
      refuse_spec(spec, "has a subscript that is not a letter");
    }
  }
  return loops;
}

}  // namespace

std::pair<std::string, std::string> einsum_text(const std::string& spec, const Names& arg_names) {
  const std::size_t arrow = spec.find("->");
  if (arrow == std::string::npos) {
    refuse_spec(spec, "has no '->'");
  }
  const std::vector<std::string> operands = split_outside_brackets(spec.substr(0, arrow), ',');
  if (operands.size() != arg_names.size()) {
    refuse_spec(spec, fmt::format("has {} operands, and {} names are given", operands.size(),
                                  arg_names.size()));
  }
  Symbols summed;
  Expr product;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const Symbols loops = loops_of(spec, operands[k], arg_names);
    add_all(summed, loops);
    const Expr factor = element_of(arg_names[k], variables_named(loops));
    product = product.null() ? factor : product * factor;
  }
  const Symbols kept = loops_of(spec, spec.substr(arrow + 2), arg_names);
  for (const Symbol iname : kept) {
    if (std::erase(summed, iname) == 0) {
      refuse_spec(spec, fmt::format("has '{}' twice in its result, or in no operand", iname));
    }
  }
  Symbols loops = kept;
  append(loops, summed);
  std::vector<std::string> bounds;
  for (const Symbol iname : loops) {
    bounds.push_back(fmt::format("0 <= {} < {}", iname, apart_from("N" + iname.str(), arg_names)));
  }
  return {
      loops.empty() ? "{:}" : fmt::format("{{[{}]: {}}}", join(loops), fmt::join(bounds, " and ")),
      fmt::format("{} = {}", element_of(apart_from("out", arg_names), variables_named(kept)),
                  summed.empty() ? product : sum(summed, product))};
}

Kernel make_einsum(const std::string& spec, const Names& arg_names, KernelOptions options) {
  const auto [domain, statement] = einsum_text(spec, arg_names);
  options.name = options.name.empty() ? "einsum" : options.name;
  return make_kernel(domain, statement, {}, std::move(options));
}

}  // namespace treadle
