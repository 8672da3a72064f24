"""`cleave generate` and `cleave chat` print what the API would answer."""

import os
import select
import subprocess

import psutil
import pytest
import tiny_models
from serving import DEADLINE_S, Server

GREEDY = ["--max-tokens", 8, "--temperature", 0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def reply_to(build_dir, folder):
    """The API's reply to turns that alternate between user and assistant."""
    with Server(build_dir, folder) as server:

        def ask(*turns):
            messages = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
            body = {"messages": messages, "max_tokens": 8, "temperature": 0}
            return server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]

        yield ask


def run(build_dir, *args, typed=""):
    """Returns the status, standard output and standard error, with line ends as they were written."""
    command = [str(word) for word in (build_dir / "cleave", *args)]
    done = subprocess.run(command, input=typed.encode(), capture_output=True, timeout=DEADLINE_S)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_generate_prints_the_reply_alone(build_dir, folder, reply_to):
    status, output, log = run(build_dir, "generate", folder, "--prompt", "Hello wörld", *GREEDY)
    assert (status, output) == (0, reply_to("Hello wörld") + "\n"), log


def test_chat_keeps_history_until_it_is_cleared(build_dir, folder, reply_to):
    first = reply_to("one")
    replies = [first, reply_to("one", first, "two"), reply_to("two")]
    status, output, log = run(
        build_dir, "chat", folder, *GREEDY, typed="one\ntwo\n/clear\ntwo\n/exit\nfour\n"
    )
    assert (status, output) == (0, "\n".join(replies) + "\n"), log


def test_chat_outlives_a_full_context(build_dir, folder, reply_to):
    question = "1" * 40
    typed = f"{question}\n{'9' * 100}\n{question}"
    status, output, log = run(build_dir, "chat", folder, "--max-model-len", 64, *GREEDY, typed=typed)
    assert (status, output) == (0, (reply_to(question) + "\n") * 2), log
    assert "the message is too long" in log
    assert "forgot its oldest turn" in log


def read_through(terminal, mark):
    shown = b""
    while mark not in shown:
        assert select.select([terminal], [], [], DEADLINE_S)[0], shown
        shown += os.read(terminal, 1)
    return shown


def test_a_terminal_shows_a_slow_prompt_until_its_reply(build_dir, folder, reply_to):
    terminal, its_end = os.openpty()
    command = [str(word) for word in (build_dir / "cleave", "chat", folder, *GREEDY, "--rank-timeout", 600)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=its_end) as chat:
        try:
            read_through(terminal, b"ready: ")
            read_through(terminal, b"\n")
            ranks = psutil.Process(chat.pid).children()
            for rank in ranks:
                rank.suspend()
            chat.stdin.write(b"one\n/clear\n")
            chat.stdin.flush()
            bar = read_through(terminal, b"prompt tokens")
            for rank in ranks:
                rank.resume()
            assert chat.communicate(timeout=DEADLINE_S)[0].decode() == reply_to("one") + "\n"
            rest = read_through(terminal, b"[the conversation is cleared]")
        finally:
            chat.kill()
            os.close(terminal)
            os.close(its_end)
    assert bar.startswith(b"\r[" + b" " * 20 + b"] 0% of ")
    *drawn, blank, _ = (bar + rest).split(b"\r")
    assert blank == b" " * max(map(len, drawn))
    assert b"request=" not in rest


@pytest.mark.parametrize("command", [["generate", "--prompt", "Hello"], ["chat"]], ids=lambda words: words[0])
def test_a_model_without_a_template_names_the_flag(build_dir, tmp_path, command):
    folder = tiny_models.build("qwen3_moe", tmp_path)
    (folder / "tokenizer_config.json").write_text("{}")
    status, output, log = run(build_dir, command[0], folder, *command[1:])
    assert (status, output) == (1, "")
    assert "--chat-template" in log
