"""The folder that checks a card, packed from the stand-in's programs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_cases import CARD_CASES
from serving import is_alive, wait_until

CARD = Path(__file__).parents[1] / "card"


@pytest.fixture(scope="module")
def programs(build_dir, stand_in_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "cleave").symlink_to(stand_in_dir / "cleave")
    (folder / "gpu_test").symlink_to(build_dir / "cuda_test")
    (folder / "gpu_bench").symlink_to(build_dir / "stand_in_bench")
    return folder


@pytest.fixture(scope="module")
def bundle(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([CARD / "pack", programs, folder], check=True)
    return folder


@pytest.fixture
def run(programs):
    """Packing takes seconds, so the default is the source tree's script with the build's programs."""

    def run_script(*words, script=CARD / "run.py", is_packed=False, **variables):
        command = [sys.executable, script, *(() if is_packed else ("--programs", programs)), *words]
        env = os.environ | {"CUDA_VISIBLE_DEVICES": "0"} | variables
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run_script


def summary_of(done):
    return done.stdout.partition("\nSummary\n")[2].splitlines()


@pytest.mark.slow
def test_it_needs_few_packages(bundle, run, tmp_path):
    for package in ("openai", "psutil", "huggingface_hub", "tokenizers"):
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    only = "RmsNormMatches|llama-both-float32|small-window-default|failover"
    words = ("suites", "models", "failover", "--only", only)
    done = run(*words, script=bundle / "run", is_packed=True, PYTHONPATH=str(tmp_path))
    assert summary_of(done) == ["suites: 1 passed", "models: 2 passed", "failover: 2 passed"], done
    assert "llama-both-float32  errors: median" in done.stdout
    assert done.returncode == 0


@pytest.mark.slow
def test_packing_again_compresses_nothing(programs, bundle):
    def change_times():
        return {file: file.stat().st_ctime_ns for file in bundle.glob("packed/*")}

    before = change_times()
    subprocess.run([CARD / "pack", programs, bundle], check=True)
    assert change_times() == before != {}


def test_a_wrong_model_fails_alone(run, tmp_path):
    for folder in ("card", "python"):
        shutil.copytree(CARD.parent / folder, tmp_path / "tests" / folder)
    path = tmp_path / "tests/python/data/oracle/olmoe.json"
    record = json.loads(path.read_text())
    record["cases"][-1]["prompt_logprobs"][1] += 2e-4
    path.write_text(json.dumps(record))
    done = run(
        "models",
        "suites",
        "--only",
        "olmoe-both-float32|RmsNormMatches",
        script=tmp_path / "tests/card/run.py",
    )
    counts, other, failure = summary_of(done)
    assert (done.returncode, counts, other) == (1, "models: 1 failed", "suites: 1 passed")
    assert failure.endswith("models/olmoe-both-float32")
    assert "Not equal to tolerance" in done.stdout


@pytest.mark.slow
def test_a_check_ends_at_its_limit_with_all_its_processes(run, tmp_path):
    (tmp_path / "lscpu").write_text(f"#!/bin/sh\nsleep 1000 &\necho $! >{tmp_path}/pid\nwait\n")
    (tmp_path / "lscpu").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    done = run("machine", "--only", "lscpu", "--limit", "2", PATH=path)
    assert (done.returncode, summary_of(done)[0]) == (1, "machine: 1 timed out")
    wait_until(lambda: not is_alive(int((tmp_path / "pid").read_text())), "its child to end")
    done = run("machine", "machine", "--only", "lscpu", "--deadline", "2", PATH=path)
    assert (done.returncode, summary_of(done)[0]) == (1, "machine: 1 timed out, 1 not run")


def test_nothing_passes_without_a_gpu_or_a_check(run):
    for done, words in [
        (run("suites", CUDA_VISIBLE_DEVICES=""), "no NVIDIA GPU"),
        (run("suites", "--only", "no such test"), "matches no check"),
    ]:
        assert done.returncode == 1
        assert words in done.stderr


def test_every_test_for_the_sanitizer_exists(run):
    named = set(re.findall(r'"([A-Z]\w+\.\w+)"', (CARD / "checks.py").read_text()))
    assert set(re.findall(r"memcheck/([\w.]+)", run("sanitizer", "--list").stdout)) == named != set()


def test_most_models_use_tensor_cores():
    assert sum(case.mode == "default" for case in CARD_CASES) > len(CARD_CASES) / 2


def test_the_benchmark_times_what_its_filter_names(build_dir):
    def operations(*words):
        report = subprocess.check_output([build_dir / "stand_in_bench", "--tiny", *words], text=True)
        assert re.match(r"copy .*\npeak .*\nPCIe .*\nlaunch ", report)
        return re.findall(r"^(\S+)(?: +[\d.]+){4}% of (?:copy|peak)", report, re.MULTILINE)

    assert {name.split("/")[0] for name in operations()} == {"linear", "hc", "attention", "experts"}
    assert operations("wo_a/8|ratio_4/prefill") == ["linear/wo_a/8", "attention/ratio_4/prefill_4_at_128"]
