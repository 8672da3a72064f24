"""The benchmarks run, and report what they say they do. No test holds a speed."""

import json
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
import tiny_deepseek
import tiny_models

BENCH = Path(__file__).parents[2] / "bench"


def output_of(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True, timeout=600
    ).stdout


def test_version(build_dir):
    assert output_of(build_dir / "cleave", "--version").startswith("cleave 0.")


def test_bench_model(build_dir, tmp_path):
    flags = ["--json", "--prefill", "9,70", "--decode", 3, "--decode-steps", 4, "--repeats", 2]
    report = json.loads(
        output_of(build_dir / "cleave", "bench", "model", tiny_models.build("mixtral", tmp_path), *flags)
    )
    assert [(case["name"], len(case["samples"])) for case in report["cases"]] == [
        ("prefill 9", 2),
        ("prefill 70", 2),
        ("decode 3", 2),
    ]
    assert all(case["tokens_per_second"] > 0 for case in report["cases"])
    assert report["peak_memory_bytes"] > report["weight_bytes"] + report["kv_cache_bytes"] > 0


def test_bench_model_projects_the_speed_up_on_more_threads(build_dir, tmp_path):
    command = [build_dir / "cleave", "bench", "model", tiny_deepseek.build("deepseek_v4_awkward", tmp_path)]
    command += ["--prefill", 200, "--decode", "1,3", "--decode-steps", 4, "--repeats", 1, "--project-threads"]
    for threads in (1, 64):
        report = json.loads(output_of(*command, threads, "--json"))
        assert (report["projected_threads"], report["ffn_ranks"]) == (threads, 0)
        for case in report["cases"]:
            parts = [*case["worst_jobs"], *case["serial_stretches"]]
            assert len(parts) >= 9
            assert 0 < sum(part["share_of_time"] for part in parts) <= 1
            assert all(job["largest_task_share"] >= 1 / job["tasks"] for job in case["worst_jobs"])
            if threads == 1:
                assert case["projected_speedup"] == pytest.approx(1)
            else:
                assert 1 < case["projected_speedup"] < threads
    assert output_of(*command, 16).count("projected speed-up on 16 threads") == 3
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        output_of(*command, 16, "--ffn-ranks", 1)
    assert "error: --project-threads runs the whole model in one rank" in refusal.value.stderr


def test_bench_exchange(build_dir):
    cases = json.loads(output_of(build_dir / "cleave", "bench", "exchange", "--json", "--rounds", 3))["cases"]
    shapes = {(case["tokens"], case["hidden"], case["experts"], case["top_k"]) for case in cases}
    assert shapes >= {(1025, 256, 256, 2), (49, 256, 8, 3), (8, 4096, 256, 6), (1024, 4096, 256, 6)}
    for case in cases:
        assert min(case["round_trip_us"], case["copy_us"]) > 0
        assert list(map(len, case["samples_us_by_rank"])) == [3] * len(case["tokens_by_rank"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        ("exchange.py", ["--rounds", 1], "Slowest of 48"),
        ("api.py", ["--streams", 20], "| after crowd 1 |"),
        ("asynchrony.py", [], "Idle:"),
        ("deepseek_v4.py", [], "| decode 1 |"),
        ("deepseek_v4.py", ["--scratch", 64], "KiB a token"),
        ("failover.py", [], "| tls |"),
        ("speculation.py", [], "| Drafting with DSpark |"),
        ("transports.py", ["--starts", 1], "| decode 8 |"),
    ],
)
def test_a_script_prints_its_figures(build_dir, tmp_path, script, flags, expected):
    if script != "exchange.py":
        model = tiny_deepseek.build("deepseek_v4", tmp_path, overrides={"max_position_embeddings": 8192})
        flags = [*flags, "--model", model]
    assert expected in output_of(sys.executable, BENCH / script, "--build", build_dir, "--runs", 1, *flags)


