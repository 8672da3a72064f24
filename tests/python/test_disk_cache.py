"""With --prefix-cache-dir, a prefix outlives eviction, a lost rank and a restart, and keeps its bits."""

import contextlib
import fcntl
import os
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
from drafting import config
from gpu_cases import CUDA
from hosts import HEADLESS, Site
from marks import slow
from rank_processes import rank_pids
from scoring import ask_with_hits as ask
from scraping import Metrics
from serving import Command, Server, wait_until
from tiny_models import Stored, prompt

FIRST = prompt(300)


@pytest.fixture
def disk(tmp_path):
    return tmp_path / "new" / "cache"


def entries(disk):
    """A sequence's pages in order, each before its snapshot."""
    return sorted(disk.glob("prefixes/*.kv"), key=lambda file: -file.stat().st_mtime_ns)


@contextlib.contextmanager
def serving(build_dir, folder, disk, *flags, **options):
    """Ends with a SIGTERM."""
    with Server(build_dir, folder, "--prefix-cache-dir", disk, "--threads", 1, *flags, **options) as server:
        yield server
        assert Metrics(server)("lost_ranks_total") == 0
        server.process.send_signal(signal.SIGTERM)
        assert server.wait() == 0, server.log


def lose_attention_rank(server):
    os.kill(rank_pids(server)["attention rank 0"], signal.SIGKILL)
    wait_until(lambda: Metrics(server)("lost_ranks_total") == 1, "the loss")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def v4_folder(tmp_path_factory):
    long_context = {"max_position_embeddings": 8192}
    return tiny.build("deepseek_v4", tmp_path_factory.mktemp("model"), overrides=long_context)


@pytest.fixture(scope="module")
def answer(build_dir, folder):
    with Server(build_dir, folder) as server:
        return ask(server, FIRST)[0]


TWO_SHARDS = ("--tensor-parallel-size", 2)
UNEVEN_SHARDS = ("--tensor-parallel-size", 3, "--tensor-parallel-shares", "1,2,1")
OTHER_LAYOUT = ("--ffn-ranks", 2, "--max-num-batched-tokens", 100, "--kv-cache-memory", "40MiB")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("qwen3_moe", TWO_SHARDS, (*TWO_SHARDS, *OTHER_LAYOUT)),
        ("deepseek_v32", TWO_SHARDS, ("--ffn-ranks", 0)),  # every shard has the same latents
        ("deepseek_v4_awkward", (), ("--tensor-parallel-size", 3, *OTHER_LAYOUT)),
        ("qwen3_5_moe", TWO_SHARDS, TWO_SHARDS),
        ("olmoe", UNEVEN_SHARDS, UNEVEN_SHARDS),
        slow("deepseek_v4_dspark", config(method="dspark"), config(method="dspark")),
        slow("mixtral_window", (), OTHER_LAYOUT),
        slow("qwen4_exp_awkward", (), OTHER_LAYOUT),
        slow("glm5_next", TWO_SHARDS, TWO_SHARDS),
    ],
)
def test_a_conversation_goes_on_after_a_restart(build_dir, tmp_path, disk, name, before, after):
    folder = tiny.build(name, tmp_path)
    with serving(build_dir, folder, disk, *before) as server:
        reply, _ = ask(server, FIRST, 100)
    next_turn = FIRST + [token.id for token in reply] + prompt(20)
    with Server(build_dir, folder, "--no-enable-prefix-caching") as server:
        expected, _ = ask(server, next_turn)
    with serving(build_dir, folder, disk, *after) as server:
        assert ask(server, next_turn) == (expected, 384)
        assert ask(server, FIRST, 100) == (reply, 256)
        wait_until(lambda: Metrics(server)("prefix_cache_disk_hits_total") == 384, "the metric")
    assert "warning" not in server.log


@pytest.mark.parametrize("layout", [TWO_SHARDS, (*TWO_SHARDS, "--tensor-parallel-shares", "1,3")])
def test_a_block_larger_than_one_copy_goes_in_pieces(build_dir, tmp_path, disk, layout):
    large_state = {"linear_key_head_dim": 256, "linear_value_head_dim": 512}
    folder = tiny.build("qwen3_5_moe", tmp_path, overrides=large_state)
    answers = []
    for _ in range(2):
        with serving(build_dir, folder, disk, *layout) as server:
            answers.append(ask(server, FIRST[:70]))
    assert max(file.stat().st_size for file in entries(disk)) > 2 * 2**21
    assert answers[1] == (answers[0][0], 64)


