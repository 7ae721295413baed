"""What the tests of the FFI handlers share."""

import contextlib
import dataclasses
import mmap
import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from legacy_kernels import emulator, ffi, registry
from legacy_kernels.check.problems import Attention
from legacy_kernels.ffi.accuracy import measure

# jaxlib has raised each of these for a handler's error.
HandlerError = (jax.errors.JaxRuntimeError, ValueError)

PAST_INT32 = 2**31 + 2**16

EACH_OP = [op.example for op in ffi.OPS.values()]


def run(backend, call):
    """The call's results. On the emulator, also proves which handler and tensor cores made them."""
    if backend.gpu:
        return backend.run(call)
    with emulator.counting() as counted:
        results = backend.run(call)
    assert counted.calls == {registry.generation_symbol(call.kernel, backend.cc): 1}
    own = {70: counted.mma_m8n8k4, 75: counted.mma_m16n8k8}[backend.cc]
    assert mmas(counted) == own
    assert needs_tensor_cores(call) in (own > 0, None)
    return results


def needs_tensor_cores(call):
    """None where a kernel is free to skip all its work."""
    operands = call.operands
    if not call.op.uses_tensor_cores:
        return False
    if call.kernel == "attention_bwd":
        return operands["kmask"].any() or None
    if call.kernel.startswith("dot_product_attention"):
        return operands["k"].shape[1] > 8 or None
    if call.kernel.startswith("attention"):
        if operands["kmask"].shape[1] <= 8:
            return False
        return "lims" not in operands or (operands["lims"] > 0)[[0, -1]].all() or None
    if call.kernel == "ln_gated_dual_proj":
        return (operands["mask"] > 0).any() or None
    return not call.attributes.get("has_keep") or (operands["keep"] > 0).any() or None


def assert_close(results, expected, *kinds):
    """Pass `call.kinds` too, unless the call is plain attention or has one result."""
    accuracy = measure(results, expected, *kinds)
    assert accuracy.passed, f"relative L2 error {accuracy.error:.2e}"


def checked_results(backend, call, expected=None):
    """The call's results, held against `expected` or else the float64 reference."""
    results = run(backend, call)
    assert_close(results, expected or call.expected(), call.kinds)
    return results


def assert_right(backend, call):
    """Holds the results against the float64 reference, and returns the first."""
    return checked_results(backend, call)[0]


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(
        np.asarray(actual).view(np.uint8), np.asarray(expected).view(np.uint8)
    )


def traffic(emulated, call, **options):
    """The emulator's counters for a call, whose results must be right."""
    with emulator.options(count_traffic=True, **options), emulator.counting() as counted:
        assert_right(emulated, call)
    return counted


def mmas(counted):
    return counted.mma_m8n8k4 + counted.mma_m16n8k8


def products(emulated, call):
    """The tensor-core instructions of a call, whose results must be right."""
    with emulator.counting() as counted:
        assert_right(emulated, call)
    return mmas(counted)


def arguments_of(call):
    """The name of each operand and result, with its array or shape."""
    return [*call.operands.items(), *zip(call.result_names, call.results, strict=True)]


def changed(call, name, shape=None, dtype=None):
    """The call with another shape or dtype for the operand of that name, or else the result."""
    old = next(each for own, each in arguments_of(call) if own == name)
    shape, dtype = old.shape if shape is None else shape, dtype or old.dtype
    if name in call.operands:
        # One zero stands for them all, so any size can be planned.
        zeros = np.broadcast_to(np.zeros((), dtype), shape)
        return dataclasses.replace(call, operands={**call.operands, name: zeros})
    results = list(call.results)
    results[call.result_names.index(name)] = jax.ShapeDtypeStruct(shape, dtype)
    return dataclasses.replace(call, results=results)


def refusal(cc, call):
    """What the handler's checks say of a call that they must refuse. Nothing is compiled."""
    with pytest.raises(ValueError, match=f"^{call.kernel}: ") as refused:
        call.plans(cc)
    return str(refused.value)


def assert_refused(backend, call, message, *, at_start=False):
    """Through XLA, the call fails with `message` after the op's name, and launches nothing."""
    pattern = f"INVALID_ARGUMENT.*{call.kernel}: {'' if at_start else '.*'}{re.escape(message)}"
    with emulator.counting() as counted, pytest.raises(HandlerError, match=pattern):
        backend.run(call)
    assert counted.launches == {}


def corner(shape):
    return tuple(slice(-extent, None) for extent in shape)


def zeros_around(tail, shape):
    """Zeros with `tail` in their far corner, aligned so that JAX's CPU platform need not copy."""
    memory = mmap.mmap(-1, int(np.prod(shape)) * tail.itemsize, mmap.MAP_PRIVATE)
    # A column touches a page in every row.
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    array = np.frombuffer(memory, tail.dtype).reshape(shape)
    array[corner(tail.shape)] = tail
    return array


def flat_attention(keys, *, batch=1, heads=1, queries=1, head_dim=32):
    """A call whose logits are all zero, and its operands, to be edited in place."""
    call = Attention(batch, heads, queries, keys, head_dim).call()
    for name in ("q", "k", "bias"):
        call.operands[name][:] = 0
    return call, *call.operands.values()


def label(problem):
    return f"{problem.kernel} {problem.label()}"


def run_in_two_processes(script):
    """Give each the coordinator's address and its index, and return what they print."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    # gRPC would send even a loopback connection through a proxy.
    environment = {k: v for k, v in environment.items() if not k.lower().endswith("_proxy")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, script, address, str(index)], env=environment, **options)
        for index in range(2)
    ]
    try:
        printed = [worker.communicate(timeout=600) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], printed
    return [output for output, _ in printed]
