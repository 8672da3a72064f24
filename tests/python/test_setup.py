"""./run, ./test and tools/lint on a tiny project. CMake and the compiler are real; the installers are not."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from marks import slow

ROOT = Path(__file__).parents[2]
DEBIAN_12 = 'ID=debian\nVERSION_ID="12"\n'
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(tiny LANGUAGES CXX)
option(CLEAVE_CUDA "" OFF)
include(cmake/Compiler.cmake)
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_executable(cleave ${sources})
if(CLEAVE_TESTS)
  if(EXISTS ${PROJECT_SOURCE_DIR}/no-test-packages)
    message(FATAL_ERROR "no GoogleTest")
  endif()
  enable_testing()
  add_executable(unit unit.cpp)
  add_test(NAME unit COMMAND unit)
  add_test(NAME Unit.SLOW_Case COMMAND unit)
endif()
"""
PROGRAM = """
#include <stdio.h>
#include <unistd.h>
int main(int argc, char** argv) {
  char folder[4096];
  puts(getcwd(folder, sizeof folder));
  for (int i = 1; i < argc; ++i) puts(argv[i]);
  for (int c; (c = getchar()) != EOF;) putchar(c);
  return argc > 3 ? 7 : 0;
}
"""
STAND_INS = {
    "nvidia-smi": '[[ -n $GPUS ]] && echo "GPU 0: a card"',
    "nvcc": 'echo "Cuda compilation tools, release ${NVCC:-12.10}, V0"',
    "id": 'echo "${USER_ID:-0}"',
    "sudo": 'echo sudo >>"$CALLS"; exec "$@"',
    "dpkg-query": 'shift 3; for p; do [[ " $MISSING " == *" $p "* ]] || echo "installed $p"; done',
    # It knows no package before the first update, as on a new machine.
    "apt-get": 'cat >/dev/null; echo "apt-get $*" | tee -a "$CALLS"; grep -q " update$" "$CALLS"',
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_script(path, body):
    write(path, f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


class Checkout:
    def __init__(self, folder):
        self.outside = folder
        self.root = folder / "chéck out"
        self.os_release = folder / "os-release"
        self.os_release.write_text(DEBIAN_12)
        shutil.copytree(ROOT / "tools", self.root / "tools", ignore=shutil.ignore_patterns("oracle*"))
        shutil.copytree(ROOT / "cmake", self.root / "cmake")
        for name in ("run", "test", "CMakePresets.json"):
            shutil.copy(ROOT / name, self.root)
        setup = self.root / "tools/setup.sh"
        setup.write_text(setup.read_text().replace("/etc/os-release", str(self.os_release)))
        write(self.root / "CMakeLists.txt", PROJECT)
        write(self.root / "src/main.cpp", PROGRAM)
        write(self.root / "unit.cpp", "int main() {}")
        write_script(self.root / "build/venv/bin/python", 'echo "python $* in $CLEAVE_BUILD_DIR" >>"$CALLS"')
        for name, body in STAND_INS.items():
            write_script(folder / "bin" / name, body)

    def call(self, script, *arguments, status=0, **variables):
        """Leaves the stand-ins' calls in `calls`."""
        log = self.outside / "calls"
        log.write_text("")
        path = f"{self.outside / 'bin'}:{os.environ['PATH']}"
        result = subprocess.run(
            [self.root / script, *arguments],
            cwd=self.outside,
            env={"PATH": path, "CALLS": log, **variables},
            input="input\n",
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        self.calls = log.read_text().splitlines()
        return result


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_run_installs_builds_and_becomes_the_program(checkout):
    first = checkout.call("run", MISSING="libfmt-dev cmake libgtest-dev", USER_ID="1000")
    assert first.stdout == f"{checkout.outside}\nserve\ninput\n"
    assert [call.split()[-1] for call in checkout.calls[1:]] == ["sudo", "update", "sudo", "libfmt-dev"]
    assert checkout.calls[-1].endswith(" install --no-install-recommends cmake libfmt-dev")
    assert not (checkout.root / "build/unit").exists()

    again = checkout.call("run", "a b", "", "*", status=7)
    assert again.stdout == f"{checkout.outside}\na b\n\n*\ninput\n"
    assert again.stderr == ""
    assert checkout.calls == []

    write(checkout.root / "src/broken.cpp", "nonsense")
    assert checkout.call("run", status=1).stdout == ""


def test_run_builds_cuda_where_there_is_a_gpu(checkout):
    def choice(**variables):
        checkout.call("run", **variables)
        return re.search("CLEAVE_CUDA:BOOL=(.*)", (checkout.root / "build/CMakeCache.txt").read_text())[1]

    assert choice() == "OFF"
    assert choice(GPUS="1") == "ON"
    assert checkout.call("run", GPUS="1").stderr == ""
    assert choice(GPUS="1", CLEAVE_CUDA="OFF") == "OFF"
    assert choice(CLEAVE_CUDA="ON") == "ON"
    assert "no nvcc of 12.8" in checkout.call("run", GPUS="1", NVCC="11.8").stderr
    assert choice(GPUS="1", NVCC="11.8") == "OFF"
    assert "ON or OFF" in checkout.call("run", status=1, CLEAVE_CUDA="yes").stderr


def test_another_system_gets_a_list_and_a_build(checkout):
    checkout.os_release.write_text('ID=fedora\nVERSION_ID="12"\n')
    assert "libutf8proc-dev" in checkout.call("run", MISSING="cmake").stderr
    assert checkout.calls == []
    assert checkout.call("run").stderr == ""


def test_a_failed_installation_names_the_command(checkout):
    write_script(checkout.outside / "bin/apt-get", "exit 100")
    assert "apt-get install cmake\n" in checkout.call("run", status=1, MISSING="cmake").stderr


def test_run_and_test_share_their_objects(checkout):
    checkout.call("run")
    first = checkout.call("test", MISSING="qemu-user")
    assert "unit.cpp" in first.stderr
    assert "main.cpp" not in first.stderr
    assert "100% tests passed, 0 tests failed out of 1\n" in first.stdout
    assert "sudo" not in checkout.calls
    assert any(call.endswith("recommends qemu-user") for call in checkout.calls)
    assert any("pip install" in call for call in checkout.calls)
    assert checkout.calls[-1] == f"python -m pytest -m not slow in {checkout.root}/build"

    assert checkout.call("run").stderr == ""
    everything = checkout.call("test", "--all")
    assert "Building" not in everything.stderr
    assert "0 tests failed out of 2\n" in everything.stdout
    assert checkout.calls[-1] == f"python -m pytest in {checkout.root}/build"
    assert not any("pip install" in call for call in checkout.calls)

    write(checkout.root / "unit.cpp", "int main() { return 1; }")
    assert "0% tests passed" in checkout.call("test", status=8).stdout


def test_a_warning_stops_test_but_never_run(checkout):
    write(checkout.root / "src/careless.cpp", "void careless() { int idle; }")
    assert "warning: unused variable" in checkout.call("run").stderr
    assert "error: unused variable" in checkout.call("test", status=1).stderr
    assert "main.cpp" not in checkout.call("run").stderr


def test_run_needs_no_test_packages_even_after_test(checkout):
    checkout.call("run")
    (checkout.root / "no-test-packages").touch()
    assert "no GoogleTest" in checkout.call("test", status=1).stderr
    assert "Building" not in checkout.call("run").stderr


@pytest.mark.slow
def test_a_copied_checkout_builds_its_own_sources(checkout):
    checkout.call("run")
    checkout.root = shutil.copytree(checkout.root, checkout.outside / "copy")
    write(checkout.root / "src/main.cpp", "int main() { return 5; }")
    assert checkout.call("run", status=5).stdout == ""


@pytest.mark.parametrize(("preset", "sanitizers"), [("asan", "address,undefined"), slow("tsan", "thread")])
def test_a_sanitizer_has_a_folder_of_its_own(checkout, preset, sanitizers):
    write_script(checkout.outside / "bin/ctest", "")
    checkout.call("test", "--preset", preset, "--all")
    folder = checkout.root / f"build-{preset}"
    assert checkout.calls[-1] == f"python -m pytest in {folder}"
    flags = set((folder / "compile_commands.json").read_text().split())
    assert {f"-fsanitize={sanitizers}", "-O1", "-g1", "-Werror"} <= flags


@pytest.mark.parametrize(
    "command",
    [["test", "--preset", "fast"], ["test", "--all", "--preset"], ["test", "-x"], ["tools/lint", "--all"]],
)
def test_bad_arguments(checkout, command):
    assert "usage:" in checkout.call(*command, status=2).stderr


def test_lint_finds_an_include_that_the_unity_build_hides(checkout):
    unity = PROJECT.replace("option(", 'option(CMAKE_UNITY_BUILD "" ON)\noption(')
    write(checkout.root / "CMakeLists.txt", unity)
    for linter in ("clang-format-19", "run-clang-tidy-19", "shellcheck"):
        write_script(checkout.outside / "bin" / linter, "")
    write(checkout.root / "src/a.cpp", "#include <stddef.h>\nsize_t a;")
    write(checkout.root / "src/b.cpp", "size_t b;")
    failure = checkout.call("tools/lint", status=1)
    assert "src/b.cpp:1:1: error" in failure.stdout
    assert "failed: file-by-file." in failure.stderr
    write(checkout.root / "src/b.cpp", "#include <stddef.h>\nsize_t b;")
    checkout.call("tools/lint")
