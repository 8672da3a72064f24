"""Files that others publish inside Python packages. They are downloaded, but never installed."""

import subprocess
import sys
import tarfile
import types
import zipfile

import pytest


@pytest.fixture(name="package_file", scope="module")
def package_file_fixture(tmp_path_factory):
    """Returns the text of the file whose path ends with `name`. Skips if the package is out of reach."""
    archives = {}

    def read(requirement, name):
        if requirement not in archives:
            folder = tmp_path_factory.mktemp("package")
            command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, requirement]
            subprocess.run(command, capture_output=True)
            archives[requirement] = next(folder.iterdir(), None)
        if archives[requirement] is None:
            pytest.skip(f"{requirement} is out of reach")
        if archives[requirement].suffix == ".whl":
            with zipfile.ZipFile(archives[requirement]) as wheel:
                return wheel.read(name).decode()
        with tarfile.open(archives[requirement]) as sources:
            return (
                sources.extractfile(next(each for each in sources if each.name.endswith(name)))
                .read()
                .decode()
            )

    return read


def run_module(source, monkeypatch):
    module = types.ModuleType("published")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(source, module.__dict__)
    return module
