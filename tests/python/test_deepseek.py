"""Tiny DeepSeek models, in float and in each published layout, against what transformers computed."""

import functools

import pytest
import tiny_deepseek
import tiny_models
from oracle_checks import EACH_ISA, assert_matches_transformers, assert_top_token_stays_close
from scoring import MODES, complete, recorded
from serving import Server
from tiny_deepseek import MODELS
from tiny_deepseek_configs import FLOAT_CONFIGS

FLOAT_V4 = ["deepseek_v4", "deepseek_v4_awkward"]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: tiny_deepseek.build(name, tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", MODELS)
def test_recorded_values_are_for_todays_model(name):
    assert recorded(name)["fingerprint"] == tiny_deepseek.fingerprint(name), f"run tools/oracle {name}"


@pytest.mark.parametrize("isa", EACH_ISA)
@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_transformers(build_dir, folder_of, name, isa):
    with Server(build_dir, folder_of(name), *MODES["float32"], env={"CLEAVE_ISA": isa}) as server:
        assert_matches_transformers(server, name)


@pytest.mark.parametrize("isa", EACH_ISA)
@pytest.mark.parametrize("name", MODELS)
def test_the_fast_path_stays_close(build_dir, folder_of, name, isa):
    with Server(build_dir, folder_of(name), env={"CLEAVE_ISA": isa}) as server:
        assert_top_token_stays_close(server, name)


@pytest.mark.parametrize("mode", ["float16", "int8"])
@pytest.mark.parametrize("name", FLOAT_CONFIGS)
def test_other_rounded_modes_stay_close(build_dir, folder_of, name, mode):
    with Server(build_dir, folder_of(name), *MODES[mode]) as server:
        assert_top_token_stays_close(server, name)


@pytest.mark.parametrize("name", FLOAT_V4)
def test_the_compressors_edges_hold_token_by_token(build_dir, folder_of, name):
    assert {3, 4, 5, 127, 128, 129} <= {len(case["prompt"]) for case in recorded(name)["cases"]}
    flags = ("--max-num-batched-tokens", 1, "--ffn-ranks", 0, "--threads", 1)
    with Server(build_dir, folder_of(name), *MODES["float32"], *flags) as server:
        assert_matches_transformers(server, name)


@pytest.mark.parametrize(
    "placement", ["--ffn-ranks 0", "--ffn-ranks 3", "--ffn-ranks 2 --shared-experts ffn"]
)
@pytest.mark.parametrize("name", ["deepseek_v3", "deepseek_v4_awkward"])
def test_the_routed_scale_applies_once_wherever_experts_are(build_dir, folder_of, name, placement):
    assert MODELS[name].config["routed_scaling_factor"] == 2.5
    with Server(build_dir, folder_of(name), *MODES["float32"], *placement.split()) as server:
        assert_matches_transformers(server, name)


@pytest.mark.parametrize("storage", ["F32", "F16"])
@pytest.mark.parametrize("name", ["deepseek_v2", "deepseek_v4_awkward"])
def test_other_storage_matches_transformers(build_dir, tmp_path, name, storage):
    folder = tiny_deepseek.build(name, tmp_path, storage=storage, shards=1)
    with Server(build_dir, folder, *MODES["float32"]) as server:
        assert_matches_transformers(server, name)


@pytest.mark.parametrize(
    ("spelling", "naming"),
    [
        ("npu", "official"),
        ("transformers", "official"),
        ("transformers", "saved"),
        ("transformers", "stacked"),
        ("official", "stacked"),
    ],
)
@pytest.mark.parametrize("name", FLOAT_V4)
def test_every_form_of_v4_gives_the_same_bits(build_dir, folder_of, tmp_path, name, spelling, naming):
    def answer(folder):
        with Server(build_dir, folder, "--ffn-ranks", 2) as server:
            return complete(server, tiny_models.prompt(140), 4)

    respelled = tiny_deepseek.build(name, tmp_path, spelling=spelling, naming=naming)
    assert answer(respelled) == answer(folder_of(name))
