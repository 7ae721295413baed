"""Asks a question in another process, which may crash or hang without taking this one along."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

_PATIENCE_AFTER_KILL_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Answer:
    """All that a script reported, and why it stopped early if it did."""

    facts: dict[str, Any]
    failure: str | None


def ask(
    script: Path, *arguments: str, time_limit: float, environment: Mapping[str, str] = {}
) -> Answer:
    """Run a Python script for at most `time_limit` seconds, with `environment` added to ours.

    Its first argument names a file, to which it appends one JSON object a line as it learns
    things. What it found before a crash is therefore kept, and nothing that it prints can mix in.
    """
    try:
        # Files, not pipes: a pipe stays open for as long as any descendant of the child lives.
        with tempfile.NamedTemporaryFile("w+") as facts, tempfile.TemporaryFile() as printed:
            child = subprocess.Popen(
                [sys.executable, script, facts.name, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                env={**os.environ, **environment},
            )
            failure = _finish(child, time_limit, printed)
            whole_lines = [json.loads(line) for line in facts if line.endswith("\n")]
    except OSError as error:
        return Answer({}, f"could not start: {error}")
    return Answer({key: value for line in whole_lines for key, value in line.items()}, failure)


def _finish(child: subprocess.Popen[bytes], time_limit: float, printed: IO[bytes]) -> str | None:
    """Wait for a child, end it if need be, and return what went wrong."""
    try:
        status = child.wait(time_limit)
    except subprocess.TimeoutExpired:
        return f"gave no answer in {time_limit:g} seconds"
    finally:
        child.kill()
        # A process stuck inside a driver outlives even SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_PATIENCE_AFTER_KILL_SECONDS)
    if status == 0:
        return None
    ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed"
    printed.seek(0)
    lines = printed.read().decode(errors="replace").strip().splitlines()
    return f"{ending}: {lines[-1].strip()}" if lines else ending