@pytest.fixture
def qwen3(tmp_path):
    return tiny_models.build("qwen3_moe", tmp_path, overrides={"max_position_embeddings": 4096})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        ("disk_cache.py", ["--tokens", 500], "448 tokens were restored"),
        ("loading.py", [], "| From the page cache |"),
        ("scaling.py", ["--context", 64], "| A decode step, 8 to 80 sequences |"),
        ("splitting.py", [], "| decode 32 |"),
        ("streams.py", ["--tokens", 4000], "| The same, p99 |"),
    ],
)
def test_a_script_prints_its_ratios(build_dir, qwen3, script, flags, expected):
    command = [sys.executable, BENCH / script, "--build", build_dir, "--runs", 1, "--model", qwen3]
    assert expected in output_of(*command, *flags)


# Prints llama-batched-bench's table, with rates that tell its rows and columns apart.
PEER = """#!/bin/sh
[ "$1 $(head -c 4 "$2")" = "-m GGUF" ] || exit 1
echo '|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |'
case "$*" in
  *"-ntg 1 "*) printf '| %s | 1 | 1 | 9 | 9 | %s | 9 | 9 | 9 | 9 |\\n' 512 9 512 101 2048 102 ;;
  *) printf '| 8 | 16 | %s | 9 | 9 | 9 | 9 | %s | 9 | 9 |\\n' 1 9 1 103 8 104 32 105 >&2 ;;
esac
"""


@pytest.fixture
def compare(build_dir, tmp_path):
    """The command that compares once with a stand-in for ik_llama.cpp, and writes to tmp_path / "build"."""
    build, peer = tmp_path / "build", tmp_path / "peer"
    build.mkdir()
    for program, text in {
        peer: PEER,
        build / "limits_bench": """#!/bin/sh
echo '{"threads": 2, "read_bytes_per_second": 3e10, "operations_per_second": {"int8": 4e11}}'""",
    }.items():
        program.write_text(text)
        program.chmod(0o755)
    (build / "cleave").symlink_to(build_dir / "cleave")
    return [sys.executable, BENCH / "compare.py", "--build", build, "--runs", 1, "--ik-llama", peer]


@pytest.mark.slow
def test_the_comparison_reads_a_peer_and_draws_a_chart(compare, qwen3, tmp_path):
    tables = output_of(*compare, "--model", qwen3)
    assert tables.count("| ik_llama.cpp | 101 | 102 | 103 | 104 | 105 |") == 2
    words = {element.text for element in ET.parse(tmp_path / "build" / "comparison.svg").iter()}
    assert words >= {"Cleave", "ik_llama.cpp", "8-bit", "MXFP4", "Decode 32", "105"}


@pytest.mark.slow
def test_the_comparison_writes_a_hybrid_for_the_peer(compare, tmp_path):
    config = json.loads((BENCH / "qwen3_5_35b_slice" / "config.json").read_text())
    tiny_models.write_json(tmp_path / "config.json", config | {"hidden_size": 64, "num_experts": 8})
    assert "| The limit |" in output_of(*compare, "--model", tmp_path, "--quantization", "int8")
    (gguf,) = (tmp_path / "build" / "gguf").glob("qwen35moe-*.gguf")
    assert gguf.read_bytes().count(b".ssm_conv1d.weight") == 3


def test_the_comparison_takes_a_real_model_and_its_gguf(compare, tmp_path):
    model = tiny_models.build("mixtral", tmp_path, overrides={"max_position_embeddings": 1024})
    gguf = tmp_path / "model.gguf"
    gguf.write_text("GGUF")
    command = [*compare, "--model", model, "--gguf", gguf, "--prefill", 512, "--decode", 1, 8]
    tables = output_of(*command)
    assert tables.count("| ik_llama.cpp | 101 | 103 | 104 |") == 1
    assert "limit" not in tables
    assert not (tmp_path / "build" / "gguf").exists()

    # Cleave reads the real weights.
    for weights in model.glob("*.safetensors"):
        weights.unlink()
    with pytest.raises(subprocess.CalledProcessError):
        output_of(*command)
