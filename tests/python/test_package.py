"""The Debian package and `cmake --install`, made from the build folder and used outside the checkout."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import pytest
import tiny_models
from launching import Api, Script, assert_all_end, free_ports, wait_until_serving
from serving import DEADLINE_S

ROOT = Path(__file__).parents[2]
UNITS = ("cleave", "cleave-attention", "cleave-ffn")
SETTINGS = "etc/cleave/cleave.env"


def run(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, timeout=DEADLINE_S, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"there is no {program}")


@pytest.fixture(scope="module")
def package(build_dir, tmp_path_factory):
    need("dpkg-shlibdeps", "file")
    folder = tmp_path_factory.mktemp("package")
    run("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", folder, umask=0o077)
    (deb,) = folder.glob("*.deb")
    return deb


@pytest.fixture(scope="module")
def root(package):
    folder = package.with_name("root")
    run("dpkg-deb", "--raw-extract", package, folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


def field(package, name):
    return run("dpkg-deb", "--field", package, name, text=True).strip()


def assignments(path):
    return dict(re.findall(r"^(\w+)=(.*)", path.read_text(), re.MULTILINE))


def unit_file(root, name):
    return root / f"usr/lib/systemd/system/{name}.service"


def start_unit(root, name, **changes):
    """Runs ExecStart as systemd would, with these changes to the settings file."""
    unit = assignments(unit_file(root, name))
    settings = assignments(root / unit["EnvironmentFile"].lstrip("/"))
    assert changes.keys() <= settings.keys()
    settings |= {key: str(value) for key, value in changes.items()}
    program, *words = unit["ExecStart"].split()
    arguments = [part for word in words for part in (settings[word[1:]] if word[0] == "$" else word).split()]
    return Script(root, root / "usr/bin" / program, *arguments, **settings)


def test_the_version_is_the_programs(root, package):
    assert run(root / "usr/bin/cleave", "--version", text=True) == f"cleave {field(package, 'Version')}\n"


def test_dependencies_cover_what_is_linked_and_what_is_loaded_later(package):
    names = {entry.split()[0] for entry in field(package, "Depends").split(",")}
    for start in ("libc6", "libcurl4", "libhwloc", "libprometheus-cpp-core", "libucx0", "ca-certificates"):
        assert any(name.startswith(start) for name in names), start
    assert not any(name.endswith("-dev") for name in names)


def test_only_the_settings_are_secret_and_all_is_roots(package, root):
    with tarfile.open(fileobj=io.BytesIO(run("dpkg-deb", "--fsys-tarfile", package))) as archive:
        members = [member for member in archive if not member.issym()]
    assert {member.uid for member in members} == {0}
    unusual = {member.name: member.mode for member in members if member.mode not in {0o644, 0o755}}
    assert unusual == {f"./{SETTINGS}": 0o600}
    assert (root / "DEBIAN/conffiles").read_text() == f"/{SETTINGS}\n"
    assert not list(root.glob("**/*.wants")), "a unit is enabled"


def test_the_manual_and_the_recipes_are_whole(root):
    for source in (
        ROOT / "README.md",
        ROOT / "LICENSE",
        *ROOT.glob("docs/*.*"),
        *ROOT.glob("recipes/**/*.*"),
    ):
        copy = root / "usr/share/doc/cleave/manual" / source.relative_to(ROOT)
        assert copy.read_bytes() == source.read_bytes()
        assert copy.stat().st_mode & 0o100 == source.stat().st_mode & 0o100, source


def test_systemd_finds_no_fault_in_the_units(root, tmp_path):
    need("systemd-analyze")
    for name in UNITS:
        text = unit_file(root, name).read_text().replace("ExecStart=", f"ExecStart={root}/usr/bin/")
        (tmp_path / f"{name}.service").write_text(text)
    said = run("sh", "-c", "systemd-analyze verify --man=no ./*.service 2>&1", cwd=tmp_path, text=True)
    assert "cleave" not in said


@pytest.mark.parametrize("name", UNITS)
def test_the_units_back_off_while_runs_keep_failing_at_once(root, tmp_path, name):
    text = unit_file(root, name).read_text().replace("\\\n", " ")
    unit = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    (tmp_path / "sleep").write_text('#!/bin/sh\necho "$1"\n')
    (tmp_path / "sleep").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "RUNTIME_DIRECTORY": str(tmp_path)}

    def pause_before_a_run(result, seconds=0):
        """Runs the commands around ExecStart as systemd would, for a run that lasts `seconds`."""
        before, after = (
            shlex.split(unit[key].lstrip("-").replace("$$", "$")) for key in ("ExecStartPre", "ExecStopPost")
        )
        pause = int(run(*before, env=variables))
        os.utime(tmp_path / "started", (time.time() - seconds,) * 2)
        run(*after, env=variables | {"SERVICE_RESULT": result})
        return pause

    assert (unit["Restart"], unit["RuntimeDirectoryPreserve"]) == ("always", "restart")
    assert [pause_before_a_run("exit-code") for _ in range(8)] == [0, 5, 15, 35, 75, 155, 300, 300]
    pause_before_a_run("signal", seconds=3600)
    assert [pause_before_a_run(result) for result in ("exit-code", "success", "success")] == [0, 5, 0]


def test_the_units_serve_alone_and_as_a_cluster(root, model, tmp_path):
    port, afd_port = free_ports(2)
    api = Api(port)
    with start_unit(root, "cleave", MODEL=model, ALL_FLAGS=f"--port {port}") as alone:
        wait_until_serving(alone)
        expected = api.probe()
        alone.process.send_signal(signal.SIGTERM)
        assert_all_end(alone)

    settings = {
        "FLAGS": f"--afd-port {afd_port} --ffn-ranks 2 --transport ucx",
        "ATTENTION_FLAGS": f"{model} --port {port}",
        "FFN_FLAGS": f"--weight-cache-dir {tmp_path}",
        "CLEAVE_CLUSTER_TOKEN": "secret",
    }
    with (
        start_unit(root, "cleave-attention", **settings) as front,
        start_unit(root, "cleave-ffn", **settings) as experts,
    ):
        wait_until_serving(front, experts)
        assert api.count_ready_ranks() == {"attention": 1, "ffn": 2}
        assert api.probe() == expected
        front.process.send_signal(signal.SIGTERM)
        assert_all_end(front)
        experts.await_log("the front end has stopped")
        with start_unit(root, "cleave-attention", **settings) as successor:
            wait_until_serving(successor, experts)
            assert api.probe() == expected
            experts.process.send_signal(signal.SIGTERM)
            assert_all_end(experts)


def test_a_recipe_finds_the_program_under_any_prefix(build_dir, model, tmp_path):
    prefix = tmp_path / "my prefix"
    run("cmake", "--install", build_dir, "--prefix", prefix)
    port, afd_port = free_ports(2)
    variables = {"MODEL_PATH": model, "API_PORT": port, "AFD_PORT": afd_port, "LOG_DIR": tmp_path}
    with Script(
        prefix, prefix / "share/cleave/recipes/2a2f/launch.sh", CLEAVE="", SMOKE=1, **variables
    ) as recipe:
        assert recipe.wait() == 0, recipe.log
        assert '"text_completion"' in recipe.output


def test_an_install_does_not_write_into_the_manifest_that_sudo_left(build_dir, tmp_path):
    manifest = build_dir / "install_manifest.txt"
    manifest.unlink(missing_ok=True)
    manifest.write_text("root's")
    with manifest.open() as former:
        run("cmake", "--install", build_dir, "--prefix", tmp_path)
        assert former.read() == "root's"
    assert str(tmp_path / "bin/cleave") in manifest.read_text()
