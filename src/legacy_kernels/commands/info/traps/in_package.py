"""Traps in this package's own files."""

from collections.abc import Iterator
from pathlib import Path

from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.installation import IMPORT_NAME
from legacy_kernels.commands.info.traps import commands
from legacy_kernels.commands.info.traps.trap import Trap

_FILES_NAMED = 3


def package_traps(facts: Facts) -> Iterator[Trap]:
    package = facts.package
    folder = str(Path(package.location, IMPORT_NAME))
    imported = package.imported_from
    shadowed = not package.import_is_ours and imported not in (None, folder)
    if imported and shadowed:
        records = sorted(map(str, Path(imported).parent.glob(f"{IMPORT_NAME}-*.dist-info")))
        yield Trap(
            "shadowed",
            True,
            f"ColabFold imports another package of the same name, {imported}, whose folder comes "
            "before ours on Python's path.",
            "Take that folder off PYTHONPATH" + (", or delete the package:" if records else "."),
            # What pip did not put there may be somebody's work.
            commands.remove(imported, *records) if records else None,
        )

    # Uninstalling either record would delete files of both, so the other is removed by hand.
    remains = (folder, *package.other_records)
    clean_install = commands.reinstall_afresh(facts, *remains)
    by_hand = f". Fetch its wheel or source first, and then delete {' and '.join(remains)}."
    how = ":" if clean_install else by_hand
    if not package.import_is_ours and imported == folder and package.files_checked:
        yield Trap(
            "overwritten",
            True,
            f"Another package's files lie over ours in {folder}, so ColabFold gets its kernels "
            "and not ours. PyPI's package of the same name does that when installed with "
            "--ignore-installed or --target.",
            f"Delete the mixture, and install ours again{how}",
            clean_install,
        )
    elif not package.import_is_ours and not shadowed:
        yield Trap(
            "damaged",
            True,
            f"{IMPORT_NAME}, which ColabFold imports, is missing from {package.location} or does "
            "not lead to these kernels.",
            "Install the package again:",
            commands.reinstall(facts),
        )
    else:
        yield from _damage(facts)
        if package.other_records:
            names = ", ".join(Path(record).name for record in package.other_records)
            yield Trap(
                "two-installations",
                False,
                f"pip also has a record of {names}, and would delete our files along with it.",
                f"Delete what is left of it, and install ours again{how}",
                clean_install,
            )


def _damage(facts: Facts) -> Iterator[Trap]:
    faults = dict.fromkeys(facts.lost_architectures, "is missing.")
    faults |= {each.capability: f"{each.fault}." for each in facts.libraries if each.fault}
    for trial in facts.jax.handlers:
        if trial.outcome == "unloadable":
            faults[trial.capability] = f"does not load: {trial.reason}"
    problems = [f"The sm_{cc} library {fault}" for cc, fault in faults.items()]
    if changed := facts.package.changed_files:
        names = ", ".join(changed[:_FILES_NAMED])
        if len(changed) > _FILES_NAMED:
            names += f" and {len(changed) - _FILES_NAMED} more"
        problems.append(f"Changed or deleted since they were installed: {names}.")
    if problems:
        card = facts.card
        yield Trap(
            "damaged",
            card.capability in faults if card else bool(faults),
            " ".join(problems),
            "Install the package again:",
            commands.reinstall(facts),
        )
