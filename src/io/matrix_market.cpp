#include "treadle/io/matrix_market.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <complex>
#include <cstdlib>
#include <initializer_list>
#include <numeric>
#include <string>
#include <type_traits>

#include "io/input_file.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle {
namespace {

using Complex = std::complex<double>;

enum class Field : std::uint8_t { real, integer, complex, pattern };
enum class Symmetry : std::uint8_t { general, symmetric, skew, hermitian };

struct Header {
  bool is_array = false;
  Field field = Field::real;
  Symmetry symmetry = Symmetry::general;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t entries = 0;  ///< As listed in the file.
};

std::int64_t memory_bytes() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

// Unlike functions, these are inlined into the searches that take them.
constexpr auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; };
constexpr auto is_line_end = [](char c) { return c == '\n' || c == '\r'; };
constexpr auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };

/// Walks the text a word at a time and knows its line.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view name)
      : at_(text.data()), end_(at_ + text.size()), line_start_(at_), name_(name) {}

  [[noreturn]] void fail(std::string_view what, std::string help) const {
    constexpr std::ptrdiff_t shown = 100;
    std::string line(
        line_start_,
        std::find_if(line_start_, line_start_ + std::min(shown, end_ - line_start_), is_line_end));
    std::ranges::replace_if(line, [](char c) { return c < ' ' || c > '~'; }, ' ');
    throw Error(
        {.code = ErrorCode::file,
         .message = fmt::format("'{}', line {}: {}", name_, line_, what),
         .place = show_place(static_cast<int>(std::min<std::int64_t>(line_, INT32_MAX)), line),
         .help = std::move(help)});
  }

  [[nodiscard]] std::int64_t bytes_left() const { return end_ - at_; }
  [[nodiscard]] std::string_view rest() const { return {at_, end_}; }

  /// Goes to the next word, past empty lines and comments. False at the end of the text.
  bool find_line() {
    for (skip_space(); at_ != end_ && *at_ == '%'; skip_space()) {
      at_ = std::find_if(at_, end_, is_line_end);
    }
    return at_ != end_;
  }

  void skip_space() {
    for (; at_ != end_ && is_space(*at_); ++at_) {
      if (at_ + 1 != end_ && (*at_ == '\n' || (*at_ == '\r' && at_[1] != '\n'))) {
        ++line_;
        line_start_ = at_ + 1;
      }
    }
  }

  /// The next word on this line; empty if there is none.
  std::string_view word() {
    at_ = std::ranges::find_if_not(at_, end_, is_blank);
    const char* start = at_;
    at_ = std::find_if(at_, end_, is_space);
    return {start, at_};
  }

  void end_line() {
    if (const std::string_view extra = word(); extra.starts_with('%')) {
      at_ = std::find_if(at_, end_, is_line_end);
    } else if (!extra.empty()) {
      fail("this line has too many fields",
           "remove the extra text, or check the form and the field in the first line");
    }
  }

  template <class T>
  T number(std::string_view what) {
    at_ = std::ranges::find_if_not(at_, end_, is_blank);
    T value{};
    const auto [stop, problem] = std::from_chars(at_, end_, value);
    if (problem == std::errc{} && (stop == end_ || is_space(*stop))) {
      at_ = stop;
      return value;
    }
    return unusual_number<T>(what);
  }

 private:
  /// One with a plus sign or Fortran's exponent, one out of range, or an integer with a point.
  template <class T>
  T unusual_number(std::string_view what) {
    std::string text(word());
    if (text.empty()) {
      fail(fmt::format("{} is missing", what), "check whether the file is cut off");
    }
    std::ranges::replace_if(text, [](char c) { return c == 'd' || c == 'D'; }, 'e');
    const char* start = text.data() + (text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
    const char* end = text.data() + text.size();
    long double value = 0;
    const auto [stop, problem] = std::from_chars(start, end, value);
    const bool fits = std::is_floating_point_v<T> ||
                      (value > -0x1p63L && value < 0x1p63L && value == static_cast<T>(value));
    if (problem != std::errc{} || stop != end || !fits) {
      fail(fmt::format("{} is not {}", what,
                       std::is_floating_point_v<T> ? "a number" : "an integer of 64 bits"),
           "write numbers as 12 or -1.5e3, with spaces between them");
    }
    return static_cast<T>(value);
  }

  const char* at_;
  const char* end_;
  const char* line_start_;
  std::int64_t line_ = 1;
  std::string_view name_;
};

std::string lower_case(std::string_view word) {
  std::string text(word);
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

/// Which of `choices` the banner's next word is.
std::size_t choose(Scanner& scanner, std::string_view what,
                   std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, lower_case(scanner.word()));
  if (found == choices.end()) {
    scanner.fail(fmt::format("the {} is missing or unknown", what),
                 fmt::format("write one of: {}", fmt::join(choices, ", ")));
  }
  return found - choices.begin();
}

