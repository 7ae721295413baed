#include "ffi/checks/attention_arguments.h"
#include "ffi/ops.h"

namespace lk::ffi {
namespace {

// The step from one position to the next is a 32-bit number of elements.
constexpr int64_t kMaxPositionStride = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxPackedHeads = 1 << 20;

// Hints for another implementation's tiles: only their type matters.
void check_block_sizes(const Call& call) {
  call.optional_attribute<int64_t>("block_q");
  call.optional_attribute<int64_t>("block_k");
}

// The older client has no lse result and no want_lse. The newer passes one element when it wants
// none. A result with room for the lse always gets it.
float* lse_of(const Call& call, const AttentionShape& shape) {
  const bool wanted = call.optional_attribute<bool>("want_lse").value_or(false);
  if (call.results.size() < 2) {
    if (wanted) throw InvalidArgument("want_lse is true with 1 result, expected 2 (out, lse)");
    return nullptr;
  }
  const auto lse = call.result<float>(1, "lse");
  if (!wanted && lse.has_shape({1})) return nullptr;
  lse.require_shape({shape.batch, shape.heads, shape.queries},
                    wanted ? "[N, H, Sq]" : "[N, H, Sq], or [1] when it is not wanted");
  return lse.data();
}

// Everything of a packed call but its limits. Its shape may be empty.
AttentionParams packed_params(const Call& call) {
  call.require_results({"out"});
  call.allow_attributes({"scale", "block_q", "block_k", "column"});
  const float scale = scale_of(call);
  check_block_sizes(call);
  const bool column = call.attribute<bool>("column");
  const auto p = call.operand<Half>(0, "p");
  const auto bias = call.operand<Half>(1, "bias");
  const auto kmask = call.operand<uint8_t>(2, "kmask");
  const auto gate_bias = call.operand<Half>(3, "gate_bias");
  const auto out = call.result<Half>(0, "out");

  p.require_rank(5, "[X, Y, G, H, D]");
  const int slots = p.listed_extent(2, Sizes<3, 4>{}, "G");
  const int length = p.limited_extent(column ? 0 : 1, kMaxSequenceLength, column ? "X" : "Y");
  const AttentionShape shape{p.extent(column ? 1 : 0), p.limited_extent(3, kMaxPackedHeads, "H"),
                             length, length, head_dim_of(p, 4)};
  const int64_t slot = shape.heads * shape.head_dim;
  if (column && slot > 0) p.limited_extent(1, kMaxPositionStride / (slots * slot), "Y");
  const bool has_bias = !bias.has_shape({1});
  if (has_bias) bias.require_shape({shape.heads, length, length}, "[H, S, S], or [1] for none");
  kmask.require_shape({shape.batch, length}, column ? "[Y, X]" : "[X, Y]");
  gate_bias.require_shape({shape.heads, shape.head_dim}, "[H, D]");
  out.require_shape({p.extent(0), p.extent(1), shape.heads, shape.head_dim}, "[X, Y, H, D]");

  // The stride of X is Y times `step`, that of Y.
  const auto heads_at = [&](auto* data, int64_t step) {
    const int64_t leap = p.extent(1) * step;
    return HeadTensor<std::remove_pointer_t<decltype(data)>>{
        data, column ? step : leap, shape.head_dim, int(column ? leap : step)};
  };
  const auto slot_at = [&](int index) { return heads_at(p.data() + index * slot, slots * slot); };
  AttentionParams params{shape,
                         slot_at(0),
                         slot_at(1),
                         slot_at(2),
                         heads_at(out.data(), slot),
                         has_bias ? bias.data() : nullptr,
                         kmask.data(),
                         nullptr,
                         scale};
  if (slots == 4) {
    params.gate = slot_at(3);
    params.gate_bias = gate_bias.data();
  }
  return params;
}

std::optional<AttentionParams> unless_empty(const AttentionParams& params) {
  const AttentionShape& shape = params.shape;
  if (shape.batch == 0 || shape.heads == 0 || shape.queries == 0) return std::nullopt;
  return params;
}

}  // namespace

std::optional<AttentionParams> Attention::check(const Call& call) {
  call.require_operands({"q", "k", "v", "bias", "kmask"}, "q");
  call.require_results({"out", "lse"}, 1);
  call.allow_attributes({"scale", "block_q", "block_k", "want_lse"});
  const float scale = scale_of(call);
  check_block_sizes(call);

  const auto q = call.operand<Half>(0, "q");
  const auto k = call.operand<Half>(1, "k");
  const auto v = call.operand<Half>(2, "v");
  const auto bias = call.operand<Half>(3, "bias");
  const auto kmask = call.operand<uint8_t>(4, "kmask");
  const auto out = call.result<Half>(0, "out");

  const AttentionShape shape = shape_of(q, k, v, bias, kmask);
  out.require_shape({shape.batch, shape.heads, shape.queries, shape.head_dim}, "[N, H, Sq, D]");
  float* lse = lse_of(call, shape);

  if (out.is_empty()) return std::nullopt;
  require_keys(k, shape);
  return AttentionParams{shape,
                         dense_heads(q),
                         dense_heads(k),
                         dense_heads(v),
                         dense_heads(out),
                         bias.data(),
                         kmask.data(),
                         lse,
                         scale};
}

std::optional<AttentionParams> PackedAttention::check(const Call& call) {
  call.require_operands({"p", "bias", "kmask", "gate_bias"});
  return unless_empty(packed_params(call));
}

std::optional<AttentionParams> TrimmedAttention::check(const Call& call) {
  call.require_operands({"p", "bias", "kmask", "gate_bias", "lims"});
  AttentionParams params = packed_params(call);
  const auto limits = call.operand<int32_t>(4, "lims");
  limits.require_shape({params.shape.batch + 1}, "[N + 1]");
  params.limits = limits.data();
  return unless_empty(params);
}

}  // namespace lk::ffi
