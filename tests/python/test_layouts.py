"""Replicas, FFN ranks, stages and the window decide where and when rows are computed, and never the bits."""

import itertools
import os
import re

import pytest
import tiny_models
from marks import slow
from oracle_checks import assert_close_to_transformers
from same_bits import NEW_TOKENS, PLAINEST, answers_at_once, answers_one_by_one
from scoring import complete
from serving import Command, Server
from tiny_configs import FAMILIES

MODEL = "qwen3_moe_dense_layers"
NUMERICS = {
    "plain": ("--wire-quant", "none"),
    "int8-wire": ("--wire-quant", "int8"),
    "int8-weights": ("--quantization", "int8"),
    "int8-both": ("--quantization", "int8", "--wire-quant", "int8"),
}
# None leaves a flag to its default.
CHOICES = {
    "--data-parallel-size": (1, 2, 3),
    "--ffn-ranks": (0, 1, 2, 3),
    "--stages": (None, 1, 2, 3, 7),
    "--stage-split": ("token", "request"),
    "--window-size": ("8K", "128K", None),  # 8K has room for one of MODEL's tokens
}
FAMILY_LAYOUTS = [
    "--data-parallel-size 2 --ffn-ranks 3 --stages 3 --window-size 32K",
    "--data-parallel-size 3 --ffn-ranks 2 --stages 2 --stage-split request",
    "--attention-threads 1 --ffn-threads 1",  # with a core for each side, steps are cut unasked
]


def pairs_in(mix):
    return set(itertools.combinations(mix, 2))


def covering_all_pairs(mixes):
    """A few of `mixes`, in which any two choices still meet."""
    missing = set().union(*map(pairs_in, mixes))
    while missing:
        best = max(mixes, key=lambda mix: len(pairs_in(mix) & missing))
        missing -= pairs_in(best)
        yield best


def layouts():
    """The whole product takes minutes, and runs if CLEAVE_EVERY_LAYOUT is set."""
    mixes = list(itertools.product(*([(flag, value) for value in CHOICES[flag]] for flag in CHOICES)))
    for mix in mixes if os.environ.get("CLEAVE_EVERY_LAYOUT") else covering_all_pairs(mixes):
        yield " ".join(f"{flag} {value}" for flag, value in mix if value is not None)


class Subject:
    """A model with its numerics, and its answers when colocated and alone."""

    def __init__(self, build_dir, folder, name, numerics):
        self._arguments = (build_dir, tiny_models.build(name, folder, storage="BF16"), *NUMERICS[numerics])
        with self.serve(*PLAINEST, "--stages", 1) as server:
            self.answers = answers_one_by_one(server)

    def serve(self, *flags):
        return Server(*self._arguments, *flags)

    def assert_same_bits(self, layout):
        with self.serve(*layout.split()) as server:
            assert answers_at_once(server) == self.answers, layout


@pytest.fixture(scope="module", params=["plain", slow("int8-wire"), slow("int8-weights"), "int8-both"])
def subject(request, build_dir, tmp_path_factory):
    return Subject(build_dir, tmp_path_factory.mktemp("model"), MODEL, request.param)


@pytest.mark.parametrize("layout", list(layouts()))
def test_a_layout_gives_the_colocated_bits(subject, layout):
    subject.assert_same_bits(layout)


@pytest.mark.parametrize("split", ["token", "request"])
def test_stages_that_are_chosen_unasked_give_the_colocated_bits(subject, split):
    subject.assert_same_bits(f"--attention-threads 1 --ffn-threads 1 --stage-split {split}")


@pytest.mark.parametrize("stages", [2, 3, 105, 106])
def test_each_stage_has_its_own_positions(subject, stages):
    """Alone in its step, a prompt of 105 tokens is cut in two between positions 52 and 53."""
    expected = next(answer for answer in subject.answers if len(answer) == 105 + NEW_TOKENS)
    with subject.serve("--stages", stages) as server:
        assert complete(server, tiny_models.prompt(105), NEW_TOKENS) == expected


@pytest.mark.parametrize("numerics", [slow("plain"), "int8-wire", slow("int8-both")])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_gives_the_colocated_bits(build_dir, tmp_path, name, numerics):
    subject = Subject(build_dir, tmp_path, name, numerics)
    for layout in FAMILY_LAYOUTS:
        subject.assert_same_bits(layout)


@pytest.mark.parametrize("name", [*FAMILIES, MODEL])
def test_the_int8_wire_changes_the_bits_and_stays_close_to_transformers(build_dir, tmp_path, name):
    folder = tiny_models.build(name, tmp_path, storage="BF16")
    scores = {}
    for numerics, bounds in ("plain", "default"), ("int8-wire", "default"), ("int8-both", "int8"):
        with Server(build_dir, folder, *NUMERICS[numerics]) as server:
            assert_close_to_transformers(server, name, bounds)
            scores[numerics] = complete(server, tiny_models.prompt(20), 0)
    assert scores["int8-wire"] != scores["plain"]


def refusal(build_dir, folder, status, *flags):
    with Command(build_dir, "serve", folder, "--port", 0, *flags) as command:
        command.await_refusal()
        assert command.wait() == status, command.log
        assert not command.live_pids()
        return command.log


@pytest.mark.parametrize("numerics", ["plain", "int8-wire"])
@pytest.mark.parametrize("name", ["qwen3_moe", "llama_650", MODEL])
def test_too_small_a_window_is_refused_with_the_least_that_works(build_dir, tmp_path, name, numerics):
    subject = Subject(build_dir, tmp_path, name, numerics)

    def size_asked_for(window_size):
        error = refusal(build_dir, tmp_path, 1, *NUMERICS[numerics], "--window-size", window_size)
        return int(re.search(r"--window-size .* one token .* needs (\d+)", error).group(1))

    least = size_asked_for("1K")
    assert size_asked_for(least - 1) == least
    subject.assert_same_bits(f"--window-size {least} --ffn-ranks 2 --stages 2")


@pytest.mark.parametrize(
    "flags",
    [
        "--data-parallel-size 0",
        "--data-parallel-size 257",
        "--data-parallel-size 1.5",
        "--stages 0",
        "--stages -2",
        "--stages 2.5",
        "--stages 4294967298",
        "--stages many",
        "--stage-split layer",
        "--wire-quant int4",
    ],
)
def test_a_bad_value_is_named_with_its_flag(build_dir, tmp_path, flags):
    flag, value = flags.split()
    error = refusal(build_dir, tiny_models.build("llama", tmp_path), 2, flag, value)
    assert flag in error
    assert value in error
