#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/transform/statements.hpp"

namespace treadle {
namespace {

struct DependencyArguments {
  std::string match;
  std::string depends_on;
};

Kernel depend(const Kernel& kernel, const DependencyArguments& arguments) {
  const Symbols earlier = ids_of(selected(kernel, arguments.depends_on));
  KernelEditor editor(kernel);
  for (const Statement* each : selected(kernel, arguments.match)) {
    Statement statement = *each;
    add_all(statement.depends_on, earlier);
    std::erase(statement.depends_on, statement.id);
    editor.set(std::move(statement));
  }
  return editor.finish();
}

const Definition<DependencyArguments> dependency_definition{
    "add_dependency",
    Role::meaning,
    "Makes statements depend on others.",
    depend,
    {{"insn_match", &DependencyArguments::match, Need::required},
     {"depends_on", &DependencyArguments::depends_on, Need::required}}};

struct BarrierArguments : BarrierOptions {
  std::string before;
  std::string after;
};

bool is_global(const Kernel& kernel, const std::string& kind) {
  if (kind != "global" && kind != "local") {
    refuse(kernel, fmt::format("'{}' is not a kind of barrier or memory", kind),
           "write \"global\" or \"local\"");
  }
  return kind == "global";
}

Kernel insert_barrier(const Kernel& kernel, const BarrierArguments& given) {
  BarrierArguments arguments = given;
  if (given.id_based_on.find(':') != std::string::npos) {
    // The order (id, before, after), which loopy once had.
    std::tie(arguments.id_based_on, arguments.before, arguments.after) =
        std::tie(given.before, given.after, given.id_based_on);
  }
  const auto statements = [&](const std::string& match) {
    return match.empty() ? std::vector<const Statement*>{} : selected(kernel, match);
  };
  const bool global = is_global(kernel, arguments.synchronization_kind);
  const std::string usual_id = global ? "g_barrier" : "l_barrier";
  KernelEditor editor(kernel);
  Statement barrier{
      .id = editor.fresh_id(arguments.id_based_on.empty() ? usual_id : arguments.id_based_on),
      .kind = global ? StatementKind::global_barrier : StatementKind::local_barrier,
      .depends_on = ids_of(statements(arguments.before)),
      .tags = arguments.tags,
      .fences_global_memory =
          !arguments.mem_kind.empty() && is_global(kernel, arguments.mem_kind) && !global};
  enter_loops(kernel, barrier, arguments.within_inames);
  const std::vector<const Statement*> later = statements(arguments.after);
  for (const Statement* each : later) {
    Statement statement = *each;
    statement.depends_on.push_back(barrier.id);
    editor.set(std::move(statement));
  }
  if (later.empty()) {
    editor.set(std::move(barrier));
  } else {
    editor.insert_before(later.front()->id, std::move(barrier));
  }
  return editor.finish();
}

const Definition<BarrierArguments> barrier_definition{
    "add_barrier",
    Role::meaning,
    "Adds a barrier after some statements and before others.",
    insert_barrier,
    {{"insn_before", &BarrierArguments::before},
     {"insn_after", &BarrierArguments::after},
     {"id_based_on", &BarrierArguments::id_based_on},
     {"tags", &BarrierArguments::tags},
     {"synchronization_kind", &BarrierArguments::synchronization_kind},
     {"mem_kind", &BarrierArguments::mem_kind},
     {"within_inames", &BarrierArguments::within_inames}}};

struct NosyncArguments : NosyncOptions {
  std::string scope;
  std::string source;
  std::string sink;
};

Kernel promise_no_sync(const Kernel& kernel, const NosyncArguments& arguments) {
  SyncScope scope = SyncScope::any;
  if (arguments.scope != "any") {
    scope = is_global(kernel, arguments.scope) ? SyncScope::global : SyncScope::local;
  }
  const auto statements = [&](const std::string& match) {
    const bool may_be_empty = arguments.empty_ok && kernel.find_statement(match) == nullptr;
    return may_be_empty ? matching(kernel, match) : selected(kernel, match);
  };
  KernelEditor editor(kernel);
  bool added = false;
  const auto add = [&](Symbol id, Symbol other) {
    Statement statement = editor.finish().statement(id);
    statement.no_sync_with.push_back({other, scope});
    editor.set(std::move(statement));
    added = true;
  };
  const std::vector<const Statement*> sources = statements(arguments.source);
  for (const Statement* sink : statements(arguments.sink)) {
    for (const Statement* source : sources) {
      if (arguments.force || contains(sink->depends_on, source->id) ||
          contains_any(sink->groups, source->conflicts) ||
          contains_any(sink->conflicts, source->groups)) {
        add(sink->id, source->id);
        if (arguments.bidirectional) {
          add(source->id, sink->id);
        }
      }
    }
  }
  if (!added && !arguments.empty_ok) {
    refuse(kernel, "no sink depends on a source, so no nosync was added",
           "pass force=True, or empty_ok=True");
  }
  return editor.finish();
}

const Definition<NosyncArguments> nosync_definition{
    "add_nosync",
    Role::meaning,
    "Promises that statements need no barrier between them.",
    promise_no_sync,
    {{"scope", &NosyncArguments::scope, Need::required},
     {"source", &NosyncArguments::source, Need::required},
     {"sink", &NosyncArguments::sink, Need::required},
     {"bidirectional", &NosyncArguments::bidirectional},
     {"force", &NosyncArguments::force},
     {"empty_ok", &NosyncArguments::empty_ok}}};

}  // namespace

Kernel add_dependency(const Kernel& kernel, const std::string& insn_match,
                      const std::string& depends_on) {
  return dependency_definition(kernel, {insn_match, depends_on});
}

Kernel add_barrier(const Kernel& kernel, const std::string& insn_before,
                   const std::string& insn_after, const BarrierOptions& options) {
  return barrier_definition(kernel, {options, insn_before, insn_after});
}

Kernel add_nosync(const Kernel& kernel, const std::string& scope, const std::string& source,
                  const std::string& sink, const NosyncOptions& options) {
  return nosync_definition(kernel, {options, scope, source, sink});
}

}  // namespace treadle
