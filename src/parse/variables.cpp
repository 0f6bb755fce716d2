#include "treadle/parse/variables.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "analysis/shapes.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

[[noreturn]] void refuse(const Variable& array, std::string_view fault, std::string help = {}) {
  throw Error(ErrorCode::shape, fmt::format("array '{}': {}", array.name, fault), std::move(help));
}

void expect_rank(Variable& array, std::size_t rank, std::string_view what) {
  if (has_open_rank(array)) {
    array.axes.resize(rank);
  } else if (array.axes.size() != rank) {
    refuse(array, fmt::format("it has {} axes, but {} {}", array.axes.size(), rank, what));
  }
}

Variable array_of(Symbol name, VariableKind kind, DType dtype, const Extents& shape,
                  const DeclaredLayout& layout) {
  Variable array{.name = name, .kind = kind, .dtype = dtype};
  array.infer_shape = shape.kind == Extents::Kind::inferred;
  array.axes = axes_of(shape.kind == Extents::Kind::unknown ? Exprs(1) : shape.values);
  if (!layout.dim_tags.empty()) {
    if (!layout.strides.empty()) {
      refuse(array, "it has both strides and dim_tags", "give one of them");
    }
    return with_axis_tags(std::move(array), layout.dim_tags);
  }
  if (!layout.strides.empty()) {
    expect_rank(array, layout.strides.size(), "strides");
    for (std::size_t k = 0; k < array.axes.size(); ++k) {
      array.axes[k].stride = layout.strides[k];
    }
  } else if (layout.order == Order::column_major) {
    // One axis tells `make_kernel` the order, whatever the rank turns out to be.
    array.axes.resize(array.infer_shape ? 1 : array.axes.size());
    for (std::size_t k = 0; k < array.axes.size(); ++k) {
      array.axes[k].level = static_cast<int>(k);
    }
  }
  return array;
}

struct AxisTag {
  Axis axis;
  char order = '\0';  ///< 'c' or 'f' where the level follows from the position.
};

AxisTag parse_axis_tag(const Variable& array, std::size_t index, std::string_view text) {
  AxisTag tag;
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::size_t colon = std::min(text.find(':'), text.size());
  if (const auto level =
          lower[0] == 'n' ? parse_integer(text.substr(1, colon - 1)) : std::nullopt) {
    if (!text.substr(colon).starts_with(":stride:")) {
      tag.axis.level = static_cast<int>(std::clamp<std::int64_t>(*level, 0, 1000));
      return tag;
    }
    text.remove_prefix(colon + 1);
  }
  if (text.starts_with("stride:")) {
    const std::string_view stride = trimmed(text.substr(text.find(':') + 1));
    tag.axis.stride =
        stride == "auto" ? any_stride(array.name, index) : simplify_index(parse_expression(stride));
  } else if (lower == "sep" || lower == "vec") {
    tag.axis.kind = lower == "sep" ? Axis::Kind::separate : Axis::Kind::vector;
  } else if (lower == "c" || lower == "f") {
    tag.order = lower[0];
  } else {
    refuse(array, fmt::format("there is no axis tag '{}'", text),
           "the tags are c, f, N0, N1, ..., stride:EXPRESSION, stride:auto, sep and vec");
  }
  return tag;
}

bool is_dense(const Axis& axis) { return axis.kind == Axis::Kind::strided && axis.stride.null(); }

/// Numbers the dense axes from the fastest: those tagged `N`, then `c` from the last, then `f`.
void assign_levels(const Variable& array, std::vector<AxisTag>& tags) {
  std::vector<int> levels;
  for (const AxisTag& tag : tags) {
    if (tag.axis.level >= 0) {
      levels.push_back(tag.axis.level);
    }
  }
  std::ranges::sort(levels);
  for (std::size_t k = 0; k < levels.size(); ++k) {
    if (levels[k] != static_cast<int>(k)) {
      refuse(array, "its levels repeat or leave a gap", "number them N0, N1, ... once each");
    }
  }
  int next = static_cast<int>(levels.size());
  if (next == 0 && std::ranges::count(tags, 'f', &AxisTag::order) == 0) {
    return;
  }
  for (auto tag = tags.rbegin(); tag != tags.rend(); ++tag) {
    tag->axis.level = tag->order == 'c' ? next++ : tag->axis.level;
  }
  for (AxisTag& tag : tags) {
    tag.axis.level = tag.order == 'f' ? next++ : tag.axis.level;
  }
  for (AxisTag& tag : tags) {
    tag.axis.level = is_dense(tag.axis) ? tag.axis.level : next++;
  }
}

}  // namespace

