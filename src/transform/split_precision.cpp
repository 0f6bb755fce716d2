#include <numeric>
#include <utility>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/product_tiles.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"

// Each row of an operand is scaled so that its largest entry lies in [2^14, 2^15). An entry is then
// the sum of two halves to within 2^-23 of itself, or 2^-25 absolutely if it is tiny. Over K terms,
// the absolute part adds at most 2 K 2^-25 2^15 to a result. If K/8 terms have both factors above
// 2^9, the sum of the terms' magnitudes is at least K 2^15, and that error is under 2^-24 of it:
// one rounding of float32. So the product is split only if the small entries of the worst row and
// of the worst column together are at most 7K/8.

namespace treadle {
namespace {

constexpr int top_exponent = 14;
constexpr double least_large_entry = 512;
/// Below this the scale would overflow. Such rows count as small.
constexpr int least_exponent = -100;
constexpr int not_finite = 128;
/// With fewer terms, the plain sum has too few roundings to hide those of the split.
constexpr int fewest_terms = 64;

struct Arguments {
  TileOptions halves;
  TileOptions plain;
};

/// One operand as two arrays of halves, in terms of the product's loops.
struct Halves {
  Expr high;
  Expr low;
  Expr shift;       ///< The binary exponent of its row's scale.
  Expr most_small;  ///< The most small entries in a row.
};

/// Where the halves lie: as the operand does, or else tile by tile, each as `wgmma` reads it from
/// local memory, so that one instruction can fetch it.
struct Packing {
  std::int64_t rows = 1;
  std::int64_t depth = 1;
  bool runs_along_terms = true;
  bool is_tiled = false;

  [[nodiscard]] Exprs place(const Expr& row, const Expr& term) const {
    if (!is_tiled) {
      return runs_along_terms ? Exprs{row, term} : Exprs{term, row};
    }
    if (runs_along_terms) {
      return {floor_divide(row, rows), floor_divide(term, depth), row % rows, term % depth};
    }
    return {floor_divide(row, rows), floor_divide(term, depth),
            floor_divide(row % rows, line_length), term % depth, row % line_length};
  }

  [[nodiscard]] Exprs extents(const Expr& all_rows, const Expr& all_terms) const {
    Exprs last = place(all_rows - 1, all_terms - 1);
    for (Expr& index : last) {
      index = simplify_index(index + 1);
    }
    return last;
  }
};

class Splitter {
 public:
  Splitter(const Kernel& kernel, const ProductSum& sum)
      : kernel_(kernel),
        sum_(sum),
        owner_(kernel.statement(sum.contraction.statement)),
        editor_(kernel) {}

  Kernel run(const Arguments& arguments) {
    const Contraction& contraction = sum_.contraction;
    const Halves left =
        split(sum_.left[0], contraction.rows[0], arguments.halves.rows, arguments.halves, "left");
    const Halves right = split(sum_.right[0], contraction.columns[0], arguments.halves.columns,
                               arguments.halves, "right");
    const Expr terms = count_of(contraction.summed[0]);
    const Expr fits = subscript(add_array("split_fits", int32, {1}, AddressSpace::global), {0});
    add({}, fits,
        cast(int32, terms >= fewest_terms && cast(int64, left.most_small) + right.most_small <=
                                                 terms - floor_divide(terms + 7, 8)));
    const Symbol decided = end_launch();

    ProductSum fast = sum_;
    fast.left = {left.high, left.low};
    fast.right = {right.high, right.low};
    // The small products come first, while the tensor core's truncation costs them nothing.
    fast.products = {{1, 0}, {0, 1}, {0, 0}};
    fast.is_padded = true;
    fast.adds_by_tiles = true;
    fast.predicates = {not_equal(fits, 0)};
    fast.depends_on = {decided};
    fast.result = [&](const Expr& total) {
      return call("ldexp", {total, -(left.shift + right.shift)});
    };

    launch_ = sum_.statements;
    ProductSum plain = copy_of_product();
    plain.predicates = {!fast.predicates[0]};
    plain.depends_on = {end_launch()};
    for (Statement& statement : copies_) {
      editor_.set(std::move(statement));
    }
    return tile_sum(tile_sum(editor_.finish(), fast, arguments.halves), plain, arguments.plain);
  }

