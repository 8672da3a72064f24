"""A GGUF model from the hub to a reply: the checks before its download, its defaults, and its chats."""

import json

import numpy as np
import pytest
import tiny_gguf
import tool_models
from gguf_headers import add_keys, converted
from hub_client import contents
from published_packages import LLAMA_CPP, package_file_fixture  # noqa: F401
from serving import Command, Server
from tiny_tokenizer import SPECIAL_TOKENS
from tool_requests import CHOOSE_SHELL, COMMAND, QUESTION, TOOLS, ask, prompt_of

NAME = "acme/tiny-GGUF:qwen3_moe"


def with_keys(keys):
    return lambda found: found.keys.update(keys)


def push(hub, folder, edit=None):
    hub.push(
        NAME.partition(":")[0], contents(tiny_gguf.build("qwen3_moe", folder, parts=3, edit=edit).parent)
    )


def test_a_plan_takes_the_headers_and_serving_the_rest(build_dir, hub, hub_env, tmp_path):
    push(hub, tmp_path / "model")
    plans = []
    for model in (NAME, tmp_path / "model"):
        with Command(build_dir, "plan", model, "--json", env=hub_env) as command:
            assert command.wait() == 0, command.log
            plans.append(json.loads(command.output))
    assert plans[0]["ranks"] == plans[1]["ranks"]
    assert not hub.whole_downloads(".gguf")
    for offline in "01":
        with Server(build_dir, NAME, env=hub_env | {"HF_HUB_OFFLINE": offline}) as server:
            assert ask(server, max_tokens=2).model == NAME
        assert len(hub.whole_downloads(".gguf")) == 3


@pytest.mark.parametrize(
    ("edit", "flags", "cause"),
    [
        (with_keys({"general.architecture": ["STRING", "mamba"]}), [], "mamba"),
        (with_keys({"general.sampling.top_p": ["FLOAT32", 2]}), [], "general.sampling"),
        (lambda found: found.tensors.update({"blk.0.attn_sinks": np.ones(4, np.float32)}), [], "attn_sinks"),
        (None, ["--kv-cache-memory", "1000TiB"], "not enough memory"),
    ],
    ids=["architecture", "defaults", "tensor", "memory"],
)
def test_what_cannot_run_is_refused_before_its_download(
    build_dir, hub, hub_env, tmp_path, edit, flags, cause
):
    push(hub, tmp_path / "model", edit)
    with Command(build_dir, "serve", NAME, "--port", 0, *flags, env=hub_env) as command:
        command.await_refusal()
        assert cause in command.errors[0].replace(str(tmp_path), "").lower()
    assert not hub.whole_downloads(".gguf")


def test_the_file_sets_the_stop_tokens_and_the_sampling_defaults(build_dir, tmp_path):
    eot, other = SPECIAL_TOKENS.index("<|user|>"), SPECIAL_TOKENS.index("<|system|>")
    keys = {"tokenizer.ggml.eot_token_id": ["UINT32", eot], "general.sampling.top_k": ["INT32", 1]}
    with Server(build_dir, tiny_gguf.build("qwen3_moe", tmp_path, edit=with_keys(keys))) as server:

        def complete(**fields):
            return server.post("/v1/completions", {"prompt": "Hello", "max_tokens": 8} | fields)["choices"][0]

        reasons = [complete(logit_bias={token: 100})["finish_reason"] for token in (1, eot, other)]
        assert reasons == ["stop", "stop", "length"]
        assert complete(seed=1) == complete(temperature=0) != complete(seed=1, top_k=0)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "template"), [("deepseek_v32", "V3.2"), ("deepseek_v4_flash", "V4")])
def test_deepseek_calls_a_tool_with_llama_cpps_template(
    build_dir, tmp_path, monkeypatch, package_file, name, template
):
    source = package_file(LLAMA_CPP, f"models/templates/deepseek-ai-DeepSeek-{template}.jinja")
    folder = tool_models.build(name.removesuffix("_flash"), tmp_path / "original")
    keys = converted(json.loads((folder / "tokenizer.json").read_bytes()), pre="gpt-2", eos_token_id=1)
    keys["tokenizer.chat_template"] = source
    monkeypatch.setattr(tiny_gguf, "add_tokenizer", lambda writer, _: add_keys(writer, keys))
    overrides = json.dumps({"max_position_embeddings": 4096})
    with Server(build_dir, tiny_gguf.build(name, tmp_path), "--hf-overrides", overrides) as server:
        assert prompt_of(server, QUESTION).endswith("</think>")
        assert prompt_of(server, QUESTION, reasoning_effort="high").endswith("<think>")
        (choice,) = ask(
            server, tools=TOOLS, tool_choice=CHOOSE_SHELL, extra_body={"return_token_ids": True}
        ).choices
        (call,) = choice.message.tool_calls
        assert json.loads(call.function.arguments)["command"] == COMMAND
        assert (
            '<｜DSML｜invoke name="shell">'
            in server.post("/detokenize", {"tokens": choice.token_ids})["prompt"]
        )