Header read_banner(Scanner& scanner) {
  scanner.skip_space();
  const std::string banner = lower_case(scanner.word());
  if (banner != "%%matrixmarket" && banner != "%matrixmarket") {
    scanner.fail("this is not a Matrix Market file",
                 "it must be plain UTF-8 text, not compressed, that starts with a line such as "
                 "'%%MatrixMarket matrix coordinate real general'");
  }
  choose(scanner, "object", {"matrix"});
  Header header;
  header.is_array = choose(scanner, "form", {"coordinate", "array"}) == 1;
  // The last two are other names for the first two.
  header.field = static_cast<Field>(
      choose(scanner, "field",
             {"real", "integer", "complex", "pattern", "double", "unsigned-integer"}) %
      4);
  header.symmetry = static_cast<Symmetry>(
      choose(scanner, "symmetry", {"general", "symmetric", "skew-symmetric", "hermitian"}));
  if (header.is_array && header.field == Field::pattern) {
    scanner.fail("a pattern has no array form", "use the coordinate form");
  }
  scanner.end_line();
  return header;
}

void read_sizes(Scanner& scanner, Header& header) {
  scanner.find_line();
  header.rows = scanner.number<std::int64_t>("the number of rows");
  header.columns = scanner.number<std::int64_t>("the number of columns");
  // A product needs a row pointer and two vectors.
  const std::int64_t most = std::min<std::int64_t>(INT32_MAX, memory_bytes() / 32);
  if (std::min(header.rows, header.columns) < 0 || std::max(header.rows, header.columns) > most) {
    scanner.fail(fmt::format("the rows and columns must each number from 0 to {}", most),
                 "check the sizes");
  }
  if (header.symmetry != Symmetry::general && header.rows != header.columns) {
    scanner.fail("a matrix with a symmetry must be square", "check the sizes, or write 'general'");
  }
  if (!header.is_array) {
    header.entries = scanner.number<std::int64_t>("the number of entries");
  } else if (header.symmetry == Symmetry::general) {
    header.entries = header.rows * header.columns;
  } else {
    header.entries = header.rows * (header.rows + (header.symmetry == Symmetry::skew ? -1 : 1)) / 2;
  }
  scanner.end_line();
  if (header.entries < 0 || header.entries > scanner.bytes_left() / 2) {
    scanner.fail(fmt::format("{} entries are promised, but only {} bytes follow", header.entries,
                             scanner.bytes_left()),
                 "check the sizes, and whether the file is cut off");
  }
}

template <class T>
T read_value(Scanner& scanner, Field field) {
  if constexpr (std::is_same_v<T, Complex>) {
    return {scanner.number<double>("the real part"), scanner.number<double>("the imaginary part")};
  } else {
    return field == Field::pattern ? 1 : scanner.number<T>("the value");
  }
}

template <class T>
T mirrored(T value, Symmetry symmetry) {
  if constexpr (std::is_same_v<T, Complex>) {
    if (symmetry == Symmetry::hermitian) {
      return std::conj(value);
    }
  }
  if constexpr (std::is_integral_v<T>) {
    return symmetry == Symmetry::skew ? static_cast<T>(-static_cast<std::uint64_t>(value)) : value;
  }
  return symmetry == Symmetry::skew ? -value : value;
}

std::int32_t read_index(Scanner& scanner, std::string_view what, std::int64_t count) {
  const auto index = scanner.number<std::int64_t>(what);
  if (index < 1 || index > count) {
    scanner.fail(fmt::format("{} is {}, outside 1 to {}", what, index, count),
                 "rows and columns count from 1; check them against the line of sizes");
  }
  return static_cast<std::int32_t>(index - 1);
}

/// Reads entries `first` to `last`, with which the scanner's text must end.
template <class T>
void read_range(Scanner scanner, const Header& header, CoordinateMatrix& listed, std::int64_t first,
                std::int64_t last) {
  const auto values = listed.values.values<T>();
  for (std::int64_t entry = first; entry < last; ++entry) {
    if (!scanner.find_line()) {
      scanner.fail(fmt::format("the file ends after {} of {} entries", entry, header.entries),
                   "check whether it is cut off");
    }
    if (!header.is_array) {
      listed.row[entry] = read_index(scanner, "the row", header.rows);
      listed.column[entry] = read_index(scanner, "the column", header.columns);
    }
    values[entry] = read_value<T>(scanner, header.field);
    scanner.end_line();
  }
  if (scanner.find_line()) {
    scanner.fail(fmt::format("the file goes on after its {} entries", header.entries),
                 "correct the line of sizes");
  }
}

std::int64_t count_lines(std::string_view text) {
  std::int64_t count = 0;
  for (std::size_t at = 0; at < text.size(); at = std::min(text.find('\n', at), text.size()) + 1) {
    ++count;
  }
  return count;
}

