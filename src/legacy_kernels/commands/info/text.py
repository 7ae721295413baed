"""The report as one screen that starts with the verdict."""

import textwrap
from collections.abc import Iterable, Iterator

from legacy_kernels.commands.info.distributions import OUR_NAME
from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.library import Library
from legacy_kernels.commands.info.report import Report
from legacy_kernels.commands.info.traps import Trap

_LABEL_WIDTH = 11
_OPS_CALLED = {"older": "three", "newer": "all thirteen"}

_Row = tuple[str, Iterable[str]]  # a label and its paragraphs


class _Verbatim(str):
    """A path or a command, which must stay on one line to be copied."""


def render(report: Report, width: int) -> str:
    facts, kernels = report.facts, ", ".join(report.kernels)
    summary: list[_Row] = [
        ("Package", _package(facts)),
        ("Kernels", [f"by ColabFold's names: {kernels}" if kernels else "none"]),
        *((f"sm_{library.capability}", _library(library)) for library in facts.libraries),
        ("Driver", [_driver(facts)]),
        ("Cards", list(_cards(facts)) or ["none"]),
        ("JAX", _jax(facts)),
        ("Clients", _client(facts)),
    ]
    verdict: _Row = ("Verdict", [report.verdict])
    blocks = [[verdict], *map(_trap, report.traps), summary]
    return "\n\n".join(
        "\n".join(_row(label, paragraphs, width) for label, paragraphs in block) for block in blocks
    )


def _row(label: str, paragraphs: Iterable[str], width: int) -> str:
    wrapper = textwrap.TextWrapper(
        width - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    lines = [text if isinstance(text, _Verbatim) else wrapper.fill(text) for text in paragraphs]
    indented = textwrap.indent("\n".join(lines), " " * _LABEL_WIDTH)
    return label + indented[len(label) :]


def _trap(trap: Trap) -> list[_Row]:
    command = [_Verbatim(f"  {trap.command}")] if trap.command else []
    return [
        ("Problem" if trap.blocking else "Warning", [f"[{trap.code}] {trap.problem}"]),
        ("Cure", [trap.cure, *command]),
    ]


def _package(facts: Facts) -> Iterable[str]:
    package = facts.package
    intact = package.files_checked - len(package.changed_files)
    state = f"{intact} of {package.files_checked} files as installed"
    yield f"{OUR_NAME} {package.version}, {state if package.files_checked else 'unknown to pip'}"
    yield _Verbatim(package.location)


def _library(library: Library) -> Iterable[str]:
    yield _Verbatim(library.path)
    if library.fault:
        yield library.fault
    if library.symbols:
        machine_code, ptx = _architectures(library.machine_code), _architectures(library.ptx)
        yield f"machine code for {machine_code}, PTX for {ptx}, {len(library.symbols)} symbols:"
        yield " ".join(library.symbols)


def _architectures(capabilities: Iterable[int]) -> str:
    return " and ".join(f"sm_{cc}" for cc in capabilities) or "none"


def _driver(facts: Facts) -> str:
    driver = facts.driver
    if driver.cuda_version is None:
        return "does not answer" if driver.error else "none"
    return f"{driver.version or 'of unknown version'}, for CUDA up to {driver.cuda_version}"


def _cards(facts: Facts) -> Iterator[str]:
    cards = facts.driver.cards
    for card in cards:
        mark = " (ColabFold's)" if len(cards) > 1 and card == facts.card else ""
        gibibytes = card.memory_bytes / 2**30
        yield f"{card.index}: {card.name}, sm_{card.capability}, {gibibytes:.1f} GiB{mark}"


def _jax(facts: Facts) -> Iterable[str]:
    jax = facts.jax
    if jax.version is None:
        yield "none"
        return
    majors = sorted({plugin.cuda_major for plugin in jax.plugins})
    cuda = " and ".join(f"CUDA {major}" for major in majors) or "no CUDA plugin"
    running = f", runs on the {jax.gpu}" if jax.gpu else ""
    yield f"jax {jax.version}, jaxlib {jax.jaxlib_version or 'missing'}, {cuda}{running}"
    if trials := [f"sm_{trial.capability} {trial.outcome}" for trial in jax.handlers]:
        yield f"handlers: {', '.join(trials)}"


def _client(facts: Facts) -> Iterable[str]:
    client = facts.client
    yield ", ".join(f"{name} {version}" for name, version in client.packages.items()) or "none"
    if client.generation:
        yield f"the {client.generation} client, which calls {_OPS_CALLED[client.generation]} ops"
    for pin in client.pins:
        yield f"{pin.package} requires {OUR_NAME}{pin.specifier}"
