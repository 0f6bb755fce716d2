#include "emit/printer.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "emit/names.hpp"
#include "emit/parts.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

using lowered::Parameter;

// A function is printed with numbered tokens for its names. Functions that differ only in names
// then have equal text, and the names are chosen once all of them are known.
constexpr char token_begin = '\x01';
constexpr char token_end = '\x02';
constexpr char verbatim_mark = '\x03';

std::string token(std::size_t number) { return token_begin + std::to_string(number) + token_end; }

TakenNames user_function_names(const Settings& settings) {
  TakenNames names;
  for (const UserFunction& function : settings.functions) {
    names.insert(function.name_in_source.empty() ? function.name.str() : function.name_in_source);
  }
  return names;
}

std::string user_source(const Settings& settings) {
  std::string text;
  for (const std::string& preamble : settings.preambles) {
    text += preamble + "\n\n";
  }
  for (const UserFunction& function : settings.functions) {
    text += function.source.empty() ? "" : function.source + "\n\n";
  }
  return text;
}

bool shares_global_memory(const lowered::Launch& launch) {
  bool fenced = false;
  lowered::visit(launch.body, [&](const lowered::Node& node) {
    const auto* barrier = std::get_if<lowered::Barrier>(&node);
    fenced = fenced || (barrier != nullptr && barrier->fences_global_memory);
  });
  return fenced;
}

/// Whether it loads from an array that it also stores to.
bool reads_its_outputs(const lowered::Launch& launch) {
  std::unordered_set<Symbol> outputs;
  for (const Parameter& parameter : launch.parameters) {
    if (parameter.is_written) {
      outputs.insert(parameter.name);
    }
  }
  bool found = false;
  const auto search = [&](const Expr& expr) {
    found = found || any_node(expr, [&](const Expr& part) {
              return part.is(Op::flat) && outputs.contains(part->name);
            });
  };
  lowered::visit(launch.body, [&](const lowered::Node& node) {
    const auto* store = std::get_if<lowered::Assign>(&node);
    if (store == nullptr) {
      lowered::for_each_expression(node, search);
      return;
    }
    search(store->value);
    const Expr& target = base_access(store->target);
    std::ranges::for_each((target.is(Op::intrinsic) ? target.operand(0) : target)->operands,
                          search);
  });
  return found;
}

}  // namespace

std::string enclosed(Code code, Precedence least) {
  return code.precedence >= least ? std::move(code.text) : "(" + code.text + ")";
}

Code infix(Code left, std::string_view symbol, Code right, Precedence precedence) {
  const auto tighter = static_cast<Precedence>(static_cast<int>(precedence) + 1);
  std::string text = enclosed(std::move(left), precedence);
  text.append(" ").append(symbol).append(" ").append(enclosed(std::move(right), tighter));
  return {std::move(text), precedence};
}

Code c_cast(std::string_view type, Code operand) {
  return {fmt::format("({}){}", type, enclosed(std::move(operand), Precedence::prefix)),
          Precedence::prefix};
}

Expr verbatim(std::string_view text, DType type) {
  return variable(verbatim_mark + std::string(text), type);
}

std::string mangled(DType type) {
  std::string text = to_string(type);
  if (!type.is_record()) {
    return text;
  }
  std::uint64_t hash = 0;
  for (const char c : text) {
    hash = hash * 1'000'003 + static_cast<unsigned char>(c);
  }
  return fmt::format("record{:x}", hash);
}

Printer::Printer(const lowered::Program& program, const EmitOptions& options)
    : program_(program), options_(options) {}

