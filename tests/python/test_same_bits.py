"""A token's logits depend on the weights and the tokens before it, and on nothing else."""

import pytest
import tiny_models
from marks import slow
from same_bits import PLAINEST, SAMPLED, answers_at_once, answers_one_by_one, check_dummy_weights
from scoring import MODES, complete, complete_together
from serving import Server
from tiny_configs import CONFIGS, FAMILIES

LAYOUTS = [
    "--ffn-ranks 0 --threads 3 --max-num-batched-tokens 64",
    "--ffn-ranks 1 --threads 1 --max-num-batched-tokens 1",
    "--ffn-ranks 1 --threads 2 --window-size 64K",
    "--ffn-ranks 2 --attention-threads 1 --ffn-threads 5 --max-num-batched-tokens 8",
    "--ffn-ranks 3 --attention-threads 4 --ffn-threads 1 --max-num-batched-tokens 37 --max-num-seqs 3",
]


class Subject:
    """A model in a numeric mode, and its answers in the plainest layout."""

    def __init__(self, build_dir, folder, name, mode):
        self.config, self.mode = CONFIGS[name], mode
        self._arguments = (build_dir, tiny_models.build(name, folder, storage="BF16"), *MODES[mode])
        with self.serve(*PLAINEST) as server:
            self.answers = answers_one_by_one(server)

    def serve(self, *flags):
        return Server(*self._arguments, *flags)

    def kv_bytes(self, tokens):
        config = self.config
        values = (
            2 * config["num_hidden_layers"] * config["num_key_value_heads"] * tiny_models.head_dim(config)
        )
        return tokens * values * (4 if self.mode == "float32" else 2)


def subjects():
    """Every model in every mode. The quick ones give each model one mode, taking the modes in turn."""
    modes = ("float32", "default", "int8")
    for index, name in enumerate((*FAMILIES, "mixtral_awkward", "llama_650")):
        for mode in modes:
            yield (name, mode) if mode == modes[index % len(modes)] else slow((name, mode))
    yield from [("qwen3_moe_dense_layers", "float16"), ("qwen3_moe_window", "default"), ("llama_384", "int8")]


@pytest.fixture(scope="module", params=list(subjects()), ids="-".join)
def subject(request, build_dir, tmp_path_factory):
    return Subject(build_dir, tmp_path_factory.mktemp("model"), *request.param)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(subject, layout):
    with subject.serve(*layout.split()) as server:
        assert answers_one_by_one(server) == subject.answers
        assert answers_at_once(server) == subject.answers


def test_prefill_equals_decode(subject):
    with subject.serve() as server:
        decoded = complete(server, tiny_models.prompt(3), 140, **SAMPLED)
        assert complete(server, [token.id for token in decoded], 0) == decoded


def test_batch_mates_and_preemption_do_not_matter(subject):
    # Each starts in one page and ends in three, so the six cannot all finish in seven.
    prompts = [tiny_models.prompt(length) for length in range(50, 56)]
    with subject.serve("--kv-cache-memory", subject.kv_bytes(7 * 64), "--max-model-len", 192) as server:
        alone = [complete(server, prompt, 90, **SAMPLED) for prompt in prompts]
        assert "preempt" not in server.log
        assert complete_together(server, prompts, 90, **SAMPLED) == alone
        assert "preempt" in server.log


@pytest.mark.parametrize("mode", ["float32", "default", "int8"])
@pytest.mark.parametrize(("name", "ffn_ranks"), [("mixtral_window", 3), ("llama_384", 5)])
def test_ranks_may_outnumber_experts(build_dir, tmp_path, name, ffn_ranks, mode):
    subject = Subject(build_dir, tmp_path, name, mode)
    with subject.serve("--ffn-ranks", ffn_ranks) as server:
        assert answers_at_once(server) == subject.answers


def test_the_seed_decides_what_is_sampled(build_dir, tmp_path):
    with Server(build_dir, tiny_models.build("olmoe", tmp_path)) as server:
        first, other, again = (complete(server, [5], 30, temperature=1.5, seed=seed) for seed in (1, 2, 1))
    assert first == again
    assert first != other


@pytest.mark.parametrize("mode", ["float32", "default", "int8"])
@pytest.mark.parametrize("name", ["qwen3_moe", "granitemoe", "llama_650"])
def test_dummy_weights_are_the_same_on_every_rank(build_dir, tmp_path, name, mode):
    tiny_models.write_json(tmp_path / "config.json", CONFIGS[name])
    arguments = (build_dir, tmp_path, "--load-format", "dummy", *MODES[mode])
    check_dummy_weights(arguments, LAYOUTS[-1])
