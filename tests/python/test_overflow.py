"""A request whose activations become infinite or NaN gets an error that says so, and harms no other."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import tiny_models
from gpu_cases import CUDA
from rank_processes import rank_pids
from scoring import complete
from serving import Command, Server, wait_until

BAD = 77  # the token that overflows
POSITION = 131  # just past a page of every family
GOOD = [token + (token == BAD) for token in tiny_models.prompt(150)]
SPOILED = [*GOOD[:POSITION], BAD, *GOOD[POSITION:]]
BFLOAT16_INFINITY = 0x7F80


def build_with_an_infinite_embedding(name, folder):
    def edit(tensors):
        table = next(values for key, values in tensors.items() if key.split(".")[-2].startswith("embed"))
        if isinstance(table, tiny_models.Stored):
            table.data[BAD, 3] = BFLOAT16_INFINITY
        else:
            table[BAD, 3] = np.inf

    return tiny.build(name, folder, edit=edit)


def build_beyond_float16(projection, folder):
    """Only BAD has the first channel at layer 0, where `projection` takes it beyond 65,504."""

    def edit(tensors):
        tensors["model.embed_tokens.weight"][:, 0] = 0
        tensors["model.embed_tokens.weight"][BAD, 0] = 100
        tensors["model.layers.0.self_attn.o_proj.weight"][0] = 0
        for key, values in tensors.items():
            if key.startswith("model.layers.0.") and key.endswith(f"{projection}.weight"):
                values[:, 0] = 2**24

    return tiny_models.build("qwen3_moe", folder, edit=edit)


def failure(server, prompt, **options):
    status, text = server.request("POST", "/v1/completions", {"prompt": prompt, "max_tokens": 3} | options)
    assert status == 500, text
    return json.loads(text)["error"]["message"]


def scoring_failure(server):
    return failure(server, SPOILED, echo=True, logprobs=1, max_tokens=0)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen3_moe", "--quantization int8 --wire-quant int8 --tensor-parallel-size 2"),
        ("olmoe_clip", "--quantization mxfp4 --ffn-ranks 2 --max-num-batched-tokens 67"),
        ("deepseek_v2_lite", "--ffn-ranks 0"),
        ("deepseek_v32", "--stages 2"),
        ("deepseek_v4_flash", ""),
        ("qwen3_5_moe", "--quantization int8"),
        ("qwen4_exp", "--tensor-parallel-size 2"),
        ("glm_moe_dsa", "--ffn-ranks 0"),
        ("glm5_next", "--stages 2"),
    ],
)
def test_the_request_alone_fails_and_leaves_nothing_behind(build_dir, tmp_path, name, flags):
    folder = build_with_an_infinite_embedding(name, tmp_path)
    with Server(build_dir, folder, "--threads", 1, *flags.split()) as server:
        expected, pids = complete(server, GOOD, 30, echo=False), rank_pids(server)
        assert f"infinite or NaN by position {POSITION};" in scoring_failure(server)
        with ThreadPoolExecutor(1) as pool:
            neighbour = pool.submit(complete, server, GOOD, 30, echo=False)
            assert "the weights may be damaged" in failure(server, SPOILED)
            assert neighbour.result() == expected
        assert "infinite or NaN" in failure(server, GOOD[:5], logit_bias={BAD: 100}), (
            "in the midst of a reply"
        )
        assert complete(server, GOOD, 30, echo=False) == expected
        assert rank_pids(server) == pids
        assert f"failed a request of {len(SPOILED)} tokens: the model's activations" in server.log


def test_its_pages_leave_the_disk_too(build_dir, tmp_path):
    folder, disk = build_with_an_infinite_embedding("deepseek_v4", tmp_path), tmp_path / "cache"
    with Server(build_dir, folder, "--prefix-cache-dir", disk) as server:
        complete(server, GOOD, 1, echo=False)
        wait_until(lambda: len(list(disk.rglob("*.kv"))) == 2, "a page and its snapshot")
        failure(server, SPOILED + GOOD)
        server.process.terminate()
        assert server.wait() == 0
    assert not list(disk.rglob("*.kv"))


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v2_lite", "deepseek_v4", "qwen4_exp", "glm5_next"])
def test_cuda_kernels_carry_it_to_the_logits_too(stand_in_dir, tmp_path, name):
    folder = build_with_an_infinite_embedding(name, tmp_path)
    with Server(stand_in_dir, folder, *CUDA, "--wire-quant", "int8") as server:
        message = failure(server, [*GOOD[:6], BAD, *GOOD[:3]], echo=True, logprobs=1)
        assert "by position 6;" in message
        assert len(complete(server, GOOD[:6], 1)) == 7


@pytest.mark.parametrize(
    ("projection", "flags"), [("v_proj", ""), ("up_proj", ""), ("up_proj", "--quantization int8")]
)
def test_an_overflow_of_float16_names_a_remedy_that_works(build_dir, tmp_path, projection, flags):
    folder = build_beyond_float16(projection, tmp_path)
    with Server(build_dir, folder, "--dtype", "float16", *flags.split()) as server:
        assert "--dtype bfloat16" in failure(server, SPOILED)
    with Server(build_dir, folder, "--dtype", "bfloat16", *flags.split()) as server:
        assert all(np.isfinite(token.logprob) for token in complete(server, SPOILED, 3)[1:])


def test_generate_fails_with_the_cause(build_dir, tmp_path):
    def edit(tensors):
        tensors["model.layers.0.self_attn.v_proj.weight"] *= 2**17

    folder = tiny_models.build("qwen3_moe", tmp_path, edit=edit)
    with Command(build_dir, "generate", folder, "--prompt", "A secret", "--dtype", "float16") as command:
        assert command.wait() == 1
        assert "--dtype bfloat16" in command.errors[0]
        assert "secret" not in command.log