Source Printer::print() {
  const Settings& settings = program_.kernel.settings();
  Source source;
  std::string functions;
  TakenNames taken = user_function_names(settings);
  std::unordered_map<std::string, EntryPoint> printed;
  for (const lowered::Launch& launch : program_.launches) {
    begin(launch);
    const std::int64_t scratch_bytes = function(launch, token(0));
    if (const auto twin = printed.find(function_.text); twin != printed.end()) {
      source.entry_points.push_back(twin->second);
      continue;
    }
    const std::string name = safe_function_name(launch.name, taken);
    EntryPoint entry{options_.exported ? name : "tr_run_" + name, scratch_bytes};
    const std::string text = with_names(entry.name);
    functions.append(functions.empty() ? "" : "\n").append(text);
    if (options_.exported) {
      entry.declaration = text.substr(0, text.find(" {\n")) + ";";
    } else {
      printed.emplace(std::move(function_.text), entry);
    }
    source.entry_points.push_back(std::move(entry));
  }
  const std::string preambles = user_source(settings);
  // Our own code needs no header, but a user's may expect OpenCL's and CUDA's functions.
  const bool needs_headers = !preambles.empty() && program_.target.backend == Backend::cpu;
  source.text = (needs_headers ? "#include <math.h>\n#include <stdint.h>\n\n" : "") + definitions_ +
                preambles + functions;
  source.compiler_flags = compiler_flags();
  return source;
}

void Printer::begin(const lowered::Launch& launch) {
  launch_ = &launch;
  function_ = {};
  // Compilers may move an access through a restricted pointer across a barrier.
  function_.restricts_outputs = !shares_global_memory(launch);
  // NVIDIA's compiler can merge `c ? input[i] : output[i]` into one load through the read-only
  // cache, which misses earlier stores. The outputs' promise alone keeps the arrays apart.
  function_.restricts_inputs =
      program_.target.backend == Backend::cpu || !reads_its_outputs(launch);
  for (const Parameter& parameter : launch.parameters) {
    if (parameter.kind != Parameter::Kind::value) {
      function_.spaces[parameter.name] = AddressSpace::global;
    }
  }
  for (const lowered::Storage& storage : launch.storage) {
    function_.spaces[storage.name] = storage.space;
  }
}

std::string Printer::with_names(const std::string& function_name) const {
  const std::vector<std::string> names =
      safe_names(function_.names, user_function_names(program_.kernel.settings()));
  std::string result;
  result.reserve(function_.text.size() * 2);
  std::string_view rest = function_.text;
  for (std::size_t at = 0; (at = rest.find(token_begin)) != std::string_view::npos;) {
    std::size_t number = 0;
    const char* end = std::from_chars(&rest[at + 1], rest.data() + rest.size(), number).ptr;
    result.append(rest.substr(0, at)).append(number == 0 ? function_name : names[number - 1]);
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()) + 1);
  }
  return result.append(rest);
}

std::string Printer::name(Symbol name) {
  if (name.str().starts_with(verbatim_mark)) {
    return name.str().substr(1);
  }
  const auto [entry, is_new] = function_.tokens.try_emplace(name);
  if (is_new) {
    function_.names.push_back(name);
    entry->second = token(function_.names.size());
  }
  return entry->second;
}

std::string Printer::fresh(std::string_view stem) {
  return fmt::format("tr_{}{}", stem, function_.fresh_names++);
}

AddressSpace Printer::space_of(const Expr& access) const {
  const Expr& element = access.is(Op::intrinsic) ? access.operand(0) : access;
  const auto found = function_.spaces.find(base_access(element)->name);
  return found == function_.spaces.end() ? AddressSpace::private_ : found->second;
}

void Printer::line(std::string_view text) {
  function_.text.append(2 * static_cast<std::size_t>(function_.depth), ' ').append(text) += '\n';
}

void Printer::open(std::string_view head) {
  line(head.empty() ? "{" : std::string(head) + " {");
  ++function_.depth;
}

void Printer::close() {
  --function_.depth;
  line("}");
}

void Printer::define(const std::string& key, const std::function<std::string()>& make) {
  if (defined_.insert(key).second) {
    const bool outer = std::exchange(wraps_around_, true);
    const std::string text = make();
    wraps_around_ = outer;
    definitions_.append(text).append("\n\n");
  }
}

std::size_t Printer::number_of(const std::string& description) {
  return numbers_.try_emplace(description, numbers_.size()).first->second;
}