/// Reads on all threads a long text whose every line is an entry. False for any other.
template <class T>
bool read_in_pieces(std::string_view text, const Header& header, CoordinateMatrix& listed) {
  constexpr std::size_t piece_bytes = 1 << 17;
  if (text.size() < 2 * piece_bytes || thread_count() == 1) {
    return false;
  }
  std::vector<std::string_view> pieces;
  for (text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1); !text.empty();) {
    pieces.push_back(text.substr(0, std::min(text.find('\n', piece_bytes), text.size()) + 1));
    text.remove_prefix(pieces.back().size());
  }
  const auto for_each_piece = [&](const auto& action) {
    parallel_for(std::ssize(pieces), 1, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t piece = first; piece < last; ++piece) {
        action(piece);
      }
    });
  };
  std::vector<std::int64_t> starts(pieces.size() + 1);
  for_each_piece([&](std::int64_t piece) { starts[piece + 1] = count_lines(pieces[piece]); });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  if (starts.back() != header.entries) {
    return false;
  }
  try {
    for_each_piece([&](std::int64_t piece) {
      read_range<T>(Scanner(pieces[piece], ""), header, listed, starts[piece], starts[piece + 1]);
    });
  } catch (const Error&) {
    return false;  // Reading from the top finds the first mistake, and its line.
  }
  return true;
}

/// Gives the values of the array form their places, and a symmetric half the other.
template <class T>
CoordinateMatrix expanded(const CoordinateMatrix& listed, const Header& header) {
  const bool is_half = header.symmetry != Symmetry::general;
  const auto values = listed.values.values<const T>();
  const auto for_each_entry = [&](const auto& add) {
    const std::int32_t below = header.symmetry == Symmetry::skew ? 1 : 0;
    std::int32_t row = below - 1;
    std::int32_t column = 0;
    for (std::size_t entry = 0; entry < values.size(); ++entry) {
      if (!header.is_array) {
        row = listed.row[entry];
        column = listed.column[entry];
      } else if (++row == header.rows) {
        ++column;
        row = is_half ? column + below : 0;
      }
      if (!header.is_array || values[entry] != T{}) {
        add(row, column, values[entry]);
        if (is_half && row != column) {
          add(column, row, mirrored(values[entry], header.symmetry));
        }
      }
    }
  };
  std::int64_t count = 0;
  for_each_entry([&](auto...) { ++count; });
  CoordinateMatrix matrix{header.rows, header.columns, {}, {}, HostArray(dtype_of<T>(), {count})};
  matrix.row.reserve(count);
  matrix.column.reserve(count);
  for_each_entry([&, all = matrix.values.values<T>()](std::int32_t i, std::int32_t j, T value) {
    all[matrix.row.size()] = value;
    matrix.row.push_back(i);
    matrix.column.push_back(j);
  });
  return matrix;
}

template <class T>
CoordinateMatrix read_entries(Scanner& scanner, const Header& header) {
  const std::size_t places = header.is_array ? 0 : header.entries;
  CoordinateMatrix listed{header.rows, header.columns, std::vector<std::int32_t>(places),
                          std::vector<std::int32_t>(places),
                          HostArray(dtype_of<T>(), {header.entries})};
  scanner.find_line();
  if (!read_in_pieces<T>(scanner.rest(), header, listed)) {
    read_range<T>(scanner, header, listed, 0, header.entries);
  }
  if (header.is_array || header.symmetry != Symmetry::general) {
    return expanded<T>(listed, header);
  }
  return listed;
}

template <class T, class Sum = T>
void add_entries(const CoordinateMatrix& matrix, const HostArray& dense) {
  const auto values = matrix.values.values<const T>();
  const auto cells = dense.values<T>();
  for (std::size_t entry = 0; entry < values.size(); ++entry) {
    T& cell = cells[matrix.row[entry] * matrix.columns + matrix.column[entry]];
    cell = static_cast<T>(static_cast<Sum>(cell) + static_cast<Sum>(values[entry]));
  }
}

}  // namespace

CoordinateMatrix parse_matrix_market(std::string_view text, std::string_view name) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  text.remove_prefix(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
  Scanner scanner(text, name);
  Header header = read_banner(scanner);
  read_sizes(scanner, header);
  switch (header.field) {
    case Field::integer:
      return read_entries<std::int64_t>(scanner, header);
    case Field::complex:
      return read_entries<Complex>(scanner, header);
    default:
      return read_entries<double>(scanner, header);
  }
}

CoordinateMatrix read_matrix_market(const std::filesystem::path& path) {
  const InputFile file(path);
  const HostArray text(uint8, {file.size()});
  const auto length = static_cast<std::size_t>(file.size());
  file.read(0, {text.data(), length});
  return parse_matrix_market({reinterpret_cast<const char*>(text.data()), length}, path.string());
}

HostArray to_dense(const CoordinateMatrix& matrix) {
  const DType type = matrix.values.dtype();
  if (matrix.rows * matrix.columns > memory_bytes() / 2 / type.bytes()) {
    throw Error(
        ErrorCode::limit,
        fmt::format("a dense {} x {} matrix does not fit in memory", matrix.rows, matrix.columns),
        "use a sparse matrix");
  }
  HostArray dense(type, {matrix.rows, matrix.columns});
  if (type == int64) {
    add_entries<std::int64_t, std::uint64_t>(matrix, dense);
  } else if (type == complex128) {
    add_entries<Complex>(matrix, dense);
  } else {
    add_entries<double>(matrix, dense);
  }
  return dense;
}

}  // namespace treadle
