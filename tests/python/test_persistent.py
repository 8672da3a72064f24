"""A --persistent host outlasts its front end, keeps its experts, and follows the next one."""

import signal

import pytest
import tiny_models
from hosts import FFN, HEADLESS, PROMPT, error_of, stop
from rank_processes import rank_pids
from scoring import complete
from serving import Server, is_alive

PERSISTENT = ("--persistent", "--startup-timeout", 0.01)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return tiny_models.build("mixtral", tmp_path_factory.mktemp("other"))


def ffn_pids(server):
    return [pid for name, pid in rank_pids(server).items() if name.startswith("ffn")]


def end(command, signal_number=signal.SIGINT):
    command.process.send_signal(signal_number)
    return command.wait()


def test_no_end_of_the_front_end_reloads_an_expert(site, colocated, tmp_path):
    members = [
        site.bare_member(tmp_path, *HEADLESS, "--local-ranks", 1, "--local-ffn-ranks", 1, *PERSISTENT),
        site.member(*FFN, "--local-ranks", 1, *PERSISTENT),
    ]
    layout = ("--tensor-parallel-size", 2, "--local-ranks", 1, "--ffn-ranks", 2)
    pids = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, None):
        server = site.front_end(*layout).await_ready()
        assert complete(server, PROMPT, 8) == colocated
        pids.append(ffn_pids(server))
        if signal_number:
            end(server, signal_number)
        if signal_number == signal.SIGKILL:
            failing = site.front_end(*layout, "--data-parallel-size", 2, "--startup-timeout", 1.5)
            assert "--startup-timeout" in error_of(failing)
            members[1].await_log("has dismissed this host")
    assert pids == pids[:1] * 4

    for member in members:
        assert end(member, signal.SIGTERM) == 0, member.log
        assert not member.live_pids()


def test_it_follows_to_another_model_and_layout(build_dir, site, colocated, other, tmp_path):
    member = site.bare_member(tmp_path, *FFN, *PERSISTENT)
    server = site.front_end().await_ready()
    (old_pid,) = ffn_pids(server)
    stop(server)

    with Server(build_dir, other, "--ffn-ranks", 0, "--dtype", "float32") as server:
        expected = complete(server, PROMPT, 8)
    server = site.front_end("--ffn-ranks", 2, "--dtype", "float32", folder=other).await_log("joined with")
    assert not is_alive(old_pid)
    assert complete(server.await_ready(), PROMPT, 8) == expected
    stop(server)

    fetches = member.log.count("has fetched")
    server = site.front_end().await_ready()
    assert complete(server, PROMPT, 8) == colocated
    assert member.log.count("has fetched") == fetches > 0
    stop(server)
    assert end(member, signal.SIGTERM) == 0
    assert not member.live_pids()


def test_with_a_model_that_differs_it_waits_with_its_experts(site, colocated, other):
    member = site.member(*FFN, *PERSISTENT)
    server = site.front_end().await_ready()
    pids = ffn_pids(server)
    stop(server)

    server = site.front_end(folder=other)
    member.await_log("fingerprint differs").await_log("keeps waiting")
    stop(server)
    assert server.log.count("fingerprint differs") <= 3

    server = site.front_end().await_ready()
    assert (complete(server, PROMPT, 8), ffn_pids(server)) == (colocated, pids)
    stop(server)
    stop(member)


def test_a_missing_token_is_no_reason_to_wait(site):
    member = site.member(*FFN, *PERSISTENT, "--afd-host", "0.0.0.0", env={"CLEAVE_CLUSTER_TOKEN": ""})
    assert "CLEAVE_CLUSTER_TOKEN" in error_of(member)
