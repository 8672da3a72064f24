"""The logits of DeepSeek's and the hybrid families too depend only on the weights and the earlier tokens."""

import math

import pytest
import tiny
import tiny_models
from machine import has_sanitizer
from marks import slow
from same_bits import PLAINEST, SAMPLED, answers_at_once, answers_one_by_one, check_dummy_weights
from scoring import MODES, complete, complete_together
from serving import Server
from tiny_deepseek import MODELS

NUMERICS = MODES | {"int8-wire": ("--wire-quant", "int8")}
LAYOUTS = [
    "--ffn-ranks 0 --threads 3 --max-num-batched-tokens 1024 --shared-experts ffn",
    "--ffn-ranks 1 --threads 1 --max-num-batched-tokens 1",
    "--ffn-ranks 2 --threads 2 --data-parallel-size 2 --stages 2 --stage-split request --window-size 64K",
    "--ffn-ranks 3 --threads 1 --max-num-batched-tokens 37 --max-num-seqs 3 --stages 3 --shared-experts ffn",
]
WITH_SHARED_EXPERTS = ["deepseek_v2", "deepseek_v4_awkward"]


class Subject:
    """A model in a numeric mode."""

    def __init__(self, build_dir, folder, name, mode="default", **options):
        self._arguments = (build_dir, tiny.build(name, folder, **options), *NUMERICS[mode])

    def serve(self, *flags):
        return Server(*self._arguments, *flags)

    def ask(self, question, *flags):
        with self.serve(*flags) as server:
            return question(server)


@pytest.fixture(
    scope="module",
    params=[
        ("deepseek_v2", "default"),
        ("deepseek_v2_lite", "int8"),
        ("deepseek_v3_options", "int8-wire"),
        ("deepseek_v32", "float32"),
        slow(("deepseek_v32_fp8", "default")),
        ("deepseek_v4", "default"),
        ("deepseek_v4_awkward", "float32"),
        slow(("deepseek_v4_awkward", "int8")),
        ("deepseek_v4_flash", "default"),
        slow(("deepseek_v4_flash", "int8-wire")),
        ("deepseek_v4_modelslim", "default"),
        ("qwen3_5_moe", "int8"),
        slow(("qwen3_5_moe_awkward", "float32")),
        slow(("qwen4_exp_fp8", "default")),
        ("qwen4_exp_awkward", "default"),
        ("glm_moe_dsa", "default"),
        ("glm5_next", "default"),
        slow(("glm5_next_awkward", "int8-wire")),
        slow(("kimi_k25", "default")),
    ],
    ids="-".join,
)
def subject(request, build_dir, tmp_path_factory):
    return Subject(build_dir, tmp_path_factory.mktemp("model"), *request.param)


@pytest.fixture(scope="module")
def plainest_answers(subject):
    return subject.ask(answers_one_by_one, *PLAINEST)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(subject, plainest_answers, layout):
    assert subject.ask(answers_at_once, *layout.split()) == plainest_answers


def test_prefill_equals_decode(subject):
    with subject.serve() as server:
        decoded = complete(server, tiny_models.prompt(3), 260, **SAMPLED)
        assert complete(server, [token.id for token in decoded], 0) == decoded


@pytest.mark.parametrize(
    ("name", "cache_size"),  # room for some of the six to start, and not for all of those to finish
    [("deepseek_v3", "280K"), ("deepseek_v32", "280K"), ("deepseek_v4_awkward", "225K")],
)
def test_batch_mates_and_preemption_do_not_matter(build_dir, tmp_path, name, cache_size):
    prompts = [tiny_models.prompt(length) for length in range(50, 56)]
    flags = ("--kv-cache-memory", cache_size, "--max-model-len", 320)
    with Subject(build_dir, tmp_path, name).serve(*flags) as server:
        alone = [complete(server, prompt, 260, **SAMPLED) for prompt in prompts]
        assert "preempts requests" not in server.log
        assert complete_together(server, prompts, 260, **SAMPLED) == alone
        assert "preempts requests" in server.log


