// Arguments that several of the fused ops have.
#pragma once

#include "ffi/call.h"
#include "projection/fused_projection.h"

namespace lk::ffi {

// An operand or result that is either `shape` or, where it is not `present`, the placeholder [1].
template <class T>
T* unless_absent(const Array<T>& array, bool present, std::initializer_list<int64_t> shape,
                 const char* axes) {
  if (present) {
    array.require_shape(shape, axes);
    return array.data();
  }
  array.require_shape({1}, "the placeholder that the attributes call for");
  return nullptr;
}

inline const Half* keep_of(const Call& call, size_t index, int64_t rows, const char* axes = "[M]") {
  return unless_absent(call.operand<Half>(index, "keep"), call.attribute<bool>("has_keep"), {rows},
                       axes);
}

// Two operands in a row, with the contract's names for them.
struct Pair {
  size_t index;
  const char* first;
  const char* second;
};

inline Norm norm_of(const Call& call, Pair names, int width, const char* axes) {
  const auto scale = call.operand<float>(names.index, names.first);
  const auto offset = call.operand<float>(names.index + 1, names.second);
  scale.require_shape({width}, axes);
  offset.require_shape({width}, axes);
  return {scale.data(), offset.data(), epsilon_of(call)};
}

inline TransposedLinear linear_of(const Call& call, Pair names, int channels, int width,
                                  const char* axes) {
  const auto weights = call.operand<Half>(names.index, names.first);
  const auto bias = call.operand<Half>(names.index + 1, names.second);
  weights.require_shape({channels, width}, axes);
  bias.require_shape({channels}, "one for each row of its weights");
  return {weights.data(), bias.data()};
}

// The first extent of a matrix of weights.
inline int channels_of(const Call& call, Pair names, const char* axes, const char* axis,
                       int multiple) {
  const auto weights = call.operand<Half>(names.index, names.first);
  weights.require_rank(2, axes);
  return weights.multiple_extent(0, multiple, kMaxFusedChannels, axis);
}

inline int rows_of(const Argument& x, const char* axes) {
  x.require_rank(2, axes);
  return x.limited_extent(0, kMaxFusedRows, "M");
}

}  // namespace lk::ffi
