"""`cleave plan` on the config.json of published models, from the copies in a Python package."""

import json

import pytest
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
# Their four-bit layouts are not read yet, so these are planned as the models that they were made from.
PARAMETERS_BEFORE_QUANTISATION = {
    "moonshotai--Kimi-K2.5": 1026,
    "nvidia--Kimi-K2.6-NVFP4": 1026,
    "nvidia--Kimi-K2.7-Code-NVFP4": 1026,
    "nvidia--Qwen3.6-35B-A3B-NVFP4": 35,
}


@pytest.fixture
def config_of(package_file):
    return lambda name: json.loads(
        package_file(PACKAGE, f"aiconfigurator_core/model_configs/{name}_config.json")
    )


def plan(build_dir, folder, config, *flags):
    (folder / "config.json").write_text(json.dumps(config))
    with Command(build_dir, "plan", folder, "--json", *flags) as command:
        assert command.wait() == 0, command.log
        assert "warning" not in command.log
        assert "left out" not in command.log
        return json.loads(command.output)


@pytest.mark.parametrize("name", PARAMETERS | PARAMETERS_BEFORE_QUANTISATION)
def test_a_published_config_plans_at_its_published_size(build_dir, tmp_path, config_of, name):
    config = config_of(name)
    if name in PARAMETERS:
        plan(build_dir, tmp_path, config)
    for section in config, config.get("text_config", {}):
        section |= {"quantization_config": None, "dtype": "bfloat16"}
    report = plan(build_dir, tmp_path, config, "--no-speculation")
    billions = (PARAMETERS | PARAMETERS_BEFORE_QUANTISATION)[name]
    assert report["weight_bytes"] / 2 == pytest.approx(billions * 1e9, rel=0.02)
