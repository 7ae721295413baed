"""The installed CUDA libraries beside jaxlib, as far as they go without a GPU.

XLA gives a CUDA handler no stream on the CPU, so these tests play its part of the C interface
(xla/ffi/api/c_api.h) themselves.
"""

import ctypes
import itertools
from ctypes import c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import jax
import pytest

from legacy_kernels import library_path, supported_capabilities
from legacy_kernels.registry import symbols

pytestmark = pytest.mark.jax_versions

BUFFER, SCALAR, EXECUTE = 1, 3, 3
FLOAT16, FLOAT32 = 10, 11
INVALID_ARGUMENT, INTERNAL = 3, 13
# Places in the table of functions that XLA offers a handler.
CREATE_ERROR, GET_STREAM, GET_DEVICE, API_FUNCTIONS = 0, 4, 17, 18


def plain(*values):
    """A C struct of the given ctypes values."""
    fields = [(f"field{index}", type(value)) for index, value in enumerate(values)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})(*values)


def extensible(*values):
    """A C struct that starts with its size and a null extension, as most of XLA's do."""
    struct = plain(c_size_t(), c_void_p(), *values)
    struct.field0 = ctypes.sizeof(struct)
    return struct


def array(values):
    return ctypes.pointer(plain(*values))


def buffer_list(*types_and_shapes):
    buffers = [
        extensible(c_int(dtype), c_void_p(start), c_int64(len(shape)), array(map(c_int64, shape)))
        for (dtype, shape), start in zip(types_and_shapes, itertools.count(4096, 4096))
    ]
    kinds = array(c_int(BUFFER) for _ in buffers)
    return extensible(c_int64(len(buffers)), kinds, array(map(ctypes.pointer, buffers)))


def layer_norm_errors(library, x_shape, scale_shape):
    """Calls the handler on made-up addresses. Returns the (code, message) of each error raised."""
    errors = []

    @ctypes.CFUNCTYPE(c_void_p, c_void_p)
    def create_error(address):
        request = type(extensible(c_char_p(), c_int())).from_address(address)
        errors.append((request.field3, request.field2.decode()))
        return 1

    @ctypes.CFUNCTYPE(c_void_p, c_void_p)
    def leave_zero(_address):
        return None

    functions = [c_void_p()] * API_FUNCTIONS
    functions[CREATE_ERROR] = create_error
    functions[GET_STREAM] = functions[GET_DEVICE] = leave_zero
    api = extensible(extensible(c_int(0), c_int(1)), c_void_p(), *functions)

    name = plain(c_char_p(b"eps"), c_size_t(3))
    value = plain(c_int(FLOAT32), ctypes.pointer(c_float(1e-5)))
    attributes = extensible(
        c_int64(1),
        array([c_int(SCALAR)]),
        array([ctypes.pointer(name)]),
        array([ctypes.pointer(value)]),
    )
    operands = buffer_list((FLOAT16, x_shape), (FLOAT32, scale_shape), (FLOAT32, x_shape[1:]))
    results = buffer_list((FLOAT16, x_shape))
    frame = extensible(
        ctypes.pointer(api), c_void_p(), c_int(EXECUTE), operands, results, attributes
    )
    library.VoltaLayerNorm(ctypes.byref(frame))
    return errors


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@pytest.fixture(scope="module")
def libraries():
    jax.devices("cpu")  # From here on jaxlib vets each handler as it is registered.
    return {cc: ctypes.CDLL(library_path("layer_norm", cc)) for cc in supported_capabilities()}


@pytest.mark.parametrize("cc", [70, 75])
def test_jaxlib_accepts_every_handler(libraries, cc):
    for symbol in symbols(cc):
        handler = jax.ffi.pycapsule(getattr(libraries[cc], symbol))
        jax.ffi.register_ffi_target(f"never_called_{symbol}_sm{cc}", handler, platform="cpu")


@pytest.mark.parametrize("cc", [70, 75])
def test_error_keeps_its_numbers_among_several_cxx_runtimes(libraries, cc):
    ((code, message),) = layer_norm_errors(libraries[cc], (3, 128), (127,))
    assert code == INVALID_ARGUMENT
    assert message.startswith("layer_norm: scale")
    assert "[127]" in message
    assert "[128]" in message


@pytest.mark.skipif(has_driver(), reason="the launch would go ahead")
@pytest.mark.parametrize("cc", [70, 75])
@pytest.mark.parametrize("rows", [3, 0])  # An empty call launches too, for CUDA graphs.
def test_missing_driver_is_named(libraries, cc, rows):
    ((code, message),) = layer_norm_errors(libraries[cc], (rows, 128), (128,))
    assert code == INTERNAL
    assert "cudaErrorInsufficientDriver" in message
