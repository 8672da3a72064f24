"""Faults of hosts that other engines have shipped, and that no one feature's tests hold."""

import os
import subprocess
import time
from pathlib import Path

import pytest
import tiny_models
from hosts import FFN, HEADLESS, Network, Site, stop
from rank_processes import rank_pids
from scoring import complete
from serving import Server

PROMPT = tiny_models.prompt(20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.mark.slow
def test_idling_past_every_timeout_loses_no_rank(build_dir, folder):
    """The longest of them has to cover the start on a busy machine."""
    longest_s = 15
    flags = ("--startup-timeout", longest_s, "--rank-timeout", 5, "--recovery-timeout", 1)
    with Site(build_dir, folder) as site:
        server = site.front_end(*flags, "--transport", "ucx")
        member = site.member(*FFN, "--startup-timeout", longest_s)
        expected, pids = complete(server.await_ready(), PROMPT, 8), rank_pids(server)
        time.sleep(longest_s + 1)
        assert complete(server, PROMPT, 8) == expected
        assert rank_pids(server) == pids
        stop(server, member)


def test_a_rank_that_never_starts_is_named_and_ended(refusal, folder, tmp_path):
    stuck = tmp_path / "stuck"
    stuck.write_text("#!/bin/sh\nexec sleep 1000\n")
    stuck.chmod(0o755)
    error = refusal(folder, "--startup-timeout", 1, env={"CLEAVE_RANK_LAUNCHER": str(stuck)})
    assert "--startup-timeout" in error
    assert "ffn rank 0" in error


def listening_ports(command):
    """In the command's network namespace."""
    rows = [
        line.split() for line in Path(f"/proc/{command.process.pid}/net/tcp").read_text().splitlines()[1:]
    ]
    return {int(local.partition(":")[2], 16) for _, local, _, state, *_ in rows if state == "0A"}


def test_only_the_front_end_binds_the_rendezvous_address(build_dir, folder):
    with Network(3) as network, Site(build_dir, folder, network.address(0)) as site:
        first, second, third = network.machines
        server = site.front_end("--data-parallel-size", 2, "--local-ranks", 1, machine=first)
        members = [site.member(*FFN, machine=second), site.member(*HEADLESS, machine=third)]
        assert len(complete(server.await_ready(), PROMPT, 8)) == len(PROMPT) + 8
        assert [site.port in listening_ports(each) for each in (server, *members)] == [True, False, False]
        stop(server, *members)


def test_a_dev_shm_of_64_mb_serves_larger_windows_and_stays_empty(build_dir, folder):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    as_in_docker = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, "sh")
    if subprocess.run([*as_in_docker, "true"], capture_output=True).returncode != 0:
        pytest.skip("a mount namespace cannot be made here")

    with Server(
        build_dir, folder, "--ffn-ranks", 2, "--window-size", "128M", launcher=as_in_docker
    ) as server:
        assert len(complete(server, PROMPT, 8)) == len(PROMPT) + 8
        shared = os.open(f"/proc/{server.process.pid}/root/dev/shm", os.O_RDONLY)  # it outlives the server
    try:
        assert list(Path(f"/proc/self/fd/{shared}").iterdir()) == []
    finally:
        os.close(shared)
