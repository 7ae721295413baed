#include "ffi/emulated_handlers.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "ffi/ops.h"
#include "ffi/xla_binding.h"

namespace lk::ffi {
namespace {

struct State {
  std::mutex mutex;
  EmulatorSettings settings;
  emulator::Counters counters;
  std::map<std::string, int64_t> calls;
};

// Never destroyed: XLA's threads can outlive the interpreter.
State& state() {
  static State& instance = *new State;
  return instance;
}

template <class Op>
struct Symbols;

#define LK_NAME_SYMBOLS(Op, volta, turing)               \
  template <>                                            \
  struct Symbols<Op> {                                   \
    static constexpr std::string_view kVolta = #volta;   \
    static constexpr std::string_view kTuring = #turing; \
  };
LK_FOR_EACH_OP(LK_NAME_SYMBOLS)

void add_buffers(const Call& call, emulator::Device& device) {
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const Buffer& operand = call.operands[i];
    device.memory.add("operand " + std::to_string(i), operand.data, operand.bytes, false);
  }
  for (size_t i = 0; i < call.results.size(); ++i) {
    const Buffer& result = call.results[i];
    const bool aliased =
        std::any_of(call.operands.begin(), call.operands.end(),
                    [&](const Buffer& operand) { return operand.data == result.data; });
    device.add_result("result " + std::to_string(i), result.data, result.bytes, aliased);
  }
}

// Counts what ran even if the call then fails.
struct Tally {
  ~Tally() {
    const std::lock_guard lock(state().mutex);
    state().counters += device.counters;
  }

  const emulator::Device& device;
};

// As on real cards, a T4 runs both generations and a V100 only its own. A symbol that both
// generations have means the card's own.
template <class Op, bool TuringSymbol>
xla::ffi::Error run_emulated(xla::ffi::RemainingArgs operands, xla::ffi::RemainingRets results,
                             RawAttributes attributes) {
  return handle<Op>(operands, results, attributes, [](const Call& call, const auto& params) {
    if (!params) return;
    const std::string symbol(TuringSymbol ? Symbols<Op>::kTuring : Symbols<Op>::kVolta);
    const EmulatorSettings settings = emulator_settings();
    const bool turing_card = settings.capability == 75;
    const bool turing_code =
        Symbols<Op>::kVolta == Symbols<Op>::kTuring ? turing_card : TuringSymbol;
    if (turing_code && !turing_card) {
      throw LaunchFailure(symbol + " is Turing's kernel and the emulated card is a V100: call " +
                          std::string(Symbols<Op>::kVolta) + ", or emulator.register(75)");
    }

    emulator::Device device(turing_card ? emulator::kT4 : emulator::kV100, settings.options);
    add_buffers(call, device);
    const Tally tally{device};
    (turing_code ? Op::template launch<Sm75> : Op::template launch<Sm70>)(*params, device.stream());

    const std::lock_guard lock(state().mutex);
    ++state().calls[symbol];
  });
}

template <class Op, bool TuringSymbol>
XLA_FFI_Error* call_handler(XLA_FFI_CallFrame* frame) {
  static const auto* handler = xla::ffi::Ffi::Bind()
                                   .RemainingArgs()
                                   .RemainingRets()
                                   .Attrs<RawAttributes>()
                                   .To(run_emulated<Op, TuringSymbol>)
                                   .release();
  return handler->Call(frame);
}

}  // namespace

std::map<std::string, void*> emulated_handlers() {
  std::map<std::string, void*> handlers;
#define LK_ADD_HANDLERS(Op, volta, turing)                              \
  handlers[#volta] = reinterpret_cast<void*>(&call_handler<Op, false>); \
  handlers[#turing] = reinterpret_cast<void*>(&call_handler<Op, true>);
  LK_FOR_EACH_OP(LK_ADD_HANDLERS)
  return handlers;
}

EmulatorSettings emulator_settings() {
  const std::lock_guard lock(state().mutex);
  return state().settings;
}

void set_emulator_settings(const EmulatorSettings& settings) {
  const std::lock_guard lock(state().mutex);
  state().settings = settings;
}

emulator::Counters emulator_counters() {
  const std::lock_guard lock(state().mutex);
  return state().counters;
}

std::map<std::string, int64_t> emulator_calls() {
  const std::lock_guard lock(state().mutex);
  return state().calls;
}

}  // namespace lk::ffi
