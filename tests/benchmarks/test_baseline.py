import pytest

from benchmarks import driver, options
from benchmarks.frameworks import BASELINE_VARIABLE

pytestmark = pytest.mark.cpu_only

OTHER_DNN = """
__version__ = "other"

class kernels:
    selected = lambda: "none"
"""


def test_the_baseline_runs_the_other_checkout(tmp_path, monkeypatch):
    (tmp_path / "dnn").mkdir()
    (tmp_path / "dnn" / "__init__.py").write_text(OTHER_DNN)
    monkeypatch.setenv(BASELINE_VARIABLE, str(tmp_path))
    described = driver.call_child("describe", "baseline")
    assert described == {"baseline": "other", "baseline kernels": "none"}
    assert driver.call_child("describe", "dnn")["dnn"] != "other"


def test_a_folder_without_dnn_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        options.parser("benchmarks", None, rounds=1).parse_args(["--baseline", str(tmp_path)])
    assert "must be a folder that holds the package dnn" in capsys.readouterr().err


def test_the_order_of_the_contestants(tmp_path):
    assert options.contestants(["torch", "dnn"], tmp_path) == ["dnn", "baseline", "torch"]
    assert options.contestants(["dnn"], None) == ["dnn"]
