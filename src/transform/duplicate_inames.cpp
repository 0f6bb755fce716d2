#include <algorithm>
#include <map>

#include "parse/lexer.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "transform/second_pass.hpp"
#include "treadle/transform/distribute.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names inames;
  std::string within;
  Strings new_inames;  ///< Not Names, which would drop the empty ones.
  std::string suffix;
  InameTags tags;
};

/// The change that makes the copies.
LoopChange copies_of(const Kernel& kernel, const Arguments& arguments) {
  const std::vector<std::string> given = arguments.new_inames.size() == 1
                                             ? split_outside_brackets(arguments.new_inames[0], ',')
                                             : std::vector<std::string>(arguments.new_inames);
  const Symbols inames = present_loops(kernel, arguments.inames);
  if (!given.empty() && given.size() != inames.size()) {
    refuse(kernel,
           fmt::format("there are {} new names for the loops {}", given.size(), join(inames)));
  }
  KernelEditor names(kernel);
  LoopChange change{.within = arguments.within};
  for (std::size_t k = 0; k < inames.size(); ++k) {
    const Loop& loop = kernel.loop(inames[k]);
    const Symbol name = new_loop_name(kernel, names, given.empty() ? Symbol() : Symbol(given[k]),
                                      loop.name.str() + arguments.suffix);
    change.groups.push_back({{loop.name}, {successor(loop, name, {})}});
    change.values[loop.name] = variable(name);
  }
  return change;
}

Kernel distribute(const Kernel& kernel, const Arguments& arguments) {
  return change_loops(kernel, copies_of(kernel, arguments));
}

Kernel duplicate(const Kernel& kernel, const Arguments& arguments) {
  if (arguments.within.starts_with("id:") && is_identifier(arguments.within.substr(3))) {
    // A mistyped id would leave out a second pass, and so change the results.
    static_cast<void>(selected(kernel, arguments.within));
  }
  const LoopChange change = copies_of(kernel, arguments);
  Renaming copies;
  for (const auto& [iname, copy] : change.values) {
    copies.emplace(iname, copy->name);
  }
  InameTags tags = arguments.tags;
  for (auto& [name, tag] : tags) {
    name = copies.contains(name) ? copies.at(name).str() : name;
  }
  return tag_inames(as_second_pass(kernel, change_loops(kernel, change), copies), tags);
}

const Definition<Arguments> distribute_definition{
    "distribute_loops",
    Role::schedule,
    "Gives some statements their own copies of loops, provided that the results stay the same.",
    distribute,
    {{"inames", &Arguments::inames, Need::required},
     {"within", &Arguments::within, Need::required}}};

const Definition<Arguments> definition{"duplicate_inames",
                                       Role::schedule,
                                       "Gives some statements their own copies of loops.",
                                       duplicate,
                                       {{"inames", &Arguments::inames, Need::required},
                                        {"within", &Arguments::within, Need::required},
                                        {"new_inames", &Arguments::new_inames},
                                        {"suffix", &Arguments::suffix},
                                        {"tags", &Arguments::tags}}};

/// The ids of the statements in each loop that has a place in the nest.
std::map<Symbol, Symbols> members_of_loops(const Kernel& kernel) {
  std::map<Symbol, Symbols> members;
  for (const Statement* statement : kernel.statements()) {
    for (const Symbol iname : statement->within) {
      if (!kernel.loop(iname).tag.is_hardware()) {
        members[iname].push_back(statement->id);
      }
    }
  }
  return members;
}

}  // namespace

Kernel duplicate_inames(const Kernel& kernel, const Names& inames, const std::string& within,
                        const DuplicateOptions& options) {
  Strings new_inames;
  for (const Symbol name : options.new_inames) {
    new_inames.push_back(name.str());
  }
  return definition(kernel, {inames, within, new_inames, options.suffix, options.tags});
}

Kernel distribute_loops(const Kernel& kernel, const Names& inames, const std::string& within) {
  return distribute_definition(kernel, {inames, within});
}

std::vector<std::pair<Symbol, std::string>> get_iname_duplication_options(const Kernel& kernel) {
  const std::map<Symbol, Symbols> members = members_of_loops(kernel);
  std::vector<std::pair<Symbol, std::string>> options;
  for (const auto& [iname, ids] : members) {
    Symbols neighbours;
    for (const Symbol id : ids) {
      add_all(neighbours, kernel.statement(id).within);
    }
    for (const Symbol other : neighbours) {
      Symbols outside = ids;
      std::erase_if(outside,
                    [&](Symbol id) { return contains(kernel.statement(id).within, other); });
      // Two loops nest if one holds all statements of the other.
      const auto found = members.find(other);
      if (found != members.end() && !outside.empty() &&
          found->second.size() > ids.size() - outside.size()) {
        std::pair<Symbol, std::string> option{iname, "id:" + join(outside, " or id:")};
        if (std::ranges::find(options, option) == options.end()) {
          options.push_back(std::move(option));
        }
      }
    }
  }
  return options;
}

bool has_schedulable_iname_nesting(const Kernel& kernel) {
  return get_iname_duplication_options(kernel).empty();
}

}  // namespace treadle