 private:
  [[nodiscard]] Expr count_of(Symbol iname) const { return whole_range(kernel_, iname).second; }

  Expr add_loop(std::string_view name, Tag tag, const Expr& scale, const Expr& count) {
    Expr iname = variable(editor_.fresh_name(name));
    editor_.add_domain({{iname->name}, {0 <= iname, simplify_index(scale * iname) < count}});
    editor_.set(Loop{.name = iname->name, .tag = tag, .cause = current_step()});
    return iname;
  }

  Symbol add_array(std::string_view name, DType type, const Exprs& extents, AddressSpace space,
                   int swizzle_bytes = 0) {
    const Symbol fresh = editor_.fresh_name(name);
    editor_.set(Variable{.name = fresh,
                         .kind = VariableKind::temporary,
                         .dtype = type,
                         .axes = axes_of(extents),
                         .alignment = space == AddressSpace::global ? 16 : 0,
                         .address_space = space,
                         .swizzle_bytes = swizzle_bytes});
    return fresh;
  }

  Expr add_scalar(std::string_view name, DType type) {
    return variable(add_array(name, type, {}, AddressSpace::private_));
  }

  /// Each statement of a launch follows the one before.
  void add(const Exprs& loops, const Expr& target, const Expr& value, Statement statement = {}) {
    statement.id = editor_.fresh_id("set_" + target->name.str());
    statement.targets = {target};
    statement.value = value;
    statement.within = free_names(all_of(loops));
    statement.depends_on = launch_;
    statement.derived = true;
    statement.line = owner_.line;
    launch_ = {statement.id};
    editor_.insert_before(kernel_.statements().front()->id, std::move(statement));
  }

  Symbol end_launch() {
    const Symbol id = editor_.fresh_id("gbarrier");
    editor_.set(Statement{.id = id,
                          .kind = StatementKind::global_barrier,
                          .depends_on = std::exchange(launch_, {id}),
                          .derived = true});
    return id;
  }

