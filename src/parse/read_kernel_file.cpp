#include <algorithm>
#include <array>
#include <utility>

#include "parse/declarations.hpp"
#include "parse/domain_parser.hpp"
#include "parse/expression_parser.hpp"
#include "parse/kernel_text.hpp"
#include "parse/outline.hpp"
#include "parse/text.hpp"
#include "parse/values.hpp"
#include "support/format.hpp"
#include "transform/convert.hpp"
#include "treadle/io/file.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

/// A call, with where it was written.
struct PlacedStep {
  Step step;
  int line = 0;
};

/// Runs `action`, and places at `line` an Error that has no line yet.
template <class Action>
void at_line(int line, std::string_view text, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    if (diagnostic.place.find("line") == std::string::npos) {
      diagnostic.place = show_place(line, text.substr(0, 200));
    }
    throw Error(std::move(diagnostic));
  }
}

struct Reading {
  Outliner outliner;
  KernelOptions& options = outliner.outline.options;
  std::vector<PlacedStep> declarations;
  std::vector<PlacedStep> steps;
  KernelFile file;
  bool has_ellipsis = false;
};

void read_argument(Lexer& lexer, Reading& reading) {
  if (lexer.accept("...")) {
    reading.has_ellipsis = true;
  } else {
    const int line = lexer.line();
    reading.declarations.push_back({read_call(lexer), line});
  }
}

void read_option(Lexer& lexer, Reading& reading) {
  const std::string name(lexer.expect_name("an option"));
  set_kernel_option(reading.options, name, lexer.accept("=") ? read_value(lexer) : Value{true});
}

void read_default(Lexer& lexer, Reading& reading) {
  const Symbol name = lexer.expect_name("an argument");
  lexer.expect("=");
  const Token start = lexer.token();
  static_cast<void>(read_expression(lexer, ExpressionPlace::elsewhere));
  reading.file.defaults.emplace_back(name, lexer.since(start));
}

void read_loop(Lexer& lexer, Reading& reading) {
  const Step call = read_call(lexer);
  Outline::LoopRecord& loop = reading.outliner.outline.loops.emplace_back();
  loop.is_retired = call.name == "former";
  for (const auto& [name, value] : by_name(call, {"name", loop.is_retired ? "parts" : "tag"})) {
    if (name == "name" || name == "root") {
      (name == "name" ? loop.name : loop.root) = Convert<Symbol>::from(value);
    } else if (name == "parts") {
      loop.parts = Convert<Names>::from(value);
    } else if (name == "tag") {
      loop.tag = parse_tag(Convert<std::string>::from(value));
    } else if (name == "slabs") {
      std::tie(loop.leading_slabs, loop.trailing_slabs) = Convert<std::pair<int, int>>::from(value);
    } else if (name == "path") {
      loop.path = Convert<std::vector<int>>::from(value);
    } else {
      throw Error(ErrorCode::file, fmt::format("a loop has no field '{}'", name));
    }
  }
}

void read_nesting(Lexer& lexer, Reading& reading) {
  const Token start = lexer.token();
  const auto* source = std::ranges::find(nesting_sources, start.text);
  if (source == nesting_sources.end()) {
    lexer.fail_expecting("'for', 'priority' or 'schedule'");
  }
  lexer.take();
  Symbols inames = read_name_list(lexer, "a loop");
  reading.outliner.outline.nestings.push_back(
      {std::move(inames), static_cast<Nesting::Source>(source - nesting_sources.begin()),
       std::string(lexer.since(start))});
}

struct Section {
  std::string_view name;
  void (*read_entry)(Lexer&, Reading&);
};

constexpr auto sections = std::to_array<Section>({
    {"name", [](Lexer& l, Reading& r) { r.options.name = l.expect_name("the kernel's name"); }},
    {"domains",
     [](Lexer& l, Reading& r) {
       Outline& outline = r.outliner.outline;
       outline.domains.push_back(read_domain(l, outline.listed_sizes));
     }},
    {"arguments", read_argument},
    {"temporaries", read_argument},
    {"statements", [](Lexer& l, Reading& r) { read_statements(l, r.outliner); }},
    {"assumptions",
     [](Lexer& l, Reading& r) {
       std::ranges::move(read_conditions(l), std::back_inserter(r.outliner.outline.assumptions));
     }},
    {"options", read_option},
    {"defaults", read_default},
    {"schedule",
     [](Lexer& l, Reading& r) {
       const int line = l.line();
       r.steps.push_back({read_call(l), line});
     }},
    {"functions",
     [](Lexer& l, Reading& r) { r.options.functions.push_back(declared_function(read_call(l))); }},
    {"callees",
     [](Lexer& l, Reading& r) {
       r.outliner.outline.callees.push_back(
           std::make_shared<const Kernel>(Convert<Kernel>::from(read_value(l))));
     }},
    {"loops", read_loop},
    {"nesting", read_nesting},
});

