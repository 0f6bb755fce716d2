#include "parse/declarations.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "support/format.hpp"
#include "transform/convert.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

constexpr auto kind_names = std::to_array<std::string_view>(
    {"ValueArg", "GlobalArg", "ConstantArg", "ImageArg", "TemporaryVariable"});

template <class T>
T from(const Value& value) {
  return Convert<T>::from(value);
}

bool is_none(const Value& value) { return std::holds_alternative<std::monostate>(value.data); }

bool is_auto(const Value& value) {
  const auto* text = std::get_if<std::string>(&value.data);
  return text != nullptr && *text == "auto";
}

Expr size_from(const Value& value) {
  const Expr size = is_auto(value) ? Expr{} : from<Expr>(value);
  if (!size.null() && any_node(size, [](const Expr& node) {
        return node.is(Op::real) || node.is(Op::divide) || node.is(Op::subscript) ||
               node.is(Op::call);
      })) {
    throw Error(ErrorCode::shape, fmt::format("'{}' is not an integer expression of sizes", size),
                "divide with '//'");
  }
  return size;
}

Extents extents_from(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value.data)) {
    return *text;
  }
  if (is_none(value)) {
    return Extents::unknown();
  }
  const auto* entries = std::get_if<Value::List>(&value.data);
  Exprs extents;
  for (const Value& entry : entries != nullptr ? *entries : Value::List{value}) {
    extents.push_back(size_from(entry));
  }
  return extents;
}

/// A declaration while its arguments are read.
struct Parts {
  Variable variable;
  Extents shape = Extents::unknown();
  DeclaredLayout layout{};
  Exprs storage_shape{};
  Names axis_names{};
};

void set_order(Parts& parts, const Value& value) {
  const auto order = from<std::string>(value);
  if (order != "C" && order != "F" && order != "c" && order != "f" && order != "auto") {
    throw Error(ErrorCode::argument_value,
                fmt::format("the order is \"C\" or \"F\", not \"{}\"", order));
  }
  parts.layout.order = order == "F" || order == "f" ? Order::column_major : Order::row_major;
}

void set_strides(Parts& parts, const Value& value) {
  Exprs& strides = parts.layout.strides = extents_from(value).values;
  for (std::size_t k = 0; k < strides.size(); ++k) {
    strides[k] = strides[k].null() ? any_stride(parts.variable.name, k) : strides[k];
  }
}

void set_offset(Parts& parts, const Value& value) {
  const Expr offset = size_from(value);
  parts.variable.any_offset = is_auto(value);
  parts.variable.offset = offset.null() || as_integer(offset) == 0 ? Expr{} : offset;
}

void check_base_indices(Parts& /*parts*/, const Value& value) {
  if (!std::ranges::all_of(extents_from(value).values,
                           [](const Expr& e) { return as_integer(e) == 0; })) {
    throw Error(ErrorCode::unsupported, "subscripts always count from 0",
                "subtract the base in them");
  }
}

template <auto Member>
void set_field(Parts& parts, const Value& value) {
  auto& field = parts.variable.*Member;
  field = from<std::remove_reference_t<decltype(field)>>(value);
}

struct Keyword {
  std::string_view name;
  void (*set)(Parts&, const Value&);
};

constexpr auto keywords = std::to_array<Keyword>({
    {"name", set_field<&Variable::name>},
    {"dtype", set_field<&Variable::dtype>},
    {"shape", [](Parts& p, const Value& v) { p.shape = extents_from(v); }},
    {"address_space", set_field<&Variable::address_space>},
    {"scope", set_field<&Variable::address_space>},
    {"dim_tags",
     [](Parts& p, const Value& v) {
       const auto* text = std::get_if<std::string>(&v.data);
       p.layout.dim_tags =
           text != nullptr ? *text
                           : fmt::format("{}", fmt::join(from<std::vector<std::string>>(v), ","));
     }},
    {"order", set_order},
    {"strides", set_strides},
    {"offset", set_offset},
    {"dim_names", [](Parts& p, const Value& v) { p.axis_names = from<Names>(v); }},
    {"is_input", set_field<&Variable::is_input>},
    {"is_output", set_field<&Variable::is_output>},
    {"for_atomic", set_field<&Variable::for_atomic>},
    {"alignment", set_field<&Variable::alignment>},
    {"approximately", set_field<&Variable::approximately>},
    {"initializer", set_field<&Variable::initializer>},
    {"read_only", set_field<&Variable::read_only>},
    {"base_storage", set_field<&Variable::base_storage>},
    {"storage_shape", [](Parts& p, const Value& v) { p.storage_shape = extents_from(v).values; }},
    {"base_indices", check_base_indices},
    {"is_weak", set_field<&Variable::is_weak>},
    {"is_accumulator", set_field<&Variable::is_accumulator>},
    {"streaming", set_field<&Variable::streaming>},
    {"swizzle_bytes", set_field<&Variable::swizzle_bytes>},
});

