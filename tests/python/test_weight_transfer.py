"""A host gets only the weights that its ranks read, from the front end or the hub, and keeps them."""

import contextlib
import json
import os
import re
import shutil
import socket
import threading
import time

import pytest
import tiny
import tiny_gguf
import tiny_layouts
import tiny_models
from hosts import FFN, HEADLESS, PROMPT, error_of, stop
from marks import slow
from scoring import ask_with_hits, complete
from serving import Server, wait_until

ONE_FFN = (*FFN, "--local-ranks", 1)
FETCHING = "weights from the front end:"
EXPERT = "model.layers.1.mlp.experts.7.up_proj.weight"


def build(folder, **options):
    return tiny_models.build("qwen3_moe", folder, shards=2, **options)


def negate_an_expert(weights):
    weights[EXPERT] = -weights[EXPERT]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build(tmp_path_factory.mktemp("model"))


def pieces(cache):
    return sorted(cache.glob("v1-*/" + "[0-9a-f]" * 16))


def weight_bytes(cache):
    return sum(piece.stat().st_size - 8 for piece in pieces(cache))


def expert_bytes():
    weights = tiny_models.weights(tiny_models.CONFIGS["qwen3_moe"])
    return sum(4 * values.size for name, values in weights.items() if ".experts." in name)


def alone(build_dir, model, *flags):
    with Server(build_dir, model, *flags, "--ffn-ranks", 0) as server:
        return complete(server, PROMPT, 8)


def serve_once(site, cache, *flags, folder=None):
    """The answer of a cluster with one bare FFN host, and that host's log."""
    server, member = site.front_end(folder=folder), site.bare_member(cache, *FFN, *flags)
    answer = complete(server.await_ready(), PROMPT, 8)
    stop(server, member)
    return answer, member.log


def test_three_empty_hosts_get_their_own_shares_once_in_any_order(site, colocated, tmp_path):
    caches = [tmp_path / name for name in "abc"]
    for is_first, order in ((True, caches), (False, caches[::-1])):
        server = site.front_end("--ffn-ranks", 3)
        members = [site.bare_member(cache, *ONE_FFN).await_log("joined") for cache in order]
        assert complete(server.await_ready(), PROMPT, 8) == colocated
        stop(server, *members)
        assert [FETCHING in member.log and "100%" in member.log for member in members] == [is_first] * 3
        assert sum(map(weight_bytes, caches)) == expert_bytes()
        assert max(map(weight_bytes, caches)) < 0.4 * expert_bytes()


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        pytest.param(lambda path: tiny.build("granitemoe", path), (), id="stacked"),
        pytest.param(lambda path: tiny.build("deepseek_v4_dspark", path), (), id="v4"),
        pytest.param(lambda path: tiny_gguf.build("gguf_mixtral", path, parts=3), (), id="split-gguf"),
        pytest.param(
            lambda path: tiny_gguf.build("qwen3_moe", path), ("--load-format", "dummy"), id="dummy-gguf"
        ),
        pytest.param(build, ("--load-format", "dummy", "--hf-overrides", '{"num_experts": 6}'), id="dummy"),
        *(
            slow(lambda path, name=name: tiny_layouts.build(name, path), ())
            for name in ("awq", "gptq_32", "ct_nvfp4")
        ),
    ],
)
def test_one_bare_command_serves_both_roles_of_any_format(build_dir, site, tmp_path, make, flags):
    model = make(tmp_path / "model")
    layout = ("--tensor-parallel-size", 2, "--local-ranks", 1, "--ffn-ranks", 2, "--local-ffn-ranks", 1)
    server = site.front_end(*layout, *flags, folder=model)
    member = site.bare_member(tmp_path / "cache", *HEADLESS, *layout)
    assert complete(server.await_ready(), PROMPT, 8) == alone(build_dir, model, *flags)
    stop(server, member)
    stored = sum(file.stat().st_size for file in (tmp_path / "model").iterdir())
    assert weight_bytes(tmp_path / "cache") == 0 if flags else 0 < weight_bytes(tmp_path / "cache") < stored


def test_a_shard_fetches_only_its_rows_of_a_large_matrix(build_dir, site, tmp_path):
    model = build(tmp_path / "model", overrides={"hidden_size": 8192, "num_hidden_layers": 1})
    server = site.front_end(
        "--tensor-parallel-size",
        2,
        "--tensor-parallel-shares",
        "3,1",
        "--local-ranks",
        1,
        "--ffn-ranks",
        0,
        folder=model,
    )
    member = site.bare_member(tmp_path / "cache", *HEADLESS)
    assert complete(server.await_ready(), PROMPT, 8) == alone(build_dir, model)
    stop(server, member)
    stored = sum(file.stat().st_size for file in model.glob("*.safetensors"))
    assert weight_bytes(tmp_path / "cache") < 0.35 * stored