  /// A launch in which each group finds the scales of some rows and then splits them, while they
  /// are still in the cache.
  Halves split(const Expr& operand, Symbol own, std::int64_t tile_rows, const TileOptions& tile,
               const std::string& stem) {
    const Symbol summed = sum_.contraction.summed[0];
    const auto [first_row, rows] = whole_range(kernel_, own);
    const auto [first_term, terms] = whole_range(kernel_, summed);
    const auto padded = [](const Expr& count, std::int64_t unit) {
      return simplify_index(unit * floor_divide(count + (unit - 1), unit));
    };
    const Expr all_rows = padded(rows, tile_rows);
    const Expr all_terms = padded(terms, tile.depth);
    const bool runs_along_terms = is_contiguous_along(kernel_, operand, summed);
    const Packing packing{tile_rows, tile.depth, runs_along_terms, is_for_warpgroups(tile)};
    const auto add_halves = [&](const char* suffix) {
      return add_array(stem + suffix, float16, packing.extents(all_rows, all_terms),
                       AddressSpace::global, packing.is_tiled ? 2 * line_length : 0);
    };
    const Symbol high = add_halves("_high");
    const Symbol low = add_halves("_low");
    const Symbol shifts = add_array(stem + "_shifts", int32, {all_rows}, AddressSpace::global);
    const Symbol smalls = add_array(stem + "_smalls", int32, {all_rows}, AddressSpace::global);

    // Few rows are under way at once, so that the second pass finds them in the cache.
    const std::int64_t group_rows = runs_along_terms ? 1 : std::gcd<std::int64_t>(tile_rows, 16);
    const std::int64_t lanes = runs_along_terms ? 256 : 32;
    const std::int64_t batch = runs_along_terms ? 4 : 8;
    const Expr group = add_loop(stem + "_rows", {TagKind::group}, group_rows, all_rows);
    const Expr own_row =
        add_loop(stem + "_row", {TagKind::local, runs_along_terms ? 1 : 0}, 1, group_rows);
    const Expr lane =
        add_loop(stem + "_term", {TagKind::local, runs_along_terms ? 0 : 1}, 1, lanes);
    const Expr row = simplify_index(group_rows * group + own_row);
    const Exprs in_row{group, own_row};
    const Exprs in_item{group, own_row, lane};
    struct Pass {
      Exprs loops;
      Expr term;
      Expr exists;
      Expr entry;
    };
    const auto pass = [&](const char* suffix) {
      const Expr step = add_loop(stem + suffix, {}, lanes * batch, all_terms);
      const Expr load = add_loop(stem + suffix + "_load", {TagKind::ilp}, 1, batch);
      const Expr term = simplify_index(lanes * (batch * step + load) + lane);
      const Expr entry = simplify_subscripts(
          substitute(operand, {{own, first_row + row}, {summed, first_term + term}}));
      const Expr exists = row < rows && term < terms;
      return Pass{{group, own_row, lane, step, load},
                  term,
                  exists,
                  select(exists, cast(float32, entry), 0)};
    };

    const Expr exponent = subscript(
        add_array(stem + "_exponent", int32, {group_rows}, AddressSpace::local), {own_row});
    const Expr row_smalls = subscript(
        add_array(stem + "_row_smalls", int32, {group_rows}, AddressSpace::local), {own_row});
    const Expr largest = add_scalar(stem + "_largest", float32);
    add(in_row, exponent, least_exponent - 1);
    add(in_row, row_smalls, 0);
    add(in_item, largest, 0);
    const Pass search = pass("_search");
    add(search.loops, largest, maximum(largest, call("abs", {search.entry})));
    const Expr own_exponent = cast(int32, maximum(call("logb", {largest}), least_exponent));
    add(in_item, exponent,
        maximum(exponent, select(equal(largest, 0), least_exponent - 1,
                                 select(call("isfinite", {largest}), own_exponent, not_finite))),
        {.atomic = true});

    const Expr scale = add_scalar(stem + "_scale", float32);
    const Expr scaled = add_scalar(stem + "_scaled", float32);
    const Expr small = add_scalar(stem + "_small", int32);
    add(in_item, scale, call("ldexp", {real(1, float32), top_exponent - exponent}));
    add(in_item, small, 0);
    const Pass store = pass("_store");
    // A loop of their own puts all the loads of a batch before its stores.
    const Expr entries =
        subscript(add_array(stem + "_entries", float32, {batch}, AddressSpace::private_),
                  {store.loops.back()});
    const Expr load = add_loop(stem + "_load", {TagKind::ilp}, 1, batch);
    const auto in_load = [&](const Expr& expr) {
      return substitute(expr, store.loops.back()->name, load);
    };
    add({in_load(all_of(store.loops))}, in_load(entries), in_load(store.entry));
    add(store.loops, scaled, entries * scale);
    add(store.loops, subscript(high, packing.place(row, store.term)), scaled,
        {.predicates = {store.term < all_terms}});
    add(store.loops, subscript(low, packing.place(row, store.term)),
        scaled - cast(float32, cast(float16, scaled)), {.predicates = {store.term < all_terms}});
    add(store.loops, small,
        small + cast(int32, store.exists && call("abs", {scaled}) < least_large_entry));
    add(in_item, row_smalls, row_smalls + small, {.atomic = true});
    add(in_row, subscript(shifts, {row}), top_exponent - exponent);
    // A row of zeros is exact.
    add(in_row, subscript(smalls, {row}),
        select(equal(exponent, not_finite), terms,
               select(exponent < least_exponent, 0, row_smalls)));
    end_launch();

    const Expr place = simplify_index(variable(own) - first_row);
    const Exprs at = packing.place(place, simplify_index(variable(summed) - first_term));
    const Expr band = add_loop(stem + "_band", {TagKind::unroll_hint, 16}, tile_rows, rows);
    const Expr member = add_loop(stem + "_member", {TagKind::local}, 1, tile_rows);
    const Expr most = reduce("max", {band->name, member->name},
                             {subscript(smalls, {simplify_index(tile_rows * band + member)})});
    return {subscript(high, at), subscript(low, at), subscript(shifts, {place}), maximum(most, 0)};
  }

