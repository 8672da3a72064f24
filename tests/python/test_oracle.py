"""Tiny models against what transformers computed for the same folders."""

import numpy as np
import pytest
import tiny_models
from machine import ISA_FLAGS, has_isa
from scoring import MODES, complete, recorded
from serving import Server
from tiny_configs import CONFIGS, FAMILIES

TOLERANCE = 1e-4
# Rounded activations flip a few routers' choices, so the bounds are on the median and the mean error.
# They are about twice what transformers itself loses in bfloat16, or with int8 weights and rows.
ROUNDED_BOUNDS = {"default": (0.04, 0.07), "float16": (0.04, 0.07), "int8": (0.1, 0.16)}
AWKWARD_MODELS = ["qwen3_moe_dense_layers", "mixtral_awkward", "llama_650"]
EACH_ISA = [
    pytest.param(isa, marks=pytest.mark.skipif(not has_isa(isa), reason=f"this CPU has no {isa}"))
    for isa in ISA_FLAGS
]


def assert_matches_transformers(server, name):
    for case in recorded(name)["cases"]:
        prompt = case["prompt"]
        tokens = complete(server, prompt, len(case["top_ids"]))
        assert tokens[0].logprob is None
        scores = [token.logprob for token in tokens[1 : len(prompt)]]
        np.testing.assert_allclose(scores, case["prompt_logprobs"], rtol=0, atol=TOLERANCE)
        for token, ids, logprobs in zip(
            tokens[len(prompt) :], case["top_ids"], case["top_logprobs"], strict=True
        ):
            assert (token.id, token.logprob) == (ids[0], pytest.approx(logprobs[0], abs=TOLERANCE))
            assert token.top == pytest.approx(dict(zip(ids, logprobs, strict=True)), abs=TOLERANCE)


def assert_close_to_transformers(server, name, mode):
    errors = []
    for case in recorded(name)["cases"]:
        text = case["prompt"] + [ids[0] for ids in case["top_ids"]]
        expected = case["prompt_logprobs"] + [logprobs[0] for logprobs in case["top_logprobs"]]
        scored = complete(server, text, 0)[1:]
        errors += [abs(token.logprob - value) for token, value in zip(scored, expected, strict=True)]
    median_bound, mean_bound = ROUNDED_BOUNDS[mode]
    assert np.median(errors) < median_bound
    assert np.mean(errors) < mean_bound


@pytest.mark.parametrize("name", CONFIGS)
def test_recorded_values_are_for_todays_model(name):
    assert recorded(name)["fingerprint"] == tiny_models.fingerprint(name), f"run tools/oracle {name}"


@pytest.mark.parametrize("isa", EACH_ISA)
@pytest.mark.parametrize("name", CONFIGS)
def test_float32_matches_transformers(build_dir, tmp_path, name, isa):
    folder = tiny_models.build(name, tmp_path)
    with Server(build_dir, folder, *MODES["float32"], env={"CLEAVE_ISA": isa}) as server:
        assert {rank["isa"] for rank in server.get("/v1/cluster")["ranks"]} == {isa}
        assert_matches_transformers(server, name)


@pytest.mark.parametrize(("storage", "shards"), [("F32", 3), ("BF16", 1), ("F16", 2)])
@pytest.mark.parametrize("name", FAMILIES + AWKWARD_MODELS)
def test_every_storage_matches_transformers(build_dir, tmp_path, name, storage, shards):
    folder = tiny_models.build(name, tmp_path, storage=storage, shards=shards)
    with Server(build_dir, folder, *MODES["float32"], "--ffn-ranks", 2) as server:
        assert_matches_transformers(server, name)


def test_overrides_act_as_the_config_would(build_dir, tmp_path):
    folder = tiny_models.build("mixtral_awkward", tmp_path, overrides={"sliding_window": None})
    with Server(build_dir, folder, *MODES["float32"], "--hf-overrides", '{"sliding_window": 7}') as server:
        assert_matches_transformers(server, "mixtral_awkward")


@pytest.mark.parametrize("mode", ROUNDED_BOUNDS)
@pytest.mark.parametrize("name", CONFIGS)
def test_rounded_modes_stay_close(build_dir, tmp_path, name, mode):
    with Server(build_dir, tiny_models.build(name, tmp_path, storage="BF16"), *MODES[mode]) as server:
        assert_close_to_transformers(server, name, mode)


@pytest.mark.parametrize("isa", EACH_ISA)
@pytest.mark.parametrize("mode", ROUNDED_BOUNDS)
@pytest.mark.parametrize(
    ("name", "storage"), list(zip(AWKWARD_MODELS, tiny_models.STORAGE_TYPES, strict=True))
)
def test_rounded_modes_stay_close_on_each_isa(build_dir, tmp_path, name, storage, mode, isa):
    folder = tiny_models.build(name, tmp_path, storage=storage)
    with Server(build_dir, folder, *MODES[mode], env={"CLEAVE_ISA": isa}) as server:
        assert_close_to_transformers(server, name, mode)


def mixtral_with_close_gate(gate_step, negated_experts):
    """Expert e's gate logit is a positive number times 1 + e * gate_step, whatever the token."""

    def edit(weights):
        weights["model.embed_tokens.weight"][:, 0] = 2**-4
        for name, values in weights.items():
            if name.endswith(("o_proj.weight", "w2.weight")):
                values[0] = 0  # so that feature 0 stays as it was embedded
            if name.endswith("gate.weight"):
                values[:] = 0
                values[:, 0] = 1 + gate_step * np.arange(len(values))
            if name.endswith(tuple(f"experts.{expert}.w2.weight" for expert in negated_experts)):
                values[:] = -values

    return edit


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("gate_step", "chosen"),
    [pytest.param(2**-16, (6, 7), id="closer-than-bfloat16"), pytest.param(0, (0, 1), id="tie-goes-lower")],
)
def test_the_gate_chooses_in_float32(build_dir, tmp_path, gate_step, chosen, mode):
    def run(negated_experts):
        folder = tiny_models.build(
            "mixtral", tmp_path, edit=mixtral_with_close_gate(gate_step, negated_experts)
        )
        with Server(build_dir, folder, *MODES[mode]) as server:
            return complete(server, tiny_models.prompt(40), 4)

    untouched = run([])
    assert run(set(range(8)) - set(chosen)) == untouched
    assert run(chosen) != untouched
