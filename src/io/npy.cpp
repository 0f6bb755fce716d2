#include "treadle/io/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/input_file.hpp"
#include "support/format.hpp"
#include "support/host_copy.hpp"
#include "treadle/io/file.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr std::size_t most_axes = 64;
constexpr int deepest_record = 16;

struct TypeCode {
  std::string_view code;
  DType type;
};
constexpr std::array<TypeCode, 14> type_codes{{{"b1", boolean},
                                               {"i1", int8},
                                               {"i2", int16},
                                               {"i4", int32},
                                               {"i8", int64},
                                               {"u1", uint8},
                                               {"u2", uint16},
                                               {"u4", uint32},
                                               {"u8", uint64},
                                               {"f2", float16},
                                               {"f4", float32},
                                               {"f8", float64},
                                               {"c8", complex64},
                                               {"c16", complex128}}};

/// Bytes of an element that are stored in the other byte order.
struct Swap {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

struct Header {
  DType dtype{};
  std::vector<Swap> swaps{};
  bool fortran_order = false;
  std::optional<Shape> shape{};
};

std::string lane_name(std::size_t lane) { return fmt::format("s{}", lane); }

/// The vector type that `record` spells, or else the record itself.
DType vector_or_record(const Record& record) {
  const DType element = record.fields.front().type;
  std::size_t lanes = 0;
  for (const Record::Field& field : record.fields) {
    const std::string& name = field.name.str();
    const bool is_lane =
        name == lane_name(lanes) || (lanes < 4 && name == std::string{"xyzw"[lanes]});
    if (is_lane && field.type == element &&
        field.offset == static_cast<std::int64_t>(lanes) * element.bytes()) {
      ++lanes;
    } else if (!name.starts_with("padding")) {
      return record_type(record);
    }
  }
  const bool is_vector = (lanes == 3 || std::has_single_bit(lanes)) && lanes >= 2 && lanes <= 16 &&
                         !element.is_vector() && (element.is_integer() || element.is_float());
  const DType vector = element.with_lanes(static_cast<int>(lanes));
  return is_vector && vector.bytes() == record.bytes ? vector : record_type(record);
}

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string_view name) : rest_(text), name_(name) {}

  Header parse() {
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        header_.swaps.clear();
        header_.dtype = type(0, 0);
      } else if (key == "fortran_order") {
        header_.fortran_order = accept("True");
        expect(header_.fortran_order ? "" : "False");
      } else if (key == "shape") {
        header_.shape = shape();
      } else {
        fail("an unknown key");
      }
      accept(",");
    }
    if (!header_.dtype.known() || !header_.shape) {
      fail("no type or no shape");
    }
    return header_;
  }

 private:
  [[noreturn]] void fail(std::string_view what) const {
    throw Error(ErrorCode::file, fmt::format("the header of '{}' has {}", name_, what),
                "save an array of numbers with numpy.save");
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      fail(fmt::format("no '{}' where one belongs", token));
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : (expect("'"), '\'');
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) {
      fail("a string with no end");
    }
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::int64_t count(std::string_view& text) const {
    std::int64_t value = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (problem != std::errc{} || value < 0) {
      fail("a size that is not a whole number");
    }
    text.remove_prefix(end - text.data());
    return value;
  }

  Shape shape() {
    Shape extents;
    expect("(");
    while (!accept(")")) {
      extents.push_back(count(rest_));
      accept("L");
      accept(",");
    }
    if (extents.size() > most_axes) {
      fail("too many axes");
    }
    return extents;
  }

  DType scalar(std::string_view text, std::int64_t offset) {
    const bool has_order = !text.empty() && std::string_view("<>|=").find(text[0]) < 4;
    const auto* found =
        std::ranges::find(type_codes, text.substr(has_order ? 1 : 0), &TypeCode::code);
    if (found == type_codes.end()) {
      fail(fmt::format("the type {:?}, which is not a number that Treadle knows",
                       text.substr(0, 20)));
    }
    if (text[0] == ('<' ^ '>' ^ native_order)) {
      const std::int64_t part = found->type.real_part().bytes();
      for (std::int64_t at = 0; at < found->type.bytes(); at += part) {
        header_.swaps.push_back({offset + at, part});
      }
    }
    return found->type;
  }

  /// The type of the part that starts `offset` bytes into an element.
  DType type(std::int64_t offset, int depth) {
    if (!accept("[")) {
      return scalar(string(), offset);
    }
    if (depth == deepest_record) {
      fail("records nested too deeply");
    }
    Record record;
    while (!accept("]")) {
      expect("(");
      add_field(record, offset, depth);
      expect(")");
      accept(",");
    }
    if (record.fields.empty()) {
      fail("a record with no fields");
    }
    return vector_or_record(record);
  }

  void add_field(Record& record, std::int64_t offset, int depth) {
    const bool has_title = accept("(");
    std::string_view name = string();
    if (has_title) {
      expect(",");
      name = string();
      expect(")");
    }
    expect(",");
    if (name.empty()) {
      std::string_view gap = string();
      gap.remove_prefix(std::min<std::size_t>(gap.size(), 2));  // "|V"
      record.bytes += std::min<std::int64_t>(count(gap), INT32_MAX);
      return;
    }
    const DType field = type(offset + record.bytes, depth + 1);
    record.fields.push_back({name, field, record.bytes});
    record.bytes += field.bytes();
  }

  std::string_view rest_;
  std::string_view name_;
  Header header_;
};

