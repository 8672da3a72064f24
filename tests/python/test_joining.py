"""Commands find each other in any order, turn away what does not belong, and stop together."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct

import psutil
import pytest
import tiny_models
from hosts import FFN, HEADLESS, PROMPT, error_of, stop
from mock_hub import MockHub
from rank_processes import LONG_CONTEXT, rank_pids, ranks
from scoring import complete
from serving import DEADLINE_S, Command, Server, wait_until

OVERRIDES = {"max_position_embeddings": LONG_CONTEXT}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"), overrides=OVERRIDES)


@pytest.fixture
def waiting(site, colocated):
    """A front end that waits for one FFN rank. Whatever the test does to it, the right one can still join."""
    server = site.front_end().await_log("waiting for ffn rank 0 to join")
    yield server
    member = site.member(*FFN)
    assert complete(server.await_ready(), PROMPT, 8) == colocated
    stop(server, member)


def test_the_front_end_says_what_it_awaits(site, colocated):
    server = site.front_end("--ffn-ranks", 3, "--data-parallel-size", 2, "--local-ranks", 1)
    server.await_log(f"waiting for attention rank 1 and ffn ranks 0-2 to join at 127.0.0.1:{site.port}")
    members = [site.member(*FFN, "--local-ranks", 1).await_log("with ffn rank 0")]
    members.append(site.member(*HEADLESS).await_log("with attention rank 1"))

    wait_until(lambda: "waiting for ffn ranks 1-2 to join" in server.request("GET", "/health")[1], "/health")
    assert server.request("GET", "/health")[0] == server.request("GET", "/v1/models")[0] == 503
    assert [rank["state"] for rank in ranks(server)] == ["joined"] * 3 + ["awaited"] * 2

    members.append(site.member(*FFN))
    assert complete(server.await_ready(), PROMPT, 8) == colocated
    assert {(rank["host"], rank["state"], *rank["transports"]) for rank in ranks(server)} == {
        (socket.gethostname(), "ready", "shm")
    }
    parents = [psutil.Process(rank["pid"]).ppid() for rank in ranks(server)]
    assert parents == [each.process.pid for each in (server, members[1], members[0], members[2], members[2])]
    stop(server, *members)


@pytest.mark.parametrize("role", [FFN, HEADLESS], ids=["ffn", "attention"])
def test_a_host_logs_the_lives_of_its_ranks(site, role):
    lacking = ("--ffn-ranks", 1) if role == FFN else ("--ffn-ranks", 0, "--data-parallel-size", 2)
    server = site.front_end(*lacking, "--local-ranks", 1)
    member = site.member(*role)
    server.await_ready()

    def await_rank(number):
        wait_until(lambda: member.log.count("has its weights") == number, f"rank number {number}")
        (rank,) = psutil.Process(member.process.pid).children()
        assert f"(pid {rank.pid}) has its weights" in member.log
        return rank

    await_rank(1).terminate()
    member.await_log("the front end has stopped a rank here")
    (second := await_rank(2)).kill()
    member.await_log(f"its process (pid {second.pid}) was ended by signal 9")
    await_rank(3)
    stop(server, member)
    assert member.log.count("warning") == 1, member.log


def test_the_pool_may_start_first_and_learns_every_setting(build_dir, folder, site, tmp_path):
    flags = ("--load-format", "dummy", "--quantization", "int8", "--wire-quant", "int8", "--dtype", "float16")
    flags += ("--hf-overrides", json.dumps({"moe_intermediate_size": 96}))
    with Server(build_dir, folder, *flags, "--ffn-ranks", 0) as server:
        expected = complete(server, PROMPT, 8)

    shutil.copy(folder / "config.json", tmp_path)
    member = site.member(*FFN, "--dtype", "float32", folder=tmp_path).await_log("waiting for the front end")
    server = site.front_end(*flags, "--ffn-ranks", 2).await_ready()
    assert complete(server, PROMPT, 8) == expected
    assert not [each for each in psutil.Process(member.process.pid).net_connections() if not each.raddr]
    stop(server, member)


@pytest.mark.slow
def test_each_side_gives_up_at_the_startup_timeout(site):
    error = error_of(site.member(*FFN, "--startup-timeout", 0.2))
    assert f"--startup-timeout, for the front end at 127.0.0.1:{site.port}" in error

    member = site.member(*FFN, "--local-ranks", 1).await_log("waiting for the front end")
    server = site.front_end("--ffn-ranks", 2, "--startup-timeout", 5)
    for command in (server, member):
        assert "--startup-timeout, for ffn rank 1 to join" in error_of(command)


def test_ctrl_c_ends_a_wait_and_frees_the_place(site, colocated):
    stop(site.member(*FFN).await_log("waiting for the front end"))
    server = site.front_end("--ffn-ranks", 2)
    stop(site.member(*FFN, "--local-ranks", 1).await_log("joined"))
    server.await_log("with ffn rank 0: its connection closed")

    member = site.member(*FFN)
    assert complete(server.await_ready(), PROMPT, 8) == colocated
    stop(server, member)


def test_ctrl_c_at_a_waiting_front_end_ends_those_that_joined(site):
    server = site.front_end("--ffn-ranks", 2)
    stop(server, site.member(*FFN, "--local-ranks", 1).await_log("joined"))


def assert_both_refuse(server, member, words):
    assert words in error_of(member)
    server.await_log(words)


@pytest.mark.parametrize("token", ["another", ""])
def test_another_token_is_refused(site, waiting, token):
    assert_both_refuse(
        waiting, site.member(*FFN, env={"CLEAVE_CLUSTER_TOKEN": token}), "CLEAVE_CLUSTER_TOKEN"
    )


def test_another_config_is_refused(site, waiting, tmp_path):
    other = tiny_models.build("qwen3_moe", tmp_path, overrides=OVERRIDES | {"rms_norm_eps": 0.25})
    assert_both_refuse(waiting, site.member(*FFN, folder=other), "fingerprint differs: rms_norm_eps")


def test_other_weights_are_refused(site, waiting, tmp_path):
    name = "model.layers.1.mlp.experts.7.up_proj.weight"
    other = tiny_models.build(
        "qwen3_moe",
        tmp_path,
        overrides=OVERRIDES,
        edit=lambda weights: weights.update({name: -weights[name]}),
    )
    assert_both_refuse(waiting, site.member(*FFN, folder=other), f"tensor {name}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [((*FFN, "--local-ranks", 2), "room for 1 more ffn"), (HEADLESS, "room for 0 more attention")],
)
def test_too_many_ranks_are_refused(site, waiting, flags, words):
    assert_both_refuse(waiting, site.member(*flags), words)


def frame(message):
    return struct.pack("<I", len(message)) + message


def read_to_end(peer):
    received = b""
    try:
        while more := peer.recv(4096):
            received += more
    except ConnectionResetError:
        pass
    return received


def call(site):
    return socket.create_connection(("127.0.0.1", site.port), DEADLINE_S)


def test_the_front_end_refuses_the_plain_greeting_of_an_earlier_release(site, waiting):
    with call(site) as peer:
        peer.sendall(frame(b"cleave 3 " + bytes(32)))
        assert len(read_to_end(peer)) < 64
    waiting.await_log("does not speak this release")


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(lambda _: frame(b"cleave 3 " + bytes(32)), id="earlier-release"),
        pytest.param(lambda _: b"HTTP/1.1 400 Bad Request\r\n\r\n", id="http"),
        pytest.param(lambda said: said, id="echo"),
    ],
)
def test_a_host_refuses_what_is_not_its_front_end(site, answer):
    with socket.create_server(("127.0.0.1", site.port)) as listener:
        listener.settimeout(DEADLINE_S)
        member = site.member(*FFN)
        with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
            while said := peer.recv(4096):
                peer.sendall(answer(said))
    assert "does not speak this release of Cleave's protocol" in error_of(member)


@pytest.mark.slow
def test_strangers_are_dropped_and_harm_nobody(site, colocated):
    server = site.front_end().await_log("waiting for")
    silent = [site.enter_context(call(site)) for _ in range(70)]
    member = site.member(*FFN)
    server.await_ready()
    for noise in (b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 4, frame(b""), frame(b"cleave 1"), frame(bytes(256))):
        with call(site) as peer:
            peer.sendall(noise)
            assert len(read_to_end(peer)) < 64
    assert "room for 0" in error_of(site.member(*HEADLESS))
    assert complete(server, PROMPT, 8) == colocated
    assert all(len(read_to_end(peer)) < 64 for peer in silent)
    stop(server, member)


@pytest.mark.parametrize("role", ["all", "attention", "ffn"])
def test_an_address_beyond_loopback_needs_the_token(build_dir, folder, site, role):
    flags = ("--role", role, "--afd-host", "0.0.0.0", "--afd-port", site.port, "--port", 0)
    with Command(build_dir, "serve", folder, *flags, env={"CLEAVE_CLUSTER_TOKEN": ""}) as command:
        assert "CLEAVE_CLUSTER_TOKEN" in error_of(command)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--local-ranks 2", "only 1 attention ranks"),
        ("--role all --local-ranks 1", "--local-ranks needs --role"),
        ("--role ffn --local-ranks 0", "nothing to do"),
        ("--tensor-parallel-size 99", "this model has only"),
    ],
)
def test_a_layout_that_cannot_work_is_refused_at_once(site, flags, words):
    assert words in error_of(site.front_end(*flags.split()))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tensor-parallel-size 2 --tensor-parallel-shares 1,1,1", "has 3 shares"),
        ("--tensor-parallel-size 2 --tensor-parallel-shares 1,0", "'0' is not a whole number"),
        ("--tensor-parallel-rank 1", "is for --headless"),
        ("--role ffn --tensor-parallel-rank 1", "starts none"),
        ("--role all --local-ffn-ranks 1", "needs --role attention"),
        ("--ffn-ranks 1 --local-ffn-ranks 2", "--ffn-ranks is only 1"),
    ],
)
def test_flags_that_contradict_each_other_are_bad_arguments(site, flags, words):
    command = site.front_end(*flags.split())
    assert command.wait() == 2
    assert words in command.errors[0]


def test_a_busy_rendezvous_port_is_named(site):
    with socket.create_server(("127.0.0.1", site.port)):
        assert "--afd-port" in error_of(site.front_end())


@pytest.mark.parametrize(("signal_number", "transport"), [(signal.SIGKILL, "shm"), (signal.SIGSTOP, "tls")])
def test_a_host_whose_rank_is_given_up_is_dismissed_alone(site, colocated, signal_number, transport):
    server = site.front_end(
        "--ffn-ranks", 2, "--rank-timeout", 2, "--transport", transport, "--max-restarts", 0
    )
    bystander = site.member(*FFN, "--local-ranks", 1).await_log("joined")
    member = site.member(*FFN)
    os.kill(rank_pids(server.await_ready())["ffn rank 1"], signal_number)
    assert "ffn rank 1" in error_of(member)

    member = site.member(*FFN)
    assert complete(server, PROMPT, 8) == colocated
    stop(server, bystander, member)


def test_a_wrong_model_is_refused_before_its_weights_are_downloaded(site, folder, tmp_path):
    config = json.loads((folder / "config.json").read_text()) | {"rms_norm_eps": 0.5}
    server = site.front_end()
    with contextlib.closing(MockHub()) as hub:
        hub.push("acme/other", {"config.json": json.dumps(config).encode(), "model.safetensors": b"x"})
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        assert "rms_norm_eps" in error_of(site.member(*FFN, folder="acme/other", env=env))
    server.await_log("rms_norm_eps")
    assert [path.name for path in tmp_path.glob("*/snapshots/*/*")] == ["config.json"]


def test_only_serve_lends_ranks(build_dir, folder):
    with Command(build_dir, "generate", folder, "--prompt", "Hi", *FFN) as command:
        assert command.wait() == 2
        assert "`serve`" in command.log
