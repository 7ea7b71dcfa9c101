"""envs/setup, on a copy, with fake interpreters whose pip installs nothing."""

import os
import shutil
import subprocess
import sys

import pytest

from deduction_lab.locations import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds of torch are chosen on Linux")
[TORCH] = [pin for pin in (ROOT / "envs/requirements.txt").read_text().split() if pin.startswith("torch==")]
PYTHON = """#!{real} -IS
import os, sys
from pathlib import Path
arguments, site = [w for w in sys.argv[1:] if w != "-I"], Path(".venv/lib/python3.{minor}/site-packages")
if os.getenv("BROKEN") == "start" and ".venv" in sys.argv[0]:
    sys.exit(127)
if arguments[0] == "-c" and arguments[1].startswith(("import pip", "import deduction_lab")):
    sys.exit(not list(site.glob(arguments[1].split()[1] + "-*")))
elif arguments[0] == "-c":
    sys.version_info = (3, {minor}, 0)
    exec(arguments[1])
elif arguments[1] == "venv":
    site.mkdir(parents=True)
    Path(".venv/bin").mkdir()
    Path(".venv/pyvenv.cfg").touch()
    Path(".venv/bin/python").symlink_to(sys.argv[0])
    if os.getenv("BROKEN") == "venv " + Path(sys.argv[0]).name:
        sys.exit(1)
    (site / "pip-1.dist-info").mkdir()
else:
    with open("pip_calls", "a") as file:
        print(*arguments[4:], file=file)
    if os.getenv("BROKEN") == arguments[4]:
        sys.exit(1)
    name = {{"--requirement": "numpy-1", "--no-deps": "deduction_lab-1"}}.get(arguments[4], arguments[4])
    (site / (name.replace("==", "-") + ".dist-info")).mkdir(exist_ok=True)
    if not list(site.glob("torch-*")):
        (site / "torch-1.dist-info").mkdir()
"""
INDEX = "https://download.pytorch.org/whl"
PINS = ["--requirement envs/requirements.txt", "--no-deps --editable ."]


class Machine:
    def __init__(self, directory):
        self.directory, self.venv, self.bin = directory, directory / ".venv", directory / "bin"
        shutil.copytree(ROOT / "envs", directory / "envs")
        self.bin.mkdir()
        for tool in ("bash", "dirname", "uname", "rm", "cp", "cmp", "grep"):
            (self.bin / tool).symlink_to(shutil.which(tool))

    def add_python(self, name, minor):
        (self.bin / name).write_text(PYTHON.format(real=os.path.realpath(sys.executable), minor=minor))
        (self.bin / name).chmod(0o755)

    def run_setup(self, fails=False, **env):
        """Return stderr if `fails`, and otherwise the arguments of each call of pip."""
        (self.directory / "pip_calls").write_text("")
        command = [self.directory / "envs/setup", "requirements.txt"]
        process = subprocess.run(command, env={"PATH": str(self.bin), **env}, capture_output=True, text=True)
        assert (process.returncode != 0) == fails, process.stderr
        return process.stderr if fails else (self.directory / "pip_calls").read_text().splitlines()

    @property
    def version(self):
        return [directory.name for directory in self.venv.glob("lib/*")]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "a checkout")


def test_only_the_python_of_the_pins_is_accepted(machine):
    machine.add_python("python3", 16)
    machine.add_python("python", 14)
    assert "needs Python 3.15" in machine.run_setup(fails=True) and not machine.venv.exists()
    machine.add_python("python3.15", 15)
    assert "python3-venv" in machine.run_setup(fails=True, BROKEN="venv python3.15")
    assert not machine.venv.exists()
    machine.add_python("python3", 15)
    assert (machine.run_setup(BROKEN="venv python3.15"), machine.version) == (PINS, ["python3.15"])
    assert machine.run_setup() == [] and (machine.venv / "bin/python").readlink().name == "python3"


def test_an_empty_venv_of_another_python_is_replaced(machine):
    machine.add_python("python3", 16)
    machine.add_python("mine", 15)
    subprocess.run([machine.bin / "python3", "-m", "venv"], cwd=machine.directory, check=True)
    assert (machine.run_setup(DEDUCTION_LAB_PYTHON="mine"), machine.version) == (PINS, ["python3.15"])


