"""Runs `legacy-kernels` or `colabfold_batch` on a model of one block a stack, with no network.

    python short_model.py COUNTERS.json COMMAND [ARGUMENT ...]

It leaves the emulator's counters in the file.
"""

import contextlib
import dataclasses
import json
import socket
import sys
from pathlib import Path

from alphafold.model import config

from legacy_kernels import cli, emulator

BLOCKS = 1


def shortened(name, whole=config.model_config):
    settings = whole(name)
    trunk = settings.model.embeddings_and_evoformer
    trunk.update(evoformer_num_block=BLOCKS, extra_msa_stack_num_block=BLOCKS)
    trunk.template.template_pair_stack.num_block = BLOCKS
    return settings


def refuse(*arguments, **_):
    raise SystemExit(f"the test tried to reach {arguments}")


def main(record, command, *arguments):
    config.model_config = shortened
    socket.getaddrinfo = refuse
    if command == "colabfold_batch":
        from colabfold import batch

        sys.argv = [command, *arguments]
        return batch.main()
    # Counting starts JAX, which the command must be the first to do.
    counted, register = [], emulator.register

    def register_and_count(cc):
        register(cc)
        counted.append(counting.enter_context(emulator.counting()))

    emulator.register = register_and_count
    with contextlib.ExitStack() as counting:
        status = cli.main(arguments)
    Path(record).write_text(json.dumps(dataclasses.asdict(counted[0]) if counted else {}))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
