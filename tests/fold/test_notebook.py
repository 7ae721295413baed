"""The notebook, run headless on the emulator from its first cell to its last."""

import re
import sys
import zipfile
from pathlib import Path
from unittest import mock

import nbformat
import pytest
from nbclient import NotebookClient

from folding import write_weights

ROOT = Path(__file__).parents[2]
# Every process that the notebook starts gets the short model, and no network.
SITE = """
import sys
if "legacy_kernels" in sys.orig_argv and "fold" in sys.orig_argv:
    import socket, short_model
    short_model.config.model_config, socket.getaddrinfo = short_model.shortened, short_model.refuse
"""
# The checks have tests of their own, and the benchmark needs a card.
ONLY_HELP = "own = run\nrun = lambda *arguments: own(*arguments, '--help')"


@pytest.mark.colab
def test_a_pasted_sequence_is_folded_shown_and_offered(tmp_path, monkeypatch):
    data = write_weights(tmp_path / "data", "monomer")
    options = f"--emulator --data {data} --num-models 1 --num-recycle 0"
    typed = {
        "sequence": ">from a database\n1 mktayiakqr\n11 QIS",
        "name": "my protein; $(date)",
        "options": f"{options} --msa-mode single_sequence",
        "gpus": "2",
        "make_report": True,
    }
    notebook = nbformat.read(ROOT / "notebooks/fold.ipynb", 4)
    for cell in notebook.cells:
        for field, value in typed.items():
            line = f"{field} = {value!r}".replace("\\", r"\\")
            cell.source = re.sub(rf"^{field} = .*@param.*", line, cell.source, flags=re.M)
    notebook.cells.insert(-1, nbformat.v4.new_code_cell(ONLY_HELP))
    (wheel,) = ROOT.glob("dist/*.whl")
    (tmp_path / wheel.name.replace("+", "")).symlink_to(wheel)  # as Kaggle names it
    (tmp_path / "sitecustomize.py").write_text(SITE)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(__file__).parent}")
    monkeypatch.setenv("PIP_DRY_RUN", "1")
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = {cell.id: cell.get("outputs", []) for cell in notebook.cells}
    printed = "".join(each.text for each in outputs["fold"])
    assert "Evoformer is on, with sm_75" in printed
    assert "2 cards share each fold" in printed
    assert "my_protein____date_ (length 13)" in printed
    shown = [each.data for each in outputs["show"]]
    assert "ATOM" in shown[0]["text/html"]
    assert sum("image/png" in each for each in shown) == 3
    (archive,) = tmp_path.glob("*.zip")
    assert any(name.endswith(".pdb") for name in zipfile.ZipFile(archive).namelist())
    assert archive.name in outputs["download"][0].data["text/html"]
    assert (tmp_path / "card-report.txt").read_text().count("Exit status 0") == 5


def test_colab_asks_for_the_wheel_or_mounts_drive(tmp_path, monkeypatch):
    colab, name = mock.Mock(), "colabfold_legacy_kernels-0.2.0+lk.1-cp310-abi3-any.whl"
    colab.files.upload.side_effect = (tmp_path / name).touch
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.chdir(tmp_path)
    (cell,) = (
        x for x in nbformat.read(ROOT / "notebooks/fold.ipynb", 4).cells if x.id == "install"
    )
    exec(cell.source.partition("# The machine's own JAX")[0], names := {})
    assert Path(names["find_wheel"]("")).name == name
    assert names["find_wheel"]("git+https://example.org/a") == "git+https://example.org/a"
    with pytest.raises(FileNotFoundError):
        names["find_wheel"]("/content/drive/absent.whl")
    colab.drive.mount.assert_called_once()