def test_a_bare_leader_keeps_its_ngram_table_and_its_prefix_cache(build_dir, site, tmp_path):
    model, prompt = tiny.build("qwen4_exp", tmp_path / "model"), tiny_models.prompt(150)
    with Server(build_dir, model, "--ffn-ranks", 0) as server:
        expected, _ = ask_with_hits(server, prompt)
    flags = (*HEADLESS, "--prefix-cache-dir", tmp_path / "prefixes")
    for is_first in (True, False):
        server = site.front_end("--local-ranks", 0, "--ffn-ranks", 0, folder=model)
        member = site.bare_member(tmp_path / "cache", *flags)
        answer, cached = ask_with_hits(server.await_ready(), prompt)
        assert (answer, cached == 0, FETCHING in member.log) == (expected, is_first, is_first)
        server.process.terminate()
        assert server.wait() == member.wait() == 0

    server = site.front_end("--local-ranks", 0, "--ffn-ranks", 0, folder=model)
    site.bare_member(tmp_path / "none", *HEADLESS, "--weight-cache-disk", 0)
    assert "is read from the disk while the model runs" in error_of(server)


class Throttle(contextlib.ExitStack):
    """A relay to the front end that passes only `budget` bytes back, until its connections are cut."""

    def __init__(self, port, budget):
        super().__init__()
        self.budget, self._target, self._sockets = budget, port, []
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self._listener.getsockname()[1]
        self.stalled = None
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.enter_context(self._listener.accept()[0])
                far = self.enter_context(socket.create_connection(("127.0.0.1", self._target)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=(*ends, self.budget), daemon=True).start()

    def _pump(self, source, sink, budget):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                if (budget := budget - len(data)) < 0:
                    self.stalled = sink
                    return
                sink.sendall(data)
        with contextlib.suppress(OSError):  # also after a reset, as from a host killed with unread input
            sink.shutdown(socket.SHUT_RDWR)


def test_a_fetch_outlasts_the_rank_timeout_and_resumes_after_a_kill_and_a_cut(site, colocated, tmp_path):
    server = site.front_end("--rank-timeout", 1).await_log("waiting for")
    throttle = site.enter_context(Throttle(site.port, expert_bytes() // 3))
    flags = (*FFN, "--afd-port", throttle.port)
    member = site.bare_member(tmp_path, *flags)
    wait_until(lambda: throttle.stalled and weight_bytes(tmp_path) > expert_bytes() // 4, "a stalled fetch")
    member.process.kill()
    wait_until(lambda: not member.live_pids(), "the host's end")
    kept = {piece: piece.stat().st_ino for piece in pieces(tmp_path)}

    throttle.stalled = None
    member = site.bare_member(tmp_path, *flags)
    stalled = wait_until(lambda: throttle.stalled, "another stall")
    throttle.budget = 1 << 40
    time.sleep(1.5)
    stalled.shutdown(socket.SHUT_RDWR)
    assert complete(server.await_ready(), PROMPT, 8) == colocated
    assert "silent" not in server.log
    assert kept == {piece: piece.stat().st_ino for piece in kept}
    stop(server, member)


def test_what_is_damaged_on_disk_is_fetched_again(site, colocated, tmp_path):
    serve_once(site, tmp_path)
    sound = {file: file.read_bytes() for file in (*pieces(tmp_path), *tmp_path.glob("*/outline-*/*"))}
    flipped, cut, swapped, other, *_ = pieces(tmp_path)
    flipped.write_bytes(sound[flipped][:99] + bytes([sound[flipped][99] ^ 1]) + sound[flipped][100:])
    os.truncate(cut, 100)
    shutil.copy(other, swapped)
    for file in (*tmp_path.glob("*/outline-*/*"), tmp_path / "ledger", tmp_path / "ffn-partitions"):
        file.write_text("garbage")
    answer, log = serve_once(site, tmp_path)
    assert (answer, "is damaged" in log) == (colocated, True)
    assert sound == {file: file.read_bytes() for file in sound}


def test_a_changed_model_is_fetched_anew_and_evicts_the_old_one(build_dir, site, colocated, tmp_path):
    model, cache = build(tmp_path / "model"), tmp_path / "cache"
    (cache / "mine").mkdir(parents=True)
    limit = ("--weight-cache-disk", 2 * expert_bytes())
    assert serve_once(site, cache, *limit, folder=model)[0] == colocated
    old = pieces(cache)
    build(model, edit=negate_an_expert)
    answer, log = serve_once(site, cache, *limit, folder=model)
    assert colocated != answer == alone(build_dir, model)
    assert "evicting" in log
    assert not set(old) & set(pieces(cache))
    assert weight_bytes(cache) == expert_bytes()
    assert (cache / "mine").exists()

    tiny_models.update_json(model / "config.json", {"rms_norm_eps": 0.25})
    other_answer, log = serve_once(site, cache, *limit, folder=model)
    assert other_answer != answer
    assert FETCHING not in log


def test_a_file_that_changes_under_the_front_end_is_not_served(site, tmp_path):
    model = build(tmp_path / "model")
    server = site.front_end("--local-ranks", 0, "--ffn-ranks", 0, folder=model).await_log("waiting for")
    build(model, edit=negate_an_expert)
    site.bare_member(tmp_path / "cache", *HEADLESS)
    assert "has changed since the cluster started" in error_of(server)
    assert not pieces(tmp_path / "cache")


def test_a_share_beyond_the_limit_is_served_and_kept_in_part(site, colocated, tmp_path):
    for limit in (expert_bytes() // 2, expert_bytes() // 4, 0):
        answer, log = serve_once(site, tmp_path, "--weight-cache-disk", limit)
        assert answer == colocated
        assert log.count("will be fetched at every start") == 1
        assert limit // 3 <= weight_bytes(tmp_path) <= limit


def test_a_cache_that_cannot_be_written_is_named(site, tmp_path):
    (tmp_path / "file").touch()
    site.front_end()
    assert "--weight-cache-dir" in error_of(site.bare_member(tmp_path / "file", *FFN))


def shard_by_experts(folder, edit=None):
    """One shard for each of two FFN ranks, and one for the rest."""
    tiny_models.build("qwen3_moe", folder)
    (folder / "model.safetensors").unlink()
    config = tiny_models.CONFIGS["qwen3_moe"]
    weights = tiny_models.weights(config)
    if edit:
        edit(weights)

    def shard_of(name):
        if not (found := re.search(r"layers\.(\d+)\.mlp\.experts\.(\d+)", name)):
            return "rest.safetensors"
        layer, expert = map(int, found.groups())
        return f"{(2 * expert // config['num_experts'] + layer) % 2}.safetensors"

    shards = {name: shard_of(name) for name in weights}
    for shard in set(shards.values()):
        tiny_models.write_safetensors(
            folder / shard, {n: v for n, v in weights.items() if shards[n] == shard}
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


def publish(hub, folder):
    hub.push("acme/moe", {file.name: file.read_bytes() for file in folder.iterdir()})


def test_hosts_download_only_their_own_shards_from_the_hub(site, colocated, hub, hub_env, tmp_path):
    publish(hub, shard_by_experts(tmp_path / "model"))
    homes = [tmp_path / name for name in "ab"]
    for offline, order in (("0", homes), ("1", homes[::-1])):
        server, members = site.front_end("--ffn-ranks", 2), []
        for home in order:
            env = hub_env | {"HF_HUB_CACHE": str(home), "HF_HUB_OFFLINE": offline}
            flags = (*ONE_FFN, "--weight-cache-dir", home / "weights")
            members.append(site.member(*flags, folder="acme/moe", env=env).await_log("joined"))
        assert complete(server.await_ready(), PROMPT, 8) == colocated
        stop(server, *members)
        shards = [[file.name for file in home.glob("*/snapshots/*/*.safetensors")] for home in homes]
        assert shards == [["0.safetensors"], ["1.safetensors"]]


def test_other_weights_from_the_hub_are_refused_after_their_download(site, hub, hub_env, tmp_path):
    publish(hub, shard_by_experts(tmp_path / "model", edit=negate_an_expert))
    server = site.front_end()
    site.member(*FFN, "--weight-cache-dir", tmp_path / "weights", folder="acme/moe", env=hub_env)
    assert f"tensor {EXPERT} is not the front end's" in error_of(server)


def test_a_host_downloads_only_the_gguf_parts_with_experts(build_dir, site, hub, hub_env, tmp_path):
    model = tiny_gguf.build("qwen3_moe", tmp_path / "model", parts=8)
    publish(hub, model.parent)
    server = site.front_end(folder=model)
    member = site.member(*FFN, "--weight-cache-dir", tmp_path / "weights", folder="acme/moe", env=hub_env)
    assert complete(server.await_ready(), PROMPT, 8) == alone(build_dir, model)
    stop(server, member)
    needed = {part.name for part in model.parent.iterdir() if b"_exps.weight" in part.read_bytes()}
    assert {part.name for part in tmp_path.glob("cache/*/snapshots/*/*.gguf")} == needed
    assert len(needed) < 7


def test_a_late_bare_host_fetches_a_share_and_hands_it_back(site, colocated, tmp_path):
    server, first = site.front_end(), site.bare_member(tmp_path / "a", *FFN)
    server.await_ready()
    late = site.bare_member(tmp_path / "b", *FFN)
    wait_until(lambda: weight_bytes(tmp_path / "b") == expert_bytes() // 2, "half of the experts")
    assert complete(server, PROMPT, 8) == colocated
    first.process.terminate()
    assert first.wait() == 0
    assert complete(server, PROMPT, 8) == colocated
    assert weight_bytes(tmp_path / "b") == expert_bytes()
    stop(server, late)
