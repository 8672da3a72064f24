"""On hwloc's synthetic machines, the ranks use every NUMA node, say so, and give the same bits."""

import pytest
import tiny_deepseek
from marks import slow
from same_bits import PLAINEST, answers_at_once, answers_one_by_one
from serving import Server

TWO_SOCKETS = "package:2 [numa] core:2 pu:2"
EIGHT_NODES = "package:2 group:4 [numa] core:1 pu:2"


@pytest.fixture(scope="module")
def model(build_dir, tmp_path_factory):
    folder = tiny_deepseek.build("deepseek_v4_awkward", tmp_path_factory.mktemp("numa"))
    with Server(build_dir, folder, *PLAINEST) as server:
        return folder, answers_one_by_one(server)


def nodes_of_ranks(server):
    ranks = server.get("/v1/cluster")["ranks"]
    nodes = [{node["node"]: node["threads"] for node in rank["numa_nodes"]} for rank in ranks]
    assert all(sum(own.values()) == rank["threads"] for own, rank in zip(nodes, ranks, strict=True) if own)
    return nodes


@pytest.mark.parametrize(
    ("machine", "flags", "nodes"),
    [
        (TWO_SOCKETS, "--threads 4", [{0: 2, 1: 2}] * 2),
        (EIGHT_NODES, "--threads 8", [dict.fromkeys(range(8), 1)] * 2),
        slow(TWO_SOCKETS, "--threads 2 --ffn-ranks 2", [{0: 1, 1: 1}, {0: 2}, {1: 2}]),
        slow("[numa] core:2 pu:2", "", [{}, {}]),
    ],
)
def test_ranks_use_every_node_and_no_bit_changes(build_dir, model, machine, flags, nodes):
    folder, expected = model
    with Server(build_dir, folder, *flags.split(), env={"HWLOC_SYNTHETIC": machine}) as server:
        assert nodes_of_ranks(server) == nodes
        assert answers_at_once(server) == expected


def test_by_default_both_roles_have_a_thread_on_each_node_and_the_log_says_so(build_dir, model):
    # Two cores, so that no CPU quota of the test's own machine takes one away.
    with Server(build_dir, model[0], env={"HWLOC_SYNTHETIC": "package:2 [numa] core:1 pu:2"}) as server:
        assert nodes_of_ranks(server) == [{0: 1, 1: 1}] * 2
        assert server.log.count("to NUMA nodes: 1 on node 0, 1 on node 1") == 2
