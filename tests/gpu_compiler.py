"""Runs a script in a process that has XLA's GPU compiler, and the benchmarks on its path."""

import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
_FOLDER = Path(sys.prefix) / "gpu-compiler"


def output_of(script, *arguments):
    assert _FOLDER.is_dir(), f"run scripts/install_gpu_compiler.sh {sys.executable}"
    settings = {"PYTHONPATH": f"{_FOLDER}:{BENCHMARKS}", "JAX_PLATFORMS": "cpu"}
    settings["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "false"
    command = [sys.executable, script, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
