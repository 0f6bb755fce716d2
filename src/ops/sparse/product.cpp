#include "ops/sparse/product.hpp"

#include <algorithm>
#include <functional>
#include <string>

#include "ops/sparse/storage.hpp"
#include "support/format.hpp"
#include "treadle/parse/builder.hpp"

namespace treadle::sparse {
namespace {

constexpr int prefetched_bytes = 2048;

Expr shift_right(const Expr& a, const Expr& b) { return binary(Op::shift_right, a, b); }
Expr bit_and(const Expr& a, const Expr& b) { return binary(Op::bit_and, a, b); }

KernelOptions options_of() {
  KernelOptions options{.name = "sparse_product", .seq_dependencies = true};
  // Conversion checked every column, and gave every row to one lane.
  options.options.enforce_array_accesses_within_bounds = false;
  options.silenced_warnings = {"write_race(*)"};
  return options;
}

/// Writes, for the forms that occur:
///
///   for s, lane:
///     total = 0
///     for each form, for step < (steps if the slice has that form else 0):
///       total += value * x[column]
///     y[row] = alpha * total + beta * y[row], or partial[piece] = total
///   for each long row: y[row] += alpha * sum(partial[its pieces])
class ProductWriter {
 public:
  explicit ProductWriter(const Product& product)
      : product_(product), type_{product.y}, builder_(options_of()) {}

  Kernel write() {
    const ArrayName slices = input("slices", int32.with_lanes(4), {size("slice_count")});
    declare_result();
    if (product_.is_gpu) {
      slice_ = builder_.add_loop("s", 0, size("slice_count"));
    } else {
      begin_share();
    }
    lane_ = builder_.add_loop("lane", 0, product_.height);
    builder_.begin_for("s");
    header_ = builder_.define(variable("header"), slices(slice_));
    if (product_.has_serial_items && !product_.loops_over_sides()) {
      // With the counts outside the lanes, a step of all lanes reads adjacent memory.
      for_each_form([&] { count_of_form(steps()); });
    }
    builder_.begin_for("lane");
    read_lane();
    begin_sides("side", product_.loops_over_sides());
    add_totals();
    for_each_total([&] { store_totals(); });
    end_sides(product_.loops_over_sides());
    builder_.end();
    builder_.end();
    if (!product_.is_gpu) {
      builder_.end();
    }
    if (has(Destination::pieces)) {
      add_up_pieces();
    }
    return builder_.build();
  }

 private:
  static bool has(unsigned bits, int number) { return (bits >> number & 1U) != 0; }
  [[nodiscard]] bool has(Destination kind) const {
    return has(product_.destinations, static_cast<int>(kind));
  }

  bool is_new(Symbol name) {
    const bool is_first = !contains(declared_, name);
    add_unique(declared_, name);
    return is_first;
  }
  Expr scalar(Symbol name, DType type) {
    return is_new(name) ? builder_.scalar(value_arg(name, type)) : variable(name);
  }
  Expr size(Symbol name) { return scalar(name, int32); }
  ArrayName input(Symbol name, DType type, const Exprs& shape) {
    return is_new(name) ? builder_.array(global_arg(name, type, shape)) : ArrayName{name};
  }
  /// An entry of an array that has a row for each step and a column for each lane.
  Expr slot(Symbol name, DType type, const Expr& step) {
    const ArrayName array = input(name, type, {size(name.str() + "_steps"), product_.height});
    if (!product_.is_gpu && product_.is_large && !product_.loops_over_sides()) {
      // The processor's own prefetcher falls behind among the scattered reads of x.
      const std::int64_t ahead =
          std::max<std::int64_t>(32, prefetched_bytes / product_.height / type.bytes());
      prefetch(array(step + ahead, lane_));
    }
    return array(step, lane_);
  }

