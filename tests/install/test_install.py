"""Installs outside the checkout, as users do. Run by `make check-install`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support.runs import history, save
from support.terminal import BIN, Terminal, has_chart

ROOT = Path(__file__).parents[2]
HOOKED = "import sitecustomize; print(sitecustomize.__file__)"


@pytest.fixture(scope="module", params=["wheel", "git"])
def package(request, tmp_path_factory):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    return next(folder.glob("trainwatch_tui-*.whl"))


def with_pip(package, folder):
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", package], check=True)


def with_uv_tool(package, folder):
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    words = [BIN / "uv", "tool", "install", "--quiet", "--python", sys.executable, package]
    subprocess.run(words, check=True, env=os.environ | places)


@pytest.mark.parametrize("install", [with_pip, with_uv_tool])
def test_both_commands_run(package, install, tmp_path):
    install(package, tmp_path / "place")
    programs = tmp_path / "place" / "bin"
    save(tmp_path / "out", history(100))
    with Terminal([programs / "trainwatch", "out"], cwd=tmp_path) as terminal:
        terminal.wait_for(lambda text: "step 100/1,000" in text and has_chart(text), 120)
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
    words = [programs / "trainwatch-run", sys.executable, "-c", HOOKED]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.startswith(str(tmp_path / "place"))) == (0, True)