void read_section(const Section& section, std::string_view body, int line, Reading& reading) {
  Lexer lexer(body, line);
  lexer.skip_newlines();
  while (!lexer.at(Token::Kind::end)) {
    const std::string_view rest = body.substr(lexer.token().text.data() - body.data());
    at_line(lexer.line(), trimmed(rest.substr(0, rest.find('\n'))),
            [&] { section.read_entry(lexer, reading); });
    if (lexer.accept(",")) {
      lexer.skip_newlines();
    } else {
      lexer.expect_line_end();
    }
  }
}

/// The section that this line opens, if any.
const Section* section_opened_by(std::string_view line, int number) {
  const std::size_t colon = line.find(':');
  const std::string_view name = trimmed(line.substr(0, colon));
  if (colon == std::string_view::npos || !is_identifier(name) || name == "else" ||
      line.substr(colon).starts_with(":=")) {
    return nullptr;
  }
  const auto* found = std::ranges::find(sections, name, &Section::name);
  if (found == sections.end() && line.starts_with(name)) {
    std::vector<std::string> valid(sections.size());
    std::ranges::transform(sections, valid.begin(),
                           [](const Section& s) { return std::string(s.name); });
    throw Error({.code = ErrorCode::file,
                 .message = fmt::format("a kernel file has no section '{}'", name),
                 .place = show_place(number, trimmed(line), 0, static_cast<int>(name.size())),
                 .help = suggest(name, valid)});
  }
  return found == sections.end() ? nullptr : found;
}

void read_version(std::string_view head) {
  const std::string first_line = fmt::format("treadle {}", kernel_file_version);
  if (head.find('\0') != std::string_view::npos) {
    throw Error(ErrorCode::file, "this is not a kernel file: it is binary, or text in UTF-16",
                "save it as UTF-8 text");
  }
  Lexer lexer(head, 1);
  lexer.skip_newlines();
  if (!lexer.accept("treadle") || !lexer.at(Token::Kind::number)) {
    lexer.fail_at(lexer.token().text, "this is not a kernel file",
                  fmt::format("a kernel file starts with the line '{}'", first_line),
                  ErrorCode::file);
  }
  if (const std::string_view version = lexer.take().text;
      parse_integer(version) != kernel_file_version) {
    lexer.fail_at(version,
                  fmt::format("this kernel file has version {}, but this Treadle reads version {}",
                              version, kernel_file_version),
                  "install a newer Treadle", ErrorCode::file);
  }
  lexer.skip_newlines();
  if (!lexer.at(Token::Kind::end)) {
    lexer.fail_expecting("a section, such as 'domains:'");
  }
}

void read_sections(std::string_view text, Reading& reading) {
  const Section* open = nullptr;
  std::size_t body = 0;
  int body_line = 1;
  const auto close = [&](std::size_t end) {
    if (open == nullptr) {
      read_version(text.substr(0, end));
    } else {
      read_section(*open, text.substr(body, end - body), body_line, reading);
    }
  };
  int number = 1;
  for (std::size_t start = 0; start < text.size(); ++number) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    if (const Section* section = section_opened_by(line, number)) {
      close(start);
      open = section;
      body = start + line.find(':') + 1;
      body_line = number;
    }
    start += line.size() + 1;
  }
  close(text.size());
}

}  // namespace

KernelFile parse_kernel_file(std::string_view text) {
  if (text.find('\n') == std::string_view::npos && text.find('\r') != std::string_view::npos) {
    std::string lines(text);
    std::ranges::replace(lines, '\r', '\n');
    return parse_kernel_file(lines);
  }
  Reading reading;
  read_sections(text, reading);
  reading.outliner.expect_closed();
  bool declares_arguments = false;
  for (const PlacedStep& each : reading.declarations) {
    at_line(each.line, to_string(each.step), [&] {
      reading.outliner.declare(declared_variable(each.step, reading.options.default_order));
    });
    declares_arguments = declares_arguments || each.step.name != "TemporaryVariable";
  }
  reading.options.infer_arguments = reading.has_ellipsis || !declares_arguments;
  Kernel& kernel = reading.file.kernel = complete(std::move(reading.outliner.outline));
  for (const PlacedStep& each : reading.steps) {
    at_line(each.line, to_string(each.step), [&] { kernel = apply_step(kernel, each.step); });
  }
  return std::move(reading.file);
}

KernelFile read_kernel_file(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return parse_kernel_file(text);
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    diagnostic.message = fmt::format("{}: {}", path.string(), diagnostic.message);
    throw Error(std::move(diagnostic));
  }
}

std::vector<Step> parse_steps(std::string_view text) {
  std::vector<Step> steps;
  Lexer lexer(text, 1);
  for (lexer.skip_newlines(); !lexer.at(Token::Kind::end); lexer.expect_line_end()) {
    steps.push_back(read_call(lexer));
  }
  return steps;
}

}  // namespace treadle
