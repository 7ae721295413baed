#include "ffi/checks/fused_arguments.h"
#include "ffi/ops.h"

namespace lk::ffi {
namespace {

// Keeps a position's place in the extra MSA within the kernel's 32-bit products.
constexpr int64_t kMaxSummaryExtent = int64_t{1} << 23;

// Everything but the results.
LnLinearParams ln_linear_params(const Call& call, std::optional<int> fixed_channels) {
  call.require_operands({"x", "wT", "b", "keep"});
  const auto x = call.operand<Half>(0, "x");
  const int rows = rows_of(x, "[M, K]");
  const int width = x.listed_extent(1, MsaWidths{}, "K");
  const Pair names{1, "wT", "b"};
  const int channels =
      fixed_channels ? *fixed_channels : channels_of(call, names, "[N, K]", "N", 32);
  const auto linear =
      linear_of(call, names, channels, width, fixed_channels ? "[64, K]" : "[N, K]");
  return {{rows, keep_of(call, 3, rows)},
          width,
          channels,
          epsilon_of(call),
          x.data(),
          linear,
          nullptr,
          nullptr};
}

template <class T>
T* result_of(const Call& call, size_t index, const char* name, std::initializer_list<int64_t> shape,
             const char* axes) {
  const auto result = call.result<T>(index, name);
  result.require_shape(shape, axes);
  return result.data();
}

}  // namespace

std::optional<LnLinearParams> LnLinear::check(const Call& call) {
  call.require_results({"out"});
  call.allow_attributes({"eps", "relu", "has_keep"});
  LnLinearParams params = ln_linear_params(call, std::nullopt);
  params.relu = call.attribute<bool>("relu");
  params.out = result_of<Half>(call, 0, "out", {params.rows.count, params.channels}, "[M, N]");
  if (params.rows.count == 0 || params.channels == 0) return std::nullopt;
  return params;
}

std::optional<LnLinearParams> OuterFactors::check(const Call& call) {
  call.require_results({"left", "right"});
  call.allow_attributes({"eps", "has_keep"});
  LnLinearParams params = ln_linear_params(call, 2 * kOuterSide);
  params.out = result_of<Half>(call, 0, "left", {params.rows.count, kOuterSide}, "[M, 32]");
  params.second = result_of<Half>(call, 1, "right", {params.rows.count, kOuterSide}, "[M, 32]");
  if (params.rows.count == 0) return std::nullopt;
  return params;
}

std::optional<GatedOutputParams> GatedOutput::check(const Call& call) {
  call.require_operands({"x", "heads", "wgT", "bg", "woT", "bo", "keep"}, "x");
  call.require_results({"out"});
  call.allow_attributes({"eps", "add_input", "has_keep"});
  const auto x = call.operand<Half>(0, "x");
  const auto heads = call.operand<Half>(1, "heads");

  const int rows = rows_of(x, "[M, C]");
  const int width = x.listed_extent(1, NarrowWidths{}, "C");
  heads.require_rank(2, "[R, C]");
  const int head_rows = heads.limited_extent(0, kMaxFusedRows, "R");
  heads.require_shape({head_rows, width}, "[R, C]");
  if (rows > 0 && (head_rows == 0 || rows % head_rows != 0))
    heads.refuse("an R that divides M = " + std::to_string(rows));
  const GatedOutputParams params{{rows, keep_of(call, 6, rows)},
                                 width,
                                 head_rows,
                                 epsilon_of(call),
                                 x.data(),
                                 heads.data(),
                                 linear_of(call, {2, "wgT", "bg"}, width, width, "[C, C]"),
                                 linear_of(call, {4, "woT", "bo"}, width, width, "[C, C]"),
                                 call.attribute<bool>("add_input") ? x.data() : nullptr,
                                 result_of<Half>(call, 0, "out", {rows, width}, "[M, C]")};
  if (rows == 0) return std::nullopt;
  return params;
}

std::optional<TrimulUpdateParams> TrimulUpdate::check(const Call& call) {
  call.require_operands({"x", "product", "gains", "woT", "bo", "wgT", "bg", "keep"}, "x");
  call.require_results({"out"});
  call.allow_attributes({"eps", "add_input", "has_keep"});
  const auto x = call.operand<Half>(0, "x");
  const auto product = call.operand<Half>(1, "product");
  const auto gains = call.operand<float>(2, "gains");

  x.require_rank(2, "[M, C]");
  const int rows = x.multiple_extent(0, 2, kMaxFusedRows, "M");
  const int width = x.listed_extent(1, NarrowWidths{}, "C");
  product.require_shape({width, rows}, "[C, M]");
  gains.require_shape({width}, "[C]");
  const TrimulUpdateParams params{{rows, keep_of(call, 7, rows)},
                                  width,
                                  epsilon_of(call),
                                  product.data(),
                                  gains.data(),
                                  x.data(),
                                  linear_of(call, {3, "woT", "bo"}, width, width, "[C, C]"),
                                  linear_of(call, {5, "wgT", "bg"}, width, width, "[C, C]"),
                                  call.attribute<bool>("add_input") ? x.data() : nullptr,
                                  result_of<Half>(call, 0, "out", {rows, width}, "[M, C]")};
  if (rows == 0) return std::nullopt;
  return params;
}

std::optional<ColumnSummaryParams> ColumnSummary::check(const Call& call) {
  call.require_operands({"x", "mask", "wT", "b"});
  call.require_results({"total", "keys", "values"});
  call.allow_attributes({"eps"});
  const auto x = call.operand<Half>(0, "x");
  const auto mask = call.operand<uint8_t>(1, "mask");

  x.require_rank(3, "[S, L, 64]");
  const int rows = x.limited_extent(0, kMaxSummaryExtent, "S");
  const int columns = x.limited_extent(1, kMaxSummaryExtent, "L");
  x.require_shape({rows, columns, kExtraMsaWidth}, "[S, L, 64]");
  mask.require_shape({columns, rows}, "[L, S]");
  const ColumnSummaryParams params{
      rows,
      columns,
      epsilon_of(call),
      x.data(),
      mask.data(),
      linear_of(call, {2, "wT", "b"}, 2 * kGlobalHeadDim, kExtraMsaWidth, "[16, 64]"),
      result_of<float>(call, 0, "total", {columns, kExtraMsaWidth}, "[L, 64]"),
      result_of<Half>(call, 1, "keys", {columns, rows, kGlobalHeadDim}, "[L, S, 8]"),
      result_of<Half>(call, 2, "values", {columns, rows, kGlobalHeadDim}, "[L, S, 8]")};
  if (columns == 0) return std::nullopt;
  return params;
}

}  // namespace lk::ffi
