"""Real processes on three machines, under 32 streams and a fault every few seconds.

CLEAVE_SOAK_SECONDS=600 is the full form; run it with `-s` to see the counts.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import tiny_models
from hosts import FFN, HEADLESS, Network, Site, stop
from machine import is_sanitized
from rank_processes import ranks
from serving import DEADLINE_S, Server, wait_until
from streams import body_for, scored

SECONDS = float(os.environ.get("CLEAVE_SOAK_SECONDS", "24"))
CLIENTS = 32
RANK_TIMEOUT_S = 1.5
LAYOUT = ("--data-parallel-size", 3, "--local-ranks", 2, "--ffn-ranks", 3, "--expert-replicas", 2)
RANKS = 6


def record_cases(build_dir, folder, path):
    dice = random.Random(1)
    bodies = [
        body_for(seed, tiny_models.prompt(dice.randint(1, 200)), dice.randint(1, 200)) for seed in range(40)
    ]
    with Server(build_dir, folder, "--ffn-ranks", 0) as server:
        answers = [scored(server.post("/v1/completions", body)["choices"][0]) for body in bodies]
    cases = [{"body": body, "tokens": tokens} for body, tokens in zip(bodies, answers, strict=True)]
    path.write_text(json.dumps(cases))


class Soak:
    """The first replica and the first FFN rank are never struck, so that they can show a leak."""

    def __init__(self, site, network):
        self._site, self._network, self._dice = site, network, random.Random(2)
        first, second, third = network.machines
        flags = ("--rank-timeout", RANK_TIMEOUT_S, "--kv-cache-memory", "4M", "--window-size", "4M")
        self.server = site.front_end(*LAYOUT, *flags, machine=first)
        self._guests = [((*FFN, "--local-ranks", 1), machine) for machine in (first, second, third)]
        self._guests.append((HEADLESS, second))
        self.members = [self._start_member(index).await_log("joined") for index in range(len(self._guests))]
        self.server.await_ready()
        assert {name for rank in ranks(self.server) for name in rank["transports"]} == {"shm", "tls"}
        self._spared = {rank["pid"] for rank in ranks(self.server) if rank["index"] == 0}
        self.faults = collections.Counter()
        self._sharer = None
        kinds = [
            self.add_or_remove_host,
            self.kill_rank,
            self.stop_rank,
            self.cut_cable,
            self.part_hosts,
            self.kill_host,
            self.end_rank,
            self.drain_host,
        ]
        self._turns = itertools.chain(kinds, iter(lambda: self._dice.choice(kinds + kinds[:4]), None))

    def _start_member(self, index):
        flags, machine = self._guests[index]
        return self._site.member(*flags, machine=machine)

    def _signal_a_rank(self, signal_number):
        commands = (self.server, *self.members)
        pids = {child.pid for each in commands for child in psutil.Process(each.process.pid).children()}
        pid = self._dice.choice(sorted(pids - self._spared) or [None])
        with contextlib.suppress(ProcessLookupError, TypeError):
            os.kill(pid, signal_number)
            return psutil.Process(pid)
        return None

    def _linger(self):
        """For less than the timeout, or more."""
        time.sleep(self._dice.uniform(0.2, 2 * RANK_TIMEOUT_S))

    def kill_rank(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._signal_a_rank(signal.SIGKILL)

    def end_rank(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._signal_a_rank(signal.SIGTERM)

    def stop_rank(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if rank := self._signal_a_rank(signal.SIGSTOP):
                self._linger()
                rank.resume()

    def cut_cable(self):
        with self._network.cut(self._dice.choice((1, 2))):
            self._linger()

    def part_hosts(self):
        with self._network.part(1, 2):
            self._linger()

    def kill_host(self):
        index = self._dice.randrange(2, len(self.members))
        self.members[index].process.kill()
        self.members[index].wait()
        self._linger()
        self.members[index] = self._start_member(index)

    def drain_host(self):
        index = self._dice.randrange(2, len(self.members))
        self.members[index].await_log("joined").process.terminate()
        assert self.members[index].wait() == 0
        self.members[index] = self._start_member(index)

    def add_or_remove_host(self):
        """One beyond --ffn-ranks, which takes a share of the experts, and then hands it over or dies."""
        if self._sharer:
            self._sharer.process.send_signal(self._dice.choice((signal.SIGTERM, signal.SIGKILL)))
            self._sharer.wait()
            self._sharer = None
        else:
            self.await_all_ready()
            machine = self._dice.choice(self._network.machines)
            self._sharer = self._site.member(*FFN, "--persistent", machine=machine).await_log("joined")

    def run(self, seconds, *client_arguments):
        command = (*self._network.machines[0], sys.executable, Path(__file__).with_name("soak_clients.py"))
        words = [str(word) for word in (*command, self.server.port, CLIENTS, *client_arguments)]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as clients:
            try:
                for end in itertools.repeat(time.monotonic() + seconds):
                    time.sleep(self._dice.uniform(0.5, 1.5))
                    if time.monotonic() > end:
                        return json.loads(clients.communicate(timeout=2 * DEADLINE_S)[0])
                    fault = next(self._turns)
                    fault()
                    self.faults[fault.__name__] += 1
            finally:
                clients.kill()
        return None

    def await_all_ready(self):
        def are_ready():
            now = ranks(self.server)
            return len(now) >= RANKS and {rank["state"] for rank in now} == {"ready"}

        wait_until(are_ready, "every rank to be ready")

    def await_calm(self):
        if self._sharer:
            self.add_or_remove_host()
        self.await_all_ready()
        wait_until(lambda: not any(rank.get("queued_tokens") for rank in ranks(self.server)), "no work")

    def usage(self):
        """Descriptors and private memory of the processes that have lasted."""
        pids = (
            self.server.process.pid,
            *(each.process.pid for each in self.members[:2]),
            *sorted(self._spared),
        )
        processes = [psutil.Process(pid) for pid in pids]
        return [(each.num_fds(), each.memory_info().rss - each.memory_info().shared) for each in processes]


@pytest.mark.slow
def test_no_request_fails_no_token_changes_and_nothing_leaks(build_dir, tmp_path):
    folder = tiny_models.build("qwen3_moe", tmp_path / "model", overrides={"max_position_embeddings": 512})
    record_cases(build_dir, folder, tmp_path / "cases.json")
    with Network(3) as network, Site(build_dir, folder, network.address(0)) as site:
        soak = Soak(site, network)
        usages = []
        for share in (0.25, 0.75):
            outcome = soak.run(share * SECONDS, tmp_path / "cases.json")
            print(outcome, dict(soak.faults))
            assert outcome["faults"] == []
            assert outcome["requests"] >= CLIENTS
            soak.await_calm()
            time.sleep(3)  # a link to a rank that was cut off takes two seconds to close
            usages.append(soak.usage())
        counts = json.loads(soak.server.request("GET", "/v1/status")[1])
        print({key: counts[key] for key in ("lost_ranks", "ffn_failovers", "replayed_requests")})
        assert counts["lost_ranks"] >= soak.faults["kill_rank"] + soak.faults["kill_host"] // 2
        assert counts["ffn_failovers"] + counts["replayed_requests"] > 0
        assert soak.server.get("/v1/cluster")["placement_version"] >= 3
        print("descriptors and memory:", *usages, sep="\n")
        for (descriptors_before, bytes_before), (descriptors, bytes_after) in zip(*usages, strict=True):
            assert descriptors <= descriptors_before + 4
            assert is_sanitized(build_dir) or bytes_after <= 1.1 * bytes_before + (8 << 20)
        stop(soak.server, *soak.members)
