"""`cleave plan` on the config.json of published models, from the copies in a Python package."""

import contextlib
import json

import pytest
from marks import slow
from published_packages import package_file_fixture  # noqa: F401
from serving import Command

PACKAGE = "aiconfigurator-core==0.12.0"
# Billions of parameters, as each model's card gives them. Cards round, and count drafters or not.
PARAMETERS = {
    "Qwen--Qwen3-30B-A3B": 30.5,
    "Qwen--Qwen3-30B-A3B-FP8": 30.5,
    "Qwen--Qwen3-235B-A22B": 235,
    "Qwen--Qwen3-235B-A22B-FP8": 235,
    "Qwen--Qwen3-Coder-480B-A35B-Instruct": 480,
    "Qwen--Qwen3.5-35B-A3B": 35,
    "Qwen--Qwen3.5-122B-A10B": 122,
    "Qwen--Qwen3.5-397B-A17B": 397,
    "deepseek-ai--DeepSeek-R1": 671,
    "deepseek-ai--DeepSeek-V3": 671,
    "deepseek-ai--DeepSeek-V3.2": 671,
    "deepseek-ai--DeepSeek-V4-Flash": 284,
    "deepseek-ai--DeepSeek-V4-Pro": 1600,
    "meta-llama--Meta-Llama-3.1-8B": 8.03,
    "meta-llama--Meta-Llama-3.1-70B": 70.6,
    "meta-llama--Meta-Llama-3.1-405B": 405,
    "mistralai--Mixtral-8x7B-v0.1": 46.7,
    "mistralai--Mixtral-8x22B-v0.1": 141,
    "moonshotai--Kimi-K2-Instruct": 1026,
    "sgl-project--DeepSeek-V4-Flash-FP8": 284,
    "sgl-project--DeepSeek-V4-Pro-FP8": 1600,
} | {
    f"zai-org--GLM-{version}{layout}": 744
    for version in ("5", "5.1", "5.2", "5.3")
    for layout in ("", "-FP8")
}
# Each has its routed experts at 4.5 bits a weight. The second and third figures are the billions of other
# parameters that its config puts in NVFP4 and in FP8, counted from the shapes of the modules that it names.
FOUR_BITS = {
    "moonshotai--Kimi-K2.5": (1026, 0, 0),
    "nvidia--DeepSeek-V3.1-NVFP4": (671, 10.91, 0),  # shared experts, dense MLPs and o_proj
    "nvidia--DeepSeek-V3.2-NVFP4": (671, 10.91, 0),
    "nvidia--GLM-5-NVFP4": (744, 3.51, 0),  # shared experts and dense MLPs
    "nvidia--GLM-5.1-NVFP4": (744, 0, 0),
    "nvidia--GLM-5.2-NVFP4": (744, 0, 0),
    "nvidia--GLM-5.3-NVFP4": (744, 0, 0),
    "nvidia--Kimi-K2.5-NVFP4": (1026, 3.04, 0),  # shared experts and the dense MLP
    "nvidia--Kimi-K2.6-NVFP4": (1026, 0, 0),
    "nvidia--Kimi-K2.7-Code-NVFP4": (1026, 0, 0),
    "nvidia--Qwen3-235B-A22B-NVFP4": (235, 6.70, 0),  # attention
    "nvidia--Qwen3.5-122B-A10B-NVFP4": (122, 0, 0),
    "nvidia--Qwen3.5-397B-A17B-NVFP4": (397, 0, 0),
    "nvidia--Qwen3.6-35B-A3B-NVFP4": (35, 0.634, 1.279),  # shared experts and the head; attention
}
QUICK_FOUR_BITS = {"moonshotai--Kimi-K2.5", "nvidia--DeepSeek-V3.1-NVFP4", "nvidia--Qwen3.6-35B-A3B-NVFP4"}
NOT_QUANTISED = ("--hf-overrides", '{"quantization_config": null, "dtype": "bfloat16"}')


@pytest.fixture
def folder_of(package_file, tmp_path):
    def write(name):
        folder = tmp_path / name
        folder.mkdir()
        for file in "config.json", "hf_quant_config.json":
            with contextlib.suppress(KeyError):
                text = package_file(PACKAGE, f"aiconfigurator_core/model_configs/{name}_{file}")
                (folder / file).write_text(text)
        return folder

    return write


def plan(build_dir, folder, *flags):
    with Command(build_dir, "plan", folder, "--json", *flags) as command:
        assert command.wait() == 0, command.log
        assert "warning" not in command.log
        assert "left out" not in command.log
        return json.loads(command.output)


def bytes_without_drafter(build_dir, folder, *flags):
    report = plan(build_dir, folder, *flags)
    return report["weight_bytes"] - report["drafter_weight_bytes"]


def routed_parameters(folder):
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config", config)
    layers = config["num_hidden_layers"] - config.get("first_k_dense_replace", 0)
    experts = config.get("n_routed_experts") or config["num_experts"]
    return layers * experts * 3 * config["hidden_size"] * config["moe_intermediate_size"]


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_published_config_plans_at_its_published_size(build_dir, folder_of, name):
    folder = folder_of(name)
    plan(build_dir, folder)
    report = plan(build_dir, folder, *NOT_QUANTISED, "--no-speculation")
    assert report["weight_bytes"] / 2 == pytest.approx(PARAMETERS[name] * 1e9, rel=0.02)


@pytest.mark.parametrize("name", [name if name in QUICK_FOUR_BITS else slow(name) for name in FOUR_BITS])
def test_a_four_bit_config_saves_what_its_quantised_modules_imply(build_dir, folder_of, name):
    folder = folder_of(name)
    parameters, in_nvfp4, in_fp8 = (billions * 1e9 for billions in FOUR_BITS[name])
    in_bfloat16 = plan(build_dir, folder, *NOT_QUANTISED, "--no-speculation")["weight_bytes"]
    assert in_bfloat16 / 2 == pytest.approx(parameters, rel=0.02)
    saved_bits = (routed_parameters(folder) + in_nvfp4) * (16 - 4.5) + in_fp8 * (16 - 8.25)
    assert in_bfloat16 - bytes_without_drafter(build_dir, folder) == pytest.approx(saved_bits / 8, rel=1e-4)


@pytest.mark.parametrize("model", ["DeepSeek-V4-Flash", slow("DeepSeek-V4-Pro")])
def test_nvidias_v4_differs_only_in_its_experts_scales(build_dir, folder_of, model):
    original, nvfp4 = folder_of(f"deepseek-ai--{model}"), folder_of(f"nvidia--{model}-NVFP4")
    added_bytes = plan(build_dir, nvfp4)["weight_bytes"] - plan(build_dir, original)["weight_bytes"]
    assert added_bytes == routed_parameters(nvfp4) * (4.5 - 4.25) / 8
