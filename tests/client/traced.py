"""The FFI calls of whole passes, traced from each client with --use-fast-kernels."""

import contextlib
import functools

from client.process import NEWER_CLIENT, Card, ClientProcess, as_seen_by_the_client
from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, Job
from whole_pass import program

_CARD = Card(75, emulated=True)

JOBS = [
    job
    for client in ("older", "newer")
    for job in (
        Job(261, "monomer", *DEFAULT_DEPTHS["monomer"], True, client),
        Job(1044, "multimer", *DEFAULT_DEPTHS["multimer"], True, client),
        Job(261, "monomer", 1, 1, False, client),
    )
]


@functools.cache
def calls_of(job):
    """Return each distinct call, and how often it would run if every branch were taken."""
    folder = NEWER_CLIENT if job.client == "newer" else None
    with contextlib.closing(ClientProcess(_CARD, folder)) as process:
        return process.call(_trace, job)


def _trace(job):
    with as_seen_by_the_client(_CARD):
        return program.calls_of(job, "flag")
