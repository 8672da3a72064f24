"""Ranks and hosts come and go under open streams, and no token changes."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
import tiny_models
from hosts import FFN, HEADLESS, error_of, stop
from rank_processes import LONG_CONTEXT, build_long_model, rank_pids, ranks
from scoring import complete
from serving import Server, is_alive, wait_until
from streams import Stream, body_for, scored

PROMPT = tiny_models.prompt(20)
REPLICATED = ("--ffn-ranks", 2, "--expert-replicas", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_long_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def colocated(build_dir, folder):
    with Server(build_dir, folder, "--ffn-ranks", 0, "--threads", 1) as server:
        yield server


@pytest.fixture
def serve(build_dir, folder):
    return lambda *flags, **options: Server(build_dir, folder, "--threads", 1, *flags, **options)


class Streams(list):
    def go_on(self):
        """Waits until each has gone on, by enough to show that no request was the cause of a loss."""
        marks = [len(stream.tokens) + 40 for stream in self]

        def have_gone_on():
            assert not [stream.error for stream in self if stream.error]
            return all(len(stream.tokens) > mark for stream, mark in zip(self, marks, strict=True))

        wait_until(have_gone_on, "the streams to go on")


@pytest.fixture
def streaming(colocated):
    """Keeps two streams open, and then holds them to the colocated server's bits."""

    @contextlib.contextmanager
    def keep_open(server):
        with contextlib.ExitStack() as stack:
            bodies = [body_for(seed, tiny_models.prompt(9 + seed), LONG_CONTEXT - 20) for seed in range(2)]
            streams = Streams(stack.enter_context(Stream(server.port, body)) for body in bodies)
            streams.go_on()
            yield streams
            streams.go_on()
        for stream in streams:
            answer = colocated.post("/v1/completions", stream.body | {"max_tokens": len(stream.tokens)})
            assert stream.tokens == scored(answer["choices"][0])

    return keep_open


def by_name(server, key):
    return {f"{rank['role']} rank {rank['index']}": rank.get(key) for rank in ranks(server)}


def await_state(server, name, state):
    wait_until(lambda: by_name(server, "state").get(name) == state, f"{name} to be {state}")


def await_successor(server, name, pid):
    def is_whole():
        now = ranks(server)
        return pid not in {rank["pid"] for rank in now} and {rank["state"] for rank in now} == {"ready"}

    wait_until(is_whole, f"a new {name}")
    assert not is_alive(pid)


def health(server):
    return server.request("GET", "/health")[0]


@pytest.mark.parametrize(
    ("flags", "name", "signal_number", "cause"),
    [
        ("", "ffn rank 0", signal.SIGKILL, "signal 9"),
        ("", "ffn rank 0", signal.SIGSTOP, "--rank-timeout"),
        ("", "ffn rank 0", signal.SIGTERM, "handed over"),
        ("", "attention rank 0", signal.SIGKILL, "signal 9"),
        ("", "attention rank 0", signal.SIGSTOP, "--rank-timeout"),
        ("--ffn-ranks 0", "attention rank 0", signal.SIGTERM, "handed over"),
        ("--ffn-ranks 3 --expert-replicas 2 --stages 2", "ffn rank 1", signal.SIGSEGV, ""),
        ("--ffn-ranks 2 --expert-replicas 2 --transport ucx", "ffn rank 0", signal.SIGKILL, "signal 9"),
        ("--ffn-ranks 2 --expert-replicas 2 --transport ucx", "ffn rank 0", signal.SIGSTOP, "--rank-timeout"),
        ("--data-parallel-size 2 --transport ucx", "attention rank 1", signal.SIGKILL, "signal 9"),
        ("--ffn-ranks 2 --expert-replicas 2 --transport tls", "ffn rank 0", signal.SIGKILL, "signal 9"),
        ("--data-parallel-size 2 --transport tls", "attention rank 1", signal.SIGSTOP, "--rank-timeout"),
        ("--data-parallel-size 2 --tensor-parallel-size 2", "attention rank 1", signal.SIGKILL, "signal 9"),
    ],
)
def test_a_lost_rank_is_restarted_and_no_token_changes(
    serve, streaming, take_sanitizer_reports, flags, name, signal_number, cause
):
    timeout = 2 if signal_number == signal.SIGSTOP else 60
    with serve("--rank-timeout", timeout, *flags.split()) as server, streaming(server):
        before = rank_pids(server)
        os.kill(before[name], signal_number)
        await_successor(server, name, before[name])
        assert cause in by_name(server, "last_loss")[name]
        team = {name, "attention rank 0"} if "--tensor-parallel-size" in flags else {name}
        assert by_name(server, "restarts") == {each: int(each in team) for each in before}
        assert f"lost {name}" in server.log
    if signal_number == signal.SIGSEGV:  # which a sanitizer reports
        assert re.findall(r"SUMMARY: \w+: (\S+)", take_sanitizer_reports()) in ([], ["SEGV"])


