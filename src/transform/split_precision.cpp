#include <algorithm>
#include <numeric>
#include <utility>

#include "support/format.hpp"
#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/product_tiles.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/rules.hpp"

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
  std::vector<TiledOperand> operands;  ///< The high part, then the low.
  Expr shift;                          ///< The binary exponent of its row's scale.
  Expr most_small;                     ///< The most small entries in a row.
};

class Splitter {
 public:
  Splitter(const Kernel& kernel, const ProductSum& sum, const TiledLoops& loops)
      : kernel_(kernel),
        sum_(sum),
        loops_(loops),
        editor_(kernel),
        writer_(kernel, editor_, model_for(kernel, sum)) {}

  Kernel run(const Arguments& arguments) {
    const Contraction& contraction = sum_.contraction;
    const Halves left =
        split(sum_.left[0], loops_.rows[0].iname, arguments.halves.rows, arguments.halves, "left");
    const Halves right = split(sum_.right[0], loops_.columns[0].iname, arguments.halves.columns,
                               arguments.halves, "right");
    const Expr terms = count_of(contraction.summed[0]);
    const Expr fits = subscript(add_array("split_fits", int32, {1}, AddressSpace::global), {0});
    add({}, fits,
        cast(int32, terms >= fewest_terms && cast(int64, left.most_small) + right.most_small <=
                                                 terms - floor_divide(terms + 7, 8)));

    ProductSum fast = sum_;
    fast.left = left.operands;
    fast.right = right.operands;
    // The small products come first, while the tensor core's truncation costs them nothing.
    fast.contraction.products = {{1, 0}, {0, 1}, {0, 0}};
    fast.contraction.start = 0;
    fast.contraction.is_ordered = false;
    fast.predicates = {not_equal(fits, 0)};
    fast.depends_on = {end_launch()};
    fast.result = [&](const Expr& total) {
      const Expr sum = call("ldexp", {total, -(left.shift + right.shift)});
      const Expr start = cast(float32, contraction.start);
      return contraction.products[0].is_subtracted ? start - sum
             : contraction.is_ordered              ? start + sum
                                                   : sum;
    };

    const std::string copies = copy_statements();
    ProductSum plain =
        product_sum(editor_.finish(), selected_contraction(editor_.finish(), copies));
    plain.predicates = {!fast.predicates[0]};
    TileOptions halves = arguments.halves;
    halves.sums_tiles = true;
    return tile_sum(tile_sum(editor_.finish(), fast, halves), plain, arguments.plain);
  }

 private:
  [[nodiscard]] Expr count_of(Symbol iname) const { return whole_range(kernel_, iname).second; }

  Symbol add_array(std::string_view name, DType type, const Exprs& extents, AddressSpace space,
                   int swizzle_bytes = 0) {
    return writer_.declare(name, extents,
                           {.dtype = type,
                            .alignment = space == AddressSpace::global ? 16 : 0,
                            .address_space = space,
                            .swizzle_bytes = swizzle_bytes});
  }

  Expr add_scalar(std::string_view name, DType type) {
    return variable(add_array(name, type, {}, AddressSpace::private_));
  }

  /// Each statement of a launch follows the one before.
  void add(const Exprs& loops, const Expr& target, const Expr& value, Statement statement = {}) {
    statement.targets = {target};
    statement.value = value;
    statement.within = joined({matrix_loops_, free_names(all_of(loops))});
    statement.depends_on = launch_;
    launch_ = {writer_.add("set_" + target->name.str(), std::move(statement))};
  }

  Symbol end_launch() {
    matrix_loops_.clear();
    return writer_.end_launch(std::exchange(launch_, {}));
  }

  /// Loops over the matrices that an operand has in the batch.
  struct Matrices {
    Symbols loops{};
    Substitution values{};
    Exprs counts{};
    Exprs offsets{};  ///< In terms of the product's own loops.
  };

  Matrices add_matrix_loops(const Expr& operand, TagKind kind) {
    Matrices matrices;
    for (const Symbol iname : loops_.others_in(operand)) {
      const auto [first, count] = whole_range(kernel_, iname);
      const int axis = kind == TagKind::group ? static_cast<int>(matrices.loops.size()) + 1 : 0;
      const Expr loop = writer_.add_loop(iname.str() + "_split", {kind, axis}, 1, count);
      matrices.loops.push_back(loop->name);
      matrices.values[iname] = first + loop;
      matrices.counts.push_back(count);
      matrices.offsets.push_back(simplify_index(variable(iname) - first));
    }
    return matrices;
  }

