"""Lists the cards through NVIDIA's driver. It makes no context, so it takes no device memory."""

import ctypes
import json
import sys
from collections.abc import Iterator

_NO_DEVICE = 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_TEXT_BYTES = 256


class _DriverError(Exception):
    pass


def _call(driver: ctypes.CDLL, function: str, *arguments: object, allow: int = 0) -> bool:
    status = driver[function](*arguments)
    if status not in (0, allow):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise _DriverError(f"{function} returned {(name.value or b'error').decode()} ({status})")
    return bool(status == 0)


def _integer(driver: ctypes.CDLL, function: str, *arguments: object) -> int:
    result = ctypes.c_int()
    _call(driver, function, ctypes.byref(result), *arguments)
    return result.value


def _card(driver: ctypes.CDLL, index: int) -> dict[str, object]:
    device = _integer(driver, "cuDeviceGet", index)
    name, memory = ctypes.create_string_buffer(_TEXT_BYTES), ctypes.c_size_t()
    _call(driver, "cuDeviceGetName", name, _TEXT_BYTES, device)
    _call(driver, "cuDeviceTotalMem_v2", ctypes.byref(memory), device)
    major = _integer(driver, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
    minor = _integer(driver, "cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
    return {
        "index": index,
        "name": name.value.decode(errors="replace"),
        "capability": 10 * major + minor,
        "memory_bytes": memory.value,
    }


def _free_bytes(driver: ctypes.CDLL, nvml: ctypes.CDLL, index: int) -> int | None:
    """CUDA would tell only inside a context. NVML numbers the cards differently."""
    bus, handle = ctypes.create_string_buffer(_TEXT_BYTES), ctypes.c_void_p()
    total_free_used = (ctypes.c_ulonglong * 3)()
    failed = (
        driver.cuDeviceGetPCIBusId(bus, _TEXT_BYTES, _integer(driver, "cuDeviceGet", index))
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(handle))
        or nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used)
    )
    return None if failed else total_free_used[1]


def _started_nvml() -> ctypes.CDLL | None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if nvml.nvmlInit_v2() else nvml


def _release(nvml: ctypes.CDLL) -> str | None:
    """Return the driver's own number, such as 575.57.08, which only NVML tells."""
    text = ctypes.create_string_buffer(_TEXT_BYTES)
    return None if nvml.nvmlSystemGetDriverVersion(text, _TEXT_BYTES) else text.value.decode()


def _facts() -> Iterator[dict[str, object]]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    cards = []
    try:
        major, rest = divmod(_integer(driver, "cuDriverGetVersion"), 1000)
        yield {"cuda_version": f"{major}.{rest // 10}"}
        if _call(driver, "cuInit", 0, allow=_NO_DEVICE):
            count = _integer(driver, "cuDeviceGetCount")
            cards = [_card(driver, index) for index in range(count)]
            yield {"cards": cards}
    except _DriverError as error:
        yield {"error": str(error)}
    if nvml := _started_nvml():
        yield {"version": _release(nvml)}
        for index, card in enumerate(cards):
            card["free_bytes"] = _free_bytes(driver, nvml, index)
            yield {"cards": cards}


if __name__ == "__main__":
    with open(sys.argv[1], "a") as answer:
        for fact in _facts():
            print(json.dumps(fact), file=answer, flush=True)
