#include <algorithm>
#include <cmath>
#include <iterator>
#include <string>

#include "support/format.hpp"
#include "treadle/tune/explain.hpp"
#include "tune/trial.hpp"

namespace treadle {
namespace {

constexpr double left = 90;
constexpr double right = 610;
constexpr double top = 60;
constexpr double bottom = 360;

std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : text) {
    const bool is_markup = character == '<' || character == '>' || character == '&';
    const bool is_control = static_cast<unsigned char>(character) < ' ';
    result += is_markup ? fmt::format("&#{};", static_cast<int>(character))
                        : std::string(1, is_control ? ' ' : character);
  }
  return result;
}

/// A logarithmic axis over whole powers of ten.
struct Scale {
  int lowest = 0;
  int highest = 0;
  double start = 0;
  double end = 0;

  [[nodiscard]] double operator()(double value) const {
    return start + (end - start) * (std::log10(value) - lowest) / (highest - lowest);
  }
};

Scale scale_over(double low, double high, double start, double end) {
  return {static_cast<int>(std::floor(std::log10(low / 2))),
          static_cast<int>(std::ceil(std::log10(high * 2))), start, end};
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     escaped(text));
}

std::string grid(const Scale& x, const Scale& y) {
  std::string svg;
  const auto line = [&](double x1, double y1, double x2, double y2) {
    fmt::format_to(std::back_inserter(svg),
                   "<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='#ddd'/>\n", x1, y1, x2, y2);
  };
  for (int power = x.lowest; power <= x.highest; ++power) {
    const double value = std::pow(10.0, power);
    line(x(value), top, x(value), bottom);
    svg += label(x(value), bottom + 18, "middle", fmt::format("{:g}", value));
  }
  for (int power = y.lowest; power <= y.highest; ++power) {
    const double value = std::pow(10.0, power);
    line(left, y(value), right, y(value));
    svg += label(left - 8, y(value) + 4, "end", tuning::amount_text(value, "op/s"));
  }
  return svg + label((left + right) / 2, bottom + 42, "middle", "operations for each byte");
}

}  // namespace

std::string to_svg(const Explanation& explanation) {
  const double peak = explanation.limits.operations_per_second;
  const double bandwidth = explanation.limits.bytes_per_second;
  const double ridge = peak / bandwidth;
  // A copy has no arithmetic, and a logarithmic axis has no zero.
  const double bytes = std::max(explanation.bytes, 1.0);
  const double operations = std::max(explanation.operations, bytes / 100);
  const double intensity = operations / bytes;
  const double rate = operations / explanation.seconds;

  const Scale x =
      scale_over(std::min(intensity, ridge / 10), std::max(intensity, ridge), left, right);
  const double first = std::pow(10.0, x.lowest);
  const Scale y = scale_over(std::min(rate, first * bandwidth), std::max(rate, peak), bottom, top);

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 420' font-family='sans-serif' "
      "font-size='13'>\n<rect width='640' height='420' fill='white'/>\n";
  svg += label(left, 24, "start", fmt::format("{} on {}", explanation.kernel, explanation.device));
  svg += label(left, 44, "start",
               fmt::format("{} a call; bound by {}, at {:.0f}% of the limit",
                           tuning::time_text(explanation.seconds), to_string(explanation.bound_by),
                           100 * explanation.share_of_limit));
  svg += grid(x, y);
  svg += fmt::format(
      "<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}H{:.1f}' fill='none' stroke='#1f5fa8' "
      "stroke-width='2.5'/>\n",
      left, y(first * bandwidth), x(ridge), y(peak), right);
  svg += label(right - 4, y(peak) - 8, "end",
               fmt::format("{} in {}", tuning::amount_text(peak, "op/s"), explanation.type));
  svg += label(x(ridge / 4) - 10, y(peak / 4) - 4, "end", tuning::amount_text(bandwidth, "B/s"));
  svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='5' fill='#c2410c'/>\n", x(intensity),
                     y(rate));
  svg += label(x(intensity), y(rate) + 22, "middle", explanation.kernel);
  return svg + "</svg>\n";
}

}  // namespace treadle