  [[nodiscard]] Exprs with_side(const Expr& index, const Expr& side) const {
    return product_.width == 0 ? Exprs{index} : Exprs{index, side};
  }
  Exprs shape_of(const Expr& length) {
    return with_side(length, product_.loops_over_sides() ? size("sides") : product_.width);
  }
  [[nodiscard]] Expr element(Symbol array, const Expr& index) const {
    return subscript(array, with_side(index, side_));
  }
  void begin_sides(Symbol iname, bool is_loop) {
    if (is_loop) {
      side_ = builder_.add_loop(iname, 0, shape_of(0).back());
      builder_.begin_for({iname});
    }
  }
  /// Calls `action` for each total of a lane, with `side_` and `total_` set.
  void for_each_total(const std::function<void()>& action) {
    const bool is_single = product_.width == 0 || product_.loops_over_sides();
    for (side_number_ = 0; side_number_ < (is_single ? 1 : product_.width); ++side_number_) {
      side_ = is_single ? side_ : side_number_;
      total_ = variable(numbered("total"));
      action();
    }
  }
  [[nodiscard]] std::string numbered(std::string_view stem) const {
    return fmt::format("{}_{}", stem, static_cast<char>('a' + side_number_));
  }
  void end_sides(bool is_loop) {
    if (is_loop) {
      builder_.end();
    }
  }

  void begin_share() {
    const ArrayName shares = input("shares", int32, {size("share_count") + 1});
    const Expr share = builder_.add_loop("share", 0, size("share_count"));
    builder_.begin_for("share");
    const Expr first = builder_.define(variable("first_slice"), shares(share));
    slice_ =
        builder_.add_loop("s", first, builder_.define(variable("end_slice"), shares(share + 1)));
  }

  void declare_result() {
    builder_.declare(global_arg("y", type_, shape_of(size("rows"))));
    if (has(Destination::pieces)) {
      builder_.declare(temporary("partial", type_, shape_of(size("piece_slices") * product_.height),
                                 AddressSpace::global));
    }
  }

  [[nodiscard]] Expr description() const { return member(header_, "s0"); }
  [[nodiscard]] Expr form() const { return bit_and(description(), Slice::form_mask); }
  Expr first_row() {
    return (has(Destination::pieces) ? slice_ - size("piece_slices") : slice_) * product_.height;
  }

  void read_lane() {
    constexpr unsigned diagonal_forms = (1U << kinds) - 1;
    if ((product_.forms & ~diagonal_forms) != 0 || has(Destination::sorted)) {
      packed_ =
          builder_.define(variable("packed"),
                          select(form() >= kinds, slot("lanes", int32, member(header_, "s3")), 0));
    }
  }

  Expr value_at(ValueKind kind, const Expr& step) {
    const DType type{product_.values};
    const Expr at = member(header_, "s2") + step;
    switch (kind) {
      case ValueKind::shared:
        return input("shared", type, {size("shared_steps")})(at);
      case ValueKind::coded:
        return input("table", type, {product_.table_size})(cast(int32, slot("codes", uint8, at)));
      default:
        return slot("own", type, at);
    }
  }

  Expr x_element(const Expr& column) {
    input("x", {product_.x}, shape_of(size("columns")));
    return element("x", column);
  }
  Expr x_at(const Expr& column) { return cast(type_, x_element(column)); }

  void prefetch(const Expr& element) {
    builder_.add({.statement = {.kind = StatementKind::prefetch, .value = element}});
  }

  void for_each_form(const std::function<void()>& action) {
    for (form_ = 0; form_ < kinds * kinds; ++form_) {
      if (has(product_.forms, form_)) {
        action();
      }
    }
  }

  void add_totals() {
    if (product_.team > 1) {
      member_ = builder_.add_loop("member", 0, product_.team);
      builder_.begin_for("member");
    }
    for_each_total([&] { builder_.define(total_, cast(type_, 0)); });
    for_each_form([&] { has(product_.batched_forms, form_) ? add_batches() : add_steps(); });
    if (product_.team > 1) {
      const ArrayName totals = builder_.array(
          temporary("totals", type_, {product_.team, product_.height}, AddressSpace::local));
      builder_.assign(totals(member_, lane_), total_);
      builder_.end();
    }
  }

  /// The lane's total, over its team if it has one.
  Expr whole_total(Symbol iname) {
    return product_.team == 1
               ? total_
               : sum({iname},
                     subscript("totals", {builder_.add_loop(iname, 0, product_.team), lane_}));
  }

