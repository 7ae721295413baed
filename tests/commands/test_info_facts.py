"""What `legacy-kernels info` reads from the real libraries, the real clients and the real JAX."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

from check_library import exported_symbols
from legacy_kernels import KERNELS, registry
from legacy_kernels.commands.info.client import Pin, inspect_client
from legacy_kernels.commands.info.jax_setup import inspect_jax
from legacy_kernels.commands.info.library import Library, read_library
from toolchain import Toolchain

HANDLERS = """
#include <signal.h>

#include "xla/ffi/api/c_api.h"

extern "C" XLA_FFI_Error* FromTheFuture(XLA_FFI_CallFrame* frame) {
  auto* question = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start);
  question->metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, 0, 999};
  return nullptr;
}
extern "C" void Crashes() { raise(SIGSEGV); }
"""


@pytest.fixture(scope="module")
def toolchain():
    return Toolchain((70, 75))


@pytest.fixture
def put_library(tmp_path, monkeypatch):
    """Puts the sm_75 library in a capability's folder, with its record edited, and reads it."""
    record = Path(registry.kernel_dir(75), "contents.json").read_text()

    def put_and_read(cc, edit=str):
        monkeypatch.setattr(registry, "_LIBRARY_ROOT", tmp_path)
        (tmp_path / f"sm{cc}").mkdir()
        (tmp_path / f"sm{cc}" / registry.LIBRARY_NAME).touch()
        (tmp_path / f"sm{cc}" / "contents.json").write_text(edit(record))
        return read_library(cc)

    return put_and_read


@pytest.mark.parametrize("cc", [70, 75])
def test_library_reads_as_it_does_to_readelf(toolchain, cc):
    library = read_library(cc)
    assert set(library.symbols) == exported_symbols(Path(library.path), toolchain.readelf)
    assert (library.machine_code, library.ptx) == ((cc,), (cc,))
    assert (library.kernels, library.fault) == (KERNELS, None)


@pytest.mark.parametrize(
    ("folder", "fault"), [(70, "holds no code that runs on sm_70"), (86, None)]
)
def test_library_in_another_folder(put_library, folder, fault):
    library = put_library(folder)
    assert (library.machine_code, library.fault) == ((75,), fault)


def test_library_that_lacks_a_symbol(put_library):
    library = put_library(75, lambda record: record.replace('VoltaOpmOuter"', 'VoltaOpmOther"'))
    assert library.fault == "does not export VoltaOpmOuter"
    assert "VoltaOpmOther" in library.symbols
    assert set(KERNELS) - set(library.kernels) == {"opm_outer"}


def test_record_cut_short(put_library):
    assert "no record that can be read" in put_library(75, lambda record: record[:20]).fault


def test_library_that_differs_from_pips_hash():
    changed = [f"colabfold_legacy_kernels/kernels/sm75/{registry.LIBRARY_NAME}"]
    assert read_library(75, changed).fault == "is cut short or corrupt"
    assert read_library(70, changed).fault is None


def test_real_clients(monkeypatch):
    monkeypatch.delitem(sys.modules, "alphafold", raising=False)
    older = inspect_client()
    assert (older.packages["alphafold-colabfold"], older.generation) == ("2.3.20", "older")

    monkeypatch.syspath_prepend(Path(sys.prefix, "newer-client"))
    newer = inspect_client()
    assert (newer.packages["alphafold-colabfold"], newer.generation) == ("2.3.28", "newer")
    assert Pin("colabfold-kernels", ">=0.7.0,<0.8") in newer.pins


@pytest.mark.jax_versions
def test_real_jaxlib_accepts_and_refuses(toolchain, tmp_path, monkeypatch):
    future, crashes = tmp_path / "future.so", tmp_path / "crashes.so"
    command = [toolchain.cxx, "-shared", "-fPIC", "-I", toolchain.ffi_include, "-xc++", "-"]
    subprocess.run([*command, "-o", future], input=HANDLERS, text=True, check=True)
    crashes.symlink_to(future)
    libraries = [
        read_library(70),
        Library(72, str(tmp_path / "absent.so")),
        Library(73, str(future), symbols=("FromTheFuture",)),
        read_library(75),
        Library(80, str(crashes), symbols=("Crashes",)),
    ]
    # With no CPU backend, JAX would queue the handlers and vet none.
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    found = inspect_jax(libraries, try_gpu=False, time_limit=120)

    assert (found.version, found.error) == (jax.__version__, None)
    outcomes = [trial.outcome for trial in found.handlers]
    assert outcomes == ["accepted", "unloadable", "refused", "accepted", "refused"]
    assert "API version (0.999)" in found.handlers[2].reason
    assert "crashed (Segmentation fault)" in found.handlers[4].reason
