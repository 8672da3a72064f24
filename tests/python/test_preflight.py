"""What cannot run is refused before its weights are downloaded."""

import json
import socket
from contextlib import closing

import numpy as np
import pytest
import tiny
import tiny_deepseek
import tiny_layouts
import tiny_models
from hub_client import REPO, WEIGHTS, contents
from mock_hub import MockHub
from serving import Command, Server
from tiny_quantized import FP8_CONFIG

NVFP4_AWQ = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4_AWQ", "group_size": 16}}
TOOL_TEMPLATE = """{{ tools | tojson }}{% for message in messages %}{{ message.content or '' }}
{% for call in message.tool_calls or [] %}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}
{% endfor %}"""


@pytest.fixture
def hub(tmp_path):
    with closing(MockHub()) as mock:
        mock.push(REPO, contents(tiny_models.build("qwen3_moe", tmp_path / "model")))
        yield mock


@pytest.fixture
def refusal(build_dir, hub, hub_env):
    def run(*flags):
        with Command(build_dir, "serve", REPO, "--port", 0, *flags, env=hub_env) as command:
            assert command.wait() == 1, command.log
            assert not hub.downloads(".safetensors")
            return command.errors[0]

    return run


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"architectures": ["MambaForCausalLM"], "model_type": "mamba"}, "mamba"),
        ({"vocab_size": 2**24, "hidden_size": 2**16}, "not enough memory"),
    ],
    ids=["family", "memory"],
)
def test_a_model_that_cannot_run(refusal, keys, cause):
    assert cause in refusal("--hf-overrides", json.dumps(keys)).lower()


def plan(build_dir, model, hub_env):
    with Command(build_dir, "plan", model, env=hub_env) as command:
        return command.wait(), command.log


@pytest.mark.parametrize(
    ("file", "keys", "cause"),
    [
        ("hf_quant_config.json", NVFP4_AWQ, "NVFP4_AWQ"),
        ("hf_quant_config.json", {"quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        (
            "config.json",
            {"quantization_config": FP8_CONFIG | {"quant_algo": "MXFP8"}},
            "quant_algo",
        ),
        ("config.json", {"quantization_config": FP8_CONFIG | {"moe_quant_algo": "MXFP8"}}, "moe_quant_algo"),
        ("config.json", {"quantization_config": {"quant_method": "gptq", "desc_act": True}}, "desc_act"),
        ("quant_model_description.json", {"lm_head.weight": "W4A8_DYNAMIC"}, "W4A8_DYNAMIC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_layout_that_cannot_load(build_dir, hub, hub_env, refusal, tmp_path, file, keys, cause):
    folder = tmp_path / "model"
    path = folder / file
    tiny_models.write_json(path, (json.loads(path.read_bytes()) if path.exists() else {}) | keys)
    hub.push(REPO, contents(folder))
    for model in (REPO, folder):
        status, log = plan(build_dir, model, hub_env)
        assert status == 1
        assert cause in log.replace(str(folder), "")
    assert cause in refusal().replace(str(tmp_path), "")
    with Command(build_dir, "serve", folder, "--port", 0) as command:
        command.await_refusal()
        assert command.wait() == 1
        assert cause in command.log.replace(str(folder), "")


def test_a_file_that_the_hub_does_not_serve(build_dir, hub, hub_env, refusal):
    hub.forged_headers[WEIGHTS] = {"X-Linked-Size": 50 * 10**9 + 1}
    for said in (refusal(), plan(build_dir, REPO, hub_env)[1]):
        assert all(fact in said for fact in (WEIGHTS, "50 GB", "hf download")), said


def test_a_tensor_of_the_index_that_nothing_reads(hub, refusal, tmp_path):
    sinks = {"model.layers.0.self_attn.sinks": np.ones(4, np.float32)}
    folder = tiny_models.build(
        "qwen3_moe", tmp_path / "new", shards=2, edit=lambda found: found.update(sinks)
    )
    hub.push(REPO, contents(folder))
    assert "self_attn.sinks" in refusal()


@pytest.mark.parametrize("file", ["tokenizer.json", "generation_config.json"])
def test_a_broken_file_beside_the_weights(hub, refusal, tmp_path, file):
    hub.push(REPO, contents(tmp_path / "model") | {file: b"{"})
    assert file in refusal()


def test_a_model_that_cannot_chat_says_so_first(build_dir, hub, hub_env, tmp_path):
    hub.push(REPO, contents(tmp_path / "model") | {"tokenizer_config.json": b"{}"})
    for words in [("chat", REPO), ("generate", REPO, "--prompt", "Hello")]:
        with Command(build_dir, *words, env=hub_env) as command:
            assert command.wait() == 1, command.log
            assert f"{REPO} has no chat template" in command.errors[0]
    assert not hub.downloads(".safetensors")
    with Server(build_dir, REPO, env=hub_env) as server:
        assert server.log.index("serve only text completions") < server.log.index("downloading the weights")


def test_quantising_twice(hub, refusal, tmp_path):
    hub.push(REPO, contents(tiny_deepseek.build("deepseek_v4_modelslim", tmp_path / "new")))
    assert "quantised already" in refusal("--quantization", "int8")


@pytest.mark.parametrize(
    "name", ["deepseek_v3_fp8", "deepseek_v4_flash", "deepseek_v4_modelslim", "qwen4_exp_fp8", "kimi_k25"]
)
def test_the_index_of_a_quantised_or_wrapped_model_passes(build_dir, hub, hub_env, tmp_path, name):
    files = contents(tiny.build(name, tmp_path / "new"))
    cache_only = {"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}}
    hub.push(REPO, files | {"hf_quant_config.json": json.dumps(cache_only).encode()})
    with Server(build_dir, REPO, env=hub_env) as server:
        assert server.get("/v1/models")["data"][0]["id"] == REPO


@pytest.mark.parametrize("name", ["modelopt_mixed", "ct_nvfp4", "ct_int4", "gptq"])
def test_the_index_of_a_four_bit_model_passes(build_dir, hub, hub_env, tmp_path, name):
    hub.push(REPO, contents(tiny_layouts.build(name, tmp_path / "new")))
    with Server(build_dir, REPO, env=hub_env) as server:
        assert server.get("/v1/models")["data"][0]["id"] == REPO


def test_a_name_and_a_folder_give_the_same_prompt(build_dir, hub, hub_env, tmp_path):
    folder = tmp_path / "model"
    (folder / "additional_chat_templates").mkdir()
    (folder / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    (folder / "additional_chat_templates/tool_use.jinja").write_text("Use these: " + TOOL_TEMPLATE)
    hub.push(REPO, contents(folder))
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    chat = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools, "max_tokens": 1}

    def prompt_tokens(model):
        with Server(build_dir, model, env=hub_env) as server:
            return server.post("/v1/chat/completions", chat)["usage"]["prompt_tokens"]

    assert prompt_tokens(REPO) == prompt_tokens(folder)


def test_a_busy_port(refusal):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert str(port) in refusal("--port", port)


def test_a_model_that_can_run_is_downloaded_and_served(build_dir, hub, hub_env):
    with Server(build_dir, REPO, env=hub_env) as server:
        assert server.get("/v1/models")["data"][0]["id"] == REPO
    assert len(hub.downloads(WEIGHTS)) == 1
