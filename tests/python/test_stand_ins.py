"""A rank that replaces another gives its bits: it has the same bytes, and runs the same kernels."""

import json
import os
import shutil
import signal

import pytest
import tiny_deepseek
import tiny_models
from hosts import FFN, HEADLESS, PROMPT, Site, error_of, stop
from machine import has_isa
from rank_processes import rank_pids, ranks
from scoring import complete
from serving import Server, wait_until

EXPERT = "model.layers.1.mlp.experts.7.up_proj.weight"
WEIGHTS = "model.safetensors"
needs_two_sets = pytest.mark.skipif(not has_isa("avx2"), reason="this processor has only one instruction set")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def rename_into_place(path, data):
    path.with_name("new").write_bytes(data)
    path.with_name("new").replace(path)


def damage(folder, *words):
    """Changes one bit of the first tensor with all the words in its name, where no sample of it looks."""
    for path in sorted(folder.glob("*.safetensors")):
        data = bytearray(path.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        for name, entry in json.loads(data[8:start]).items():
            if all(word in name for word in words):
                first, end = entry["data_offsets"]
                data[start + first + (end - first) // 16 * 4] ^= 1
                rename_into_place(path, data)
                return name, path
    raise LookupError(words)


def loss_after_a_kill(build_dir, folder, victim, change, *flags):
    with Server(build_dir, folder, "--max-restarts", 1, *flags) as server:
        changed = change()
        os.kill(rank_pids(server)[victim], signal.SIGKILL)
        wait_until(lambda: server.process.poll() is not None or " is ready" in server.log, "the successor")
        assert " is ready" not in server.log
        return error_of(server), changed


@pytest.mark.parametrize(
    ("victim", "tensor", "flags"),
    [
        ("ffn rank 0", EXPERT, ()),
        ("attention rank 0", "embed_tokens", ("--quantization", "int8")),
        ("attention rank 1", "q_proj", ("--tensor-parallel-size", 2)),
    ],
)
def test_a_successor_refuses_a_shard_that_has_changed(build_dir, copy, victim, tensor, flags):
    error, (name, path) = loss_after_a_kill(build_dir, copy, victim, lambda: damage(copy, tensor), *flags)
    assert f"{name} in {path}" in error


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("deepseek_v4_flash", (".experts.1.", "w2.weight")),
        ("deepseek_v4_flash", (".experts.1.", "w2.scale")),
        ("deepseek_v3_fp8", (".experts.1.", "scale_inv")),
        ("granitemoe", ("input_linear",)),
    ],
)
def test_codes_scales_and_stacked_experts_count_too(build_dir, tmp_path, model, words):
    folder = (tiny_deepseek if "deepseek" in model else tiny_models).build(model, tmp_path)
    error, (name, path) = loss_after_a_kill(build_dir, folder, "ffn rank 0", lambda: damage(folder, *words))
    assert name in error
    assert str(path) in error


def test_a_successor_refuses_a_config_that_has_changed(build_dir, copy):
    def change():
        config = json.loads((copy / "config.json").read_text()) | {"rms_norm_eps": 0.25}
        rename_into_place(copy / "config.json", json.dumps(config).encode())

    error, _ = loss_after_a_kill(build_dir, copy, "attention rank 0", change)
    assert f"{copy}/config.json has changed" in error
    assert "rms_norm_eps" in error


def test_a_successor_takes_new_files_with_the_same_content(build_dir, copy, colocated):
    with Server(build_dir, copy) as server:
        rename_into_place(copy / WEIGHTS, (copy / WEIGHTS).read_bytes())
        config = json.loads((copy / "config.json").read_text())
        rename_into_place(copy / "config.json", json.dumps(config, indent=8).encode())
        for pid in rank_pids(server).values():
            os.kill(pid, signal.SIGKILL)
        assert complete(server, PROMPT, 8) == colocated