def test_a_rank_whose_work_is_stuck_is_lost_although_it_lives(serve, streaming):
    ptrace, attach = ctypes.CDLL(None).ptrace, 16
    with serve("--rank-timeout", 2) as server, streaming(server):
        pid = rank_pids(server)["ffn rank 0"]
        if ptrace(attach, pid, None, None) != 0:  # stops that one thread
            pytest.skip("threads cannot be traced here")
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            pass
        await_successor(server, "ffn rank 0", pid)
        assert "--rank-timeout" in by_name(server, "last_loss")["ffn rank 0"]


def test_a_debugger_that_holds_a_dead_rank_stalls_nothing(serve, streaming):
    ptrace, seize = ctypes.CDLL(None).ptrace, 0x4206
    with serve() as server, streaming(server) as streams:
        pid = rank_pids(server)["ffn rank 0"]
        if ptrace(seize, pid, None, None) != 0:
            pytest.skip("threads cannot be traced here")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: rank_pids(server)["ffn rank 0"] not in (0, None, pid), "its successor")
        streams.go_on()
        os.waitpid(pid, 0)


def test_ranks_restart_after_the_program_is_replaced(build_dir, folder, streaming, tmp_path):
    program = Path(shutil.copy(build_dir / "cleave", tmp_path))
    with Server(tmp_path, folder, "--threads", 1) as server, streaming(server):
        program.unlink()
        program.write_text("the next version")
        pid = rank_pids(server)["ffn rank 0"]
        os.kill(pid, signal.SIGKILL)
        await_successor(server, "ffn rank 0", pid)


def test_a_busy_rank_is_not_taken_for_a_dead_one(build_dir, tmp_path):
    """One product of the FFN rank, in float32 and with the slowest kernels, outlasts the timeout."""
    overrides = {"intermediate_size": 1 << 17, "num_hidden_layers": 1, "max_position_embeddings": 4096}
    folder = tiny_models.build("llama", tmp_path, overrides={"num_hidden_layers": 1})
    flags = ("--load-format", "dummy", "--dtype", "float32", "--hf-overrides", json.dumps(overrides))
    flags += ("--threads", 1, "--rank-timeout", 1, "--max-num-batched-tokens", 4096)
    with Server(build_dir, folder, *flags, env={"CLEAVE_ISA": "portable"}) as server:
        for length in (16, 256, 512, 1024, 2048, 4000):
            before = by_name(server, "activity")["ffn rank 0"]["busy_seconds"]
            complete(server, tiny_models.prompt(length), 0)
            wait_until(lambda b=before: by_name(server, "activity")["ffn rank 0"]["busy_seconds"] > b, "news")
            if by_name(server, "activity")["ffn rank 0"]["busy_seconds"] - before > 1.5:
                break
        else:
            pytest.fail("no step outlasted the timeout, so this test needs a wider model")
        assert not any(by_name(server, "restarts").values())
        assert "warning" not in server.log


def test_replicas_serve_on_without_a_rank_that_is_not_restarted(serve, streaming):
    with (
        serve(*REPLICATED, "--data-parallel-size", 2, "--max-restarts", 0) as server,
        streaming(server) as streams,
    ):
        assert len(set(by_name(server, "expert_bytes").values())) == 2
        for name in ("ffn rank 0", "attention rank 0"):
            os.kill(rank_pids(server)[name], signal.SIGKILL)
            server.await_log(f"gave {name} up")
            streams.go_on()
            assert by_name(server, "state")[name] == "failed"
            assert health(server) == 200


