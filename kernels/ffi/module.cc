// legacy_kernels._native: what Python must not restate. legacy_kernels.emulator and
// legacy_kernels.plans check the arguments and give these their public form.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "ffi/emulated_handlers.h"
#include "ffi/ops.h"

namespace nb = nanobind;

namespace lk::ffi {
namespace {

nb::list fields_of(const std::vector<emulator::Launch>& launches) {
  nb::list plans;
  for (const auto& [plan, function] : launches) {
    nb::dict fields;
    fields["kernel"] = plan.kernel;
    fields["blocks"] = plan.blocks;
    fields["threads"] = plan.threads;
    fields["shared_bytes"] = plan.shared_bytes;
    fields["tile"] = nb::make_tuple(plan.tile_batch, plan.tile_rows, plan.tile_columns);
    fields["step"] = nb::make_tuple(plan.row_step ? plan.row_step : plan.tile_rows,
                                    plan.column_step ? plan.column_step : plan.tile_columns);
    fields["function"] = function;
    plans.append(fields);
  }
  return plans;
}

// Element type, extents, a made-up address and the size in bytes.
using BufferSketch = std::tuple<std::string, std::vector<int64_t>, uintptr_t, uint64_t>;
// Name, type, and a scalar's bytes as a little-endian word.
using AttributeSketch = std::tuple<std::string, std::string, uint64_t>;

std::vector<Buffer> buffers_of(const std::vector<BufferSketch>& sketches) {
  std::vector<Buffer> buffers;
  for (const auto& [type, extents, address, bytes] : sketches) {
    buffers.push_back(
        {type, extents.data(), int(extents.size()), reinterpret_cast<void*>(address), bytes});
  }
  return buffers;
}

// Neither a check nor a launcher reads a buffer, so both run as in a real call.
template <class Op>
std::vector<emulator::Launch> launches_of(const Call& call, bool turing) {
  emulator::Device device(turing ? emulator::kT4 : emulator::kV100);
  device.options.plan_only = true;
  if (const auto params = Op::check(call)) {
    (turing ? Op::template launch<Sm75> : Op::template launch<Sm70>)(*params, device.stream());
  }
  return device.launches;
}

// The fields of each launch, or as a string the reason why the call is refused.
nb::object plan_call(const std::string& op, bool turing, const std::vector<BufferSketch>& operands,
                     const std::vector<BufferSketch>& results,
                     const std::vector<AttributeSketch>& attributes) {
  Call call;
  call.operands = buffers_of(operands);
  call.results = buffers_of(results);
  for (const auto& [name, type, word] : attributes) call.attributes.push_back({name, type, &word});
  try {
    std::string known;
#define LK_PLAN_IF_NAMED(Op, volta_symbol, turing_symbol)               \
  if (op == Op::kName) return fields_of(launches_of<Op>(call, turing)); \
  known += (known.empty() ? "" : ", ") + std::string(Op::kName);
    LK_FOR_EACH_OP(LK_PLAN_IF_NAMED)
    throw InvalidArgument("no op has this name, expected one of " + known);
  } catch (const std::runtime_error& refusal) {
    return nb::str(refusal.what());
  }
}

nb::dict counters() {
  const emulator::Counters counted = emulator_counters();
  nb::dict fields;
  fields["calls"] = emulator_calls();
  fields["launches"] = counted.launches;
  fields["blocks"] = counted.blocks;
  fields["mma_m8n8k4"] = counted.mma_m8n8k4;
  fields["mma_m16n8k8"] = counted.mma_m16n8k8;
  fields["barriers"] = counted.barriers;
  fields["global_load_bytes"] = counted.global_load_bytes;
  fields["global_store_bytes"] = counted.global_store_bytes;
  fields["global_distinct_bytes"] = counted.global_distinct_bytes;
  fields["global_load_sectors"] = counted.global_load_sectors;
  fields["global_store_sectors"] = counted.global_store_sectors;
  fields["shared_wavefronts"] = counted.shared_wavefronts;
  fields["shared_bank_conflicts"] = counted.shared_bank_conflicts;
  return fields;
}

void bind_emulator(nb::module_& module) {
  module.def("handlers", [] {
    nb::dict capsules;
    for (const auto& [symbol, handler] : emulated_handlers()) {
      capsules[symbol.c_str()] = nb::steal(PyCapsule_New(handler, nullptr, nullptr));
    }
    return capsules;
  });
  module.def("select_card", [](int capability) {
    set_emulator_settings({capability, emulator_settings().options});
  });
  module.def("options", [] {
    const emulator::Options options = emulator_settings().options;
    return nb::make_tuple(options.count_traffic, options.last_blocks, options.multiprocessors);
  });
  module.def("set_options", [](bool count_traffic, int64_t last_blocks, int multiprocessors) {
    set_emulator_settings(
        {emulator_settings().capability, {count_traffic, last_blocks, multiprocessors}});
  });
  module.def("counters", counters);
}

}  // namespace
}  // namespace lk::ffi

NB_MODULE(_native, module) {
  module.def("plan_call", lk::ffi::plan_call);
  lk::ffi::bind_emulator(module);
}