  /// The kernel's statements again, in `copies_`, with loops and temporaries of their own.
  ProductSum copy_of_product() {
    Renaming names;
    Renaming ids;
    ProductSum copy = sum_;
    for (Symbols* inames :
         {&copy.contraction.rows, &copy.contraction.columns, &copy.contraction.summed}) {
      const Symbol old = inames->front();
      const auto [first, count] = whole_range(kernel_, old);
      const Symbol fresh = names[old] = editor_.fresh_name(old.str() + "_plain");
      editor_.add_domain(
          {{fresh}, {first <= variable(fresh), variable(fresh) < simplify_index(first + count)}});
      editor_.set(Loop{.name = fresh, .root = old, .cause = current_step()});
      *inames = {fresh};
    }
    for (Variable temporary : temporaries()) {
      temporary.name = names[temporary.name] = editor_.fresh_name(temporary.name.str() + "_plain");
      editor_.set(std::move(temporary));
    }
    for (Symbol& id : copy.statements) {
      id = ids[id] = editor_.fresh_id(id.str() + "_plain");
    }
    for (const Statement* original : kernel_.statements()) {
      Statement& statement = copies_.emplace_back(
          map_expressions(*original, [&](const Expr& e) { return rename_all(e, names); }));
      statement.id = ids[statement.id];
      for (Symbol& name : statement.within) {
        name = names[name];
      }
      for (Symbol& id : statement.depends_on) {
        id = ids[id];
      }
    }
    copy.contraction.statement = ids[owner_.id];
    for (Expr* expr : {&copy.contraction.sum, copy.left.data(), copy.right.data()}) {
      *expr = rename_all(*expr, names);
    }
    return copy;
  }

  [[nodiscard]] std::vector<Variable> temporaries() const {
    std::vector<Variable> written;
    for (const Variable* variable : kernel_.variables()) {
      if (!variable->is_argument() && kernel_.is_written(variable->name)) {
        written.push_back(*variable);
      }
    }
    return written;
  }

  const Kernel& kernel_;
  const ProductSum& sum_;
  const Statement& owner_;
  KernelEditor editor_;
  Symbols launch_;  ///< What the next statement follows.
  std::vector<Statement> copies_;
};

Kernel split(const Kernel& kernel, const Arguments& arguments) {
  const ProductSum sum = find_product(kernel);
  const Contraction& contraction = sum.contraction;
  if (type_of(infer_known_types(kernel), contraction.sum) != float32) {
    refuse(kernel, "only a product that is known to be of float32 can be split",
           "call add_dtypes first");
  }
  if (!contraction.is_product || !contraction.batch.empty() ||
      contraction.rows.size() + contraction.columns.size() + contraction.summed.size() != 3) {
    refuse(kernel, "only a product with one loop each for rows, columns and terms can be split");
  }
  check_tile(kernel, arguments.halves);
  return Splitter(kernel, sum).run(arguments);
}

const Definition<Arguments> definition{
    "split_precision",
    Role::schedule,
    "Does a float32 product as three of float16, on tensor cores.",
    split,
    {{"halves", &Arguments::halves, Need::required}, {"plain", &Arguments::plain, Need::required}}};

}  // namespace

Kernel split_precision(const Kernel& kernel, const TileOptions& halves, const TileOptions& plain) {
  return definition(kernel, {halves, plain});
}

}  // namespace treadle