def test_a_shard_that_changes_during_the_start_ends_it(build_dir, folder, copy):
    with Site(build_dir, copy) as site:
        server = site.front_end().await_log("waiting for")
        before = (copy / WEIGHTS).stat()
        damage(copy, "embed_tokens")
        os.utime(copy / WEIGHTS, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` does
        site.member(*FFN, folder=folder)
        assert f"{copy / WEIGHTS} has changed" in error_of(server.await_log("has changed"))


def test_hosts_are_held_to_the_files_that_the_front_end_started_with(build_dir, folder, copy, colocated):
    with Site(build_dir, copy) as site:
        server, first = site.front_end(), site.member(*FFN, folder=folder)
        server.await_ready()
        other = tiny_models.build("qwen3_moe", copy.with_name("other"), overrides={"rms_norm_eps": 0.25})
        (other / "config.json").replace(copy / "config.json")
        with (copy / WEIGHTS).open("r+b") as file:
            file.seek(-64, os.SEEK_END)
            file.write(bytes(64))
        assert "rms_norm_eps" in error_of(site.member(*FFN))
        second = site.member(*FFN, folder=folder)
        server.await_log("ffn rank 1 on").await_log(" is ready")
        assert complete(server, PROMPT, 8) == colocated
        stop(server, first, second)


@pytest.mark.parametrize("damaged_loads_first", [True, False])
def test_of_two_holders_the_one_that_differs_from_the_front_end_is_refused(
    site, copy, colocated, damaged_loads_first, tmp_path
):
    name, path = damage(copy, EXPERT)
    gate = tmp_path / "gate"
    gate.write_text('#!/bin/sh\nuntil [ -e "$0.open" ]; do sleep 0.02; done\nexec "$@"\n')
    gate.chmod(0o755)
    late = {"CLEAVE_RANK_LAUNCHER": str(gate)}
    server = site.front_end("--ffn-ranks", 2, "--expert-replicas", 2)
    damaged = site.member(*FFN, "--local-ranks", 1, folder=copy, env={} if damaged_loads_first else late)
    sound = site.member(*FFN, "--local-ranks", 1, env=late if damaged_loads_first else {})
    (damaged if damaged_loads_first else sound).await_log("has its weights")
    gate.with_suffix(".open").touch()
    wait_until(lambda: server.output or damaged.process.poll() is not None, "a verdict")
    assert not server.output
    assert f"{name} in {path}" in error_of(damaged)

    replacement = site.member(*FFN)
    assert complete(server.await_ready(), PROMPT, 8) == colocated
    stop(server, sound, replacement)


@pytest.mark.parametrize(("role", "tensor"), [(FFN, EXPERT), (HEADLESS, "lm_head")], ids=["ffn", "attention"])
def test_a_host_that_differs_from_its_predecessor_is_refused(site, copy, colocated, role, tensor):
    name, path = damage(copy, tensor)
    server = site.front_end(*(() if role == FFN else ("--ffn-ranks", 0, "--local-ranks", 0)))
    first = site.member(*role)
    server.await_ready()
    stop(first)
    damaged = site.member(*role, folder=copy)
    wait_until(lambda: " is ready" in server.log or damaged.process.poll() is not None, "a verdict")
    assert " is ready" not in server.log
    assert f"{name} in {path}" in error_of(damaged)

    replacement = site.member(*role)
    assert complete(server, PROMPT, 8) == colocated
    stop(server, replacement)


def test_a_refused_successor_does_not_take_its_hosts_sound_ranks_along(site, copy, colocated):
    server = site.front_end("--ffn-ranks", 2, "--expert-replicas", 2, "--max-restarts", 1)
    member = site.member(*FFN, folder=copy)
    pids = rank_pids(server.await_ready())
    name, path = damage(copy, EXPERT)
    os.kill(pids["ffn rank 0"], signal.SIGKILL)
    server.await_log("gave ffn rank 0 on")
    assert (
        f"{name} in {path} differs from what the cluster started with, which came from {copy}" in server.log
    )
    assert complete(server, PROMPT, 8) == colocated
    assert rank_pids(server)["ffn rank 1"] == pids["ffn rank 1"]
    stop(server, member)


def sets_of(server):
    return [rank["isa"] for rank in ranks(server.await_ready())]


@needs_two_sets
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), ["avx2", "avx2", "portable"]),
        (("--expert-replicas", 2), ["avx2", "portable", "portable"]),
    ],
)
def test_holders_of_one_expert_use_their_best_common_set(site, flags, expected):
    server = site.front_end("--ffn-ranks", 2, *flags, env={"CLEAVE_ISA": "avx2"})
    members = [
        site.member(*FFN, "--local-ranks", 1, env={"CLEAVE_ISA": isa}).await_log("joined")
        for isa in ("avx2", "portable")
    ]
    assert sets_of(server) == expected
    stop(server, *members)


@needs_two_sets
def test_replicas_use_their_best_common_set(site):
    server = site.front_end("--ffn-ranks", 0, "--data-parallel-size", 2, "--local-ranks", 1)
    member = site.member(*HEADLESS, env={"CLEAVE_ISA": "portable"})
    assert sets_of(server) == ["portable"] * 2
    assert "attention rank 0 could run" in server.log
    stop(server, member)


@needs_two_sets
def test_a_later_host_takes_the_set_of_its_seat_or_is_refused(site):
    server, first = site.front_end(), site.member(*FFN, env={"CLEAVE_ISA": "avx2"})
    server.await_ready()
    slower = site.member(*FFN, env={"CLEAVE_ISA": "portable"})
    wait_until(lambda: "joined the" in slower.log or slower.process.poll() is not None, "a verdict")
    assert "joined the" not in slower.log
    assert "CLEAVE_ISA=portable" in error_of(slower)

    faster = site.member(*FFN)
    server.await_log(" is ready")
    assert sets_of(server)[1:] == ["avx2"] * 2
    stop(server, first, faster)