/// The array whose elements `stored` lists with the first axis the fastest.
HostArray transposed(const HostArray& stored) {
  const Shape& shape = stored.shape();
  const std::int64_t element = stored.dtype().bytes();
  Shape by_rows(shape.size());
  Shape by_columns(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), by_rows.rbegin(), element, std::multiplies());
  std::exclusive_scan(shape.begin(), shape.end(), by_columns.begin(), element, std::multiplies());
  HostArray array(stored.dtype(), shape);
  copy_strided(array.data(), by_rows, stored.data(), by_columns, shape, element);
  return array;
}

/// Reverses a `Word` at the start of each of `count` elements.
template <class Word>
void reverse_words(std::byte* first, std::int64_t count, std::int64_t element) {
  for (std::byte* at = first; at != first + count * element; at += element) {
    Word word = 0;
    std::memcpy(&word, at, sizeof word);
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
    std::memcpy(at, &word, sizeof word);
  }
}

void swap_bytes(const HostArray& array, const Swap& swap) {
  const std::int64_t element = array.dtype().bytes();
  const auto reverse = swap.bytes == 8   ? reverse_words<std::uint64_t>
                       : swap.bytes == 4 ? reverse_words<std::uint32_t>
                       : swap.bytes == 2 ? reverse_words<std::uint16_t>
                                         : reverse_words<std::uint8_t>;
  parallel_for(array.size(), 1 << 18, [&](std::int64_t first, std::int64_t last) {
    reverse(array.data() + first * element + swap.offset, last - first, element);
  });
}

std::string describe(DType type);

std::string describe(const Record& record) {
  std::vector<Record::Field> fields = record.fields;
  std::ranges::stable_sort(fields, {}, &Record::Field::offset);
  std::string text = "[";
  std::int64_t filled = 0;
  const auto fill_to = [&](std::int64_t offset) {
    text += offset > filled ? fmt::format("('', '|V{}'), ", offset - filled) : "";
  };
  for (const Record::Field& field : fields) {
    fill_to(field.offset);
    text += fmt::format("({:?}, {}), ", field.name.str(), describe(field.type));
    filled = field.offset + field.type.bytes();
  }
  fill_to(record.bytes);
  return text + "]";
}

std::string describe(DType type) {
  if (type.is_record()) {
    return describe(*type.record);
  }
  if (type.is_vector()) {
    Record lanes{.fields = {}, .bytes = type.bytes()};
    for (int lane = 0; lane < type.lanes; ++lane) {
      lanes.fields.push_back({lane_name(lane), type.element(), lane * type.element().bytes()});
    }
    return describe(lanes);
  }
  const auto* found = std::ranges::find(type_codes, type, &TypeCode::type);
  if (found == type_codes.end()) {
    throw Error(ErrorCode::unsupported, fmt::format("a .npy file cannot hold {}", type),
                "store the result in a float32 array");
  }
  return fmt::format("'{}{}'", type.bytes() == 1 ? '|' : native_order, found->code);
}

