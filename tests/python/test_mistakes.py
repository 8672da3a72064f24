"""A newcomer's slips at the command line and in the chat are answered with what was probably meant."""

import os
import subprocess
from pathlib import Path

import pytest
import tiny_models
import tool_models
from serving import DEADLINE_S, Server

GREEDY = ["--max-tokens", 8, "--temperature", 0]


@pytest.fixture
def cleave(build_dir):
    def run(*words, typed="", **variables):
        command = [str(word) for word in (build_dir / "cleave", *words)]
        environment = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
        done = subprocess.run(
            command, input=typed.encode(), capture_output=True, env=environment, timeout=DEADLINE_S
        )
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(build_dir, folder):
    with Server(build_dir, folder) as running:
        yield running


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("", "needs one of the commands serve, generate, chat, plan, bench; see `cleave --help`"),
        ("server", "not 'server' (did you mean serve?)"),
        ("acme/tiny", "plan, bench, not 'acme/tiny'; see"),
        ("help serve", "'help' is written --help; see `cleave serve --help`"),
        ("version", "'version' is written --version"),
        ("bench", "`cleave bench` needs one of the commands model, exchange, machine, link, serve"),
        ("bench modle x", "(did you mean model?); see `cleave bench --help`"),
        ("serve --prot 80", "`cleave serve` has no flag --prot (did you mean --port?)"),
        ("serve --ffn_ranks=2", "has no flag --ffn_ranks (did you mean --ffn-ranks?)"),
        ("serve --quant int8", "(did you mean --quantization?)"),
        ("serve --dtype bf16", "--dtype: 'bf16' is not one of auto|bfloat16|float16|float32"),
        ("serve -tp 2", "(did you mean --tensor-parallel-size?)"),
        ("serve --unheard-of", "has no flag --unheard-of; see `cleave serve --help`"),
        ("serve --model acme/tiny", "(write `cleave serve MODEL`)"),
        ("chat --port 80", "has no flag --port (it is for `cleave serve`)"),
        ("--headless serve", "'--headless' must come after the command"),
        ("generate --promt hello", "(did you mean --prompt?)"),
        ("generate acme/tiny --prompt hello world", "'world' is a word too many"),
        ("generate", "--prompt is required; see `cleave generate --help`"),
        ("bench model", "MODEL is required; see `cleave bench model --help`"),
        ("plan acme/tiny --machines 64,64", "'64' is only 64 B; give each machine's memory with its unit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_slip_gets_one_line_of_advice(cleave, words, advice):
    status, output, log = cleave(*words.split())
    assert (status, output, log.count("\n")) == (2, "", 1), log
    assert log.startswith("error: ")
    assert advice in log


def test_the_help_has_what_a_cluster_needs(cleave):
    _, output, _ = cleave("serve", "--help")
    assert "--role all|attention|ffn" in output
    assert "CLEAVE_CLUSTER_TOKEN" in output


def test_a_plan_without_machines_tells_how_to_name_them(cleave, folder):
    assert "--machines" in cleave("plan", folder)[1]
    assert "--machines" not in cleave("plan", folder, "--machines", "64G")[1]


def test_a_wrong_route_names_the_right_one(server):
    for path, advice in {"/chat/completions": "end in /v1", "/v1/generate": "/v1/chat/completions"}.items():
        status, text = server.request("POST", path, {})
        assert status == 404
        assert advice in text


def test_top_tells_the_ranks_apart(server):
    ranks = server.get("/v1/cluster")["ranks"]
    names = {rank["role"]: Path(f"/proc/{rank['pid']}/comm").read_text() for rank in ranks}
    assert names == {"attention": "cleave-attn\n", "ffn": "cleave-ffn\n"}


def test_the_api_key_may_come_from_the_environment(build_dir, folder):
    with Server(build_dir, folder, env={"CLEAVE_API_KEY": "secret"}, api_key="secret") as server:
        assert server.request("GET", "/v1/models")[0] == 200
        assert server.request("GET", "/v1/models", headers={"Authorization": "Bearer other"})[0] == 401


def test_an_empty_api_key_does_not_open_the_server(cleave, folder):
    status, _, log = cleave("serve", folder, "--port", 0, CLEAVE_API_KEY="")
    assert status == 2
    assert "CLEAVE_API_KEY is empty" in log


def test_chat_keeps_an_unknown_command_from_the_model(cleave, folder):
    _, expected, _ = cleave("generate", folder, "--prompt", "/etc/hosts", *GREEDY)
    status, output, log = cleave("chat", folder, *GREEDY, typed="/help\n/quit\n/etc/hosts\n")
    assert (status, output) == (0, expected)
    assert log.count("/exit or Ctrl-D ends") == 2


def test_thinking_is_shown_apart_from_the_reply(cleave, build_dir, tmp_path):
    folder = tool_models.build("deepseek_v31", tmp_path)
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "temperature": 0}
    with Server(build_dir, folder) as server:
        answer = server.post("/v1/chat/completions", body | {"reasoning_effort": "high"})
    message = answer["choices"][0]["message"]
    status, output, log = cleave(
        "generate", folder, "--prompt", "Hello", "--reasoning-effort", "high", *GREEDY
    )
    assert (status, output) == (0, (message["content"] or "") + "\n")
    assert f"[thinking]\n{message['reasoning']}\n[end of thinking]\n" in log
