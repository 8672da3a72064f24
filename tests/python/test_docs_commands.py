"""Runs the manual's code blocks, page by page and in order, as a reader would.

A page gets a network with no way out, so the usual ports are free and nothing can be downloaded, and a folder
in which tiny models have the names of real ones.
"""

import contextlib
import json
import os
import re
import shutil
import sys

import pytest
import tiny_deepseek
import tool_models
from hosts import Network
from launching import Script
from manual import PAGES, ROOT, blocks_of, commands_in, for_each, read, turns_in
from serving import wait_until

# A block in which one of these is found is not run. test_docs_flags.py still checks its flags.
OUT_OF_REACH = [
    r"\bsudo ",
    r"(?<![\w/])(tools/|bench/\w+\.py)",  # they build, or measure for minutes
    r"--device cuda|recipes/\w+_gpus?/",  # test_cuda_cluster.py runs such commands
]
# What a command is, by the first of these that it matches. One that matches none fails its page.
KINDS = {
    r"\./test( |$)": "not run",  # it is what runs this file
    r"export |\w+\(\) \{": "definition",  # holds for the rest of the page
    r"(\./run|cleave) serve .*(--role|--additional-config)": "role",  # waits for others
    r"recipes/\S+ (attention|ffn)$": "role",
    r"\./run$|(\./run|cleave) serve|(\w+=\S+ )*recipes/|sbatch ": "server",  # runs until the next one starts
    r"(until )?curl |cleave bench serve": "client",  # of the page's last server, or else of a default one
    r"(\./run|cleave) ": "job",
}
# Applied to every block.
REWRITES = {
    r"\b10\.0\.0\.\d+\b|\bnode\d\b": "127.0.0.1",
    r"\beth0\b": "lo",
    r" \[FLAG\.\.\.\]": "",
    r"(cleave bench serve [^#\n]*)": r"\1 --num-prompts 3 --request-rate inf ",
}
# The names under which the tiny chat model stands in. A folder wins over a name on the hub.
CHAT_MODELS = [
    "MODEL",
    "Qwen/Qwen3-30B-A3B",
    "unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "bench/qwen3_30b_slice",
    "models/granite",
]
STAND_INS = {
    "run": '(($#)) || set -- serve\nexec cleave "$@"',
    "sbatch": 'SLURM_NTASKS=${1#--nodes=} SLURMD_NODENAME=127.0.0.1 exec "${@:2}"',
    "srun": "while [[ $1 == --* ]]; do shift; done\n"
    'for ((id = 0; id < SLURM_NTASKS; id++)); do SLURM_PROCID=$id "$@" & done\nwait -n',
}
RUNNABLE = {"sh", "console", "python"}
DATA = {"ini", "json", "promql", "text", "yaml"}
V4_FLASH_BEYOND_ITS_SLICE = {
    "num_nextn_predict_layers": 1,
    "vocab_size": 129280,
    "num_hidden_layers": 43,
    "compress_ratios": [0, 0, *[4, 128] * 20, 4],
    "num_hash_layers": 3,
    "n_routed_experts": 256,
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The reader's home and working folder."""
    home = tmp_path_factory.mktemp("home")
    quick_start = home / "hub/models--ibm-granite--granite-3.1-1b-a400m-instruct"
    commit = "0" * 40
    write(quick_start / "refs/main", commit)
    model = tool_models.build("plain", quick_start / "snapshots" / commit)
    write(model / "generation_config.json", json.dumps({"max_new_tokens": 200}))
    for name in CHAT_MODELS:
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).symlink_to(model)
    tiny_deepseek.build("deepseek_v4_compressed_tensors", home / "models/DeepSeek-V4-Flash-W8A8")
    v4_flash = json.loads(read("bench/v4_flash_slice/config.json")) | V4_FLASH_BEYOND_ITS_SLICE
    write(home / "deepseek-ai/DeepSeek-V4-Flash/config.json", json.dumps(v4_flash))

    for name, script in STAND_INS.items():
        write(home / name, f"#!/usr/bin/env bash\n{script}\n")
        (home / name).chmod(0o700)
    (home / "recipes").symlink_to(ROOT / "recipes")
    write(home / "trace.jsonl", dict(blocks_of("docs/load-testing.md"))["json"] * 3)
    write(home / ".curlrc", "fail\n")
    return home


