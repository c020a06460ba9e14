"""percore away from its checkout, and workers away from percore's environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import percore
from support import graphs
from support.running import BRIEF_FLAGS, ROOT, brief, call


def test_the_wheel_runs_by_itself(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create("bare", symlinks=True)
    [site] = tmp_path.glob("bare/lib/*/site-packages")
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    # Lends the dependencies. The editable install lives in a .pth there, which is not followed.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    models = [graphs.relu(), call("introspects")]
    command = ["bare/bin/python", "-m", "percore", "run", *models, *BRIEF_FLAGS, "--layout=1x1"]
    subprocess.run(command, check=True, capture_output=True)
    assert str(ROOT / "workers") not in json.loads(Path("seen-0.json").read_text())["path"]


def test_workers_run_in_an_environment_with_nothing_installed(tmp_path):
    venv.create("vendor", symlinks=True)
    assert brief(call("introspects"), python="vendor/bin/python").cases[0].status == "ok"
    seen = json.loads(Path("seen-0.json").read_text())
    assert seen["python"] == str(tmp_path / "vendor/bin/python")
    assert seen["environment"]["PATH"].startswith(f"{tmp_path}/vendor/bin{os.pathsep}")
    assert sysconfig.get_path("purelib") not in seen["path"]

    with pytest.raises(percore.UsageError, match="pip install onnxruntime"):
        brief(graphs.relu(), python="vendor/bin/python")
    state = {backend.name: backend for backend in percore.doctor("vendor/bin/python").backends}
    assert state["call"].available and state["onnxruntime"].install


def python_38():
    candidates = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8*/bin/python")]
    for python in filter(None, candidates):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    pytest.skip("no Python 3.8 is installed")


def install_for_38(folder, *packages):
    """Use this environment's pip, which is quicker than giving the other one its own."""
    flags = ["--python-version=3.8", "--only-binary=:all:", "--no-deps", "--no-compile"]
    command = [sys.executable, "-m", "pip", "install", f"--target={folder}", *flags, *packages]
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.long
def test_workers_run_under_python_38_as_on_jetpack_5(machine):
    subprocess.run([python_38(), "-m", "venv", "--without-pip", "jetpack"], check=True)
    install_for_38("jetpack/lib/python3.8/site-packages", "numpy", "onnxruntime==1.19.2")
    # Only the stand-in's parser may see these, since percore's workers must do without them.
    install_for_38("parser", "onnx==1.17.0", "protobuf==5.29.6")
    machine(dlas=2, dla_ms=10, version="8.6.1", parser_packages=[os.path.abspath("parser")])
    backends = {"backend": "onnxruntime,tensorrt", "cores": ["cpu", "dla"]}
    result = brief(graphs.conv(), python="jetpack/bin/python", streams=2, solo=True, **backends)
    assert result.host.versions["python"].startswith("3.8.")
    assert [(case.error, case.check.status) for case in result.cases] == [(None, "passed")] * 2
