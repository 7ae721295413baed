"""What the workflows' scripts do and refuse, tried on stand-ins for GitHub and the GPU."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import architectures
from legacy_kernels import library_path, registry, supported_capabilities
from legacy_kernels.version import INTERFACES, RELEASE, version_for
from test_build_settings import write_program

ROOT = Path(__file__).resolve().parents[2]

# Keeps the release in $SERVER. With $RENAME it stores the names as an unescaped upload would.
GH = """echo "$2" >>"$SERVER.log"
case $2 in
  create) for file; do
      [ -f "$file" ] && cp "$file" "$SERVER/$(basename "$file" | tr + "${RENAME:-+}")"
    done; true ;;
  download) cp "$SERVER"/* "$5" ;;
esac"""

# Stands for .venv's Python. It has a GPU if $GPU is set, and names $SANITIZER as the sanitizer.
PYTHON = """case $* in
  *jax.devices*) [ -n "$GPU" ] ;;
  *compute_sanitizer) echo "$SANITIZER" ;;
  *) echo "python $*" ;;
esac"""


def run(script, *arguments, **settings):
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    return subprocess.run([script, *arguments], env=environment, capture_output=True, text=True)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the scripts, in which nothing is built or installed."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    write_program(tmp_path / "scripts/install.sh")
    (tmp_path / "src").symlink_to(ROOT / "src")
    return tmp_path


@pytest.fixture
def release(tmp_path):
    folder = tmp_path / "release"
    folder.mkdir()
    stems = [f"colabfold_legacy_kernels-{version_for(interface)}" for interface in INTERFACES]
    names = [f"{stems[0]}.tar.gz", *(f"{stem}-cp310-abi3-any.whl" for stem in stems)]
    for name in names:
        (folder / name).write_text(name)
    sums = [f"{hashlib.sha256(name.encode()).hexdigest()}  {name}\n" for name in names]
    (folder / "SHA256SUMS").write_text("".join(sums))
    return folder


@pytest.fixture
def publish(tmp_path, release):
    """Returns the script's result, and what it asked of GitHub."""
    path = f"{write_program(tmp_path / 'bin/gh', GH).parent}:{os.environ['PATH']}"
    server, log = tmp_path / "server", tmp_path / "server.log"
    server.mkdir()
    log.touch()

    def attempt(tag, **settings):
        script = ROOT / "scripts/publish_release.sh"
        result = run(script, tag, release, PATH=path, SERVER=server, **settings)
        return result, log.read_text().split()

    return attempt


@pytest.fixture
def on_gpu(checkout):
    write_program(checkout / ".venv/bin/python", PYTHON)
    write_program(checkout / ".venv/bin/legacy-kernels", 'echo "legacy-kernels $*"')
    sanitizer = write_program(checkout / "sanitizer", 'echo "$2"; [ "$2" != "$FAILING" ]')
    script = checkout / "scripts/test_gpu.sh"
    return lambda *stages, **settings: run(script, *stages, SANITIZER=sanitizer, **settings)


def test_tag_must_be_the_release(checkout):
    result = run(checkout / "scripts/build_release.sh", "v9", PYTHON=sys.executable)
    assert (result.returncode, result.stderr) == (
        1,
        f"error: the tag is v9, but RELEASE in src/legacy_kernels/version.py is {RELEASE}.\n",
    )
    assert not (checkout / "build").exists()


def test_release_is_published_with_every_file(publish, release, tmp_path):
    result, requests = publish(RELEASE)
    assert (result.returncode, requests) == (0, ["create", "download", "edit"])
    assert sorted(os.listdir(tmp_path / "server")) == sorted(os.listdir(release))


def test_release_stays_a_draft_if_github_renames_a_wheel(publish):
    result, requests = publish(RELEASE, RENAME=".")
    assert (result.returncode, requests) == (1, ["create", "download"])
    assert "stays a draft" in result.stderr


def test_files_of_another_release_are_not_uploaded(publish):
    result, requests = publish(f"{RELEASE}0")
    assert (result.returncode, requests) == (1, [])
    assert f"is not of the release {RELEASE}0" in result.stderr


def test_damaged_file_is_not_uploaded(publish, release):
    next(release.glob("*.whl")).write_text("cut sh")
    result, requests = publish(RELEASE)
    assert (result.returncode, requests) == (1, [])


def test_gpu_run_fails_without_a_gpu(on_gpu):
    result = on_gpu(GPU="")
    assert result.returncode == 1
    assert result.stderr.startswith("error: JAX has no CUDA device")
    assert "legacy-kernels" not in result.stdout


def test_gpu_run_logs_every_stage(on_gpu, checkout):
    assert on_gpu(GPU="T4", FAILING="").returncode == 0
    assert {log.stem: log.read_text() for log in checkout.glob("build/gpu/*.log")} == {
        "check": "legacy-kernels check\n",
        "tests": "python -m pytest -k gpu --junitxml build/gpu/tests.xml\n",
        "sanitize": "memcheck\nracecheck\nsynccheck\n",
        "bench": "legacy-kernels bench --output build/gpu\n",
        "check-model": "legacy-kernels check --model\nmemcheck\nracecheck\nsynccheck\n",
        "bench-model": "legacy-kernels bench --model --output build/gpu\n",
    }


def test_gpu_run_goes_on_after_a_failure_and_reports_it(on_gpu):
    result = on_gpu("sanitize", "bench", GPU="T4", FAILING="memcheck")
    assert result.returncode == 1
    assert result.stderr.startswith("error: these stages failed: sanitize.")
    assert "synccheck\nlegacy-kernels bench" in result.stdout


def test_unknown_gpu_stage(on_gpu):
    result = on_gpu("benchmark", GPU="T4")
    assert (result.returncode, result.stdout) == (2, "")
    assert "not benchmark" in result.stderr


@pytest.mark.parametrize("cc", supported_capabilities())
def test_registry_finds_the_installed_libraries(cc):
    assert list(architectures.registry_faults(cc)) == []


def test_absent_broken_and_misplaced_libraries(tmp_path, monkeypatch):
    built = supported_capabilities()[0]
    other_generation = 86 if built < 75 else 72
    misplaced = tmp_path / f"sm{other_generation}"
    misplaced.symlink_to(Path(library_path("attention", built)).parent)
    write_program(tmp_path / "sm80" / registry.LIBRARY_NAME)
    monkeypatch.setattr(registry, "_LIBRARY_ROOT", tmp_path)
    expected = {90: "has no library", 80: "does not load", other_generation: "does not export"}
    for cc, complaint in expected.items():
        (fault,) = architectures.registry_faults(cc)
        assert fault.startswith(complaint)