void set_keyword(Parts& parts, const std::string& name, const Value& value) {
  const auto* keyword = std::ranges::find(keywords, name, &Keyword::name);
  if (keyword == keywords.end()) {
    std::vector<std::string> valid(keywords.size());
    std::ranges::transform(keywords, valid.begin(),
                           [](const Keyword& k) { return std::string(k.name); });
    throw Error(ErrorCode::argument_type, "there is no such parameter", suggest(name, valid));
  }
  if (!is_none(value) || name == "shape") {
    keyword->set(parts, value);
  }
}

Variable assembled(Parts parts) {
  Variable& variable = parts.variable;
  if (variable.kind == VariableKind::value) {
    return std::move(variable);
  }
  if (!parts.storage_shape.empty() && parts.layout.strides.empty()) {
    parts.layout.strides =
        strides_of(global_arg(variable.name, {}, parts.storage_shape, parts.layout));
    parts.layout.dim_tags.clear();
  }
  Variable shaped = global_arg(variable.name, {}, parts.shape, parts.layout);
  variable.axes = std::move(shaped.axes);
  variable.infer_shape = shaped.infer_shape;
  if (!parts.axis_names.empty() && variable.axes.size() <= 1 &&
      parts.shape.kind != Extents::Kind::given) {
    variable.axes.resize(parts.axis_names.size());
  }
  for (std::size_t k = 0; k < std::min(parts.axis_names.size(), variable.axes.size()); ++k) {
    variable.axes[k].name = parts.axis_names[k];
  }
  if (variable.is_argument()) {
    variable.address_space = AddressSpace::automatic;
  }
  return std::move(variable);
}

Value size_value(const Expr& size) {
  return size.is(Op::integer) ? Value{size->integer} : Convert<Expr>::to(size);
}

}  // namespace

NamedValues by_name(const Step& call, std::initializer_list<std::string_view> leading) {
  if (call.positional.size() > leading.size()) {
    throw Error(ErrorCode::argument_type,
                fmt::format("{}() takes only {} by position", call.name, fmt::join(leading, ", ")),
                "give the others by keyword");
  }
  NamedValues values;
  values.reserve(call.positional.size() + call.keywords.size());
  for (std::size_t k = 0; k < call.positional.size(); ++k) {
    values.emplace_back(leading.begin()[k], call.positional[k]);
  }
  values.insert(values.end(), call.keywords.begin(), call.keywords.end());
  return values;
}

Variable declared_variable(const Step& call, Order default_order) {
  const auto* kind =
      std::ranges::find(kind_names, call.name == "ArrayArg" ? "GlobalArg" : call.name);
  if (kind == kind_names.end()) {
    throw Error(ErrorCode::unknown_name, fmt::format("'{}' declares no variable", call.name),
                suggest(call.name, std::vector<std::string>(kind_names.begin(), kind_names.end())));
  }
  Parts parts{.variable = {.kind = static_cast<VariableKind>(kind - kind_names.begin())},
              .layout = {.order = default_order}};
  if (!parts.variable.is_argument()) {
    parts.shape = {};
  }
  const bool is_value = parts.variable.kind == VariableKind::value;
  for (const auto& [name, value] :
       by_name(call, {"name", "dtype", is_value ? "approximately" : "shape"})) {
    try {
      set_keyword(parts, name, value);
    } catch (const Error& error) {
      Diagnostic diagnostic = error.diagnostic();
      diagnostic.message = fmt::format("{}(\"{}\"), argument '{}': {}", call.name,
                                       parts.variable.name, name, diagnostic.message);
      throw Error(std::move(diagnostic));
    }
  }
  const bool is_negative = std::ranges::any_of(parts.shape.values, [](const Expr& extent) {
    return !extent.null() && as_integer(extent).value_or(0) < 0;
  });
  if (parts.variable.name.empty() || is_negative) {
    throw Error(ErrorCode::definition,
                fmt::format("{}(\"{}\") {}", call.name, parts.variable.name,
                            is_negative ? "has a negative extent" : "needs a name"));
  }
  return assembled(std::move(parts));
}

