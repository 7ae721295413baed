#include "ffi/call.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace lk::ffi {
namespace {

std::string text_of(int64_t extent) { return std::to_string(extent); }
std::string text_of(std::string_view name) { return std::string(name); }

template <class Item>
std::string joined(const Item* begin, const Item* end) {
  std::string text;
  for (const Item* item = begin; item != end; ++item) {
    text += (item == begin ? "" : ", ") + text_of(*item);
  }
  return text;
}

void require_count(size_t count, Call::Names names, size_t optional, const char* kind) {
  if (count <= names.size() && count + optional >= names.size()) return;
  const std::string least = optional ? std::to_string(names.size() - optional) + " to " : "";
  throw InvalidArgument("the number of " + std::string(kind) + " is " + std::to_string(count) +
                        ", expected " + least + std::to_string(names.size()) + " (" +
                        joined(names.begin(), names.end()) + ")");
}

// The number of bytes that two buffers have in common.
uint64_t shared_bytes(const Buffer& a, const Buffer& b) {
  const auto a_start = reinterpret_cast<uintptr_t>(a.data);
  const auto b_start = reinterpret_cast<uintptr_t>(b.data);
  const uint64_t start = std::max(a_start, b_start);
  const uint64_t end = std::min(a_start + a.bytes, b_start + b.bytes);
  return end > start ? end - start : 0;
}

[[noreturn]] void refuse_overlap(std::string_view name, uint64_t bytes, std::string_view other) {
  throw InvalidArgument(text_of(name) + " shares " + std::to_string(bytes) + " bytes with " +
                        text_of(other) + ", expected no overlap");
}

}  // namespace

Argument::Argument(const char* name, const Buffer& buffer, std::string_view type)
    : name_(name), buffer_(buffer) {
  if (buffer.type != type) {
    throw InvalidArgument(std::string(name) + " has dtype " + text_of(buffer.type) + ", expected " +
                          text_of(type));
  }
  const auto misalignment = reinterpret_cast<uintptr_t>(buffer.data) % kChunkBytes;
  if (!is_empty() && misalignment != 0) {
    throw InvalidArgument(std::string(name) + " starts " + std::to_string(misalignment) +
                          " bytes past a multiple of 16, expected it to be aligned");
  }
}

bool Argument::has_shape(std::initializer_list<int64_t> shape) const {
  return std::equal(shape.begin(), shape.end(), buffer_.extents, buffer_.extents + buffer_.rank);
}

void Argument::refuse(const std::string& expected) const {
  throw InvalidArgument(std::string(name_) + " has shape [" +
                        joined(buffer_.extents, buffer_.extents + buffer_.rank) + "], expected " +
                        expected);
}

void Argument::require_rank(int rank, const char* axes) const {
  if (buffer_.rank != rank) refuse("rank " + std::to_string(rank) + ", as " + axes);
}

void Argument::require_shape(std::initializer_list<int64_t> shape, const char* axes) const {
  if (!has_shape(shape)) refuse("[" + joined(shape.begin(), shape.end()) + "], as " + axes);
}

int Argument::limited_extent(int axis, int64_t most, const char* axis_name) const {
  if (extent(axis) > most) refuse(std::string(axis_name) + " of at most " + std::to_string(most));
  return extent(axis);
}

int Argument::multiple_extent(int axis, int multiple, int64_t most, const char* axis_name) const {
  if (extent(axis) % multiple != 0) {
    refuse(std::string(axis_name) + " to be a multiple of " + std::to_string(multiple));
  }
  return limited_extent(axis, most, axis_name);
}

void Call::require_results(Names names, size_t optional) const {
  require_count(results.size(), names, optional, "results");
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (const uint64_t bytes = shared_bytes(results[i], results[j])) {
        refuse_overlap(names.begin()[i], bytes, names.begin()[j]);
      }
    }
  }
}

void Call::allow_attributes(Names names) const {
  for (const Attribute& attribute : attributes) {
    if (std::find(names.begin(), names.end(), attribute.name) != names.end()) continue;
    throw InvalidArgument("attribute " + text_of(attribute.name) + " is unknown, expected " +
                          (names.size() ? "only " + joined(names.begin(), names.end()) : "none"));
  }
}

void Call::require_operands(Names names, std::string_view in_place, size_t optional) const {
  require_count(operands.size(), names, optional, "operands");
  for (size_t i = 0; i < operands.size(); ++i) {
    const std::string_view name = names.begin()[i];
    for (const Buffer& result : results) {
      const uint64_t bytes = shared_bytes(operands[i], result);
      if (bytes == 0) continue;
      if (result.data != operands[i].data) refuse_overlap(name, bytes, "a result");
      if (name == in_place && &result == &results.front()) continue;
      throw InvalidArgument(
          text_of(name) + " is aliased to a result, expected " +
          (in_place.empty() ? "no aliases" : "that only of " + text_of(in_place)));
    }
  }
}

const void* Call::find_attribute(std::string_view name, std::string_view type) const {
  for (const Attribute& attribute : attributes) {
    if (attribute.name != name) continue;
    if (attribute.type == type) return attribute.value;
    throw InvalidArgument("attribute " + text_of(name) + " is " + text_of(attribute.type) +
                          ", expected a scalar of dtype " + text_of(type));
  }
  return nullptr;
}

float Call::finite_attribute(std::string_view name) const {
  const float value = attribute<float>(name);
  if (!std::isfinite(value)) refuse_attribute(name, value, "a finite number");
  return value;
}

float epsilon_of(const Call& call) {
  const float epsilon = call.finite_attribute("eps");
  if (epsilon < 0) refuse_attribute("eps", epsilon, "zero or more");
  return epsilon;
}

void refuse_attribute(std::string_view name, double value, const char* expected) {
  char number[32];
  std::snprintf(number, sizeof number, "%g", value);
  throw InvalidArgument("attribute " + text_of(name) + " is " + number + ", expected " + expected);
}

}  // namespace lk::ffi
