import os
import subprocess
import sys

import pytest

import dnn
from dnn.__main__ import main
from dnn.core.errors import warn
from dnn.ir.steps import cache
from dnn.runtime import kernels
from dnn.testing import doctor


def test_it_reports_the_installation(capsys):
    assert main(["doctor"]) == 0
    report = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert report["CPU kernels"].split()[0] == dnn.kernels.selected()
    assert int(report["Threads"]) == dnn.kernels.num_threads()
    assert report["Device"].strip() == str(dnn.Device.current())


@pytest.mark.gpu_only
def test_the_check_passes_and_covers_every_layer(capsys):
    assert main(["doctor", "--check"]) == 0
    passed = {line.split()[1] for line in capsys.readouterr().out.splitlines() if line[:2] == "ok"}
    exported = [getattr(dnn.layers, name) for name in dnn.layers.__all__]
    classes = {x.__name__ for x in exported if isinstance(x, type) and issubclass(x, dnn.Layer)}
    within = {type(part).__name__ for layer, _ in doctor.specimens() for part in layer._family()}
    assert classes - within == {"InputLayer", "Layer", "Wrapper"}
    assert passed >= {type(layer).__name__ for layer, _ in doctor.specimens()}


@pytest.mark.parametrize(
    ("kernel", "failure"), [("dropout", "FAILED  Dropout"), ("sgd_update", "FAILED  fit with SGD")]
)
def test_the_check_finds_a_wrong_kernel(kernel, failure, capsys, monkeypatch, request):
    monkeypatch.setattr(kernels, kernel, lambda x, *args, **kwargs: x)
    # A plan calls the extension's own functions.
    if kernel == "dropout":
        monkeypatch.setattr(kernels.dispatch.cpu, "dropout", lambda x, *args: x.copy())
    else:
        monkeypatch.setattr(kernels.dispatch.cpu, "sgd_update_flat", lambda *args: None)
    cache.clear()
    request.addfinalizer(cache.clear)
    only = dnn.layers.Dropout(0.3), {"input_shape": (5, 7)}
    monkeypatch.setattr(doctor, "specimens", lambda: [only])
    assert main(["doctor", "--check"]) == 1
    assert failure in capsys.readouterr().out


@pytest.mark.cpu_only
def test_a_bad_device_is_explained():
    command = [sys.executable, "-m", "dnn", "doctor", "--check"]
    result = subprocess.run(
        command, env=os.environ | {"DNN_DEVICE": "gup"}, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert "DNN_DEVICE must be cpu, gpu, gpu:N or auto; got 'gup'" in result.stdout


@pytest.mark.filterwarnings("ignore::dnn.DNNWarning")
def test_a_fallback_with_a_warning_fails_the_check(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "checks", lambda: [("Conv2D", lambda: warn("cuDNN disagrees"))])
    assert main(["doctor", "--check"]) == 1
    assert "FAILED  Conv2D: cuDNN disagrees" in capsys.readouterr().out