  [[nodiscard]] Symbol named(std::string_view stem) const {
    return fmt::format("{}{}", stem, form_);
  }
  Expr define(std::string_view stem, const Expr& value) {
    return builder_.define(variable(named(stem)), value);
  }
  /// `count` if the slice has the present form, or else 0.
  Expr count_of_form(const Expr& count) {
    return is_new(named("count")) ? define("count", select(equal(form(), form_), count, 0))
                                  : variable(named("count"));
  }
  /// Begins a loop that is empty unless the slice has the present form.
  Expr begin_form(std::string_view stem, const Expr& count) {
    const Expr index = builder_.add_loop(named(stem), 0, count_of_form(count));
    builder_.begin_for({named(stem)});
    return index;
  }
  [[nodiscard]] bool is_diagonal() const { return form_ < kinds; }
  [[nodiscard]] Expr steps() const { return shift_right(description(), Slice::steps_shift); }
  [[nodiscard]] Expr length() const { return bit_and(packed_, lane_length_mask); }

  struct Entry {
    Expr value;
    Expr column;
    /// False for padding, which is left out: times zero, it would spread an Inf or a NaN.
    Expr exists;
  };

  Entry entry_at(const Expr& step) {
    const Expr value =
        define("value", cast(type_, value_at(static_cast<ValueKind>(form_ % kinds), step)));
    const Expr at = member(header_, "s1") + step;
    if (is_diagonal()) {
      const Expr diagonal = define("diagonal", diagonals()(at));
      return {value, first_row() + lane_ + member(diagonal, "s0"),
              not_equal(bit_and(shift_right(member(diagonal, "s1"), lane_), 1), 0)};
    }
    const Expr column = static_cast<ColumnKind>(form_ / kinds) == ColumnKind::far
                            ? slot("far", int32, at)
                            : input("near_first", int32, {size("near_steps")})(at) +
                                  cast(int32, slot("near", uint16, at));
    return {value, column, step < length()};
  }
  ArrayName diagonals() {
    return input("diagonals", int32.with_lanes(2), {size("diagonal_steps")});
  }

  /// The entry's element of x, and zero for padding.
  Expr factor_of(const Entry& entry) {
    const Expr zero = cast(type_, 0);
    Expr x = x_at(entry.column);
    if (!is_diagonal()) {
      // The column of padding exists, and a load with no mask is the faster.
      x = define(numbered("loaded"), x);
    } else if ((type_.is_complex() || product_.width > 0) && !product_.is_gpu &&
               !product_.loops_over_sides()) {
      // Under a mask, a processor would gather elements that are not adjacent.
      const Expr first = substitute(entry.column, lane_->name, 0);
      const Expr is_inside = first >= 0 && first <= size("columns") - product_.height;
      x = define(numbered("loaded"), select(is_inside, x, select(entry.exists, x, zero)));
    }
    return define(numbered("factor"), select(entry.exists, x, zero));
  }

  void add_steps() {
    // Lanes that are a vector keep in step; otherwise each stops at its own end.
    const bool stops = !is_diagonal() && (product_.is_gpu || product_.loops_over_sides());
    const Entry entry = entry_at(begin_form("step", stops ? length() : steps()));
    if (is_diagonal() && !product_.is_gpu && product_.has_large_result && product_.width == 0) {
      prefetch(x_element(entry.column + prefetched_bytes / DType{product_.x}.bytes()));
    }
    for_each_total([&] {
      const Expr sum = total_ + entry.value * (stops ? x_at(entry.column) : factor_of(entry));
      builder_.assign(
          total_, stops || product_.has_finite_padding ? sum : select(entry.exists, sum, total_));
    });
    builder_.end();
  }

