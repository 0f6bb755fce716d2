#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "lower/cpu/context.hpp"
#include "lower/cpu/masks.hpp"
#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {

/// Runs the iterations of one loop in step, as the lanes of vectors. What does not depend on the
/// lane stays scalar. A bool that does is a mask.
class Widener {
 public:
  /// `loop` is independent, runs from 0 to a power of two, and holds no other loop.
  Widener(Context& context, const For& loop);

  [[nodiscard]] Block run(const Block& body);

 private:
  /// A variable that differs between lanes.
  struct Varying {
    Expr vector;
    Expr mask;    ///< The lanes that reached its declaration.
    Expr source;  ///< Its value, if each lane can compute that again cheaply.
  };

  /// Neighbouring elements at a distance that comes from data, as in `x[start[b] + lane]`.
  struct Shifted {
    Expr first;
    Expr has_faulted;  ///< No lane may then be touched.
  };

  // Statements and values, in widen.cpp.
  void statements(const Block& block, const Mask& mask);
  [[nodiscard]] Block nested(const std::function<void()>& fill);
  void declare(const Declare& node, const Mask& mask);
  void assign(const Assign& node, const Mask& mask);
  void branch(const If& node, const Mask& mask);
  void under(const Mask& mask, const Block& block);
  [[nodiscard]] bool is_cheaper_than_a_branch(const Block& block) const;
  void lane_by_lane(Node node, const Mask& mask);

  [[nodiscard]] bool varies(const Expr& expr) const;
  [[nodiscard]] Expr at_lane(const Expr& expr, const Expr& lane) const;
  [[nodiscard]] Exprs at_lanes(const Expr& expr) const;
  /// Whether it may be evaluated only in the lanes that the conditions around it choose.
  [[nodiscard]] bool needs_mask(const Expr& expr) const;
  [[nodiscard]] static Expr uniform(const Expr& expr, const Mask& mask);
  [[nodiscard]] Expr value(const Expr& expr, const Mask& mask);
  [[nodiscard]] Expr operation(const Expr& expr, const Mask& mask);
  [[nodiscard]] Expr choice(const Expr& expr, const Mask& mask);
  [[nodiscard]] Mask condition(const Expr& expr, const Mask& mask);
  [[nodiscard]] Mask comparison(const Expr& expr, const Mask& mask);
  [[nodiscard]] std::optional<Mask> lane_guard(const Expr& expr) const;
  [[nodiscard]] std::optional<Mask> lane_bits(const Expr& expr, const Mask& mask) const;
  [[nodiscard]] Mask logic(const Expr& expr, const Mask& mask);
  [[nodiscard]] Expr bind(const Expr& value) { return VectorBuilder(context_, *out_).bind(value); }
  [[nodiscard]] Mask bind(Mask mask);

  // Memory, in widen_memory.cpp.
  [[nodiscard]] Expr read(const Expr& element, const Mask& mask);
  [[nodiscard]] std::optional<Shifted> shifted(const Expr& element, const Mask& mask);
  [[nodiscard]] bool is_signed_sum(const Expr& index) const;
  [[nodiscard]] Expr read_by_lanes(const Expr& element);
  [[nodiscard]] Expr pick(const Expr& element, const Expr& index) const;
  [[nodiscard]] Expr read_from_table(const Expr& element, const Mask& mask);
  void write(const Assign& node, const Mask& mask);
  void prefetch(const lowered::Prefetch& node, const Mask& mask);
  [[nodiscard]] Expr index_vector(const Linear& index, DType type, const Mask& mask);
  [[nodiscard]] Expr offsets(const Linear& index, const Mask& mask);
  [[nodiscard]] Expr checked(const Expr& expr, const Mask& mask);
  [[nodiscard]] Mask outside(const Expr& check, const Expr& indices, const Mask& mask);
  [[nodiscard]] bool is_cheap_by_lanes(const Expr& expr) const;
  [[nodiscard]] std::optional<Linear> stride_of(const Linear& index) const;
  [[nodiscard]] std::vector<Linear> subscripts_of(const Expr& index, int count) const;

  Context& context_;
  const Indices& indices_;
  Symbol lane_;
  int lanes_;
  Masks masks_;
  DType truth_;
  std::unordered_map<Symbol, Varying> variables_;
  NameSet varying_;  ///< The names of `variables_`.
  Exprs certain_;    ///< The elements that the present statement touches in all its lanes.
  Block* out_ = nullptr;
};

}  // namespace treadle::cpu
