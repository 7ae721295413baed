"""The ways to compute a call."""

import ctypes
import dataclasses
import functools
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from legacy_kernels import registry
from legacy_kernels.check.backend import Backend
from legacy_kernels.ffi.call import Call
from legacy_kernels.hardware.capability import parse_capability

OURS, XLA, INCUMBENT, CUDNN = NAMES = ("ours", "XLA", "incumbent", "cuDNN")

_CUDNN_CAPABILITY = 80
_ALIGNED_KEYS = 8


class Unavailable(Exception):
    """A contender that is known not to run here, and so is never launched."""


@dataclasses.dataclass(frozen=True)
class Contender:
    """A JAX function from a call's operands to its results."""

    function: Callable[..., Sequence[jax.Array | None]]
    is_ffi: bool = False  # one call, which XLA cannot see into
    aliases: Mapping[int, int] = dataclasses.field(default_factory=dict)  # operand to result
    # Changes of layout that are not timed.
    prepare: Callable[[list[jax.Array]], list[jax.Array]] = list
    restore: Callable[[Any], Sequence[jax.Array | None]] = list


Entrant = Callable[[Backend, Call], Contender]


def kernel(backend: Backend, call: Call) -> Contender:
    return Contender(backend.function(call), is_ffi=True, aliases=call.aliases)


def rivals(op: str) -> dict[str, Entrant]:
    cudnn = {"attention": _cudnn, "attention_packed": _packed, "attention_packed_trim": _packed}
    return {XLA: _plain} | ({CUDNN: cudnn[op]} if op in cudnn else {})


def _plain(_: Backend, call: Call) -> Contender:
    return Contender(call.by_formula(call.op.plain))


def _cudnn(backend: Backend, call: Call) -> Contender:
    """cuDNN gets q, k and v in the layout that it prefers."""
    _require_cudnn(backend, call)
    return Contender(
        call.by_formula(_cudnn_attention),
        prepare=lambda operands: [*(each.swapaxes(1, 2) for each in operands[:3]), *operands[3:]],
        restore=lambda results: [results[0].swapaxes(1, 2), None],
    )


def _packed(backend: Backend, call: Call) -> Contender:
    def gated(
        p: Any, bias: Any, _: Any, gate_bias: Any, *__: Any, scale: float, column: bool
    ) -> Any:
        by_row = p.swapaxes(0, 1) if column else p
        out = _cudnn_attention(*(by_row[:, :, slot] for slot in range(3)), bias, scale=scale)
        return (out.swapaxes(0, 1) if column else out) * jax.nn.sigmoid(p[:, :, 3] + gate_bias)

    _require_cudnn(backend, call)
    return Contender(call.by_formula(gated))


def _cudnn_attention(q: Any, k: Any, v: Any, bias: Any, *_: Any, scale: float) -> jax.Array:
    """On [batch, length, heads, head_dim]. With a mask, JAX would expand the bias to the batch."""
    return jax.nn.dot_product_attention(q, k, v, bias[None], scale=scale, implementation="cudnn")


class Incumbent:
    """The other colabfold-legacy-kernels wheel. Its Python has our name, so it is not imported."""

    def __init__(self, wheel: Path, cc: int) -> None:
        """Raises ValueError unless `wheel` is one that has libraries for `cc`."""
        self.wheel = wheel
        self._targets: dict[str, str] = {}
        try:
            with zipfile.ZipFile(wheel) as archive:
                names = archive.namelist()
        except (OSError, zipfile.BadZipFile) as error:
            raise ValueError(f"cannot read {wheel} as a wheel: {error}") from error
        folder = f"colabfold_legacy_kernels/kernels/sm{cc}/"
        self._members = [name for name in names if name.startswith(folder) and name.endswith(".so")]
        if not self._members:
            raise ValueError(f"{wheel} has no libraries in {folder}")

    def __call__(self, backend: Backend, call: Call) -> Contender:
        # A failed launch could spoil the CUDA context for everyone, so none is tried.
        if backend.gpu is None or _capability(backend) // 10 != backend.cc // 10:
            raise Unavailable(f"its sm_{backend.cc} machine code does not run here, and has no PTX")
        target = self._target(registry.generation_symbol(call.kernel, backend.cc))
        return Contender(call.function(target), is_ffi=True, aliases=call.aliases)

    def handler(self, symbol: str) -> Any:
        for library in self._libraries:
            if hasattr(library, symbol):
                return library[symbol]
        raise Unavailable(f"this wheel has no {symbol}")

    @functools.cached_property
    def _libraries(self) -> list[ctypes.CDLL]:
        # A loaded library outlives its file.
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(self.wheel) as archive:
            return [ctypes.CDLL(archive.extract(name, folder)) for name in self._members]

    def _target(self, symbol: str) -> str:
        if symbol not in self._targets:
            capsule = jax.ffi.pycapsule(self.handler(symbol))
            jax.ffi.register_ffi_target(f"{symbol}_incumbent", capsule, platform="CUDA")
            self._targets[symbol] = f"{symbol}_incumbent"
        return self._targets[symbol]


def _capability(backend: Backend) -> int:
    return 0 if backend.gpu is None else parse_capability(backend.gpu.compute_capability)


def _require_cudnn(backend: Backend, call: Call) -> None:
    if _capability(backend) < _CUDNN_CAPABILITY:
        raise Unavailable("JAX offers it from compute capability 8.0")
    if call.operands["bias"].shape[-1] % _ALIGNED_KEYS:
        raise Unavailable("not tried on a bias whose rows are not 16-byte aligned")