@pytest.mark.parametrize("name", ["qwen3_moe", slow("deepseek_v4")])
def test_a_gpu_saves_and_restores(stand_in_dir, tmp_path, disk, name):
    folder, tokens = tiny.build(name, tmp_path), FIRST[:130]
    with serving(stand_in_dir, folder, disk, *CUDA) as server:
        ask(server, tokens, 1)
        from_memory = ask(server, tokens, 2)
    with serving(stand_in_dir, folder, disk, *CUDA) as server:
        assert ask(server, tokens, 2) == from_memory
    assert from_memory[1] == 128


def test_a_second_prompt_resumes_v4_at_an_interval(build_dir, v4_folder, disk):
    first = prompt(3500)
    second, third = first[:3000] + prompt(40), first[:1500] + prompt(40)
    with Server(build_dir, v4_folder, "--no-enable-prefix-caching") as server:
        expected = [ask(server, tokens)[0] for tokens in (second, third)]
    with serving(build_dir, v4_folder, disk) as server:
        ask(server, first)
        assert ask(server, second) == (expected[0], 2048)
    with serving(build_dir, v4_folder, disk) as server:
        assert ask(server, third) == (expected[1], 1024)


def test_it_outlives_eviction_and_a_lost_rank(build_dir, folder, disk, answer):
    flags = ("--prefix-cache-dir", disk, "--max-model-len", 400, "--kv-cache-memory", "512KiB")
    with Server(build_dir, folder, *flags) as server:
        ask(server, FIRST)
        wait_until(lambda: len(entries(disk)) == 4, "the pages to be written")
        for token in range(4):
            ask(server, [token, *FIRST])
        assert ask(server, FIRST) == (answer, 256)
        wait_until(lambda: Metrics(server)("prefix_cache_disk_hits_total") == 256, "the metric")
        lose_attention_rank(server)
        assert ask(server, FIRST) == (answer, 256)


@pytest.mark.parametrize(
    ("name", "memory", "limit"), [("qwen3_moe", "1MiB", 3 << 20), slow("deepseek_v4", "2MiB", 1 << 20)]
)
def test_many_requests_on_a_small_cache_and_a_small_disk_keep_their_bits(
    build_dir, tmp_path, disk, name, memory, limit
):
    folder = tiny.build(name, tmp_path)
    prompts = [prompt(300, index % 3)[: 100 + 17 * index] + prompt(index + 1) for index in range(12)]
    with Server(build_dir, folder, "--no-enable-prefix-caching") as server:
        expected = [ask(server, tokens, 140)[0] for tokens in prompts]
    flags = ("--max-model-len", 600, "--kv-cache-memory", memory, "--prefix-cache-disk", limit, *TWO_SHARDS)
    for _ in range(2):
        with serving(build_dir, folder, disk, *flags) as server, ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda tokens, server=server: ask(server, tokens, 140), prompts))
        assert [tokens for tokens, _ in answers] == expected
        assert limit / 2 < sum(file.stat().st_size for file in entries(disk)) <= limit
        prompts.reverse()
        expected.reverse()
    assert answers[0][1] >= 256


def test_only_the_same_weights_numerics_and_scope_find_an_entry(build_dir, folder, tmp_path, disk, answer):
    def change_an_expert(tensors):
        tensors["model.layers.0.mlp.experts.3.up_proj.weight"][0, 0] += 1

    with serving(build_dir, folder, disk) as server:
        ask(server, FIRST)
        ask(server, FIRST, cache_salt="ours")
    others = [
        (tiny.build("qwen3_moe", tmp_path / "other", edit=change_an_expert), (), {}),
        (folder, ("--dtype", "float16"), {}),
        (folder, ("--wire-quant", "int8"), {}),
        (folder, ("--hf-overrides", '{"rms_norm_eps": 0.01}'), {}),
        (folder, (), {"env": {"CLEAVE_ISA": "portable"}}),
        (folder, ("--api-key", "secret"), {"api_key": "secret"}),
    ]
    for model, flags, options in others:
        with serving(build_dir, model, disk, *flags, **options) as server:
            assert ask(server, FIRST)[1] == 0, (flags, options)
    with serving(build_dir, tiny.build("qwen3_moe", tmp_path / "copy"), disk) as server:
        hits = [ask(server, FIRST, **salt) for salt in ({}, {"cache_salt": "ours"}, {"cache_salt": "theirs"})]
    assert hits == [(answer, 256), (answer, 256), (answer, 0)]


