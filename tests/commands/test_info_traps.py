"""The judgement of `legacy-kernels info`, on a sound machine with one thing changed at a time."""

import os
import re
import runpy
import site
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from legacy_kernels.commands.info.client import Client, Pin
from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.installation import Installation
from legacy_kernels.commands.info.jax_setup import JaxSetup, Plugin, Trial
from legacy_kernels.commands.info.library import Library
from legacy_kernels.commands.info.report import Report
from legacy_kernels.commands.info.text import render
from legacy_kernels.hardware.present_cards import Driver, PresentCard

SITE = os.path.realpath(site.getsitepackages()[0])
PIP = "/env/bin/python -m pip"
REINSTALL = f"{PIP} install --force-reinstall --no-deps"
WHEEL = "https://example.org/colabfold_legacy_kernels-{}.0%2Blk.1-cp310-abi3-linux_x86_64.whl"
TO_CUDA12 = (
    f"{PIP} uninstall -y jax-cuda13-plugin jax-cuda13-pjrt && {PIP} install 'jax[cuda12]==0.10.2'"
)

V100, T4, A100, P100 = ("Tesla V100", 70), ("Tesla T4", 75), ("A100", 80), ("Tesla P100", 60)
OLDER_PIN, NEWER_PIN = Pin("colabfold", ">=0.2.0,<0.3.0"), Pin("colabfold-kernels", ">=0.7.0,<0.8")
OLDER = {"colabfold": "1.6.3", "alphafold-colabfold": "2.3.20"}
NEWER = {"alphafold-colabfold": "2.3.28", "colabfold-kernels": "0.11.1"}
NEWER_CLIENT = {"packages": NEWER, "generation": "newer", "has_flag": False, "pins": (NEWER_PIN,)}
ON_CPU = {"gpu": None, "gpu_error": "it chose the cpu."}


def plugins(*majors, version="0.10.2"):
    names = [(f"jax-cuda{major}-{part}", major) for major in majors for part in ("plugin", "pjrt")]
    packages = tuple(Plugin(name, version, major) for name, major in names)
    return {"plugins": packages, "cuda_major": max(majors, default=None)}


def machine(*cards, built=(70, 75), environment=None, **changes):
    """Return the report on a sound machine with these cards, and these fields changed."""
    folder = f"{SITE}/colabfold_legacy_kernels"
    present = tuple(PresentCard(index, *card, 2**34) for index, card in enumerate(cards))
    parts = {
        "package": Installation("0.2.0+lk.1", SITE, WHEEL.format("0.2"), folder, True, 90, (), ()),
        "driver": Driver("580.95.05", "13.0", present),
        "client": Client(OLDER, "older", True, (OLDER_PIN,)),
        "jax": JaxSetup(
            version="0.10.2",
            jaxlib_version="0.10.2",
            error=None,
            handlers=tuple(Trial(cc, "accepted", None) for cc in built),
            gpu=cards[0][0] if cards else None,
            gpu_error=None,
            **plugins(12),
        ),
    }
    parts |= {name: replace(parts[name], **fields) for name, fields in changes.items()}
    libraries = tuple(Library(cc, f"{folder}/kernels/sm{cc}/library.so") for cc in built)
    return Report.of(Facts("/env/bin/python", environment or {}, libraries=libraries, **parts))


def refusing(jaxlib, *capabilities):
    trials = tuple(Trial(cc, "refused", "API 0.1 is too old.") for cc in capabilities)
    return {"version": jaxlib, "jaxlib_version": jaxlib, "handlers": trials}


SOUND = {
    "V100": machine(V100),
    "T4": machine(T4),
    "T4 with CUDA 13": machine(T4, jax=plugins(13)),
    "Xavier with its library": machine(("Xavier", 72), built=(70, 72, 75)),
    "JAX told of the second card": machine(A100, T4, jax={"gpu": "Tesla T4"}),
    "JAX with CUDA built in": machine(T4, jax=plugins()),
    "GPU first in JAX_PLATFORMS": machine(T4, environment={"JAX_PLATFORMS": "cuda,cpu"}),
    "plugin with a suffix": machine(T4, jax=plugins(12, version="0.10.2.dev1+local")),
    "newer client": machine(V100, client=NEWER_CLIENT, package={"version": "0.7.0+lk.1"}),
}

