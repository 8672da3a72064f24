"""--trace: one timeline of all ranks, in which stages can be seen to overlap."""

import collections
import itertools
import json
import re

import pytest
import tiny_deepseek
import tiny_models
from hosts import error_of
from scoring import complete
from serving import Command, Server, wait_until
from tiny_configs import CONFIGS

LAYERS = CONFIGS["mixtral"]["num_hidden_layers"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("mixtral", tmp_path_factory.mktemp("model"))


def end_of(span):
    return span["ts"] + span["dur"]


def test_the_timeline_has_every_rank_layer_and_stage(build_dir, folder, tmp_path):
    path = tmp_path / "trace.json"
    with Server(build_dir, folder, "--trace", path, "--stages", 2, "--ffn-ranks", 2) as server:
        complete(server, tiny_models.prompt(100), 1)
    events = json.loads(path.read_text())
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert sorted(names.values()) == ["attention rank 0", "ffn rank 0", "ffn rank 1"]

    by_name, by_track = collections.defaultdict(list), collections.defaultdict(list)
    for span in sorted(
        (event for event in events if event["ph"] == "X"), key=lambda span: (span["ts"], span["dur"])
    ):
        by_name[span["name"]].append(span)
        by_track[span["tid"]].append(span)
    assert all(end_of(a) <= b["ts"] for track in by_track.values() for a, b in itertools.pairwise(track))
    for name in ("attention", "dispatch", "with the experts"):
        done = sorted(
            (span["args"]["layer"], span["args"]["stage"], span["args"]["rows"]) for span in by_name[name]
        )
        assert done == [(layer, stage, 50) for layer in range(LAYERS) for stage in range(2)]

    away = by_name["with the experts"]
    assert sum(span["args"]["rows"] for span in by_name["experts"]) == 100 * LAYERS * 2
    for work in by_name["experts"]:
        assert any(span["ts"] <= work["ts"] and end_of(work) <= end_of(span) for span in away)
    assert sum(span["args"]["rows"] for span in by_name["sampling"]) == 100


def test_nothing_counts_the_routes_of_a_layer_that_routes_by_token_id(build_dir, tmp_path):
    folder = tiny_deepseek.build("deepseek_v4_flash", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    learned = set(range(config["num_hash_layers"], config["num_hidden_layers"] + 1))  # and the drafter's
    assert 0 not in learned
    with Server(build_dir, folder, "--trace", tmp_path / "trace.json", "--ffn-ranks", 2) as server:
        complete(server, tiny_models.prompt(14), 6)
        wait_until(lambda: any(map(any, server.get("/v1/status")["expert_load"])), "the counts")
        assert {
            layer for layer, load in enumerate(server.get("/v1/status")["expert_load"]) if load
        } == learned
        in_metrics = re.findall(r'expert_routes_total{.*layer="(\d+)"', server.request("GET", "/metrics")[1])
        assert set(map(int, in_metrics)) == learned
    events = json.loads((tmp_path / "trace.json").read_text())
    assert {event["args"]["layer"] for event in events if event["name"] == "experts"} == learned


def test_the_bytes_on_a_link_leave_out_such_a_layer_too(build_dir, tmp_path):
    """With the other layers' counts, they would give its routes to each rank."""
    folder = tiny_deepseek.build("deepseek_v4_flash", tmp_path)
    config = json.loads((folder / "config.json").read_text())
    layers = config["num_hidden_layers"] - config["num_hash_layers"]
    routes = layers * config["num_experts_per_tok"]
    with Server(build_dir, folder, "--dtype", "float32") as server:
        complete(server, tiny_models.prompt(1), 1)

        def total(pattern):
            return sum(map(float, re.findall(pattern + r".*} (\S+)", server.request("GET", "/metrics")[1])))

        wait_until(lambda: total("expert_routes_total") == routes, "the counts")
        expected = layers * 64 + routes * config["hidden_size"] * 4  # a header for each reply, and its rows
        wait_until(lambda: total('exchange_sent_bytes_total.*role="ffn"') >= expected, "the bytes")
        assert total('exchange_sent_bytes_total.*role="ffn"') == expected


def test_a_file_that_cannot_be_written_is_refused_at_once(build_dir, folder, tmp_path):
    with Command(
        build_dir, "serve", folder, "--port", 0, "--trace", tmp_path / "no" / "trace.json"
    ) as command:
        assert "cannot write the --trace" in error_of(command)