def test_a_rank_that_cannot_load_again_ends_the_server_by_name(build_dir, tmp_path):
    folder = build_long_model(tmp_path)
    with Server(build_dir, folder, "--max-restarts", 3) as server:
        (folder / "model.safetensors").unlink()
        with Stream(server.port, body_for(0, PROMPT, 40_000)) as stream:
            Streams([stream]).go_on()
            os.kill(rank_pids(server)["ffn rank 0"], signal.SIGKILL)
            assert "ffn rank 0" in stream.finish().error
        error = error_of(server)
        assert all(words in error for words in ("ffn rank 0", "safetensors", "--max-restarts"))
        assert server.log.count("lost ffn rank 0") == 4


def test_a_request_that_keeps_killing_ranks_fails_alone(serve, colocated):
    """Its prompt is one step, which takes far longer than it takes us to kill a rank."""
    name = "attention rank 0"
    with serve("--max-num-batched-tokens", LONG_CONTEXT) as server:
        with Stream(server.port, body_for(0, tiny_models.prompt(LONG_CONTEXT - 10), 5)) as stream:
            for _ in range(4):
                wait_until(lambda: by_name(server, "queued_tokens")[name], "it to be placed")
                pid = rank_pids(server)[name]
                os.kill(pid, signal.SIGKILL)
                await_successor(server, name, pid)
            assert "ranks kept dying" in stream.finish().error
            assert stream.error_type == "server_error"
            assert stream.status in (500, 200)  # a stream that has waited for long has had its headers
        assert complete(server, PROMPT, 8) == complete(colocated, PROMPT, 8)


def test_a_request_that_keeps_killing_hosts_fails_alone(site):
    server = site.front_end("--local-ranks", 0, "--ffn-ranks", 0, "--max-num-batched-tokens", LONG_CONTEXT)
    member = site.member(*HEADLESS)
    with Stream(server.await_ready().port, body_for(0, tiny_models.prompt(LONG_CONTEXT - 10), 5)) as stream:
        for _ in range(4):
            wait_until(lambda: by_name(server, "queued_tokens")["attention rank 0"], "it to be placed")
            member.process.kill()
            await_state(server, "attention rank 0", "awaited")
            member = site.member(*HEADLESS)
        assert "ranks kept dying" in stream.finish().error


def test_requests_wait_for_a_vacancy_to_be_filled(site, streaming):
    server = site.front_end("--ffn-ranks", 2)
    members = [site.member(*FFN, "--local-ranks", 1).await_log("joined") for _ in range(2)]
    with streaming(server.await_ready()):
        members[0].process.kill()
        await_state(server, "ffn rank 0", "awaited")
        status, text = server.request("GET", "/health")
        assert status == 503
        assert "ffn rank 0 to join" in text
        assert by_name(server, "state")["attention rank 0"] == "blocked"
        wait_until(lambda: not members[0].live_pids(), "the ranks to follow their host")
        members[0] = site.member(*FFN)
    assert health(server) == 200
    stop(server, *members)


def test_requests_wait_only_for_the_recovery_timeout(site, colocated):
    server, member = site.front_end("--recovery-timeout", 0.5), site.member(*FFN)
    with Stream(server.await_ready().port, body_for(0, PROMPT, 40_000)) as stream:
        Streams([stream]).go_on()
        member.process.kill()
        assert "--recovery-timeout, for ffn rank 0 to join" in stream.finish().error
    status, text = server.request("POST", "/v1/completions", {"prompt": PROMPT})
    assert status == 503
    assert "ffn rank 0 to join; " in text
    assert "experts have no holder" in text

    member = site.member(*FFN)
    wait_until(lambda: health(server) == 200, "the recovery")
    assert complete(server, PROMPT, 8) == complete(colocated, PROMPT, 8)
    stop(server, member)


