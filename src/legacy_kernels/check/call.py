"""A call as data, and the names of ColabFold's ops."""

from legacy_kernels.ffi import Call
from legacy_kernels.registry import COLABFOLD_OPS as OPS

__all__ = ["OPS", "Call"]
