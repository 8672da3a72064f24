"""Wherever the ranks are and whatever carries their rows, the bits are those of the colocated run."""

import ipaddress
import json
import math
import shutil
import subprocess

import psutil
import pytest
import tiny_deepseek
import tiny_models
from hosts import FFN, HEADLESS, Network, Site, error_of, stop
from machine import is_sanitized
from marks import slow
from rank_processes import ranks
from scoring import SMALL_FILES, complete, complete_together
from serving import Command, Server, wait_until
from tiny_configs import CONFIGS

PROMPTS = [tiny_models.prompt(length) for length in (1, 20, 67, 140)]
SMOLLM2_MLP_BYTES = 30 * 3 * 576 * 1536 * 2
TWO_SHARDS = ("--tensor-parallel-size", 2, "--local-ranks", 1, "--ffn-ranks", 0)
WIDE = {"intermediate_size": 2048, "num_local_experts": 8}


def answers(server):
    return complete_together(server, PROMPTS, 6)


def colocated_answers(build_dir, folder, *flags):
    with Server(build_dir, folder, "--ffn-ranks", 0, *flags) as server:
        return answers(server)


def of_each(server, key, role=None):
    return [rank[key] for rank in ranks(server) if role in {None, rank["role"]}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("mixtral", tmp_path_factory.mktemp("model"), overrides=WIDE)


@pytest.fixture(scope="module")
def expert_bytes():
    shapes = tiny_models.tensor_shapes(CONFIGS["mixtral"] | WIDE)
    return sum(4 * math.prod(shape) for name, shape in shapes if ".experts." in name)


@pytest.fixture(scope="module")
def colocated(build_dir, folder):
    return colocated_answers(build_dir, folder)


@pytest.mark.parametrize("transport", ["tls", "ucx"])
def test_a_network_transport_can_be_forced_and_then_stays_on_loopback(
    build_dir, folder, colocated, transport
):
    layout = ("--ffn-ranks", 2, "--data-parallel-size", 2, "--tensor-parallel-size", 2)
    with Server(build_dir, folder, "--transport", transport, *layout) as server:
        assert answers(server) == colocated
        assert of_each(server, "transports") == [[transport]] * 6
        assert of_each(server, "network_devices") == [["tcp/lo"] if transport == "ucx" else []] * 6
        sockets = [socket for pid in server.live_pids() for socket in psutil.Process(pid).net_connections()]
    assert all(ipaddress.ip_address(socket.laddr.ip).is_loopback for socket in sockets), sockets


def test_one_cluster_mixes_shared_memory_and_tls(build_dir, folder, colocated, network):
    first, second, third = network.machines
    with Site(build_dir, folder, network.address(0)) as site:
        layout = (
            "--data-parallel-size",
            2,
            "--tensor-parallel-size",
            2,
            "--local-ranks",
            2,
            "--ffn-ranks",
            3,
        )
        server = site.front_end(*layout, "--stages", 2, machine=first)
        members = [site.member(*FFN, "--local-ranks", 1, machine=second).await_log("joined")]
        members += [site.member(*FFN, machine=third), site.member(*HEADLESS, machine=second)]
        assert answers(server.await_ready()) == colocated
        tls, both = ["tls"], ["shm", "tls"]
        assert of_each(server, "transports") == [tls, tls, both, both, both, tls, tls]
        assert all(of_each(server, "requests", "attention"))
        stop(server, *members)


@pytest.mark.parametrize(("layout", "role", "name"), [((), FFN, "ffn"), (TWO_SHARDS, HEADLESS, "attention")])
def test_shared_memory_alone_cannot_reach_another_machine(build_dir, folder, network, layout, role, name):
    with Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end("--transport", "shm", *layout, machine=network.machines[0])
        for command in (site.member(*role, machine=network.machines[1]), server):
            assert f"--transport shm cannot link {name} rank 0" in error_of(command)


@pytest.mark.parametrize("transport", ["tls", slow("ucx")])
def test_a_replica_outlasts_a_machine_with_a_shard_and_experts(
    build_dir, folder, colocated, network, transport
):
    """The front end's machine has the last shard, so it accepts the links of the others."""
    layout = ("--tensor-parallel-size", 2, "--local-ranks", 0, "--ffn-ranks", 2, "--rank-timeout", 2)
    chosen = ("--transport", "ucx") if transport == "ucx" else ()
    with Site(build_dir, folder, network.address(0)) as site:

        def bring(shard, machine):
            flags = ("--local-ranks", 1, "--local-ffn-ranks", 1, "--tensor-parallel-rank", shard)
            return site.member(*HEADLESS, *flags, machine=network.machines[machine])

        server = site.front_end(*layout, *chosen, machine=network.machines[0])
        kept, lost = bring(1, 0), bring(0, 1)
        assert answers(server.await_ready()) == colocated
        assert all(transport in names for names in of_each(server, "transports"))
        lost.process.kill()
        wait_until(lambda: of_each(server, "state").count("awaited") == 2, "two vacancies")
        spare = bring(0, 2)
        assert answers(server) == colocated
        stop(server, kept, spare)


def private_bytes(pid):
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


def test_experts_that_move_are_read_once_and_freed(build_dir, folder, colocated, expert_bytes):
    def restart(server):
        """No rank reads anything again."""
        pids = of_each(server, "pid", "ffn")
        read = [psutil.Process(pid).io_counters().read_chars for pid in pids]
        server.process.kill()
        server.wait()
        server = site.front_end().await_ready()
        assert answers(server) == colocated
        assert of_each(server, "pid", "ffn") == pids
        assert [psutil.Process(pid).io_counters().read_chars for pid in pids] == pytest.approx(
            read, abs=2**18
        )
        return server

    with Site(build_dir, folder) as site:
        server = site.front_end()
        first = site.member(*FFN)
        (giver,) = of_each(server.await_ready(), "pid", "ffn")
        before = private_bytes(giver)
        site.member(*FFN, "--persistent")
        server.await_log("the experts have moved")
        half, other = of_each(server, "expert_bytes", "ffn")
        assert half == other
        taker = psutil.Process(of_each(server, "pid", "ffn")[1])
        assert taker.io_counters().read_chars == pytest.approx(expert_bytes / 2, abs=2**20)
        wait_until(lambda: is_sanitized(build_dir) or private_bytes(giver) < before - 0.9 * half, "the drop")
        assert answers(server) == colocated
        server = restart(server)

        # A host that dies while it hands over is not needed for that.
        taker.suspend()
        first.process.terminate()
        server.await_log("moving experts")
        first.process.kill()
        server.await_log("its connection closed")
        taker.resume()
        server.await_log("the experts have moved")
        assert answers(server) == colocated
        assert of_each(restart(server), "expert_bytes", "ffn") == [2 * half]


def test_a_host_takes_no_share_with_other_bytes_or_no_room(build_dir, folder, colocated, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy") / "model.safetensors"
    data = bytearray(copy.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(data[8:start]).items():
        if ".experts." in name:  # where no fingerprint looks
            data[start + tensor["data_offsets"][0] + 77_777] ^= 1
    copy.write_bytes(data)
    with Site(build_dir, folder) as site:
        server, member = site.front_end(), site.member(*FFN)
        limit = of_each(server.await_ready(), "expert_bytes", "ffn")[0] // 2
        damaged = site.member(*FFN, "--expert-memory", limit, folder=copy.parent)
        assert "differs from what the cluster started with" in error_of(damaged)
        assert "no expert can move there" in error_of(site.member(*FFN, "--expert-memory", 1000))
        assert server.get("/v1/cluster")["placement_version"] == 1
        assert answers(server) == colocated
        stop(server, member)


def test_a_host_behind_a_cut_cable_comes_back_with_its_weights(build_dir, folder, colocated, network):
    with Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end("--rank-timeout", 2, machine=network.machines[0])
        member = site.member(*FFN, machine=network.machines[1])
        pids = of_each(server.await_ready(), "pid")
        with network.cut(1):
            server.await_log(f"({network.address(1)}), with ffn rank 0: it has been silent")
            member.await_log("lost the front end")
        assert answers(server) == colocated
        assert of_each(server, "pid") == pids
        stop(server, member)


def test_rows_go_round_a_link_that_carries_nothing(build_dir, folder, colocated, network):
    """Both ends of the link still reach the front end."""
    with Site(build_dir, folder, network.address(0)) as site:
        flags = ("--rank-timeout", 2, "--local-ranks", 0, "--ffn-ranks", 2, "--expert-replicas", 2)
        server = site.front_end(*flags, machine=network.machines[0])
        members = [site.member(*HEADLESS, machine=network.machines[1])]
        members += [site.member(*FFN, "--local-ranks", 1, machine=each) for each in network.machines[1:]]
        server.await_ready()
        with network.part(1, 2):
            assert answers(server) == colocated
            server.await_log("it has carried nothing for 2 s")
        wait_until(lambda: of_each(server, "transports", "attention") == [["shm", "tls"]], "a new link")
        assert not any(of_each(server, "restarts"))
        stop(server, *members)


def test_ucx_links_machines_on_request(build_dir, folder, colocated, network):
    with Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end("--transport", "ucx", machine=network.machines[0])
        member = site.member(*FFN, machine=network.machines[1])
        assert answers(server.await_ready()) == colocated
        assert of_each(server, "network_devices") == [["tcp/eth0"]] * 2
        stop(server, member)


@pytest.mark.parametrize(
    ("transport", "route", "layout", "role"),
    [
        ("auto", f"over TLS at {Network.address(1)}:20", (), FFN),
        ("auto", f"over TLS at {Network.address(1)}:20", TWO_SHARDS, HEADLESS),
        slow("ucx", "over UCX on tcp/eth0", (), FFN),
    ],
)
@pytest.mark.slow
def test_a_firewall_between_ranks_is_an_error_at_the_start(
    build_dir, folder, network, transport, route, layout, role
):
    ports = {"UCX_TCP_PORT_RANGE": "20000-20100"}
    for machine in (0, 1):
        try:
            network.block_ports(machine, ports["UCX_TCP_PORT_RANGE"])
        except subprocess.CalledProcessError as error:
            pytest.skip(f"this kernel has no routing rules by port: {error}")
    with Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end(
            "--rank-timeout", 2, "--transport", transport, *layout, env=ports, machine=network.machines[0]
        )
        for command in (site.member(*role, env=ports, machine=network.machines[1]), server):
            assert "cannot reach" in (error := error_of(command))
            assert route in error
        assert not server.output


def test_sixteen_ranks(build_dir, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4_modelslim", tmp_path)
    layout = ("--data-parallel-size", 4, "--tensor-parallel-size", 2, "--ffn-ranks", 8, "--stages", 2)
    with Site(build_dir, folder) as site:
        server, member = site.front_end(*layout, "--wire-quant", "int8"), site.member(*FFN)
        assert answers(server.await_ready()) == colocated_answers(build_dir, folder, "--wire-quant", "int8")
        assert of_each(server, "state") == ["ready"] * 16
        assert of_each(server, "replica", "attention") == [0, 0, 1, 1, 2, 2, 3, 3]
        assert all(of_each(server, "requests", "attention"))
        stop(server, member)


@pytest.mark.parametrize(
    ("limits", "shares"),
    [((0, 0), (0.5, 0.5)), ((0.3, 0.9), (0.25, 0.75)), ((0.13, 0), (0.125, 0.875))],
    ids=["equal", "in-proportion", "one-limit"],
)
def test_each_ffn_rank_reads_and_holds_its_share(build_dir, folder, colocated, expert_bytes, limits, shares):
    with Site(build_dir, folder) as site:
        server = site.front_end("--ffn-ranks", 2)
        members = []
        for limit in limits:
            flags = ("--expert-memory", int(limit * expert_bytes)) if limit else ()
            members.append(site.member(*FFN, "--local-ranks", 1, *flags).await_log("joined"))
        processes = [psutil.Process(pid) for pid in of_each(server.await_ready(), "pid", "ffn")]
        held = of_each(server, "expert_bytes", "ffn")
        assert held == [share * sum(held) for share in shares]
        assert all(own <= limit * expert_bytes for own, limit in zip(held, limits, strict=True) if limit)
        expected = [share * expert_bytes for share in shares]
        assert [each.io_counters().read_chars for each in processes] == pytest.approx(expected, abs=2**20)
        assert answers(server) == colocated
        stop(server, *members)


def test_experts_that_cannot_fit_are_refused(build_dir, folder, expert_bytes):
    flags = ("--port", 0, "--ffn-ranks", 2, "--expert-memory", expert_bytes // 3)
    with Command(build_dir, "serve", folder, *flags) as command:
        assert "do not fit in the --expert-memory (ffn rank 0" in error_of(command)


def test_an_ffn_host_needs_only_the_shards_of_its_experts(build_dir, folder, colocated, tmp_path):
    tensors = tiny_models.weights(CONFIGS["mixtral"] | WIDE)
    copy = tiny_models.build("mixtral", tmp_path, overrides=WIDE, shards=len(tensors))
    shards = json.loads((copy / "model.safetensors.index.json").read_text())["weight_map"]
    for name, shard in shards.items():
        if ".experts." not in name:
            (copy / shard).unlink()
    with Site(build_dir, folder) as site:
        server, member = site.front_end(), site.member(*FFN, folder=copy)
        assert answers(server.await_ready()) == colocated
        stop(server, member)

    needed = next(shard for name, shard in shards.items() if ".experts." in name)
    (copy / needed).unlink()
    with Site(build_dir, folder) as site:
        for command in (site.front_end(), site.member(*FFN, folder=copy)):
            assert f"lacks the shard {needed}" in error_of(command)


@pytest.fixture(scope="module")
def real_model(build_dir, hub_files):
    folder = hub_files("HuggingFaceTB/SmolLM2-135M-Instruct", *SMALL_FILES, "model.safetensors")
    with Server(build_dir, folder, "--ffn-ranks", 0) as server:
        prompt = server.post("/tokenize", {"prompt": "The capital of France is"})["tokens"]
        return folder, prompt, complete(server, prompt, 12)


@pytest.mark.parametrize("first", ["front end", "pool"])
def test_a_real_model_on_three_machines(build_dir, real_model, network, first):
    folder, prompt, expected = real_model
    with Site(build_dir, folder, network.address(0)) as site:

        def start_front_end():
            return site.front_end("--ffn-ranks", 2, machine=network.machines[0])

        server = start_front_end().await_log("waiting for") if first == "front end" else None
        members = [site.member(*FFN, "--local-ranks", 1, machine=each) for each in network.machines[1:]]
        if first == "pool":
            for member in members:
                member.await_log("waiting for the front end")
            server = start_front_end()

        assert complete(server.await_ready(), prompt, 12) == expected
        assert of_each(server, "transports") == [["tls"]] * 3
        for pid in of_each(server, "pid"):
            assert not [area for area in psutil.Process(pid).memory_maps() if "cleave-window" in area.path]
        assert of_each(server, "expert_bytes", "ffn") == pytest.approx([SMOLLM2_MLP_BYTES / 2] * 2, rel=0.01)
        if not is_sanitized(build_dir):
            for memory in (psutil.Process(pid).memory_info() for pid in of_each(server, "pid", "ffn")):
                assert 0.5 <= (memory.rss - memory.shared) / SMOLLM2_MLP_BYTES < 0.6
        stop(server, *members)