def test_the_recovery_timeout_does_not_run_while_a_rank_loads(serve, streaming, tmp_path):
    slow = tmp_path / "slow"
    slow.write_text('#!/bin/sh\n[ -e "$0.armed" ] && sleep 1\nexec "$@"\n')
    slow.chmod(0o755)
    with (
        serve("--recovery-timeout", 0.1, env={"CLEAVE_RANK_LAUNCHER": str(slow)}) as server,
        streaming(server),
    ):
        slow.with_suffix(".armed").touch()
        pid = rank_pids(server)["ffn rank 0"]
        os.kill(pid, signal.SIGKILL)
        await_successor(server, "ffn rank 0", pid)


def test_a_new_rank_adds_replicas_and_the_old_one_drains(site, streaming):
    server, first = site.front_end("--rank-timeout", 3600), site.member(*FFN)
    with streaming(server.await_ready()) as streams:
        second = site.member(*FFN)
        await_state(server, "ffn rank 1", "ready")
        assert len({by_name(server, "expert_bytes")[f"ffn rank {index}"] for index in (0, 1)}) == 1
        streams.go_on()
        first.process.terminate()
        assert first.wait() == 0
        assert not first.live_pids()
        assert by_name(server, "state")["ffn rank 0"] == "awaited"
        assert health(server) == 200
    stop(server, second)


def await_shares(server, *expected):
    """Until the FFN ranks that are listed are ready, and hold these parts of the experts."""

    def have_them():
        now = [rank for rank in ranks(server) if rank["role"] == "ffn"]
        total = sum(rank["expert_bytes"] for rank in now)
        shares = [rank["expert_bytes"] / total for rank in now if rank["state"] == "ready"]
        return len(now) == len(expected) and shares == pytest.approx(expected, abs=0.05)

    wait_until(have_them, f"shares of {expected}")


def test_hosts_take_a_share_and_hand_it_over(site, streaming):
    server = site.front_end("--ffn-ranks", 2, "--tensor-parallel-size", 2)
    first, second = (site.member(*FFN, "--local-ranks", 1).await_log("joined") for _ in range(2))
    with streaming(server.await_ready()) as streams:
        third = site.member(*FFN, "--persistent")
        await_shares(server, 1 / 3, 1 / 3, 1 / 3)
        wait_until(lambda: by_name(server, "activity")["ffn rank 2"]["busy_seconds"], "it to work")
        for member, shares in ((first, (0.5, 0.5)), (third, (1,))):
            member.process.terminate()
            assert member.wait() == 0
            assert health(server) == 200
            await_shares(server, *shares)
            streams.go_on()
        first = site.member(*FFN)  # the place that was left is empty, so any host takes a share there
        await_shares(server, 0.5, 0.5)
    assert server.get("/v1/cluster")["placement_version"] == 5
    status = server.get("/v1/status")
    assert status["ffn_failovers"] == status["replayed_requests"] == 0
    stop(server, first, second)