  static Exprs followed_by(Exprs first, const Exprs& rest) {
    append(first, rest);
    return first;
  }

  /// A launch in which each group finds the scales of some rows and then splits them, while they
  /// are still in the cache.
  Halves split(const TiledOperand& whole, Symbol own, std::int64_t tile_rows,
               const TileOptions& tile, const std::string& stem) {
    const Expr& operand = whole.value;
    const Symbol summed = sum_.contraction.summed[0];
    const auto [first_row, rows] = whole_range(kernel_, own);
    const auto [first_term, terms] = whole_range(kernel_, summed);
    const auto padded = [](const Expr& count, std::int64_t unit) {
      return simplify_index(unit * floor_divide(count + (unit - 1), unit));
    };
    const Expr all_rows = padded(rows, tile_rows);
    const Expr all_terms = padded(terms, tile.depth);
    const bool runs_along_terms = is_contiguous_along(kernel_, operand, summed);
    const Matrices matrices = add_matrix_loops(operand, TagKind::group);
    matrix_loops_ = matrices.loops;
    const Exprs matrix = variables_named(matrices.loops);
    const Side side{.length = tile_rows};
    const Side depth{.length = tile.depth};
    const TileAxes axes =
        stored_axes(tile, side, depth, runs_along_terms && !tile.instruction.empty());
    const auto place_of = [&](const Expr& row, const Expr& term) {
      Exprs indices{floor_divide(row, tile_rows), floor_divide(term, tile.depth)};
      append(indices,
             writer_.indices_at(axes, {{&side, row % tile_rows}, {&depth, term % tile.depth}}));
      return followed_by(matrix, indices);
    };
    Exprs extents{simplify_index(floor_divide(all_rows, tile_rows)),
                  simplify_index(floor_divide(all_terms, tile.depth))};
    std::ranges::transform(axes, std::back_inserter(extents), &TileAxis::length);
    const auto add_halves = [&](const char* suffix) {
      return add_array(stem + suffix, float16, followed_by(matrices.counts, extents),
                       AddressSpace::global, is_for_warpgroups(tile) ? 2 * line_length : 0);
    };
    const Symbol high = add_halves("_high");
    const Symbol low = add_halves("_low");
    const Symbol shifts = add_array(stem + "_shifts", int32,
                                    followed_by(matrices.counts, {all_rows}), AddressSpace::global);
    const Symbol smalls = add_array(stem + "_smalls", int32,
                                    followed_by(matrices.counts, {all_rows}), AddressSpace::global);

    // Few rows are under way at once, so that the second pass finds them in the cache.
    const std::int64_t group_rows = runs_along_terms ? 1 : std::gcd<std::int64_t>(tile_rows, 16);
    const std::int64_t lanes = runs_along_terms ? 256 : 32;
    const std::int64_t batch = runs_along_terms ? 4 : 8;
    const Expr group = writer_.add_loop(stem + "_rows", {TagKind::group}, group_rows, all_rows);
    const Expr own_row =
        writer_.add_loop(stem + "_row", {TagKind::local, runs_along_terms ? 1 : 0}, 1, group_rows);
    const Expr lane =
        writer_.add_loop(stem + "_term", {TagKind::local, runs_along_terms ? 0 : 1}, 1, lanes);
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
      const Expr step = writer_.add_loop(stem + suffix, {}, lanes * batch, all_terms);
      const Expr load = writer_.add_loop(stem + suffix + "_load", {TagKind::ilp}, 1, batch);
      const Expr term = simplify_index(lanes * (batch * step + load) + lane);
      const Expr entry =
          simplify_subscripts(substitute(substitute(operand, matrices.values),
                                         {{own, first_row + row}, {summed, first_term + term}}));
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
    const Expr load = writer_.add_loop(stem + "_load", {TagKind::ilp}, 1, batch);
    const auto in_load = [&](const Expr& expr) {
      return substitute(expr, store.loops.back()->name, load);
    };
    add({in_load(all_of(store.loops))}, in_load(entries), in_load(store.entry));
    add(store.loops, scaled, entries * scale);
    add(store.loops, subscript(high, place_of(row, store.term)), scaled,
        {.predicates = {store.term < all_terms}});
    add(store.loops, subscript(low, place_of(row, store.term)),
        scaled - cast(float32, cast(float16, scaled)), {.predicates = {store.term < all_terms}});
    add(store.loops, small,
        small + cast(int32, store.exists && call("abs", {scaled}) < least_large_entry));
    add(in_item, row_smalls, row_smalls + small, {.atomic = true});
    add(in_row, subscript(shifts, followed_by(matrix, {row})), top_exponent - exponent);
    // A row of zeros is exact.
    add(in_row, subscript(smalls, followed_by(matrix, {row})),
        select(equal(exponent, not_finite), terms,
               select(exponent < least_exponent, 0, row_smalls)));
    end_launch();

    const Expr place = simplify_index(variable(own) - first_row);
    const Expr band = writer_.add_loop(stem + "_band", {TagKind::unroll_hint, 16}, tile_rows, rows);
    const Expr member = writer_.add_loop(stem + "_member", {TagKind::local}, 1, tile_rows);
    const Symbols each = add_matrix_loops(operand, TagKind::none).loops;
    const Expr most =
        reduce("max", joined({each, {band->name, member->name}}),
               {subscript(smalls, followed_by(variables_named(each),
                                              {simplify_index(tile_rows * band + member)}))});
    return {{{operand, float32, high}, {operand, float32, low}},
            subscript(shifts, followed_by(matrices.offsets, {place})),
            maximum(most, 0)};
  }