Extents::Extents(std::string_view text) {
  text = trimmed(text);
  if (text == "auto" || text == "None") {
    kind = text == "auto" ? Kind::inferred : Kind::unknown;
    return;
  }
  kind = Kind::given;
  const bool is_tuple = text.starts_with('(') && text.ends_with(')') &&
                        split_list(text, ',').size() == 1 &&
                        (text.find(',') != std::string_view::npos || text.size() == 2);
  for (const std::string_view entry :
       split_list(is_tuple ? text.substr(1, text.size() - 2) : text, ',')) {
    values.push_back(entry == "None" ? Expr{} : parse_expression(entry));
  }
}

Expr any_stride(Symbol array, std::size_t axis) {
  return variable(fmt::format("{}_stride{}", array, axis));
}

Variable value_arg(Symbol name, DType dtype) {
  return {.name = name, .kind = VariableKind::value, .dtype = dtype};
}

Variable global_arg(Symbol name, DType dtype, const Extents& shape, const DeclaredLayout& layout) {
  return array_of(name, VariableKind::array, dtype, shape, layout);
}

Variable constant_arg(Symbol name, DType dtype, const Extents& shape,
                      const DeclaredLayout& layout) {
  return array_of(name, VariableKind::constant_array, dtype, shape, layout);
}

Variable image_arg(Symbol name, DType dtype, const Extents& shape) {
  return array_of(name, VariableKind::image, dtype, shape, {});
}

Variable temporary(Symbol name, DType dtype, const Extents& shape, AddressSpace address_space,
                   const DeclaredLayout& layout) {
  Variable result = array_of(name, VariableKind::temporary, dtype, shape, layout);
  result.address_space = address_space;
  return result;
}

Variable with_axis_tags(Variable array, std::string_view tags) {
  std::vector<AxisTag> parsed;
  for (const std::string_view text : split_list(tags, ',')) {
    parsed.push_back(parse_axis_tag(array, parsed.size(), text));
  }
  expect_rank(array, parsed.size(), "axis tags");
  assign_levels(array, parsed);
  for (std::size_t k = 0; k < parsed.size() && !array.initializer; ++k) {
    parsed[k].axis.extent = array.axes[k].extent;
    parsed[k].axis.name = array.axes[k].name;
    array.axes[k] = parsed[k].axis;
  }
  return array;
}

std::string axis_tags_of(const Variable& array) {
  // A dense axis follows the next faster one, and tags cannot give a level to a stated stride.
  const bool states_all = std::ranges::any_of(
      array.axes, [](const Axis& axis) { return axis.level >= 0 && !axis.stride.null(); });
  const Exprs strides = states_all ? strides_of(array) : Exprs{};
  std::vector<std::string> tags;
  for (Axis axis : array.axes) {
    axis.stride = states_all ? strides[tags.size()] : axis.stride;
    if (axis.kind != Axis::Kind::strided) {
      tags.emplace_back(axis.kind == Axis::Kind::vector ? "vec" : "sep");
    } else if (!axis.stride.null()) {
      tags.push_back(fmt::format("stride:{}", axis.stride));
    } else {
      const auto faster = std::ranges::count_if(array.axes, [&](const Axis& other) {
        return is_dense(other) && other.level < axis.level;
      });
      tags.push_back(axis.level < 0 ? "c" : fmt::format("N{}", faster));
    }
  }
  return fmt::format("{}", fmt::join(tags, ", "));
}

}  // namespace treadle
