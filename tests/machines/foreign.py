"""Pythons for other machines, which run here: aarch64 Linux under QEMU, and Windows under Wine.

Each is made once, outside the checkout: Wine's folder has a link to /, which tools would follow.
"""

import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import filelock

ROOT = Path(__file__).parents[2]
FOLDER = Path.home() / ".cache" / "pliant-machines"
_PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
_RUN_ALL = """
import pickle, sys, pliant
def results(exe, feeds):
    try:
        vm = pliant.VirtualMachine(pickle.loads(exe), 2, seed=0, _checked=True)
        return [vm.run(feed) for feed in feeds]
    except pliant.Error as error:
        return error
with open("jobs", "rb") as jobs, open("results", "wb") as file:
    pickle.dump([results(*job) for job in pickle.load(jobs)], file)
"""


@dataclass(frozen=True)
class Machine:
    emulator: tuple
    interpreter: Path
    env: dict

    def run(self, *command, cwd, **env):
        """Gives what it printed."""
        done = subprocess.run(
            [*map(str, (*self.emulator, *command))],
            cwd=cwd,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | self.env | env,
            input="",
            capture_output=True,
            errors="replace",
            timeout=1800,
        )
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def python(self, *arguments, cwd, **env):
        return self.run(self.interpreter, *arguments, cwd=cwd, **env)

    def results(self, jobs):
        """For each executable and its feeds, a list of their results or else the error."""
        with tempfile.TemporaryDirectory() as folder:
            packed = [(pickle.dumps(exe), feeds) for exe, feeds in jobs]
            Path(folder, "jobs").write_bytes(pickle.dumps(packed))
            self.python("-c", _RUN_ALL, cwd=folder)
            return pickle.loads(Path(folder, "results").read_bytes())


def arm(cpu="neoverse-n1"):
    """That CPU has the dot product, and "cortex-a53" does not."""
    root = _made("arm", _unpack_debian)
    emulator = "qemu-aarch64", "-cpu", cpu, "-L", root
    paths = os.pathsep.join(map(str, [ROOT, root / "site"]))
    return Machine(emulator, root / "usr/bin/python3", {"PYTHONPATH": paths})


@functools.cache
def windows():
    """With Pliant installed from a wheel of this checkout."""
    root = _made("windows", _install_windows)
    machine, installed = _wine(root), root / "installed.txt"
    run = os.environ["PLIANT_CACHE_DIR"]  # That is new for each run of the tests.
    with _alone(), tempfile.TemporaryDirectory() as folder:
        if installed.exists() and installed.read_text() == run:
            return machine
        _call(*_PIP, "wheel", "--no-deps", "--wheel-dir", folder, copy_of_checkout(Path(folder)))
        (wheel,) = Path(folder).glob("*.whl")
        pip = "-m", "pip", "install", "--no-index", "--no-deps", "--force-reinstall"
        machine.python(*pip, wheel.name, cwd=folder)
        installed.write_text(run)
    return machine


def copy_of_checkout(folder):
    """As Git makes it on Windows, where each symbolic link is a file that holds its target."""
    listing = "git", "ls-files", "--cached", "--others", "--exclude-standard"
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        source, copy = ROOT / name, folder / "source" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            copy.write_text(os.readlink(source))
        elif source.exists():
            shutil.copyfile(source, copy)
    return folder / "source"


def _alone():
    """Tests run in several processes."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(FOLDER / "lock")


def _made(name, make):
    root, stamp = FOLDER / name, FOLDER / f"{name}.txt"
    with _alone():
        if not stamp.exists() or stamp.read_text() != str(_dependencies()):
            shutil.rmtree(root, ignore_errors=True)
            make(root)
            stamp.write_text(str(_dependencies()))
    return root


def _unpack_debian(root):
    """apt gets a state of its own, so this needs no root and changes nothing on the system."""
    with tempfile.TemporaryDirectory() as state:
        for folder in "lists/partial", "archives/partial":
            Path(state, folder).mkdir(parents=True)
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures": "arm64",
            "Dir::State::Lists": f"{state}/lists",
            "Dir::State::status": os.devnull,
            "Dir::Cache": state,
            "Debug::NoLocking": 1,
        }
        apt = "apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())
        _call(*apt, "update")
        _call(*apt, "install", "-d", "--no-install-recommends", "python3", "libstdc++6")
        for package in Path(state, "archives").glob("*.deb"):
            _call("dpkg-deb", "--extract", package, root)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    version = (root / "usr/bin/python3").resolve().name.removeprefix("python")
    _install_wheels(root / "site", version, "manylinux_2_28_aarch64", "manylinux2014_aarch64")


def _install_windows(root):
    create = "micromamba", "create", "--quiet", "--yes", "--platform", "win-64", "-c", "conda-forge"
    _call(*create, "--prefix", root / "python", "python=3.11")
    _install_wheels(root / "python/Lib/site-packages", "3.11", "win_amd64", more=["pip"])
    _wine(root).run("winecfg", "-v", "win10", cwd=root)


def _wine(root):
    env = {
        "WINEPREFIX": str(root / "wine"),
        "WINEDEBUG": "-all",
        # No .NET and no browser, and the C library that comes with Python.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "WINEPATH": str(root / "python/Library/bin"),
        "PLIANT_CACHE_DIR": "",
    }
    return Machine(("wine",), root / "python/python.exe", env)


def _install_wheels(site, version, *platforms, more=()):
    foreign = [f"--python-version={version}", *(f"--platform={name}" for name in platforms)]
    _call(
        *_PIP,
        "install",
        "--only-binary=:all:",
        f"--target={site}",
        *foreign,
        *_dependencies(),
        *more,
    )


def _dependencies():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def _call(*command):
    subprocess.run([*map(str, command)], check=True)
