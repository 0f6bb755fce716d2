#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "emit/printer.hpp"

namespace treadle::printing {

/// C for gcc and clang, with no headers. The `cpu` dialect derives from it.
///
/// A vector is a `vector_size` type named `tr_<mangled>`, which needs only its element's alignment
/// and may alias it; a lane of bool is a byte. `Op::group_id` is the variable `tr_group<axis>`,
/// which `function` declares. Work items must have become loops: there is no `Op::local_id` and no
/// barrier.
class CDialect : public Printer {
 public:
  using Printer::Printer;

 protected:
  /// For exported source: takes the launch's parameters and runs every group.
  std::int64_t function(const lowered::Launch& launch, const std::string& function_name) override;
  [[nodiscard]] std::vector<std::string> compiler_flags() override;

  void loop(const lowered::For& node) override;
  [[nodiscard]] std::string unroll_pragma(std::int64_t count) override;
  void barrier(const lowered::Barrier& node) override;
  void prefetch(const lowered::Prefetch& node) override;
  [[nodiscard]] std::string native_atomic(Op op, DType type, const std::string& address,
                                          const std::string& operand) override;
  [[nodiscard]] std::string compare_and_swap(DType word, const std::string& address,
                                             const std::string& expected,
                                             const std::string& desired) override;

  [[nodiscard]] Code hardware_id(Op op, int axis) override;
  [[nodiscard]] bool has_vector_operator(Op op, DType type) override;
  [[nodiscard]] Code lane(Code vector, DType type, int index) override;
  [[nodiscard]] Code reinterpret(Code value, DType from, DType to) override;
  [[nodiscard]] Code convert_half(Code value, DType from, DType to) override;
  [[nodiscard]] std::string builtin(std::string_view function, DType type) override;

  [[nodiscard]] std::string type_name(DType type) override;
  [[nodiscard]] std::string vector_type(DType type) override;
  [[nodiscard]] std::string_view helper_qualifier() override;
  [[nodiscard]] std::string_view table_qualifier() override;
};

}  // namespace treadle::printing