def examples_of(page):
    return [
        (language, text)
        for language, text in blocks_of(page)
        if language in RUNNABLE and not any(re.search(pattern, text) for pattern in OUT_OF_REACH)
    ]


def kind_of(command):
    kinds = [kind for pattern, kind in KINDS.items() if re.match(pattern, command)]
    assert kinds, f"nothing covers `{command}`; add it to KINDS or OUT_OF_REACH"
    return kinds[0]


class Reader(contextlib.ExitStack):
    """Types one page's commands, each in a terminal of its own."""

    def __init__(self, build_dir, home, machine):
        super().__init__()
        self._build_dir = build_dir
        self._launcher = (*machine, "env", f"--chdir={home}")
        self._variables = {
            "PATH": f"{build_dir}:{home}:{os.environ['PATH']}",
            "HOME": home,
            "CURL_HOME": home,
            "HF_HUB_CACHE": home / "hub",
            "HF_HUB_OFFLINE": 1,
            "no_proxy": "*",
            "OMPI_MCA_orte_tmpdir_base": home,
            "OMPI_ALLOW_RUN_AS_ROOT": 1,
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        }
        self._definitions = ["set -euo pipefail"]
        self._cluster = []
        self._is_serving = False

    def follow(self, language, text):
        for pattern, replacement in REWRITES.items():
            text = re.sub(pattern, replacement, text)
        if language == "python":
            self._need_server()
            assert self._finish(sys.executable, "-c", text)
        elif language == "console":
            for command, shown in turns_in(text):
                assert self._type(command) == shown
        else:
            for command in commands_in(text):
                self._type(command)
            self._await_cluster()

    def _type(self, command):
        kind = kind_of(command)
        if kind == "definition":
            self._definitions.append(command)
        elif kind in {"role", "server"}:
            if self._is_serving:
                self._stop_cluster()
            self._cluster.append(self._start(*self._shell(command)))
            if kind == "server":
                self._await_cluster()
        elif kind != "not run":
            if kind == "client":
                self._need_server()
            return self._finish(*self._shell(command))
        return ""

    def _shell(self, command):
        return "bash", "-c", "\n".join([*self._definitions, command])

    def _start(self, *argv):
        return self.enter_context(Script(self._build_dir, *self._launcher, *argv, **self._variables))

    def _finish(self, *argv):
        script = self._start(*argv)
        assert script.wait() == 0, f"{argv[-1]}\n{script.output}{script.log}"
        return script.output

    def _need_server(self):
        if not self._cluster:
            self._type("cleave serve")
        self._await_cluster()

    def _await_cluster(self):
        def is_serving():
            for script in self._cluster:
                assert script.process.poll() is None, script.output + script.log
            return any("Serving " in script.output for script in self._cluster)

        if self._cluster:
            self._is_serving = wait_until(is_serving, "the page's server")

    def _stop_cluster(self):
        for script in self._cluster:
            script.__exit__()
        wait_until(lambda: not any(script.live_pids() for script in self._cluster), "the server to end")
        self._cluster, self._is_serving = [], False


@for_each([page for page in PAGES if examples_of(page)])
def test_the_examples_run(build_dir, home, page):
    if "recipes/mpi/" in str(examples_of(page)) and not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    with Network(1) as network, Reader(build_dir, home, network.machines[0]) as reader:
        for language, text in examples_of(page):
            reader.follow(language, text)


def test_no_block_escapes():
    """Even where there are no network namespaces, and so nothing runs."""
    for page in PAGES:
        for language, text in blocks_of(page):
            assert language in RUNNABLE | DATA, f"{page.name} has a block of '{language}'"
            assert language != "json" or json.loads(text)
        for language, text in examples_of(page):
            assert language != "sh" or [kind_of(command) for command in commands_in(text)]