  /// Adds the product's statements again, in a launch after them, with loops and temporaries of
  /// their own. Gives the match string for them.
  std::string copy_statements() {
    const Contraction& contraction = sum_.contraction;
    const Symbols members = members_of(contraction);
    Renaming names;
    for (const Symbol iname :
         joined({contraction.batch, contraction.rows, contraction.columns, contraction.summed})) {
      names[iname] = copy_loop(kernel_, editor_, iname, "_plain");
      editor_.set(Loop{.name = names[iname], .root = iname, .cause = current_step()});
    }
    Symbols copies;
    for (const Symbol id : members) {
      copies.push_back(editor_.fresh_id(id.str() + "_plain"));
      for (const Symbol name : written_names(kernel_.statement(id))) {
        if (Variable own = kernel_.variable(name);
            !own.is_argument() && contains_all(members, ids_of(kernel_.users_of(name))) &&
            !names.contains(name)) {
          own.name = names[name] = editor_.fresh_name(name.str() + "_plain");
          editor_.set(std::move(own));
        }
      }
    }
    const Symbol barrier = writer_.end_launch(members);
    for (std::size_t k = 0; k < members.size(); ++k) {
      Statement copy = map_expressions(kernel_.statement(members[k]),
                                       [&](const Expr& expr) { return rename_all(expr, names); });
      copy.id = copies[k];
      copy.within = free_names(rename_all(all_of(variables_named(copy.within)), names));
      for (Symbol& id : copy.depends_on) {
        const auto member = std::ranges::find(members, id);
        id = member != members.end() ? copies.begin()[member - members.begin()] : id;
      }
      copy.depends_on.push_back(barrier);
      editor_.set(std::move(copy));
      for (const Statement* dependent : kernel_.dependents_of(members[k])) {
        if (Statement later = editor_.finish().statement(dependent->id);
            !contains(members, later.id)) {
          add_all(later.depends_on, copies);
          editor_.set(std::move(later));
        }
      }
    }
    return "id:" + join(copies, " or id:");
  }

  const Kernel& kernel_;
  const ProductSum& sum_;
  const TiledLoops& loops_;
  KernelEditor editor_;
  TileWriter writer_;
  Symbols matrix_loops_;  ///< Those that pick a matrix of the batch in the present launch.
  Symbols launch_;        ///< What the next statement follows.
};

Kernel split(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input);
  const ProductSum sum = product_sum(kernel, selected_contraction(kernel, arguments.halves.within));
  const Contraction& contraction = sum.contraction;
  if (type_of(infer_known_types(kernel), contraction.sum) != float32) {
    refuse(kernel, "only a product that is known to be of float32 can be split",
           "call add_dtypes first");
  }
  const TiledLoops loops = tiled_loops(kernel, contraction, arguments.halves);
  if (contraction.products.size() != 1 || contraction.summed.size() != 1) {
    refuse(kernel, "only one product over one summed loop can be split");
  }
  if (arguments.halves.batch > 0 || !arguments.halves.loops.empty() ||
      !arguments.plain.loops.empty()) {
    refuse(kernel, "the tiles of a split product take neither `batch` nor `loops`");
  }
  return Splitter(kernel, sum, loops).run(arguments);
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
