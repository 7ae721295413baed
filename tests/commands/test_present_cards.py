"""Finding the cards, against a mock of the driver."""

import time

import pytest

from legacy_kernels.hardware.present_cards import Driver, PresentCard, query_driver
from mock_driver import T4, V100, install_driver


def test_cards_and_driver(monkeypatch):
    install_driver(monkeypatch, V100, T4, "NVIDIA GeForce RTX 5090,120,32109", cuda=13010)
    assert query_driver() == Driver(
        version="575.57.08",
        cuda_version="13.1",
        cards=(
            PresentCard(0, "Tesla V100-SXM2-16GB", 70, 16144 << 20, 15144 << 20),
            PresentCard(1, "Tesla T4", 75, 15095 << 20, 14095 << 20),
            PresentCard(2, "NVIDIA GeForce RTX 5090", 120, 32109 << 20, 31109 << 20),
        ),
    )


@pytest.mark.parametrize(
    ("visible", "capabilities"), [("1", [75]), ("1,0", [75, 70]), ("", []), ("-1", [])]
)
def test_visible_devices(monkeypatch, visible, capabilities):
    install_driver(monkeypatch, V100, T4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    driver = query_driver()
    assert [(card.index, card.capability) for card in driver.cards] == [*enumerate(capabilities)]
    assert (driver.cuda_version, driver.error) == ("12.9", None)


def test_no_driver(monkeypatch, tmp_path):
    # The loader stops at the first file of that name, so this hides a real driver too.
    (tmp_path / "libcuda.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert query_driver() == Driver()


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("803", "cuInit returned CUDA_ERROR_SYSTEM_DRIVER_MISMATCH (803)"),
        ("999", "cuInit returned error (999)"),
        ("crash", "the query crashed (Segmentation fault)"),
    ],
)
def test_broken_driver(monkeypatch, fault, error):
    install_driver(monkeypatch, T4, fault=fault)
    driver = query_driver()
    assert (driver.cards, driver.cuda_version, driver.error) == ((), "12.9", error)


def test_broken_nvml_costs_only_the_version(monkeypatch):
    install_driver(monkeypatch, T4, fault="crash in nvml")
    driver = query_driver()
    assert (len(driver.cards), driver.version, driver.error) == (1, None, None)


def test_nowhere_to_write(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert query_driver().error.startswith("the query could not start")


def test_wedged_driver(monkeypatch):
    install_driver(monkeypatch, T4, fault="hang")
    started = time.monotonic()
    assert query_driver(time_limit=0.3).error == "the query gave no answer in 0.3 seconds"
    assert time.monotonic() - started < 10
