#include "ffi/checks/fused_arguments.h"
#include "ffi/ops.h"

namespace lk::ffi {
namespace {

int count_attribute(const Call& call, const char* name, int multiple, int64_t most) {
  const int64_t count = call.attribute<int64_t>(name);
  if (count >= 0 && count <= most && count % multiple == 0) return count;
  const std::string step = multiple > 1 ? ", in steps of " + std::to_string(multiple) : "";
  refuse_attribute(name, count, ("0 to " + std::to_string(most) + step).c_str());
}

TransitionParams transition_params(const Call& call, bool add_input) {
  call.require_results({"out"});
  const auto x = call.operand<Half>(0, "x");
  const auto w2 = call.operand<Half>(5, "w2T");
  const auto b2 = call.operand<Half>(6, "b2");
  const auto out = call.result<Half>(0, "out");

  const int rows = rows_of(x, "[M, C]");
  const int width = x.listed_extent(1, EvoformerWidths{}, "C");
  const Norm norm = norm_of(call, {1, "s", "o"}, width, "[C]");
  const Pair names{3, "w1T", "b1"};
  const int hidden = channels_of(call, names, "[H, C]", "H", kHiddenBlock);
  const auto expand = linear_of(call, names, hidden, width, "[H, C]");
  w2.require_shape({hidden / kHiddenBlock, width, kHiddenBlock}, "[H / 64, C, 64]");
  b2.require_shape({width}, "[C]");
  const Half* keep = keep_of(call, 7, rows);
  out.require_shape({rows, width}, "[M, C]");

  if (rows > 0 && hidden == 0) call.operand<Half>(3, "w1T").refuse("H of at least 64");
  return TransitionParams{{rows, keep},           width,     hidden,    x.data(), norm, expand,
                          {w2.data(), b2.data()}, add_input, out.data()};
}

std::optional<TransitionParams> unless_empty(const TransitionParams& params) {
  return params.rows.count ? std::optional(params) : std::nullopt;
}

}  // namespace

std::optional<LnGatedProjectionParams> LnGatedProjection::check(const Call& call) {
  call.require_operands({"x", "s", "o", "wpT", "bp", "wgT", "bg", "mask"});
  call.require_results({"left", "right"});
  call.allow_attributes({"eps"});
  const auto x = call.operand<Half>(0, "x");
  const auto mask = call.operand<Half>(7, "mask");
  const auto left = call.result<Half>(0, "left");
  const auto right = call.result<Half>(1, "right");

  const int rows = rows_of(x, "[M, K]");
  const int width = x.listed_extent(1, NarrowWidths{} + WideWidths{}, "K");
  const Norm norm = norm_of(call, {1, "s", "o"}, width, "[K]");
  const Pair projection_names{3, "wpT", "bp"};
  const int channels = channels_of(call, projection_names, "[P, K]", "P", 64);
  const auto projection = linear_of(call, projection_names, channels, width, "[P, K]");
  const auto gate = linear_of(call, {5, "wgT", "bg"}, channels, width, "[P, K]");
  mask.require_shape({rows}, "[M]");
  left.require_shape({channels / 2, rows}, "[P / 2, M]");
  right.require_shape({channels / 2, rows}, "[P / 2, M]");

  if (left.is_empty()) return std::nullopt;
  return LnGatedProjectionParams{{rows, mask.data()}, width, channels,    x.data(),    norm,
                                 projection,          gate,  left.data(), right.data()};
}

std::optional<TrimulEpilogueParams> TrimulEpilogue::check(const Call& call) {
  call.allow_attributes({"eps", "add_input", "has_keep"});
  const bool add_input = call.attribute<bool>("add_input");
  call.require_operands({"x_cm", "x", "s_in", "o_in", "s", "o", "woT", "bo", "wgT", "bg", "keep"},
                        add_input ? "x" : "");
  call.require_results({"out"});
  const auto product = call.operand<float>(0, "x_cm");
  const auto x = call.operand<Half>(1, "x");
  const auto out = call.result<Half>(0, "out");

  const int rows = rows_of(x, "[M, A]");
  const int width = x.listed_extent(1, NarrowWidths{} + WideWidths{}, "A");
  product.require_rank(2, "[C, M]");
  const int product_width =
      WideWidths::has(width) ? width : product.listed_extent(0, NarrowWidths{}, "C");
  product.require_shape({product_width, rows},
                        WideWidths::has(width) ? "[C, M], where C = A above 128" : "[C, M]");
  const Norm norm = norm_of(call, {2, "s_in", "o_in"}, width, "[A]");
  const Norm product_norm = norm_of(call, {4, "s", "o"}, product_width, "[C]");
  const Pair projection_names{6, "woT", "bo"};
  const int channels = add_input ? width : channels_of(call, projection_names, "[O, C]", "O", 32);
  const auto projection = linear_of(call, projection_names, channels, product_width,
                                    add_input ? "[O, C], where O = A with add_input" : "[O, C]");
  const auto gate = linear_of(call, {8, "wgT", "bg"}, channels, width, "[O, A]");
  const Half* keep = keep_of(call, 10, rows);
  out.require_shape({rows, channels}, "[M, O]");

  if (out.is_empty()) return std::nullopt;
  return TrimulEpilogueParams{{rows, keep},
                              product_width,
                              width,
                              channels,
                              product.data(),
                              product_norm,
                              projection,
                              x.data(),
                              norm,
                              gate,
                              add_input ? x.data() : nullptr,
                              out.data()};
}

std::optional<LnProjectionParams> LnProjection::check(const Call& call) {
  call.require_operands({"x", "s", "o", "wT", "wbT", "keep"});
  call.require_results({"p", "bias"});
  call.allow_attributes({"eps", "n", "heads", "has_keep"});
  const int channels = count_attribute(call, "n", 64, kMaxFusedChannels);
  const int heads = count_attribute(call, "heads", 1, kMaxBiasHeads);
  const auto x = call.operand<Half>(0, "x");

  const int rows = rows_of(x, "[M, K]");
  const int width = x.listed_extent(1, NarrowWidths{}, "K");
  const Norm norm = norm_of(call, {1, "s", "o"}, width, "[K]");
  const Half* weights =
      unless_absent(call.operand<Half>(3, "wT"), channels, {channels, width}, "[n, K]");
  const Half* head_weights =
      unless_absent(call.operand<Half>(4, "wbT"), heads, {heads, width}, "[heads, K]");
  const Half* keep = keep_of(call, 5, rows);
  Half* out = unless_absent(call.result<Half>(0, "p"), channels, {rows, channels}, "[M, n]");
  Half* head_out = unless_absent(call.result<Half>(1, "bias"), heads, {heads, rows}, "[heads, M]");

  if (rows == 0 || channels + heads == 0) return std::nullopt;
  return LnProjectionParams{{rows, keep}, width,   channels,     heads, x.data(),
                            norm,         weights, head_weights, out,   head_out};
}

std::optional<OutputProjectionParams> OutputProjection::check(const Call& call) {
  call.require_operands({"x", "wT", "b", "residual", "keep"}, "residual");
  call.require_results({"out"});
  call.allow_attributes({"has_residual", "has_keep"});
  const auto x = call.operand<Half>(0, "x");
  const auto out = call.result<Half>(0, "out");

  const int rows = rows_of(x, "[M, K]");
  const int width = x.listed_extent(1, EvoformerWidths{}, "K");
  const Pair names{1, "wT", "b"};
  const int channels = channels_of(call, names, "[N, K]", "N", 32);
  const auto projection = linear_of(call, names, channels, width, "[N, K]");
  const Half* residual =
      unless_absent(call.operand<Half>(3, "residual"), call.attribute<bool>("has_residual"),
                    {rows, channels}, "[M, N]");
  const Half* keep = keep_of(call, 4, rows);
  out.require_shape({rows, channels}, "[M, N]");

  if (out.is_empty()) return std::nullopt;
  return OutputProjectionParams{{rows, keep}, width,    channels,  x.data(),
                                projection,   residual, out.data()};
}

std::optional<TransitionParams> Transition::check(const Call& call) {
  call.require_operands({"x", "s", "o", "w1T", "b1", "w2T", "b2", "keep"}, "x");
  call.allow_attributes({"eps", "add_input", "has_keep"});
  return unless_empty(transition_params(call, call.attribute<bool>("add_input")));
}

std::optional<TransitionParams> ProjectedTransition::check(const Call& call) {
  call.require_operands({"x", "s", "o", "w1T", "b1", "w2T", "b2", "keep", "heads", "woT", "bo"},
                        "x");
  call.allow_attributes({"eps", "has_keep"});
  TransitionParams params = transition_params(call, true);
  const auto heads = call.operand<Half>(8, "heads");
  heads.require_shape({params.rows.count, params.width}, "[M, C]");
  params.heads = heads.data();
  params.heads_projection = linear_of(call, {9, "woT", "bo"}, params.width, params.width, "[C, C]");
  return unless_empty(params);
}

std::optional<TransitionParams> GatedTransition::check(const Call& call) {
  call.require_operands({"x", "s", "o", "w1T", "w2T", "keep"}, "x");
  call.require_results({"out"});
  call.allow_attributes({"eps", "add_input", "has_keep"});
  const auto x = call.operand<Half>(0, "x");
  const auto w1 = call.operand<Half>(3, "w1T");
  const auto w2 = call.operand<Half>(4, "w2T");
  const auto out = call.result<Half>(0, "out");

  const int rows = rows_of(x, "[M, C]");
  const int width = x.listed_extent(1, NarrowWidths{}, "C");
  const Norm norm = norm_of(call, {1, "s", "o"}, width, "[C]");
  w2.require_rank(3, "[B, C, 64]");
  const int blocks = w2.limited_extent(0, (1 << 20) / kHiddenBlock, "B");
  w2.require_shape({blocks, width, kHiddenBlock}, "[B, C, 64]");
  w1.require_shape({blocks, 2 * kHiddenBlock, width}, "[B, 128, C]");
  const Half* keep = keep_of(call, 5, rows);
  out.require_shape({rows, width}, "[M, C]");

  if (rows > 0 && blocks == 0) w2.refuse("B of at least 1");
  TransitionParams params{{rows, keep},
                          width,
                          blocks * kHiddenBlock,
                          x.data(),
                          norm,
                          {w1.data(), nullptr},
                          {w2.data(), nullptr},
                          call.attribute<bool>("add_input"),
                          out.data()};
  params.is_gated = true;
  return unless_empty(params);
}

}  // namespace lk::ffi