  /// Steps in batches with no branch, so that all of a batch's loads are under way at once. Those
  /// past the end repeat the last step.
  void add_batches() {
    const int stride = product_.team * product_.batch;
    const Expr turn = begin_form("turn", floor_divide(steps() + (stride - 1), stride));
    const auto begin_batch = [&](std::string_view stem) {
      Expr index = builder_.add_loop(named(stem), 0, product_.batch);
      builder_.begin_for({named(stem)});
      return index;
    };
    const auto held = [&](std::string_view stem, DType type) {
      return builder_.array(temporary(named(stem), type, {product_.batch}, AddressSpace::private_));
    };
    Expr place = begin_batch("batch");
    const Expr own = turn * product_.batch + place;
    const Expr step = product_.team > 1 ? own * product_.team + member_ : own;
    const Entry entry = entry_at(define("step", minimum(step, steps() - 1)));
    const Expr exists =
        define("exists",
               is_diagonal() ? binary(Op::bit_and, entry.exists, step < steps()) : step < length());

    const ArrayName values = held("values", type_);
    const ArrayName columns = held("columns", int32);
    const ArrayName counted = held("counted", boolean);
    const ArrayName factors = held("factors", type_);
    builder_.assign(values(place), entry.value);
    builder_.assign(counted(place), exists);
    builder_.assign(columns(place), is_diagonal() ? select(exists, entry.column, 0) : entry.column);
    builder_.end();
    place = begin_batch("batch_read");
    builder_.assign(factors(place), x_at(columns(place)));
    builder_.end();
    place = begin_batch("batch_add");
    builder_.assign(total_,
                    select(counted(place), total_ + values(place) * factors(place), total_));
    builder_.end();
    builder_.end();
  }

  Expr scaled(const Expr& total) {
    return product_.scaling == Scaling::none ? total : scalar("alpha", type_) * total;
  }

  void store_row(Destination kind, const Expr& row) {
    const Expr y = element("y", row);
    const Expr value = scaled(whole_total(fmt::format("mate{}", static_cast<int>(kind))));
    const Expr result =
        product_.scaling == Scaling::update ? value + scalar("beta", type_) * y : value;
    if (kind == Destination::sorted && !product_.is_gpu && !product_.loops_over_sides()) {
      // Only the last slice has lanes with no row, and plain stores beat a masked scatter.
      const Expr last = size("slice_count") - 1;
      store(kind, y, result, {slice_ < last});
      store(kind, y, result, {slice_ >= last, row < size("rows")});
    } else {
      store(kind, y, result, {row < size("rows")});
    }
  }

  void store(Destination kind, const Expr& target, const Expr& value, Exprs conditions) {
    if (product_.destinations != 1U << static_cast<int>(kind)) {
      const Expr destination =
          bit_and(shift_right(description(), Slice::destination_shift), Slice::destination_mask);
      conditions.insert(conditions.begin(), equal(destination, static_cast<int>(kind)));
    }
    builder_.assign(target, value, {.predicates = conditions});
  }

  void store_totals() {
    if (has(Destination::in_order)) {
      store_row(Destination::in_order, first_row() + lane_);
    }
    if (has(Destination::sorted)) {
      store_row(Destination::sorted,
                builder_.define(variable(numbered("row")),
                                first_row() + shift_right(packed_, lane_row_shift)));
    }
    if (has(Destination::pieces)) {
      store(Destination::pieces, element("partial", slice_ * product_.height + lane_),
            whole_total("mate"), {});
    }
  }

  void add_up_pieces() {
    builder_.add({.statement = {.kind = StatementKind::global_barrier}});
    const ArrayName listed = input("long_rows", int32, {size("long_count"), 3});
    const Expr r = builder_.add_loop("r", 0, size("long_count"));
    builder_.begin_for("r");
    const Expr row = builder_.define(variable("long_row"), listed(r, 0));
    const Expr first = builder_.define(variable("first_piece"), listed(r, 1));
    const Expr count = builder_.define(variable("pieces"), listed(r, 2));
    begin_sides("long_side", product_.width > 0);
    Expr total;
    if (product_.has_many_pieces) {
      const Expr team = builder_.add_loop("team", 0, product_.height);
      const Expr turn = builder_.add_loop(
          "piece", 0, floor_divide(count - team + (product_.height - 1), product_.height));
      total = sum("team", sum("piece", element("partial", first + turn * product_.height + team)));
    } else {
      total = sum("piece", element("partial", first + builder_.add_loop("piece", 0, count)));
    }
    builder_.assign(element("y", row), element("y", row) + scaled(total));
    end_sides(product_.width > 0);
    builder_.end();
  }

  Product product_;
  DType type_;
  KernelBuilder builder_;
  Symbols declared_;
  Expr slice_;
  Expr lane_;
  Expr side_;
  Expr header_;
  Expr packed_;
  Expr member_;
  Expr total_;
  int form_ = 0;
  int side_number_ = 0;
};

}  // namespace

Kernel write_product(const Product& product) { return ProductWriter(product).write(); }

}  // namespace treadle::sparse
