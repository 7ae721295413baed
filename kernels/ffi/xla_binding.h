// Between XLA's FFI and Call. Only the files that define handlers include XLA's slow headers.
//
// Handlers bind "any operands, any results, any attributes" and check them themselves. That lets
// one symbol take both client generations' forms, and gives errors that name the argument.
#pragma once

#include <xla/ffi/api/ffi.h>

#include <exception>

#include "ffi/call.h"

namespace lk::ffi {

// XLA's own Dictionary cannot list its names.
struct RawAttributes {
  const XLA_FFI_Attrs* list;
};

}  // namespace lk::ffi

template <>
struct xla::ffi::AttrDecoding<lk::ffi::RawAttributes> {
  using Type = lk::ffi::RawAttributes;
  static std::optional<Type> Decode(XLA_FFI_AttrType, void* attributes, DiagnosticEngine&) {
    return Type{static_cast<const XLA_FFI_Attrs*>(attributes)};
  }
};

namespace lk::ffi {

inline std::string_view type_name(xla::ffi::DataType type) {
  using xla::ffi::DataType;
  constexpr std::pair<DataType, std::string_view> kNames[] = {
      {DataType::F16, "float16"},   {DataType::F32, "float32"},   {DataType::U8, "uint8"},
      {DataType::S64, "int64"},     {DataType::PRED, "bool"},     {DataType::S32, "int32"},
      {DataType::BF16, "bfloat16"}, {DataType::F64, "float64"},   {DataType::S8, "int8"},
      {DataType::S16, "int16"},     {DataType::U16, "uint16"},    {DataType::U32, "uint32"},
      {DataType::U64, "uint64"},    {DataType::C64, "complex64"}, {DataType::C128, "complex128"},
      {DataType::TOKEN, "token"}};
  for (const auto& [known, name] : kNames) {
    if (known == type) return name;
  }
  return "(a type of eight bits or fewer)";
}

inline Buffer buffer_of(const xla::ffi::AnyBuffer& buffer) {
  const auto extents = buffer.dimensions();
  // A newer jaxlib can send types of which these headers do not know the width.
  const std::string_view type = type_name(buffer.element_type());
  const uint64_t bytes = type.front() == '(' ? 0 : buffer.size_bytes();
  return {type, extents.begin(), int(extents.size()), buffer.untyped_data(), bytes};
}

inline Attribute attribute_of(const XLA_FFI_Attrs& list, int64_t index) {
  const std::string_view name(list.names[index]->ptr, list.names[index]->len);
  switch (list.types[index]) {
    case XLA_FFI_AttrType_SCALAR: {
      const auto& scalar = *static_cast<const XLA_FFI_Scalar*>(list.attrs[index]);
      return {name, type_name(xla::ffi::DataType(scalar.dtype)), scalar.value};
    }
    case XLA_FFI_AttrType_STRING:
      return {name, "a string", nullptr};
    case XLA_FFI_AttrType_ARRAY:
      return {name, "an array", nullptr};
    default:
      return {name, "a dictionary", nullptr};
  }
}

// Checks a call of Op and runs launch(call, params), with no params if its result is empty. No
// exception gets out: XLA has a C++ runtime of its own.
template <class Op, class Launch>
xla::ffi::Error handle(xla::ffi::RemainingArgs operands, xla::ffi::RemainingRets results,
                       RawAttributes attributes, Launch launch) {
  using xla::ffi::AnyBuffer;
  const auto message = [](const std::exception& failure) {
    return std::string(Op::kName) + ": " + failure.what();
  };
  try {
    Call call;
    for (size_t i = 0; i < operands.size(); ++i) {
      call.operands.push_back(buffer_of(operands.get<AnyBuffer>(i).value()));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      call.results.push_back(buffer_of(*results.get<AnyBuffer>(i).value()));
    }
    for (int64_t i = 0; i < attributes.list->size; ++i) {
      call.attributes.push_back(attribute_of(*attributes.list, i));
    }
    launch(call, Op::check(call));
    return xla::ffi::Error::Success();
  } catch (const InvalidArgument& failure) {
    return xla::ffi::Error::InvalidArgument(message(failure));
  } catch (const std::exception& failure) {
    return xla::ffi::Error::Internal(message(failure));
  }
}

}  // namespace lk::ffi
