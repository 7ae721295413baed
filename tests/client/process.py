"""Runs the client in a process that has one card, real or emulated, and records what it called.

One process cannot serve both generations. The client would register `VoltaLayerNorm` for CUDA from
each library in turn, and wherever JAX has its CUDA plugin, XLA refuses the second.
Nor can it hold both clients, which are both the package `alphafold`.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import multiprocessing
import os
import re
import sys
import types
from pathlib import Path
from typing import ClassVar
from unittest import mock

import jax

from legacy_kernels import emulator, registry
from legacy_kernels.hardware.capability import TURING, VOLTA

# Where scripts/install_newer_client.sh puts it.
NEWER_CLIENT = Path(sys.prefix) / "newer-client"

# The names that the clients call on Volta and on Turing.
SYMBOLS = {
    "attention": ("VoltaWmma", "VoltaMma"),
    "attention_bwd": ("VoltaWmmaBwd", "VoltaMmaBwd"),
    "packed": ("VoltaWmmaPacked", "VoltaMmaPacked"),
    "packed_trim": ("VoltaWmmaPackedTrim", "VoltaMmaPackedTrim"),
    "layer_norm": ("VoltaLayerNorm", "VoltaLayerNorm"),
    "gated_dual_proj": ("VoltaGdpWmma", "VoltaGdp"),
    "ln_gated_dual_proj": ("VoltaLnGdpWmma", "VoltaLnGdp"),
    "trimul_epilogue": ("VoltaTrimulEpilogueWmma", "VoltaTrimulEpilogue"),
    "ln_projection": ("VoltaLnProjWmma", "VoltaLnProj"),
    "output_projection": ("VoltaOutProjWmma", "VoltaOutProj"),
    "transition": ("VoltaTransitionWmma", "VoltaTransition"),
    "opm_update": ("VoltaOpmUpdateWmma", "VoltaOpmUpdate"),
    "opm_outer": ("VoltaOpmOuterWmma", "VoltaOpmOuter"),
}

_SHARED_MEMORY_BYTES = {VOLTA: 96 * 1024, TURING: 64 * 1024}


@dataclasses.dataclass(frozen=True)
class Card:
    """A card that runs the library for capability `cc`."""

    cc: int
    emulated: bool

    def __str__(self):
        return f"{'emulated' if self.emulated else 'gpu'}-sm{self.cc}"

    def symbol(self, kernel):
        return SYMBOLS[kernel][self.cc >= TURING]


@dataclasses.dataclass(frozen=True)
class Run:
    """A function's result, and the evidence of how it was computed."""

    card: Card
    result: object
    compiled_symbols: set[str]
    counters: emulator.Counters

    def assert_called(self, *, tensor_cores=True, **calls_by_kernel):
        """Fail unless just these kernels ran, so many times, on the card's own tensor cores.

        A count may be a set of those allowed, and is 0 for a kernel in a branch not taken. Without
        `tensor_cores` the kernels need not use any, but must still not use the other generation's.
        """
        calls = {self.card.symbol(kernel): count for kernel, count in calls_by_kernel.items()}
        assert self.compiled_symbols == set(calls)
        if not self.card.emulated:
            return  # A real card counts nothing, so the compiled program is all the evidence.
        assert set(self.counters.calls) == {symbol for symbol, count in calls.items() if count}
        for symbol, count in calls.items():
            allowed = count if isinstance(count, set) else {count}
            assert self.counters.calls.get(symbol, 0) in allowed, symbol
        assert sum(self.counters.launches.values()) >= sum(self.counters.calls.values())
        instructions = {VOLTA: self.counters.mma_m8n8k4, TURING: self.counters.mma_m16n8k8}
        own_instructions = instructions.pop(self.card.cc)
        assert not any(instructions.values())
        assert own_instructions > 0 or not tensor_cores


class ClientProcess:
    """A fresh interpreter, which imports the functions that it is sent by name.

    It finds the client in `folder` if given one, and otherwise beside the other packages.
    """

    _answers: ClassVar[dict] = {}

    def __init__(self, card, folder=None):
        self.card = card
        self.folder = folder
        self._executor = concurrent.futures.ProcessPoolExecutor(
            max_workers=1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_install,
            initargs=(card, folder),
        )

    def call(self, function, *arguments):
        return self._executor.submit(function, *arguments).result()

    def call_once(self, function, *arguments):
        """Like `call`, for an answer that all the cards of a client share."""
        key = (self.folder, function, arguments)
        if key not in self._answers:
            self._answers[key] = self.call(function, *arguments)
        return self._answers[key]

    def run(self, function, *arrays):
        """Compile and run `function(*arrays, cc=...)` on the card."""
        return self.call(_run_recorded, self.card, function, arrays)

    def close(self):
        self._executor.shutdown()


@functools.cache
def quick_compile():
    """Return options for the CPU, where compiling takes longer than running."""
    unoptimised = {"xla_backend_optimization_level": 0}
    # The older emitters are three times as quick, in the releases of XLA that still have them.
    quickest = unoptimised | {"xla_cpu_use_fusion_emitters": False}
    try:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            jax.jit(lambda: 0).lower().compile(quickest)
    except jax.errors.JaxRuntimeError:
        return unoptimised
    return quickest


def loaded_libraries():
    """Return the CUDA libraries of ours that the calling process has loaded."""
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return {
        Path(line.split(maxsplit=5)[-1])
        for line in mappings
        if line.endswith(registry.LIBRARY_NAME)
    }


def _install(card, folder):
    if folder:
        assert "alphafold" not in sys.modules
        sys.path.insert(0, str(folder))
    if card.emulated:
        jax.config.update("jax_platforms", "cpu")
        emulator.register(card.cc)
    else:
        # The GPU is shared with pytest's own processes.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax.config.update("jax_platforms", "cuda,cpu")
        # Newer cards would round the client's float32 gradient formulas to TF32.
        jax.config.update("jax_default_matmul_precision", "highest")


def as_seen_by_the_client(card):
    """The newer client sends the wide tri-mul only if JAX lists a GPU with the memory for it."""
    if not card.emulated:
        return contextlib.nullcontext()
    gpu = types.SimpleNamespace(
        platform="gpu", shared_memory_per_block_optin=_SHARED_MEMORY_BYTES[card.cc]
    )
    return mock.patch.object(jax, "local_devices", return_value=[gpu])


def _run_recorded(card, function, arrays):
    with as_seen_by_the_client(card):
        lowered = jax.jit(functools.partial(function, cc=card.cc)).lower(*arrays)
    compiled = lowered.compile(quick_compile() if card.emulated else None)
    with emulator.counting() as counters:
        result = jax.device_get(compiled(*arrays))
    symbols = set(re.findall(r'custom_call_target="(Volta\w+)"', compiled.as_text()))
    return Run(card, result, symbols, counters)
