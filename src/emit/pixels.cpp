#include <algorithm>

#include "emit/parts.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

/// Whether the channels hold the pixel's bits, and not a value for each lane.
bool is_stored_as_bits(DType pixel) { return pixel.element().bytes() >= 8; }

std::string overlay(Printer& printer, DType pixel) {
  return fmt::format("union {{ {} channels; {} pixel; }} x;\n",
                     printer.type_name(channels_of(pixel)), printer.type_name(pixel));
}

Expr lane_of(const Expr& value, int lane) {
  return value->type.is_vector() ? member(value, fmt::format("s{}", lane), value->type.element())
                                 : value;
}

}  // namespace

DType channels_of(DType pixel) {
  if (pixel.lanes > 4 || pixel.bytes() > 16 || pixel.is_record() ||
      pixel.scalar == Scalar::bfloat16) {
    throw Error(ErrorCode::unsupported, fmt::format("no image has pixels of {}", pixel),
                "use an ordinary array");
  }
  if (is_stored_as_bits(pixel)) {
    return (pixel == complex64 ? float32 : uint32).with_lanes(4);
  }
  return (pixel.is_float() ? float32 : pixel.is_signed() ? int32 : uint32).with_lanes(4);
}

Code from_channels(Printer& printer, const Code& channels, DType pixel) {
  const DType type = channels_of(pixel);
  std::string body;
  if (is_stored_as_bits(pixel)) {
    body = overlay(printer, pixel) + "x.channels = a;\nreturn x.pixel;";
  } else {
    Exprs lanes;
    for (int k = 0; k < pixel.lanes; ++k) {
      lanes.push_back(cast(pixel.element(), lane_of(verbatim("a", type), k)));
    }
    body = fmt::format("return {};", pixel.is_vector() ? vector_of(printer, pixel, lanes).text
                                                       : printer.text(lanes.front()));
  }
  const std::string function = printer.helper("from_channels_" + mangled(pixel), pixel,
                                              printer.type_name(type) + " a", body);
  return {fmt::format("{}({})", function, channels.text)};
}

Code to_channels(Printer& printer, const Expr& pixel) {
  const DType type = channels_of(pixel->type);
  std::string body;
  if (is_stored_as_bits(pixel->type)) {
    body = overlay(printer, pixel->type) +
           fmt::format("x.channels = {};\nx.pixel = a;\nreturn x.channels;",
                       printer.text(cast(type, integer(0, type.element()))));
  } else {
    Exprs lanes(4, integer(0, type.element()));
    for (std::size_t k = 0; k < pixel->type.lanes; ++k) {
      lanes[k] = cast(type.element(), lane_of(verbatim("a", pixel->type), static_cast<int>(k)));
    }
    body = fmt::format("return {};", vector_of(printer, type, lanes).text);
  }
  return printer.call(printer.helper("to_channels_" + mangled(pixel->type), type,
                                     printer.type_name(pixel->type) + " a", body),
                      {pixel});
}

Exprs coordinates_of(const Expr& element) {
  Exprs coordinates;
  for (auto index = element->operands.rbegin(); index != element->operands.rend(); ++index) {
    coordinates.push_back(cast(int32, *index));
  }
  coordinates.resize(std::max<std::size_t>(coordinates.size(), 2), integer(0, int32));
  return coordinates;
}

}  // namespace treadle::printing
