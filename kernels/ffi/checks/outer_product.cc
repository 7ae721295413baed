#include "ffi/checks/fused_arguments.h"
#include "ffi/ops.h"

namespace lk::ffi {
namespace {

// Keeps a row of the result, of 128 channels for each position, within kMaxProjectionWidth.
constexpr int64_t kMaxPositions = kMaxProjectionWidth / 128;

}  // namespace

std::optional<OuterUpdateParams> OuterUpdate::check(const Call& call) {
  call.require_operands({"lhs", "t", "bias", "norm", "residual", "keep"}, "residual");
  call.require_results({"out"});
  call.allow_attributes({"eps", "has_residual", "has_keep"});
  const float epsilon = epsilon_of(call);
  const auto lhs = call.operand<Half>(0, "lhs");
  const auto t = call.operand<Half>(1, "t");
  const auto bias = call.operand<float>(2, "bias");
  const auto norm = call.operand<float>(3, "norm");
  const auto out = call.result<Half>(0, "out");

  lhs.require_rank(2, "[B, K]");
  t.require_rank(3, "[K, D, F]");
  const int64_t rows = lhs.limited_extent(0, kMaxPositions, "B");
  const int depth = lhs.multiple_extent(1, kChunkElements, kMaxProjectionWidth, "K");
  const int positions = t.limited_extent(1, kMaxPositions, "D");
  const int channels = t.listed_extent(2, OuterChannels{}, "F");
  t.require_shape({depth, positions, channels}, "[K, D, F]");
  bias.require_shape({channels}, "[F]");
  norm.require_shape({rows, positions}, "[B, D]");
  const Half* residual =
      unless_absent(call.operand<Half>(4, "residual"), call.attribute<bool>("has_residual"),
                    {rows, positions, channels}, "[B, D, F]");
  const Half* keep = keep_of(call, 5, rows * positions, "[B * D]");
  out.require_shape({rows, positions, channels}, "[B, D, F]");

  if (out.is_empty()) return std::nullopt;
  return OuterUpdateParams{{rows, depth, positions * channels},
                           positions,
                           __builtin_ctz(channels),
                           lhs.data(),
                           t.data(),
                           bias.data(),
                           norm.data(),
                           residual,
                           keep,
                           epsilon,
                           out.data()};
}

std::optional<OuterFinishParams> OuterFinish::check(const Call& call) {
  call.require_operands({"outer", "w", "gains", "bias", "norm", "residual", "keep"}, "residual");
  call.require_results({"out"});
  call.allow_attributes({"eps", "first_row", "has_keep"});
  const float epsilon = epsilon_of(call);
  const int64_t first_row = call.attribute<int64_t>("first_row");
  const auto outer = call.operand<Half>(0, "outer");
  const auto weights = call.operand<Half>(1, "w");
  const auto gains = call.operand<float>(2, "gains");
  const auto bias = call.operand<float>(3, "bias");
  const auto norm = call.operand<float>(4, "norm");
  const auto residual = call.operand<Half>(5, "residual");
  const auto out = call.result<Half>(0, "out");

  outer.require_rank(4, "[B, C, D, 32]");
  residual.require_rank(3, "[R, D, F]");
  const int width = outer.limited_extent(1, kMaxFusedChannels, "C");
  const int positions = outer.limited_extent(2, kMaxPositions, "D");
  const int64_t rows = outer.limited_extent(0, kMaxFusedRows / greater(positions, 1), "B");
  const int64_t all_rows = residual.limited_extent(0, kMaxPositions, "R");
  const int channels = residual.multiple_extent(2, kChunkElements, kMaxFusedChannels, "F");
  outer.require_shape({rows, width, positions, kOuterRightWidth}, "[B, C, D, 32]");
  weights.require_shape({width * kOuterRightWidth, channels}, "[C * 32, F]");
  gains.require_shape({channels}, "[F]");
  bias.require_shape({channels}, "[F]");
  norm.require_shape({all_rows, positions}, "[R, D]");
  residual.require_shape({all_rows, positions, channels}, "[R, D, F]");
  const Half* keep = keep_of(call, 6, all_rows * positions, "[R * D]");
  out.require_shape({all_rows, positions, channels}, "[R, D, F]");
  // Only an alias keeps the rows that the call does not write.
  if (rows > all_rows || (rows < all_rows && !out.is_empty() && residual.data() != out.data()))
    outer.refuse("B = R = " + std::to_string(all_rows) + ", or less if out replaces residual");
  if (first_row < 0 || first_row > all_rows - rows)
    refuse_attribute("first_row", first_row,
                     ("0 to R - B = " + std::to_string(all_rows - rows)).c_str());

  if (out.is_empty() || rows == 0) return std::nullopt;
  if (width == 0) outer.refuse("C of at least 1");
  const int64_t first = first_row * positions;
  return OuterFinishParams{{rows * positions, width * kOuterRightWidth, channels},
                           positions,
                           outer.data(),
                           weights.data(),
                           gains.data(),
                           bias.data(),
                           norm.data() + first,
                           residual.data() + first * channels,
                           keep ? keep + first : nullptr,
                           epsilon,
                           out.data() + first * channels};
}

std::optional<OuterProductParams> OuterProduct::check(const Call& call) {
  call.require_operands({"left", "right", "wT"});
  call.require_results({"out"});
  call.allow_attributes({});
  const auto left = call.operand<Half>(0, "left");
  const auto right = call.operand<Half>(1, "right");
  const auto weights = call.operand<Half>(2, "wT");
  const auto out = call.result<Half>(0, "out");

  left.require_rank(3, "[16, B, C]");
  right.require_rank(3, "[16, D, 32]");
  weights.require_rank(2, "[F, C * 32]");
  const int rows = left.limited_extent(1, kMaxPositions, "B");
  const int width = left.multiple_extent(2, kChunkElements, kMaxFusedChannels, "C");
  const int positions = right.limited_extent(1, kMaxPositions, "D");
  const int channels = weights.listed_extent(0, OuterChannels{}, "F");
  left.require_shape({kOuterSequences, rows, width}, "[16, B, C]");
  right.require_shape({kOuterSequences, positions, kOuterRightWidth}, "[16, D, 32]");
  weights.require_shape({channels, width * kOuterRightWidth}, "[F, C * 32]");
  out.require_shape({rows, positions, channels}, "[B, D, F]");

  if (out.is_empty()) return std::nullopt;
  if (width == 0) left.refuse("C of at least 8");
  return OuterProductParams{rows,        positions,    width,          channels,
                            left.data(), right.data(), weights.data(), out.data()};
}

}  // namespace lk::ffi