# Each is the report, the code of its only trap, and that trap's command.
BLOCKED = {
    "no driver": (machine(driver={"version": None, "cuda_version": None}), "no-driver", None),
    "no card": (machine(), "no-card", None),
    "broken driver": (machine(driver={"error": "it failed"}), "driver-broken", "nvidia-smi"),
    "hidden cards": (
        machine(environment={"CUDA_VISIBLE_DEVICES": ""}),
        "cards-hidden",
        "unset CUDA_VISIBLE_DEVICES",
    ),
    "CUDA 11 driver": (
        machine(T4, driver={"cuda_version": "11.8"}, jax=ON_CPU),
        "driver-too-old",
        None,
    ),
    "CUDA 13 on a CUDA 12 driver": (
        machine(T4, driver={"cuda_version": "12.4"}, jax=plugins(13) | ON_CPU),
        "driver-too-old",
        TO_CUDA12,
    ),
    "Pascal": (machine(P100), "older-card", None),
    "Ampere": (machine(A100), "newer-card", None),
    "Ampere with its library": (machine(A100, built=(70, 75, 80)), "newer-card", None),
    "Ampere before a T4": (machine(A100, T4), "newer-card", "export CUDA_VISIBLE_DEVICES=1"),
    "Pascal before a V100, renumbered": (
        machine(P100, V100, environment={"CUDA_VISIBLE_DEVICES": "3,GPU-8f6a"}),
        "older-card",
        "export CUDA_VISIBLE_DEVICES=GPU-8f6a",
    ),
    "Xavier": (
        machine(("Xavier", 72)),
        "no-library",
        f"ARCHS='70 72 75' {REINSTALL} --no-cache-dir .  # in a clone of this project",
    ),
    "T4 in a build for Volta, from git": (
        machine(T4, built=(70,), package={"source": "git+https://example.org/kernels@1a2b"}),
        "no-library",
        f"{REINSTALL} --no-cache-dir git+https://example.org/kernels@1a2b",
    ),
    "CUDA 13 on a V100": (machine(V100, jax=plugins(13)), "cuda13-on-volta", TO_CUDA12),
    "both plugins on a V100": (machine(V100, jax=plugins(12, 13)), "cuda13-on-volta", TO_CUDA12),
    "both plugins, in a fight": (
        machine(T4, jax=plugins(12, 13) | ON_CPU),
        "two-plugins",
        TO_CUDA12,
    ),
    "no plugin": (
        machine(V100, jax=plugins() | ON_CPU),
        "no-cuda-plugin",
        f"{PIP} install 'jax[cuda12]==0.10.2'",
    ),
    "no plugin, and an ancient JAX": (
        machine(V100, jax=plugins() | ON_CPU | {"version": "0.5.0"}),
        "no-cuda-plugin",
        f"{PIP} install 'jax[cuda12]>=0.6.2,<0.12'",
    ),
    "stale plugin": (
        machine(T4, jax=plugins(13, version="0.9.2") | ON_CPU),
        "plugin-mismatch",
        f"{PIP} install 'jax[cuda13]==0.10.2'",
    ),
    "CPU first in JAX_PLATFORMS": (
        machine(T4, environment={"JAX_PLATFORMS": "cpu,cuda"}, jax=ON_CPU),
        "jax-platforms",
        "unset JAX_PLATFORMS",
    ),
    "CUDA does not start": (
        machine(T4, jax=ON_CPU),
        "jax-cannot-use-card",
        f"{PIP} install --force-reinstall 'jax[cuda12]==0.10.2'",
    ),
    "JAX does not start": (
        machine(T4, jax={"error": "the process crashed.", "gpu": None}),
        "jax-broken",
        f"{PIP} install --force-reinstall 'jax[cuda12]>=0.6.2,<0.12'",
    ),
    "a JAX too new for ColabFold": (
        machine(T4, jax=refusing("0.12.0") | plugins(12, version="0.12.0")),
        "jax-too-new",
        f"{PIP} install 'jax[cuda12]>=0.6.2,<0.12'",
    ),
    "a later jaxlib refuses": (
        machine(
            T4,
            jax=refusing("0.14.0", 70, 75) | plugins(12, version="0.14.0"),
            client=NEWER_CLIENT,
            package={"version": "0.7.0+lk.1"},
        ),
        "handlers-refused",
        f"{PIP} install 'jax[cuda12]>=0.6.2,<0.12'",
    ),
    "built on later headers": (
        machine(T4, jax=refusing("0.10.2", 75), package={"source": "file:///"}),
        "handlers-refused",
        f"{REINSTALL} --no-cache-dir /",
    ),
    "no ColabFold": (
        machine(T4, client={"packages": {}, "generation": None, "has_flag": False, "pins": ()}),
        "no-client",
        f"{PIP} install 'colabfold[alphafold]==1.6.3'",
    ),
    "ColabFold from before the flag": (
        machine(T4, client={"has_flag": False, "pins": ()}),
        "no-client",
        f"{PIP} install 'colabfold[alphafold]==1.6.3'",
    ),
    "half of the newer client": (
        machine(T4, client=NEWER_CLIENT | {"packages": {"alphafold-colabfold": "3"}, "pins": ()}),
        "client-incomplete",
        f"{PIP} install colabfold-kernels==0.11.1 && {REINSTALL} {WHEEL.format('0.7')}",
    ),
    "the card's library deleted": (
        machine(T4, built=(70,), package={"changed_files": ("x/kernels/sm75/library.so",)}),
        "damaged",
        f"{REINSTALL} {WHEEL.format('0.2')}",
    ),
    "the card's library does not load": (
        machine(T4, jax={"handlers": (Trial(75, "unloadable", "no GLIBC_2.28."),)}),
        "damaged",
        f"{REINSTALL} {WHEEL.format('0.2')}",
    ),
}

