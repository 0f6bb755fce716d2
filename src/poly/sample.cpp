#include <isl/ctx.h>
#include <isl/mat.h>
#include <isl/options.h>
#include <isl/point.h>
#include <isl/set.h>
#include <isl/space.h>
#include <isl/val.h>

#include <algorithm>
#include <memory>

#include "poly/system.hpp"
#include "treadle/support/limits.hpp"

namespace treadle::poly {
namespace {

template <auto release>
struct Release {
  void operator()(auto* object) const { release(object); }
};
template <class T, auto release>
using Owned = std::unique_ptr<T, Release<release>>;

/// A context must not be shared between threads.
isl_ctx* fresh_quota() {
  thread_local const Owned<isl_ctx, isl_ctx_free> context(isl_ctx_alloc());
  isl_options_set_on_error(context.get(), ISL_ON_ERROR_CONTINUE);
  isl_ctx_set_max_operations(context.get(), limits::solver_operations);
  isl_ctx_reset_error(context.get());
  isl_ctx_reset_operations(context.get());
  return context.get();
}

isl_mat* matrix_of(isl_ctx* context, const System& system, std::size_t unknowns, bool equalities) {
  const auto rows = std::ranges::count(system, equalities, &Constraint::is_equality);
  isl_mat* matrix =
      isl_mat_alloc(context, static_cast<unsigned>(rows), static_cast<unsigned>(unknowns + 1));
  int r = 0;
  for (const auto& [row, is_equality] : system) {
    for (std::size_t k = 0; is_equality == equalities && k <= unknowns; ++k) {
      matrix = isl_mat_set_element_val(matrix, r, static_cast<int>(k),
                                       isl_val_int_from_si(context, k < row.size() ? row[k] : 0));
    }
    r += is_equality == equalities ? 1 : 0;
  }
  return matrix;
}

}  // namespace

Sample sample(const System& system, std::size_t unknowns) {
  // isl's functions take the objects that they are given, and pass on a null after an error.
  isl_ctx* const context = fresh_quota();
  const Owned<isl_point, isl_point_free> point(
      isl_basic_set_sample_point(isl_basic_set_from_constraint_matrices(
          isl_space_set_alloc(context, 0, static_cast<unsigned>(unknowns)),
          matrix_of(context, system, unknowns, true), matrix_of(context, system, unknowns, false),
          isl_dim_cst, isl_dim_set, isl_dim_div, isl_dim_param)));
  // Some steps go on after the quota has run out, so a result counts only if there was no error.
  if (point == nullptr || isl_ctx_last_error(context) != isl_error_none) {
    return {};
  }
  if (isl_point_is_void(point.get()) == isl_bool_true) {
    return {Feasibility::empty};
  }
  isl_ctx_reset_operations(context);
  Row values(unknowns + 1, 1);
  for (std::size_t k = 1; k <= unknowns; ++k) {
    const Owned<isl_val, isl_val_free> value(
        isl_point_get_coordinate_val(point.get(), isl_dim_set, static_cast<int>(k - 1)));
    values[k] = isl_val_get_num_si(value.get());
  }
  // A coordinate past 64 bits reads as 0, with an error.
  return isl_ctx_last_error(context) == isl_error_none
             ? Sample{Feasibility::has_points, std::move(values)}
             : Sample{};
}

}  // namespace treadle::poly