def test_another_ngram_table_finds_no_entry(build_dir, tmp_path, disk):
    def reverse_the_table(tensors):
        for name in [name for name in tensors if ".shard_" in name]:
            tensors[name] = Stored("BF16", tensors[name].data[::-1].copy())

    answers = []
    for options in ({}, {"edit": reverse_the_table}):
        with serving(build_dir, tiny.build("qwen4_exp", tmp_path / "model", **options), disk) as server:
            answers.append(ask(server, FIRST))
    assert answers[1][0] != answers[0][0]
    assert answers[1][1] == 0


def test_a_damaged_entry_costs_what_follows_it_and_is_written_again(build_dir, folder, disk, answer):
    with serving(build_dir, folder, disk) as server:
        ask(server, FIRST)
    os.truncate(entries(disk)[2], 1000)
    (disk / "prefixes" / "partial").write_text("of a write that was killed")
    for cached in (128, 256):
        with serving(build_dir, folder, disk) as server:
            assert ask(server, FIRST) == (answer, cached)
        assert ("passed over an entry" in server.log) == (cached == 128)


def test_a_damaged_snapshot_gives_way_to_an_earlier_one(build_dir, v4_folder, disk):
    with serving(build_dir, v4_folder, disk) as server:
        expected, _ = ask(server, prompt(1200))
    last = entries(disk)[-1]
    last.write_bytes(last.read_bytes()[:-4] + b"junk")
    for cached in (1024, 1152):
        with serving(build_dir, v4_folder, disk) as server:
            assert ask(server, prompt(1200)) == (expected, cached)


def test_a_full_disk_costs_only_what_does_not_fit(build_dir, folder, tmp_path, answer):
    mount = 'mount -t tmpfs -o size=100k tmpfs "$0" && exec "$@"'
    launcher = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path)
    if subprocess.run([*launcher, "true"], check=False).returncode != 0:
        pytest.skip("a small file system cannot be mounted here")
    flags = ("--prefix-cache-dir", tmp_path, "--prefix-cache-disk", "1GiB")
    with Server(build_dir, folder, *flags, launcher=launcher) as server:
        assert ask(server, FIRST) == (answer, 0)
        server.await_log("No space left on device")
        lose_attention_rank(server)
        reply, cached = ask(server, FIRST)
        assert reply == answer
        assert 0 < cached < 256


def test_steps_go_on_while_writes_wait_and_sigterm_finishes_them(build_dir, folder, disk, answer):
    with Server(build_dir, folder, "--prefix-cache-dir", disk) as server:
        server.await_log("the prefix cache in")
        with (disk / "prefixes" / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert ask(server, FIRST) == (answer, 0)
            server.process.send_signal(signal.SIGTERM)
            server.await_log("saving the prefix cache")
            assert not entries(disk)
        assert server.wait() == 0
    assert len(entries(disk)) == 4


def test_a_host_that_joins_may_have_a_folder_of_its_own(build_dir, folder, disk, answer):
    for cached in (0, 256):
        with Site(build_dir, folder) as site:
            server = site.front_end("--local-ranks", 0, "--ffn-ranks", 0)
            member = site.member(*HEADLESS, "--prefix-cache-dir", disk)
            assert ask(server.await_ready(), FIRST) == (answer, cached)
            member.process.send_signal(signal.SIGTERM)
            assert member.wait() == 0


def test_generate_saves_before_it_exits(build_dir, folder, disk):
    flags = ("--prompt", "0123456789" * 14, "--max-tokens", 1, "--prefix-cache-dir", disk)
    with Command(build_dir, "generate", folder, *flags) as command:
        assert command.wait() == 0
    assert len(entries(disk)) == 2


def test_the_files_are_private_and_a_bad_folder_is_refused(build_dir, folder, disk, refusal):
    with serving(build_dir, folder, disk) as server:
        ask(server, FIRST)
    assert {stat.S_IMODE(path.stat().st_mode) for path in disk.rglob("*")} == {0o700, 0o600}
    assert "--no-enable-prefix-caching" in refusal(
        folder, "--prefix-cache-dir", disk, "--no-enable-prefix-caching"
    )
    assert "Not a directory" in refusal(folder, "--prefix-cache-dir", entries(disk)[0])
    (disk / "prefixes").chmod(0o755)
    assert "with the mode 700" in refusal(folder, "--prefix-cache-dir", disk)