Step declaration_of(const Variable& variable) {
  Step call{std::string(kind_names[static_cast<std::size_t>(variable.kind)]),
            {{variable.name.str()}}};
  const Variable plain;
  const auto add = [&]<class T>(const char* name, T Variable::* member) {
    if (!(variable.*member == plain.*member)) {
      call.keywords.emplace_back(name, Convert<T>::to(variable.*member));
    }
  };
  add("dtype", &Variable::dtype);
  Value::List shape;
  Names axis_names;
  bool is_row_major = true;
  for (const Axis& axis : variable.axes) {
    shape.push_back(size_value(axis.extent));
    axis_names.push_back(axis.name);
    is_row_major =
        is_row_major && axis.level < 0 && axis.stride.null() && axis.kind == Axis::Kind::strided;
  }
  if (variable.kind != VariableKind::value) {
    call.keywords.emplace_back("shape", Value{std::move(shape)});
  }
  if (!is_row_major) {
    call.keywords.emplace_back("dim_tags", Value{axis_tags_of(variable)});
  }
  if (!axis_names.empty() && !contains(axis_names, {})) {
    call.keywords.emplace_back("dim_names", Convert<Names>::to(axis_names));
  }
  if (variable.any_offset || !variable.offset.null()) {
    call.keywords.emplace_back("offset",
                               variable.any_offset ? Value{"auto"} : size_value(variable.offset));
  }
  add("address_space", &Variable::address_space);
  add("is_input", &Variable::is_input);
  add("is_output", &Variable::is_output);
  add("for_atomic", &Variable::for_atomic);
  add("alignment", &Variable::alignment);
  add("approximately", &Variable::approximately);
  add("read_only", &Variable::read_only);
  add("base_storage", &Variable::base_storage);
  add("is_weak", &Variable::is_weak);
  add("is_accumulator", &Variable::is_accumulator);
  add("streaming", &Variable::streaming);
  add("swizzle_bytes", &Variable::swizzle_bytes);
  if (variable.initializer) {
    call.keywords.emplace_back("initializer", Value{variable.initializer});
  }
  return call;
}

UserFunction declared_function(const Step& call) {
  UserFunction function;
  for (const auto& [name, value] : by_name(call, {"name", "parameters", "result", "source"})) {
    if (name == "name") {
      function.name = from<Symbol>(value);
    } else if (name == "parameters") {
      function.parameters = from<std::vector<DType>>(value);
    } else if (name == "result") {
      function.result = from<DType>(value);
    } else if (name == "source" || name == "name_in_source") {
      (name == "source" ? function.source : function.name_in_source) = from<std::string>(value);
    } else {
      throw Error(ErrorCode::argument_type,
                  fmt::format("{}() has no parameter '{}'", call.name, name),
                  "it has name, parameters, result, source and name_in_source");
    }
  }
  if (!function.result.known() || std::ranges::count(function.parameters, DType{}) > 0) {
    throw Error(ErrorCode::type,
                fmt::format("the function '{}' needs a type for each parameter and for its result",
                            function.name));
  }
  return function;
}

Step declaration_of(const UserFunction& function) {
  return {"function",
          {{function.name.str()},
           Convert<std::vector<DType>>::to(function.parameters),
           Convert<DType>::to(function.result)},
          {{"source", {function.source}}, {"name_in_source", {function.name_in_source}}}};
}

}  // namespace treadle
