"""Replicas advance alone, and the front end gives a request to the one with the least queued work.

Where a test needs requests to be under way together, it stops the FFN ranks: nothing can finish meanwhile.
"""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
from rank_processes import (
    build_long_model,
    rank_pids,
    ranks,
    shared_memory_files,
    start_long_request,
    stopped,
)
from scoring import complete
from serving import Server, wait_until

NEW_TOKENS = 6
LONG, SHORT = 1500, 10


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_long_model(tmp_path_factory.mktemp("model"))


def answer(server, length):
    return complete(server, tiny_models.prompt(length), NEW_TOKENS)


@pytest.fixture(scope="module")
def colocated(build_dir, folder):
    """By the prompt's length."""
    with Server(build_dir, folder, "--ffn-ranks", 0) as server:
        return {length: answer(server, length) for length in (1, 2, 3, 4, SHORT, LONG)}


@pytest.fixture
def serve(build_dir, folder):
    """No rank is ever given up for being stopped."""
    return lambda replicas, *flags: Server(
        build_dir, folder, "--data-parallel-size", replicas, "--rank-timeout", 3600, *flags
    )


@pytest.fixture
def pool():
    with ThreadPoolExecutor(9) as executor:
        yield executor


def by_replica(server, count):
    return [rank[count] for rank in ranks(server) if rank["role"] == "attention"]


def start(pool, server, length):
    """Returns the future of an answer, once its request has been given to a replica."""
    routed = sum(by_replica(server, "requests"))
    future = pool.submit(answer, server, length)
    wait_until(lambda: sum(by_replica(server, "requests")) > routed, "the request to be routed")
    return future


@pytest.mark.parametrize("ffn_ranks", [0, 1, 2])
def test_a_busy_replica_does_not_wait_for_an_idle_one(serve, colocated, ffn_ranks):
    with serve(2, "--ffn-ranks", ffn_ranks) as server:
        assert answer(server, SHORT) == colocated[SHORT]
        assert sorted(by_replica(server, "requests")) == [0, 1]
        assert by_replica(server, "queued_tokens") == [0, 0]


def test_idle_replicas_take_turns(serve, colocated):
    with serve(3) as server:
        assert [answer(server, SHORT) for _ in range(6)] == [colocated[SHORT]] * 6
        assert by_replica(server, "requests") == [2, 2, 2]


def test_each_replica_sends_a_batch_of_its_own_size(pool, serve, colocated):
    with serve(4, "--ffn-ranks", 2) as server:
        with stopped(server, "ffn"):
            futures = {length: start(pool, server, length) for length in (1, 2, 3, 4)}
            assert by_replica(server, "requests") == [1, 1, 1, 1]
        for length, future in futures.items():
            assert future.result() == colocated[length]


def test_short_requests_avoid_a_long_prompt(pool, serve, colocated):
    lengths = [LONG] + [SHORT] * 8
    with serve(2) as server:
        with stopped(server, "ffn"):
            futures = [start(pool, server, length) for length in lengths]
            assert by_replica(server, "requests") == [1, 8]
            assert by_replica(server, "queued_tokens") == [LONG + NEW_TOKENS, 8 * (SHORT + NEW_TOKENS)]
        assert [future.result() for future in futures] == [colocated[length] for length in lengths]
        assert by_replica(server, "queued_tokens") == [0, 0]


def test_short_requests_avoid_a_long_reply(serve, colocated):
    with serve(2) as server, start_long_request(server):
        assert [answer(server, SHORT) for _ in range(8)] == [colocated[SHORT]] * 8
        assert by_replica(server, "requests") == [1, 8]


@pytest.mark.parametrize("flags", ["--ffn-ranks 1", "--ffn-ranks 2 --stages 3 --window-size 32K"])
def test_a_stopped_replica_holds_up_only_its_own_requests(pool, serve, colocated, flags):
    with serve(2, *flags.split()) as server:
        with contextlib.ExitStack() as first_replica:
            with stopped(server, "ffn"):
                held_up = start(pool, server, LONG)
                first_replica.enter_context(stopped(server, "attention rank 0"))
            assert answer(server, SHORT) == colocated[SHORT]
            assert by_replica(server, "queued_tokens") == [LONG + NEW_TOKENS, 0]
        assert held_up.result() == colocated[LONG]


def test_a_cancelled_request_leaves_its_replica_with_nothing_queued(serve, colocated):
    # With one place in a batch, a request that went on running would keep the next one out.
    with serve(2, "--max-num-seqs", 1) as server:
        with start_long_request(server):
            with start_long_request(server):
                assert all(by_replica(server, "queued_tokens"))
            wait_until(lambda: by_replica(server, "queued_tokens")[1] == 0, "the second to be cancelled")
            assert by_replica(server, "queued_tokens")[0] > 0
        wait_until(lambda: by_replica(server, "queued_tokens") == [0, 0], "the first to be cancelled")
        assert [answer(server, SHORT) for _ in range(2)] == [colocated[SHORT]] * 2
        assert by_replica(server, "requests") == [2, 2]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_an_idle_cluster_ends_on_sigint_and_leaves_nothing(serve, send):
    files_before = shared_memory_files()
    with serve(3, "--ffn-ranks", 2) as server:
        pids = rank_pids(server)
        assert set(pids) == {*(f"attention rank {i}" for i in range(3)), "ffn rank 0", "ffn rank 1"}
        assert sorted([server.process.pid, *pids.values()]) == sorted(server.live_pids())
        answer(server, SHORT)
        send(server.process.pid, signal.SIGINT)
        assert server.wait() == 0
        assert not server.live_pids()
        assert not server.errors
    assert shared_memory_files() <= files_before
