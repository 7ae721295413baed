"""The handlers inside CUDA graphs. tests/native/cuda_launch.cc covers this without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_testing import EACH_OP

# In a process of its own, so that capture sees each kernel's very first launch.
PROGRAM = """
import json, pathlib, sys
import jax, numpy as np
from kernel_testing import EACH_OP
from legacy_kernels.check.backend import Backend
from legacy_kernels.check.problems import Attention, LnProjection

backend = Backend(int(sys.argv[1]), jax.devices()[0])
calls = [problem.call() for problem in [*EACH_OP, Attention(9, 4, 1, 4, 16)]]
idle = LnProjection(3, 64, 0, 0).call()  # Its results are placeholders, so it has no work.
functions = [backend.function(call) for call in calls]
captured = jax.jit(
    lambda operands: [function(*each) for function, each in zip(functions, operands)]
    + [backend.function(idle)(*idle.operands.values())],
    compiler_options={"xla_gpu_enable_command_buffer": "CUSTOM_CALL",
                      "xla_gpu_graph_min_graph_size": 1, "xla_dump_to": sys.argv[2]},
)
right = []
for step in range(4):
    for call in calls:
        first = next(iter(call.operands.values()))
        first[:] = first * first.dtype.type(-0.75)
    results = jax.device_get(captured([list(call.operands.values()) for call in calls]))
    right += [call.measure(each).passed for each, call in zip(results, calls)]
same = [np.array_equal(each[0], backend.run(call)[0]) for each, call in zip(results, calls)]
schedules = [path.read_text() for path in pathlib.Path(sys.argv[2]).glob("*thunk_sequence*")]
captured = any("kCommandBuffer" in schedule for schedule in schedules)
print(json.dumps({"right": right, "same": same, "captured": captured}))
"""


@pytest.mark.colab
@pytest.mark.jax_versions
def test_first_call_is_captured_and_replayed_with_new_data(gpu, tmp_path):
    command = [sys.executable, "-c", PROGRAM, str(gpu.cc), str(tmp_path)]
    finished = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[1]
    )
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout) == {
        "right": [True] * 4 * (len(EACH_OP) + 1),
        "same": [True] * (len(EACH_OP) + 1),
        "captured": True,
    }
