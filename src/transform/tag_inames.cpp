#include <algorithm>
#include <set>

#include "parse/text.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/parse/match.hpp"

namespace treadle {
namespace {

struct TagArguments : TagOptions {
  InameTags tags;
};

Symbols loops_named(const Kernel& kernel, const std::string& pattern, const TagOptions& options) {
  Symbols loops;
  if (is_glob(pattern)) {
    for (const Loop* loop : kernel.loops()) {
      if (fits_glob(pattern, loop->name.str())) {
        loops.push_back(loop->name);
      }
    }
    return loops;
  }
  for (const Symbol name : Names(pattern)) {
    if (!options.ignore_nonexistent || !kernel.parts_of(name).empty()) {
      add_all(loops, present_loops(kernel, {name}));
    }
  }
  return loops;
}

bool may_replace(Tag old, Tag tag) {
  const bool stays_in_order = tag.kind == TagKind::unroll || tag.kind == TagKind::unroll_hint;
  return old == tag || old.kind == TagKind::none || old.kind == TagKind::local_auto ||
         (old.kind == TagKind::sequential && stays_in_order);
}

Kernel tag_loops(const Kernel& kernel, const TagArguments& arguments) {
  KernelEditor editor(kernel);
  for (const auto& [pattern, text] : arguments.tags) {
    for (const Symbol iname : loops_named(kernel, pattern, arguments)) {
      const Kernel present = editor.finish();
      Loop loop = present.loop(iname);
      const Tag tag = resolve_tag(present, text, iname);
      if ((tag.kind == TagKind::group || tag.kind == TagKind::local) &&
          !kernel.parts_of(pattern).empty()) {
        loop = whole_loop(present, kernel.parts_of(pattern).size() > 1 ? Symbol(pattern) : iname);
      }
      if (tag.kind == TagKind::none && !arguments.force && loop.tag.kind != TagKind::local_auto) {
        continue;
      }
      if (!arguments.force && !may_replace(loop.tag, tag)) {
        refuse(kernel, fmt::format("loop '{}' is tagged {} already, not {}", iname, loop.tag, tag),
               "pass force=True to replace the tag");
      }
      loop.tag = tag;
      loop.cause = current_step();
      editor.set(std::move(loop));
    }
  }
  return editor.finish();
}

const Definition<TagArguments> tag_definition{
    "tag_inames",
    Role::schedule,
    "Says how loops run: as groups, work items or lanes, unrolled or in order.",
    tag_loops,
    {{"iname_to_tag", &TagArguments::tags, Need::required},
     {"force", &TagArguments::force},
     {"ignore_nonexistent", &TagArguments::ignore_nonexistent}}};

struct UntagArguments {
  Names inames;
  std::string tag_type;
};

Kernel untag_loops(const Kernel& kernel, const UntagArguments& arguments) {
  if (!arguments.tag_type.empty() && arguments.tag_type != "g" && arguments.tag_type != "l") {
    static_cast<void>(parse_tag(arguments.tag_type));
  }
  KernelEditor editor(kernel);
  for (const Symbol iname : present_loops(kernel, arguments.inames)) {
    Loop loop = kernel.loop(iname);
    if (to_string(loop.tag).starts_with(arguments.tag_type)) {
      loop.tag = {};
      editor.set(std::move(loop));
    }
  }
  return editor.finish();
}

const Definition<UntagArguments> untag_definition{
    "untag_inames",
    Role::schedule,
    "Removes tags from loops.",
    untag_loops,
    {{"iname_to_untag", &UntagArguments::inames, Need::required},
     {"tag_type", &UntagArguments::tag_type}}};

}  // namespace

Kernel tag_inames(const Kernel& kernel, const InameTags& iname_to_tag, const TagOptions& options) {
  return tag_definition(kernel, {options, iname_to_tag});
}

Kernel untag_inames(const Kernel& kernel, const Names& inames, const std::string& tag_type) {
  return untag_definition(kernel, {inames, tag_type});
}

Tag find_unused_axis_tag(const Kernel& kernel, std::string_view kind,
                         const std::string& insn_match) {
  if (kind != "g" && kind != "l") {
    refuse(kernel, fmt::format("'{}' is not a kind of axis", kind), "write 'g' or 'l'");
  }
  Tag tag{kind == "g" ? TagKind::group : TagKind::local};
  std::set<int> used;
  for (const Statement* statement : matching(kernel, insn_match)) {
    for (const Symbol iname : statement->within) {
      if (const Tag other = kernel.loop(iname).tag; other.kind == tag.kind) {
        used.insert(other.axis);
      }
    }
  }
  while (used.contains(tag.axis)) {
    ++tag.axis;
  }
  return tag;
}

}  // namespace treadle
