"""What starts under a cgroup's memory limit stays within it."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from machine import is_sanitized
from serving import Server

MIB = 2**20
LIMIT = 900 * MIB
PROMPT_TOKENS = 2048
# Qwen3-30B-A3B's rows and routes, with hardly any weights.
CONFIG = {
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "vocab_size": 4096,
    "hidden_size": 2048,
    "num_hidden_layers": 2,
    "max_position_embeddings": 8192,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "num_experts": 64,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 16,
}
LAYOUT = ("--load-format", "dummy", "--data-parallel-size", 4, "--ffn-ranks", 8, "--threads", 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def under(limit_file):
    """A launcher that shows the limit at the top of a private cgroup tree. Nothing enforces it."""
    script = f'mount -t tmpfs tmpfs /sys/fs/cgroup && echo {LIMIT} > /sys/fs/cgroup/{limit_file} && exec "$@"'
    launcher = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh")
    has_version_2 = "0::" in Path("/proc/self/cgroup").read_text()
    if not has_version_2 or subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("a cgroup cannot be imitated here")
    return launcher


@pytest.mark.parametrize("limit_file", ["memory.max", "memory.high"])
def test_a_given_step_whose_links_do_not_fit_is_refused(refusal, folder, limit_file):
    error = refusal(folder, *LAYOUT, "--max-num-batched-tokens", 4096, launcher=under(limit_file))
    assert "not enough memory" in error
    assert "lower --max-num-batched-tokens" in error


def test_the_default_step_shrinks_until_any_prompt_fits(build_dir, folder):
    if is_sanitized(build_dir):
        pytest.skip("a sanitizer's memory is not counted")
    varied = np.random.default_rng(0).integers(CONFIG["vocab_size"], size=(4, PROMPT_TOKENS)).tolist()
    # All tokens of such a prompt go to the same experts.
    repetitive = [[token] * PROMPT_TOKENS for token in range(4)]
    with Server(build_dir, folder, *LAYOUT, launcher=under("memory.max")) as server:
        with ThreadPoolExecutor(4) as pool:
            bodies = [{"prompt": prompt, "max_tokens": 1} for prompt in varied + repetitive]
            list(pool.map(lambda body: server.post("/v1/completions", body), bodies))
        assert sum(psutil.Process(pid).memory_full_info().pss for pid in server.live_pids()) < LIMIT
        assert "memory is short, so a step has" in server.log