/// Bytes in memory, read as an `InputFile` is.
struct InputBytes {
  [[nodiscard]] std::int64_t size() const { return std::ssize(bytes); }
  void read(std::int64_t offset, std::span<std::byte> to) const {
    std::ranges::copy(std::as_bytes(std::span(bytes)).subspan(offset, to.size()), to.begin());
  }

  std::string_view bytes;
};

std::string text_in(const auto& input, std::int64_t offset, std::int64_t length) {
  std::string text(length, '\0');
  input.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

/// The header's text, and where the elements start.
std::pair<std::string, std::int64_t> read_header(const auto& input, std::string_view name) {
  constexpr std::int64_t length_at = std::ssize(magic) + 2;
  const std::string start = input.size() < length_at + 4 ? "" : text_in(input, 0, length_at + 4);
  if (!start.starts_with(magic)) {
    throw Error(ErrorCode::file, fmt::format("'{}' is not a .npy file", name),
                "save one array with numpy.save, not numpy.savez or numpy.savetxt");
  }
  const std::int64_t text_at = length_at + (start[magic.size()] == 1 ? 2 : 4);
  std::int64_t length = 0;
  for (std::int64_t at = text_at; at-- > length_at;) {
    length = 256 * length + static_cast<unsigned char>(start[at]);
  }
  if (length > input.size() - text_at) {
    throw Error(ErrorCode::file, fmt::format("'{}' is cut off in its header", name),
                "save or copy the file again");
  }
  return {text_in(input, text_at, length), text_at + length};
}

HostArray read_array(const auto& input, std::string_view name) {
  const auto [text, elements_at] = read_header(input, name);
  const Header header = HeaderParser(text, name).parse();
  const std::int64_t bytes = input.size() - elements_at;
  const Shape shape = header.shape.value_or(Shape{});
  // Counted without the empty axes, so that no product of extents can overflow later.
  std::int64_t needed = header.dtype.bytes();
  bool overflows = false;
  for (const std::int64_t extent : shape) {
    overflows |= __builtin_mul_overflow(needed, std::max<std::int64_t>(extent, 1), &needed);
  }
  const bool is_empty = std::ranges::count(shape, 0) > 0;
  if (overflows || (!is_empty && needed > bytes)) {
    throw Error(ErrorCode::file,
                fmt::format("'{}' is cut off: it has {} bytes for {} of shape ({})", name, bytes,
                            header.dtype, fmt::join(shape, ", ")),
                "save or copy the file again");
  }
  HostArray array(header.dtype, shape);
  input.read(elements_at, {array.data(), static_cast<std::size_t>(array.bytes())});
  for (const Swap& swap : header.swaps) {
    swap_bytes(array, swap);
  }
  return header.fortran_order ? transposed(array) : array;
}

}  // namespace

HostArray parse_npy(std::string_view bytes, std::string_view name) {
  return read_array(InputBytes{bytes}, name);
}

HostArray read_npy(const std::filesystem::path& path) {
  return read_array(InputFile(path), path.string());
}

void write_npy(const std::filesystem::path& path, const HostArray& array) {
  write_npy(path, array.dtype(), array.shape(), array.data());
}

void write_npy(const std::filesystem::path& path, DType dtype, const Shape& shape,
               const void* data) {
  std::string text =
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': ({}{}), }}", describe(dtype),
                  fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  constexpr std::size_t alignment = 64;
  const bool is_long = text.size() + alignment > UINT16_MAX;
  std::string start = std::string(magic) + (is_long ? '\2' : '\1') + '\0';
  const std::size_t length_bytes = is_long ? 4 : 2;
  text.append(alignment - 1 - (start.size() + length_bytes + text.size()) % alignment, ' ');
  text += '\n';
  for (std::size_t byte = 0; byte < length_bytes; ++byte) {
    start += static_cast<char>(text.size() >> (8 * byte));
  }
  const auto bytes = std::reduce(shape.begin(), shape.end(), dtype.bytes(), std::multiplies());
  write_file(path,
             {start, text, {static_cast<const char*>(data), static_cast<std::size_t>(bytes)}});
}

}  // namespace treadle
