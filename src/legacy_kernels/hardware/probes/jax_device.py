"""Starts JAX as ColabFold would, and adds two numbers on its first device."""

import json
import logging
import sys


class _Complaints(logging.Handler):
    """JAX only logs why a plugin did not start, and then carries on with the CPU."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self.texts.insert(0, str(record.exc_info[1]))
        else:
            self.texts.append(record.getMessage())


def _facts() -> dict[str, object]:
    complaints = _Complaints()
    logging.getLogger("jax").addHandler(complaints)
    try:
        import jax

        device = jax.devices()[0]
        if device.platform != "gpu":
            return {"error": next(iter(complaints.texts), f"it chose the {device.platform}")}
        (jax.device_put(1, device) + 1).block_until_ready()
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    return {"name": device.device_kind}


if __name__ == "__main__":
    with open(sys.argv[1], "a") as answer:
        print(json.dumps(_facts()), file=answer)