def test_a_failed_installation_leaves_nothing_or_is_resumed(machine):
    machine.add_python("python3", 15)
    assert (
        "pip could not" in machine.run_setup(fails=True, BROKEN="--requirement") and not machine.venv.exists()
    )
    machine.run_setup(fails=True, BROKEN="--no-deps")
    (machine.venv / "mark").touch()
    assert machine.run_setup() == PINS and (machine.venv / "mark").exists()


def test_a_working_venv_is_never_deleted(machine):
    machine.add_python("python3", 15)
    machine.run_setup()
    (machine.venv / "mark").touch()
    (machine.venv / "requirements.txt").unlink()
    machine.run_setup(fails=True, BROKEN="--requirement")
    assert machine.run_setup() == PINS
    assert "If that Python needs a module" in machine.run_setup(fails=True, BROKEN="start")
    assert "delete .venv" in machine.run_setup(fails=True, DEDUCTION_LAB_TORCH="cpu")
    assert machine.run_setup() == [] and (machine.venv / "mark").exists()


def test_an_older_pythons_venv_is_built_again_only_if_setup_built_it_and_the_new_python_exists(machine):
    machine.add_python("python3", 11)
    pip = ["pip", "install", "--quiet"]
    for arguments in (["venv"], [*pip, "torch==2.13.0+cpu"], [*pip, "--no-deps"]):
        subprocess.run([machine.bin / "python3", "-m", *arguments], cwd=machine.directory, check=True)
    assert "delete .venv" in machine.run_setup(fails=True)
    (machine.venv / "requirements.txt").write_text("torch==2.13.0\n")
    assert "needs Python 3.15" in machine.run_setup(fails=True) and machine.version == ["python3.11"]
    machine.add_python("python3.15", 15)
    assert machine.run_setup() == [f"{TORCH}+cpu --index-url {INDEX}/cpu", *PINS]
    assert machine.version == ["python3.15"]


def test_a_venv_of_another_kind_is_not_modified(machine):
    machine.add_python("python3", 15)
    (foreign := machine.venv / "Lib/site-packages/torch").mkdir(parents=True)  # As Windows lays it out.
    assert "delete .venv" in machine.run_setup(fails=True) and foreign.exists()


def test_the_build_of_torch_is_chosen_once_and_survives_new_pins_and_a_removed_python(machine):
    machine.add_python("python3.15", 15)
    assert "cu132" in machine.run_setup(fails=True, DEDUCTION_LAB_TORCH="cuda 12")
    expected = [f"{TORCH}+cu134 --index-url {INDEX}/cu134", *PINS]
    assert machine.run_setup(DEDUCTION_LAB_TORCH="cu134") == expected
    assert machine.run_setup() == machine.run_setup(DEDUCTION_LAB_TORCH="cu134") == []
    with (machine.directory / "envs/requirements.txt").open("a") as file:
        file.write("new==1\n")
    assert machine.run_setup() == expected
    (machine.bin / "python3.15").unlink()
    assert "needs Python" in machine.run_setup(fails=True) and machine.venv.exists()
    machine.add_python("python3", 15)
    assert machine.run_setup() == expected


def test_a_cuda_12_build_is_not_installed_but_an_existing_one_is_kept(machine):
    machine.add_python("python3", 15)
    assert "no cu126 build" in machine.run_setup(fails=True, DEDUCTION_LAB_TORCH="cu126")
    assert not machine.venv.exists()
    for arguments in (["venv"], ["pip", "install", "--quiet", "torch==2.14.1+cu126"]):
        subprocess.run([machine.bin / "python3", "-m", *arguments], cwd=machine.directory, check=True)
    requirements, _ = machine.run_setup(DEDUCTION_LAB_TORCH="cu126")
    pins, installed = (
        set((machine.directory / file).read_text().split())
        for file in ("envs/requirements.txt", requirements.split()[1])
    )
    assert pins - installed == {TORCH} and machine.run_setup() == []
