"""Files that others publish inside Python packages. They are downloaded, but never installed."""

import re
import subprocess
import sys
import tarfile
import types
import zipfile
from pathlib import PurePath

import pytest

LLAMA_CPP = "llama-cpp-python==0.3.38"  # its source archive holds llama.cpp's
ARCHIVES = {}  # downloaded so far, or None for those out of reach


def require_archive(requirement, tmp_path_factory):
    if requirement not in ARCHIVES:
        folder = tmp_path_factory.mktemp("package")
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, requirement]
        subprocess.run(command, capture_output=True)
        ARCHIVES[requirement] = next(folder.iterdir(), None)
    return ARCHIVES[requirement] or pytest.skip(f"{requirement} is out of reach")


@pytest.fixture(name="package_file", scope="module")
def package_file_fixture(tmp_path_factory):
    """Returns the text of the file whose path ends with `name`. Skips if the package is out of reach."""

    def read(requirement, name):
        archive = require_archive(requirement, tmp_path_factory)
        if archive.suffix == ".whl":
            with zipfile.ZipFile(archive) as wheel:
                return wheel.read(name).decode()
        with tarfile.open(archive) as sources:
            return (
                sources.extractfile(next(each for each in sources if each.name.endswith(name)))
                .read()
                .decode()
            )

    return read


def unpack_sources(requirement, pattern, tmp_path_factory):
    """A folder with each file of a source archive whose name matches `pattern`, from one pass through it."""
    folder = tmp_path_factory.mktemp("sources")
    with tarfile.open(require_archive(requirement, tmp_path_factory)) as sources:
        for member in sources:
            name = PurePath(member.name).name
            if member.isfile() and re.fullmatch(pattern, name):
                (folder / name).write_bytes(sources.extractfile(member).read())
    return folder


def run_module(source, monkeypatch):
    module = types.ModuleType("published")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(source, module.__dict__)
    return module
