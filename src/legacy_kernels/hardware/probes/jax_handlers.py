"""Offers JAX the handlers of some libraries, given as JSON: {path: [symbol, ...]}.

XLA asks a handler for its API version as it is registered, and launches nothing, so this needs no
GPU. They are offered to the CPU platform, because the CUDA plugin keeps a refusal to itself.
"""

import ctypes
import json
import sys
from collections.abc import Iterator


def _facts(libraries: dict[str, list[str]]) -> Iterator[dict[str, object]]:
    try:
        import jax
        import jaxlib.version

        yield {"version": jax.__version__, "jaxlib_version": jaxlib.version.__version__}
        # Until a backend has started, registrations are queued and nothing looks at them.
        jax.devices("cpu")
    except Exception as error:
        yield {"error": f"{type(error).__name__}: {error}"}
        return
    yield {"started": True}

    for number, (path, symbols) in enumerate(libraries.items()):
        # Each outcome is written beforehand, to stand if the step ends the process.
        try:
            yield {path: ("unloadable", None)}
            library = ctypes.CDLL(path)
        except OSError as error:
            yield {path: ("unloadable", str(error))}
            continue
        try:
            yield {path: ("refused", None)}
            for symbol in symbols:
                handler = jax.ffi.pycapsule(library[symbol])
                jax.ffi.register_ffi_target(f"{symbol}_{number}", handler, platform="cpu")
        except Exception as error:
            yield {path: ("refused", f"{type(error).__name__}: {error}")}
        else:
            yield {path: ("accepted", None)}


if __name__ == "__main__":
    with open(sys.argv[1], "a") as answer:
        for fact in _facts(json.loads(sys.argv[2])):
            print(json.dumps(fact), file=answer, flush=True)
