"""`legacy-kernels info` from end to end, on a mock driver and a site-packages laid out by hand."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import packaging
import pytest

import legacy_kernels
from legacy_kernels import __version__, cli
from mock_driver import T4, V100, install_driver

NAME = "colabfold_legacy_kernels"
PACKAGES = ("legacy_kernels", NAME)

# What info asks of JAX. It prints, as real libraries do, to show that this cannot reach --json.
MOCK_JAX = """
import os, types

print("noise")
__version__ = "0.10.2"
ffi = types.SimpleNamespace(pycapsule=id, register_ffi_target=lambda *args, platform: None)

class Array:
    def __add__(self, other): return self
    def block_until_ready(self): assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"

def device_put(value, device): return Array()

def devices(platform=None):
    platform = platform or os.environ.get("JAX_PLATFORMS", "gpu")
    name = os.environ["MOCK_CARDS"].partition(",")[0]
    return [types.SimpleNamespace(platform=platform, device_kind=name)]
"""

# The layout of the package on PyPI: a registry of its own, and several libraries a card.
INCUMBENT = {
    f"{NAME}/__init__.py": "print('noise')\ndef library_path(kernel, cc): ...",
    f"{NAME}/kernels/sm70/libvolta_wmma.so": "",
    f"{NAME}/kernels/sm75/libvolta_mma.so": "",
}


def write(site, files):
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).unlink(missing_ok=True)  # It may be a link that other tests share.
        (site / name).write_text(text)


def record(site, name, version, files=(), metadata=""):
    def row(file):
        digest = base64.urlsafe_b64encode(hashlib.sha256((site / file).read_bytes()).digest())
        return f"{file},sha256={digest.decode().rstrip('=')},0\n"

    folder = f"{name}-{version}.dist-info"
    contents = {
        f"{folder}/METADATA": f"Name: {name}\nVersion: {version}\n{metadata}",
        f"{folder}/RECORD": "".join(map(row, files)) + f"{folder}/RECORD,,\n",
    }
    write(site, contents)
    return site / folder


def install_incumbent(site):
    write(site, INCUMBENT)
    return record(site, NAME, "0.7.0", INCUMBENT)


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    site = tmp_path_factory.mktemp("pristine")
    for package in PACKAGES:
        shutil.copytree(Path(legacy_kernels.__file__).parents[1] / package, site / package)
    files = [file.relative_to(site) for file in site.rglob("*.*") if file.suffix != ".pyc"]
    folder = record(site, NAME, __version__, files)
    write(folder, {"direct_url.json": json.dumps({"url": "https://example.org/ours.whl"})})
    write(
        site,
        {
            "jax/__init__.py": MOCK_JAX,
            "jaxlib/__init__.py": "",
            "jaxlib/version.py": "__version__ = '0.10.2'",
            "colabfold/__init__.py": "raise ImportError('info must not import this')",
            "colabfold/alphafold/models.py": "backend = 'cuda_legacy'",
            "alphafold/__init__.py": "raise ImportError('info must not import this')",
            "alphafold/model/volta_attn.py": f"import {NAME}",
        },
    )
    record(site, "jax_cuda12_plugin", "0.10.2")
    record(site, "colabfold", "1.6.3")
    return site


@pytest.fixture
def site(pristine, tmp_path, monkeypatch):
    """A sound installation beside a T4."""
    site = tmp_path.resolve() / "site"
    shutil.copytree(pristine, site, copy_function=os.link)
    (site / "packaging").symlink_to(Path(packaging.__file__).parent)
    install_driver(monkeypatch, T4)
    monkeypatch.setenv("PYTHONPATH", str(site))
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "XLA_PYTHON_CLIENT_PREALLOCATE"):
        monkeypatch.delenv(variable, raising=False)
    return site


def info(*arguments):
    # -S leaves out the packages of the environment that runs the tests.
    command = [sys.executable, "-S", "-m", "legacy_kernels", "info", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def report(*arguments):
    result = info("--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def only_trap(*arguments):
    found = report(*arguments)
    (trap,) = found["traps"]
    assert found["will_use"] != trap["blocking"]
    return trap


def test_sound_installation(site):
    found = report("--strict")
    assert (found["schema"], found["will_use"], found["traps"]) == (1, True, [])
    assert found["cards"] == [
        {
            "index": 0,
            "name": "Tesla T4",
            "capability": 75,
            "memory_bytes": 15095 << 20,
            "free_bytes": 14095 << 20,
        }
    ]
    assert found["driver"] == {"version": "575.57.08", "cuda_version": "12.9", "error": None}
    assert found["architectures"] == list(legacy_kernels.supported_capabilities())
    assert found["kernels"] == list(legacy_kernels.KERNELS)
    assert (found["jax"]["cuda_major"], found["jax"]["gpu"]) == (12, "Tesla T4")
    assert found["client"]["generation"] == "older"
    assert found["package"]["files_checked"] > 50


def test_screen_and_strict_status(site, monkeypatch):
    install_driver(monkeypatch, V100, T4)
    record(site, "jax_cuda13_plugin", "0.10.2")
    result = info("--strict")
    assert (result.returncode, result.stderr) == (1, "")
    for expected in (
        "0: Tesla V100-SXM2-16GB, sm_70, 15.8 GiB (ColabFold's)",
        f"{site}/{NAME}/kernels/sm75/liblegacy_kernels.so",
        "VoltaMmaPackedTrim",
        "jax 0.10.2, jaxlib 0.10.2, CUDA 12 and CUDA 13",
        "[cuda13-on-volta]",
    ):
        assert expected in result.stdout
    assert result.stdout.startswith("Verdict    No")


def test_no_driver(site, monkeypatch):
    write(site, {"libcuda.so.1": ""})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(site))
    assert only_trap()["code"] == "no-driver"


def test_jax_platforms(site, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert only_trap()["command"] == "unset JAX_PLATFORMS"


@pytest.mark.parametrize("option", ["--ignore-installed", "--target --upgrade"])
def test_incumbent_over_ours(site, option):
    if "--target" in option:
        shutil.rmtree(site / NAME)
    theirs = install_incumbent(site)
    trap = only_trap()
    assert (trap["code"], trap["blocking"]) == ("overwritten", True)
    assert trap["command"].startswith(f"rm -rf {site / NAME} {theirs} && ")
    assert trap["command"].endswith(f"--upgrade --target {site} https://example.org/ours.whl")


def test_nothing_is_deleted_that_cannot_be_installed_again(site):
    gone = json.dumps({"url": (site / "gone.whl").as_uri()})
    write(site / f"{NAME}-{__version__}.dist-info", {"direct_url.json": gone})
    install_incumbent(site)
    trap = only_trap()
    assert (trap["code"], trap["command"]) == ("overwritten", None)
    assert "Fetch its wheel or source first" in trap["cure"]


def test_ours_over_the_incumbent(site, pristine):
    install_incumbent(site)
    shutil.copy(pristine / NAME / "__init__.py", site / NAME)
    trap = only_trap()
    assert (trap["code"], trap["blocking"]) == ("two-installations", False)


def test_incumbent_uninstalled_from_the_mixture(site):
    (site / NAME / "__init__.py").unlink()
    trap = only_trap()
    assert (trap["code"], trap["blocking"]) == ("damaged", True)


def test_incumbent_earlier_on_the_path(site, monkeypatch):
    earlier, later = site.with_name("user site"), site.with_name("system site")
    install_incumbent(earlier)
    install_incumbent(later)
    monkeypatch.setenv("PYTHONPATH", f"{earlier}:{site}:{later}")
    trap = only_trap()
    assert (trap["code"], trap["blocking"]) == ("shadowed", True)
    subprocess.run(trap["command"], shell=True, check=True)
    assert report()["traps"] == []


def test_source_tree_on_the_path_is_never_deleted(site, monkeypatch):
    write(site.with_name("checkout"), INCUMBENT)
    monkeypatch.setenv("PYTHONPATH", f"{site.with_name('checkout')}:{site}")
    trap = only_trap()
    assert (trap["code"], trap["command"]) == ("shadowed", None)


def test_library_changed(site):
    library = f"{NAME}/kernels/sm70/liblegacy_kernels.so"
    write(site, {library: "version https://git-lfs"})
    trap = only_trap()
    assert (trap["code"], trap["blocking"]) == ("damaged", False)
    assert "is cut short or corrupt" in trap["problem"]
    assert library in trap["problem"]


def test_pin_comes_from_the_metadata(site):
    metadata = (
        "Provides-Extra: alphafold\n"
        "Requires-Dist: colabfold-legacy-kernels (>=8) ; sys_platform == 'darwin'\n"
        "Requires-Dist: Colabfold_Legacy_Kernels (>=3.0,<4) ; extra == 'alphafold'\n"
    )
    record(site, "colabfold", "1.6.3", metadata=metadata)
    assert only_trap()["problem"].startswith("colabfold 1.6.3 requires >=3.0,<4, and ours is")


@pytest.mark.parametrize(
    ("source", "time_limit", "reason"),
    [
        ("raise ImportError('no NumPy')", "90", "ImportError: no NumPy."),
        ("import os; os.write(2, b'no AVX'); os.abort()", "90", "crashed (Aborted): no AVX."),
        ("import signal; signal.pause()", "1.5", "gave no answer in 1.5 seconds."),
    ],
)
def test_broken_jax(site, source, time_limit, reason):
    write(site, {"jax/__init__.py": source})
    (trap,) = (t for t in report("--time-limit", time_limit)["traps"] if t["code"] == "jax-broken")
    assert trap["problem"].endswith(reason)


def test_why_jax_fell_back_to_the_cpu(site):
    fall_back = """
import logging
def devices(platform=None):
    logging.getLogger("jax._src").warning("Falling back to cpu.")
    logging.getLogger("jax._src").error("In a plugin", exc_info=RuntimeError("No\\ncuDNN?"))
    return [types.SimpleNamespace(platform="cpu")]
"""
    write(site, {"jax/__init__.py": MOCK_JAX + fall_back})
    assert only_trap()["problem"] == "JAX does not run on the card: No cuDNN?"


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "soon"])
def test_senseless_time_limit(capsys, seconds):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["info", f"--time-limit={seconds}"])
    assert capsys.readouterr().err == (
        "legacy-kernels info: argument --time-limit: "
        f"expected a positive number of seconds, got '{seconds}'\n"
    )