BOTH_CLIENTS = {"packages": OLDER | NEWER, "pins": (OLDER_PIN, NEWER_PIN)}
WARNED = {
    "GTX 1660 before a T4": (
        machine(("NVIDIA GeForce GTX 1660", 75), T4),
        "no-tensor-cores",
        "export CUDA_VISIBLE_DEVICES=1",
    ),
    "CUDA 13, and a V100 second": (
        machine(T4, V100, jax=plugins(13)),
        "cuda13-on-volta",
        TO_CUDA12,
    ),
    "both plugins, at peace": (machine(T4, jax=plugins(12, 13)), "two-plugins", TO_CUDA12),
    "another card's handlers refused": (
        machine(T4, jax=refusing("0.10.2", 70), package={"source": "file:///"}),
        "handlers-refused",
        f"{REINSTALL} --no-cache-dir /",
    ),
    "0.2 with the newer client": (
        machine(T4, client=NEWER_CLIENT),
        "outside-pin",
        f"{REINSTALL} {WHEEL.format('0.7')}",
    ),
    "0.2 with the newer client, the wheel gone": (
        machine(T4, client=NEWER_CLIENT, package={"source": "file:///gone/x-0.2.0+lk.1.whl"}),
        "outside-pin",
        f"LK_INTERFACE=0.7 {REINSTALL} --no-cache-dir .  # in a clone of this project",
    ),
    "0.7 with the older client": (
        machine(T4, package={"version": "0.7.0+lk.1", "source": WHEEL.format("0.7")}),
        "outside-pin",
        f"{REINSTALL} {WHEEL.format('0.2')}",
    ),
    "an idle colabfold-kernels": (
        machine(T4, client=BOTH_CLIENTS),
        "outside-pin",
        f"{PIP} uninstall -y colabfold-kernels",
    ),
    "colabfold over the newer client": (
        machine(
            T4, client=BOTH_CLIENTS | {"generation": "newer"}, package={"version": "0.7.0+lk.1"}
        ),
        "outside-pin",
        None,
    ),
    "a pin that no build meets": (
        machine(T4, client={"pins": (Pin("colabfold", ">=0.9"),)}),
        "outside-pin",
        None,
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_machine(name):
    report = SOUND[name]
    assert (report.traps, report.will_use) == ((), True)
    assert report.verdict.startswith("Yes")
    assert ("use_pallas=True" if name == "newer client" else "--use-fast-kernels") in report.verdict


@pytest.mark.parametrize("name", BLOCKED | WARNED)
def test_trap_and_its_cure(name):
    report, code, command = (BLOCKED | WARNED)[name]
    (trap,) = report.traps
    assert (trap.code, trap.blocking, trap.command) == (code, name in BLOCKED, command)
    assert report.will_use == (name in WARNED) == report.verdict.startswith("Yes")
    assert trap.cure.endswith(":" if command else ".")

    screen = render(report, 60)
    assert f"[{code}]" in screen
    assert command is None or command in map(str.strip, screen.splitlines())
    assert " ".join(screen.split()).startswith(f"Verdict {report.verdict}")


def test_false_log_line_is_foretold():
    # ColabFold 1.6.3 looks for the kernels in a module that only the older client has.
    assert "falling back to XLA" in WARNED["colabfold over the newer client"][0].verdict
    assert "falling back to XLA" not in SOUND["T4"].verdict


def test_login_node_is_warned_of_cuda_13():
    traps = machine(jax=plugins(13)).traps
    assert [(each.code, each.blocking) for each in traps] == [
        ("no-card", True),
        ("cuda13-on-volta", False),
    ]


def test_verdict_names_every_obstacle_and_no_warning():
    report = machine(("Xavier", 72), jax=plugins(13), client=NEWER_CLIENT)
    assert [trap.code for trap in report.traps] == ["no-library", "cuda13-on-volta", "outside-pin"]
    assert report.verdict.endswith("stays in XLA. Also in the way: cuda13-on-volta.")


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        (
            "GeForce GTX 1630,NVIDIA GeForce GTX 1650 Ti with Max-Q Design,GeForce GTX 1660 SUPER,"
            "NVIDIA GeForce MX450,NVIDIA GeForce MX550,NVIDIA T400 4GB,NVIDIA T400E,NVIDIA T500,"
            "NVIDIA T550 Laptop GPU,NVIDIA T600,Quadro T1000,NVIDIA T1200 Laptop GPU,Quadro T2000,"
            "NVIDIA CMP 30HX",
            ["no-tensor-cores"],
        ),
        (
            "Tesla T4,NVIDIA T4G,Tesla T10,Tesla T40,GRID T4-16Q,NVIDIA GeForce RTX 2060,"
            "Quadro RTX 4000,NVIDIA TITAN RTX,NVIDIA CMP 40HX",
            [],
        ),
    ],
)
def test_turing_cards_without_tensor_cores(names, codes):
    for name in names.split(","):
        assert [trap.code for trap in machine((name, 75)).traps] == codes, name


