#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "emit/printer.hpp"

/// The parts of the printer that are the same for every dialect, one a file.
namespace treadle::printing {

/// An operator, a cast, a select or a call.
[[nodiscard]] Code operation(Printer& printer, const Expr& expr);

/// Whether the operator means the same on the vectors of gcc and OpenCL.
[[nodiscard]] bool is_lane_wise_in_c(Op op, DType type);

/// A literal with every bit.
[[nodiscard]] Code literal(Printer& printer, const Expr& expr);
/// The elements of `values` as an initialiser.
[[nodiscard]] std::string initializer(const HostArray& values);

/// A lane, several lanes, a part of a complex number or a field of a record.
[[nodiscard]] Code member_of(Printer& printer, const Expr& expr);
/// The lanes that `x`, `s3`, `xy`, `lo` and the like select from a vector.
[[nodiscard]] std::vector<int> selected_lanes(Symbol selector, int lanes);
/// `gpu::Intrinsic::wide` and `is_aligned`, which OpenCL and CUDA spell alike.
[[nodiscard]] bool is_memory_intrinsic(const Expr& expr);
[[nodiscard]] Code memory_intrinsic(Printer& printer, const Expr& expr);
/// A vector from an operand for each lane.
[[nodiscard]] Code vector_of(Printer& printer, DType type, const Exprs& lanes);

/// A member of a record's struct: a field, or else padding.
struct RecordPart {
  const Record::Field* field = nullptr;
  std::int64_t padding_bytes = 0;
};
[[nodiscard]] std::vector<RecordPart> parts_of(const Record& record);
/// Defines a record's struct, and gives its name.
[[nodiscard]] std::string record_struct(Printer& printer, DType type);

/// The name of the dialect's own `function` on the scalar `type`, or of a helper that does its
/// work. Operators go by the names that `name_of` gives.
[[nodiscard]] std::string library_function(Printer& printer, std::string_view function, DType type);
[[nodiscard]] std::string_view name_of(Op op);
/// Whether C's library has `function` for real numbers.
[[nodiscard]] bool is_c_math(std::string_view function);
/// The unsigned type that holds the bits of an integer type.
[[nodiscard]] DType unsigned_twin(DType type);
/// uint32, or uint64 for a type of 64 bits: C does not promote these, and they wrap around.
[[nodiscard]] DType arithmetic_word(DType type);

/// The name of the helper for a call of Philox or Threefry.
[[nodiscard]] std::string random_function(Printer& printer, const Expr& call);

/// The four channels of float32, int32 or uint32 in which a device reads and writes a pixel.
[[nodiscard]] DType channels_of(DType pixel);
[[nodiscard]] Code from_channels(Printer& printer, const Code& channels, DType pixel);
[[nodiscard]] Code to_channels(Printer& printer, const Expr& pixel);
/// An image's subscripts as int32, fastest first. An image of one axis is one row.
[[nodiscard]] Exprs coordinates_of(const Expr& element);

void atomic_update(Printer& printer, const lowered::Assign& node);

}  // namespace treadle::printing