std::string Printer::helper(const std::string& key, DType result, std::string_view parameters,
                            std::string_view body) {
  define(key, [&] {
    std::string indented;
    for (const char c : body) {
      (indented += c).append(c == '\n' ? "  " : "");
    }
    return fmt::format("{} {} tr_{}({}) {{\n  {}\n}}", helper_qualifier(),
                       result.known() ? type_name(result) : "void", key, parameters, indented);
  });
  return "tr_" + key;
}

std::string_view Printer::space_qualifier(AddressSpace /*space*/) { return {}; }

std::string Printer::type_name(DType type) {
  if (type.is_vector()) {
    return vector_type(type);
  }
  switch (type.scalar) {
    case Scalar::boolean:
      return "bool";
    case Scalar::int8:
      return "signed char";
    case Scalar::int16:
      return "short";
    case Scalar::int32:
      return "int";
    case Scalar::int64:
      return "long";
    case Scalar::uint8:
      return "unsigned char";
    case Scalar::uint16:
    case Scalar::float16:
    case Scalar::bfloat16:
      return "unsigned short";
    case Scalar::uint32:
      return "unsigned";
    case Scalar::uint64:
      return "unsigned long";
    case Scalar::float32:
      return "float";
    case Scalar::float64:
      return "double";
    case Scalar::complex64:
    case Scalar::complex128:
      define(mangled(type), [&] {
        // A GPU moves an aligned pair in one instruction; NumPy aligns only the parts.
        const std::string aligned = program_.target.is_gpu
                                        ? fmt::format(" __attribute__((aligned({})))", type.bytes())
                                        : "";
        return fmt::format("typedef struct{} {{ {} re, im; }} tr_{};", aligned,
                           type_name(type.real_part()), mangled(type));
      });
      return "tr_" + mangled(type);
    case Scalar::record:
      return record_struct(*this, type);
    case Scalar::unknown:
      break;
  }
  return type_name(program_.offset_type);
}

std::string Printer::declaration(const lowered::Storage& storage) {
  std::string result = type_name(storage.type) + " " + name(storage.name);
  if (!storage.size.null()) {
    // C has no empty arrays.
    result += "[" + (as_integer(storage.size) == 0 ? "1" : index(storage.size).text) + "]";
  }
  if (storage.alignment > 0) {
    result += fmt::format(" __attribute__((aligned({})))", storage.alignment);
  }
  if (storage.initializer) {
    const std::string values = initializer(storage.initializer);
    result += storage.size.null() ? " = " + values : " = {" + values + "}";
  }
  return result;
}

std::string Printer::declaration(const Parameter& parameter) {
  if (parameter.kind == Parameter::Kind::value) {
    return fmt::format("const {} {}", type_name(parameter.type), name(parameter.name));
  }
  const bool is_faults = parameter.kind == Parameter::Kind::faults;
  const bool is_written = parameter.is_written || is_faults;
  const bool is_restricted = is_written ? function_.restricts_outputs : function_.restricts_inputs;
  return fmt::format("{}{}{}* {}{}", space_qualifier(AddressSpace::global),
                     is_written ? "" : "const ", type_name(is_faults ? int32 : parameter.type),
                     is_restricted ? "__restrict__ " : "", name(parameter.name));
}

void Printer::tables() {
  for (const lowered::Storage& storage : launch_->storage) {
    if (!storage.initializer) {
      continue;
    }
    const std::string values = initializer(storage.initializer);
    const std::string type = type_name(storage.type);
    const std::string shape = storage.size.null() ? "" : "[]";
    const std::string key =
        fmt::format("table{}", number_of(fmt::format("{}{}{}", type, shape, values)));
    define(key, [&] {
      return fmt::format("{} {} tr_{}{} __attribute__((aligned({}))) = {};", table_qualifier(),
                         type, key, shape, std::max<std::int64_t>(storage.alignment, 64),
                         shape.empty() ? values : "{" + values + "}");
    });
    function_.tokens[storage.name] = "tr_" + key;
  }
}

}  // namespace treadle::printing