@pytest.mark.parametrize("mode", ["default", "int8-wire"])
@pytest.mark.parametrize("name", WITH_SHARED_EXPERTS)
def test_a_rank_may_get_an_empty_slice_of_the_shared_expert(build_dir, tmp_path, name, mode):
    def few_tokens(server):
        # While one token decodes, each rank meets steps with and without routed rows.
        return [complete(server, tiny_models.prompt(length), 12) for length in (1, 2, 3, 4, 5)]

    subject = Subject(build_dir, tmp_path, name, mode)
    spread = subject.ask(few_tokens, "--ffn-ranks", 4, "--threads", 1, "--shared-experts", "ffn")
    assert spread == subject.ask(few_tokens, *PLAINEST)


@pytest.mark.parametrize("name", WITH_SHARED_EXPERTS)
def test_the_shared_expert_counts_once(build_dir, tmp_path, name):
    def silencing(experts):
        def edit(tensors):
            for tensor_name, tensor in tensors.items():
                if experts in tensor_name:
                    tensor.data[:] = 0

        return Subject(build_dir, tmp_path / experts, name, edit=edit)

    def answer(server):
        return complete(server, tiny_models.prompt(20), 3)

    only_shared, neither = silencing(".experts."), silencing("experts.")
    expected = only_shared.ask(answer, *PLAINEST)
    assert expected != neither.ask(answer, *PLAINEST)
    for ranks in 1, 2, 3:
        assert only_shared.ask(answer, "--ffn-ranks", ranks, "--shared-experts", "ffn") == expected


@pytest.mark.parametrize("name", ["deepseek_v3", "deepseek_v32", "deepseek_v4_awkward"])
def test_an_empty_part_of_a_softmax_adds_nothing(build_dir, tmp_path, name):
    prompts = [tiny_models.prompt(1), tiny_models.prompt(41)]
    subject = Subject(build_dir, tmp_path, name)
    alone = subject.ask(lambda server: [complete(server, prompt, 4) for prompt in prompts], *PLAINEST)
    assert all(math.isfinite(token.logprob) for tokens in alone for token in tokens[1:])
    with subject.serve("--max-num-batched-tokens", 8) as server:
        complete(server, prompts[1][:32], 1)
        assert complete_together(server, prompts, 4) == alone


@pytest.mark.parametrize("name", ["deepseek_v2_lite", "deepseek_v32_fp8", "deepseek_v4_flash"])
def test_dummy_weights_are_the_same_on_every_rank(build_dir, tmp_path, name):
    model = MODELS[name]
    config = model.config | model.layout.config_keys | {"torch_dtype": "bfloat16"}
    tiny_models.write_json(tmp_path / "config.json", config)
    arguments = (build_dir, tmp_path, "--load-format", "dummy")
    check_dummy_weights(arguments, LAYOUTS[-1])


@pytest.mark.parametrize("length", [4096, slow(65536)])
def test_a_long_prompt_runs_in_one_step(build_dir, tmp_path, length):
    if length == 65536 and has_sanitizer(build_dir, "tsan"):
        pytest.skip("under ThreadSanitizer, this one step outlasts a reply's deadline of 20 minutes")
    smallest = {
        "max_position_embeddings": 2 * length,
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "compress_ratios": [4, 128, 0, 0],
        "num_attention_heads": 2,
        "head_dim": 32,
        "q_lora_rank": 16,
        "o_lora_rank": 16,
        "index_n_heads": 2,  # so few that scores tie, and the order of ties is tested too
        "index_head_dim": 16,
    }
    subject = Subject(build_dir, tmp_path, "deepseek_v4", overrides=smallest)

    def answer(step):
        with subject.serve("--max-num-batched-tokens", step, "--max-model-len", length + 4) as server:
            return complete(server, tiny_models.prompt(length), 4, logprobs=1)

    whole = answer(length)
    assert all(math.isfinite(token.logprob) for token in whole[1:])
    assert whole == answer(1001)