def test_the_share_of_a_host_that_dies_is_taken_back(site, streaming):
    server, first = site.front_end("--recovery-timeout", 0.1), site.member(*FFN)
    with streaming(server.await_ready()):
        second = site.member(*FFN, "--expert-memory", by_name(server, "expert_bytes")["ffn rank 0"] // 4)
        await_shares(server, 0.75, 0.25)
        second.process.kill()
        await_shares(server, 1)
    stop(server, first)


def test_a_replica_across_hosts_recovers_from_the_loss_of_any(site, streaming):
    layout = ("--tensor-parallel-size", 3, "--tensor-parallel-shares", "2,1,1", "--local-ranks", 0)
    server = site.front_end(*layout, "--ffn-ranks", 0, "--transport", "tls", "--max-restarts", 1)

    def bring(shard):
        return site.member(*HEADLESS, "--local-ranks", 1, "--tensor-parallel-rank", shard)

    members = [bring(shard) for shard in range(3)]
    with streaming(server.await_ready()) as streams:
        for shard, signal_number in ((2, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGINT)):
            members[shard].process.send_signal(signal_number)
            await_state(server, f"attention rank {shard}", "awaited")
            assert health(server) == 503
            members[shard] = bring(shard)
            wait_until(lambda: health(server) == 200, "the replica")
            streams.go_on()
    assert set(by_name(server, "restarts").values()) == {3}
    stop(server, *members)


def test_a_headless_replica_leaves_and_another_joins(site, streaming):
    server = site.front_end("--data-parallel-size", 2, "--local-ranks", 1, "--ffn-ranks", 0)
    member = site.member(*HEADLESS)
    with streaming(server.await_ready()) as streams:
        member.process.terminate()
        assert member.wait() == 0
        streams.go_on()
        member = site.member(*HEADLESS)
        await_state(server, "attention rank 1", "ready")
        os.kill(rank_pids(server)["attention rank 0"], signal.SIGKILL)
        wait_until(lambda: by_name(server, "requests")["attention rank 1"] == 3, "both to be replayed")
    stop(server, member)


def test_the_last_holder_finishes_what_is_running_before_it_leaves(site, colocated):
    server, member = site.front_end("--rank-timeout", 3600), site.member(*FFN)
    attention = psutil.Process(rank_pids(server.await_ready())["attention rank 0"])
    attention.suspend()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(complete, server, PROMPT, 8)
        wait_until(lambda: by_name(server, "requests")["attention rank 0"], "the request to be placed")
        member.process.terminate()
        await_state(server, "ffn rank 0", "draining")
        attention.resume()
        assert answer.result() == complete(colocated, PROMPT, 8)
    assert member.wait() == 0
    stop(server)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_finishes_what_is_running(serve, colocated, send):
    with serve("--rank-timeout", 3600) as server, ThreadPoolExecutor() as pool:
        ffn = psutil.Process(rank_pids(server)["ffn rank 0"])
        ffn.suspend()
        answer = pool.submit(complete, server, PROMPT, 50)
        wait_until(lambda: by_name(server, "requests")["attention rank 0"], "the request to be placed")
        send(server.process.pid, signal.SIGTERM)
        await_state(server, "attention rank 0", "draining")
        server.await_log("finishing the open requests")  # the rank may have got its own signal first
        assert health(server) == server.request("POST", "/v1/completions", {"prompt": PROMPT})[0] == 503
        ffn.resume()
        assert answer.result() == complete(colocated, PROMPT, 50)
        assert server.wait() == 0
        assert not server.live_pids()
        assert "lost" not in server.log


@pytest.mark.slow
def test_sigterm_waits_for_a_slow_reader(serve):
    body = {"prompt": PROMPT, "max_tokens": 400, "ignore_eos": True, "logprobs": 20, "n": 32}
    with serve() as server, contextlib.closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body | {"return_tokens_as_token_ids": True}))
        response = connection.getresponse()
        assert response.length > 6 << 20, "more than the sockets hold"
        server.process.terminate()
        time.sleep(2)
        assert len(json.load(response)["choices"]) == 32
        assert server.wait() == 0


@pytest.mark.parametrize(("flags", "keeps_weights"), [((), True), (("--dtype", "float16"), False)])
def test_ffn_ranks_outlive_a_killed_front_end_and_join_the_next(site, colocated, flags, keeps_weights):
    layout = ("--ffn-ranks", 3, "--expert-replicas", 2, "--data-parallel-size", 2, "--local-ranks", 1)
    server = site.front_end(*layout)
    members = [
        site.member(*FFN, "--local-ranks", 1).await_log("joined"),
        site.member(*FFN),
        site.member(*HEADLESS),
    ]
    before = rank_pids(server.await_ready())
    server.process.kill()
    server.wait()
    wait_until(lambda: not server.live_pids(), "its own ranks to follow the front end")

    server = site.front_end(*layout, *flags).await_ready()
    kept = {name for name, pid in rank_pids(server).items() if before[name] == pid}
    assert kept == ({"ffn rank 0", "ffn rank 1", "ffn rank 2"} if keeps_weights else set())
    wait_until(lambda: sum(len(member.live_pids()) for member in members) == 7, "the old ranks to end")
    if keeps_weights:
        assert complete(server, PROMPT, 8) == complete(colocated, PROMPT, 8)
    stop(server, *members)


def test_a_host_waits_for_the_next_front_end_only_for_its_startup_timeout(site):
    server = site.front_end().await_log("waiting for")
    member = site.member(*FFN, "--startup-timeout", 1)
    server.await_ready().process.kill()
    assert "--startup-timeout, for the front end" in error_of(member)
    server.wait()
