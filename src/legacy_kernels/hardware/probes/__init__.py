"""Scripts for `child_process.ask`. They import nothing of this package, which may be damaged."""

from pathlib import Path

CUDA_DRIVER = Path(__file__).with_name("cuda_driver.py")
JAX_DEVICE = Path(__file__).with_name("jax_device.py")
JAX_HANDLERS = Path(__file__).with_name("jax_handlers.py")
