#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/footprint.hpp"
#include "transform/placement.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle {
namespace {

struct Arguments : BufferOptions {
  Symbol name;
  Names swept;
  Value store;  ///< `store_expression`, which may be False.
};

class Bufferer {
 public:
  Bufferer(const Kernel& kernel, const Arguments& arguments)
      : kernel_(kernel),
        arguments_(arguments),
        array_(kernel.variable(arguments.name)),
        swept_(present_loops(kernel, arguments.swept)),
        uses_(kernel, array_.name, Uses::Writes::included),
        editor_(kernel),
        buffer_(editor_.fresh_name(array_.name.str() + "_buf")) {}

  Kernel run() {
    uses_.keep_matching(arguments_.within);
    if (uses_.chosen().empty()) {
      refuse(kernel_, fmt::format("no use of '{}' is found", array_.name));
    }
    uses_.expect_no_other_copy(array_.name);
    Symbols still = uses_.common_loops();
    std::erase_if(still, [&](Symbol iname) { return contains(swept_, iname); });
    const Footprint footprint(kernel_, array_.name, uses_.chosen(), still);
    editor_.set(Variable{.name = buffer_,
                         .kind = VariableKind::temporary,
                         .dtype = array_.dtype,
                         .axes = axes_of(footprint.shape()),
                         .address_space = arguments_.temporary_scope});
    base_ = element_of(array_.name, footprint.indices());
    held_ = element_of(buffer_, footprint.stored_at(footprint.indices()));
    const Expr first = parsed(arguments_.init_expression, base_);
    const Symbols named = free_names(all_of({base_, first}));
    const Placement place =
        place_ahead(kernel_, uses_,
                    {.swept = swept_, .wanted = named, .reads = named, .buffered = array_.name});
    const Exprs cover = footprint.cover(place.loops, base_);

    // An output that is only written, and wholly, need not be read, and so need not be passed.
    const bool is_overwritten = first == base_ && !array_.dtype.is_record() &&
                                std::ranges::all_of(uses_.chosen(), &UseSite::is_write) &&
                                is_access(uses_.statements().front()->targets.front()) &&
                                footprint.is_exact(cover, place.loops);
    const Statement init =
        transfer("init", held_, is_overwritten ? Expr(0) : first, place, footprint, cover);
    editor_.insert_before(uses_.statements().front()->id, init);
    Symbol store_id;
    if (const Expr last = stored_value(); !last.null()) {
      const Statement store = transfer("store", base_, last,
                                       {place.loops, ids_of(uses_.statements())}, footprint, cover);
      store_id = store.id;
      editor_.set(store);
      follow(store_id);
    }
    replace_uses(footprint, init.id, store_id);
    return without_unused_rules(editor_.finish(), uses_.carriers());
  }

 private:
  [[nodiscard]] Expr parsed(const std::string& text, const Expr& usual) const {
    return text.empty() ? usual
                        : substitute(parse_expression(text), {{"base", base_}, {"buffer", held_}});
  }

  /// Null if nothing is stored.
  [[nodiscard]] Expr stored_value() const {
    const bool is_flag = std::holds_alternative<bool>(arguments_.store.data);
    const std::string text =
        is_flag ? to_string(arguments_.store) : Convert<std::string>::from(arguments_.store);
    if (text == "False" || std::ranges::none_of(uses_.chosen(), &UseSite::is_write)) {
      return {};
    }
    return parsed(is_flag ? "" : text, held_);
  }

  Statement transfer(const std::string& role, const Expr& target, const Expr& value,
                     const Placement& place, const Footprint& footprint, const Exprs& cover) {
    Statement statement{.id = editor_.fresh_id(fmt::format("{}_{}", role, array_.name)),
                        .targets = {target},
                        .value = value,
                        .within = place.loops,
                        .depends_on = place.depends_on,
                        .derived = true,
                        .line = uses_.statements().front()->line};
    std::vector<Loop> loops(footprint.sides().size());
    for (std::size_t k = 0; k < loops.size(); ++k) {
      const Symbol axis = k < array_.axes.size() ? array_.axes[k].name : Symbol();
      const std::string suffix = axis.empty() ? std::to_string(k) : axis.str();
      loops[k] = {.name = editor_.fresh_name(fmt::format("{}_{}_{}", array_.name, role, suffix)),
                  .tag = resolve_tag(kernel_, arguments_.default_tag),
                  .cause = current_step()};
    }
    spread_over(kernel_, editor_, footprint, cover, loops, statement);
    return statement;
  }

  /// Makes the array's other users, but for those that came first, wait for the store.
  void follow(Symbol store) {
    const std::vector<const Statement*> users = uses_.statements();
    const SymbolSet after = descendants_of(kernel_, users);
    const Symbols before = ids_of(ancestors_of(kernel_, users));
    const Symbols accessing = ids_of(users_through_rules(kernel_, {array_.name}));
    for (const Statement* each : kernel_.statements()) {
      const bool is_user = std::ranges::count(users, each) > 0;
      const bool is_later = after.contains(each->id);
      // The store covers elements that the users may not write, and would undo this write.
      if (is_later && !is_user && contains(before, each->id) &&
          contains(written_names(*each), array_.name)) {
        refuse(kernel_, *each,
               fmt::format("the statement writes '{}' while it is buffered", array_.name),
               "select it as well");
      }
      if (!is_user && !contains(before, each->id) &&
          (contains(accessing, each->id) ||
           (is_later && each->kind == StatementKind::global_barrier))) {
        Statement statement = *each;
        statement.depends_on.push_back(store);
        editor_.set(std::move(statement));
      }
    }
  }

  void replace_uses(const Footprint& footprint, Symbol init, Symbol store) {
    const auto buffered = [&](const Expr& use) {
      return element_of(buffer_, footprint.stored_at(use->operands));
    };
    uses_.replace(editor_, buffered, free_names(base_), [&](Statement& user) {
      user.depends_on.push_back(init);
      for (const UseSite& use : uses_.chosen()) {
        const Symbol there = use.is_write ? store : init;
        if (use.statement->id == user.id && !there.empty()) {
          user.moved.push_back({element_of(array_.name, use.indices), use.is_write, there});
        }
      }
    });
  }

  const Kernel& kernel_;
  const Arguments& arguments_;
  const Variable& array_;
  Symbols swept_;
  Uses uses_;
  KernelEditor editor_;
  Symbol buffer_;
  Expr base_;
  Expr held_;
};

Kernel buffer(const Kernel& kernel, const Arguments& arguments) {
  return Bufferer(kernel, arguments).run();
}

const Definition<Arguments> definition{
    "buffer_array",
    Role::schedule,
    "Reads and writes an array through a temporary that spans some loops.",
    buffer,
    {{"var_name", &Arguments::name, Need::required},
     {"buffer_inames", &Arguments::swept, Need::required},
     {"init_expression", &Arguments::init_expression},
     {"store_expression", &Arguments::store},
     {"within", &Arguments::within},
     {"default_tag", &Arguments::default_tag},
     {"temporary_scope", &Arguments::temporary_scope},
     {"fetch_bounding_box", &Arguments::fetch_bounding_box}}};

}  // namespace

Kernel buffer_array(const Kernel& kernel, Symbol var_name, const Names& buffer_inames,
                    const BufferOptions& options) {
  const Value store = options.store_expression.empty() ? Value{} : Value{options.store_expression};
  return definition(kernel, {options, var_name, buffer_inames, store});
}

}  // namespace treadle