def test_cards_are_routed_as_the_real_client_routes_them():
    device = runpy.run_path(Path(sys.prefix, "newer-client", "colabfold_kernels", "device.py"))
    for cc in (70, 72, 75, 80, 86, 90, 120):
        device["dispatch"].__globals__["compute_capability"] = lambda cc=cc: cc
        routed_to_us = device["dispatch"]()["kernel_backend"] == "cuda_legacy"
        assert machine(("card", cc), built=(cc,)).will_use == routed_to_us


def test_manual_lists_every_trap_and_field():
    manual = (Path(__file__).parents[2] / "docs" / "colabfold.md").read_text()
    listed = set(re.findall(r"`([a-z0-9_-]+)`", manual))
    assert {code for _, code, _ in (BLOCKED | WARNED).values()} <= listed

    def fields(value):
        if isinstance(value, dict):
            return {*value, *(key for each in value.values() for key in fields(each))}
        return set().union(*map(fields, value)) if isinstance(value, list | tuple) else set()

    assert fields(machine(T4, jax=ON_CPU).as_json()) <= listed


def only(packages):
    return {"packages": packages, "generation": None, "has_flag": False, "pins": ()}


@pytest.mark.parametrize(
    ("name", "version", "verdict"),
    [
        ("alphapulldown", "2.11.0", "Yes, AlphaPulldown will .* `legacy-kernels run`"),
        ("colabdesign", "1.1.3", "Yes, ColabDesign will .*accelerate"),
        ("alphafold3-colabfold", "3.1.21", "Yes, AlphaFold 3 will .*accelerate"),
        ("colabdesign", "9.0", "No, ColabDesign will not .* is 9.0, .* knows 1.1.1 and 1.1.3"),
    ],
)
def test_the_other_clients_get_verdicts_of_their_own(name, version, verdict):
    jax = {"version": "0.5.3", "jaxlib_version": "0.5.3", **plugins(12, version="0.5.3")}
    report = machine(V100, client=only({name: version}), jax=jax)
    assert re.match(verdict, report.verdict)
    assert [trap.code for trap in report.traps] == ["unknown-client"] * (not report.will_use)
