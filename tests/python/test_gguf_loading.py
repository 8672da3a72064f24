"""What commands make of a GGUF: refusals, plans, dummy weights, overrides, and copies on several hosts."""

import json
import math
import os

import gguf
import numpy as np
import pytest
import tiny_gguf
import tiny_models
from hosts import FFN, Site, error_of, stop
from scoring import complete
from serving import Command, Server

PROMPT = tiny_models.prompt(40)
ONES = np.ones(4, np.float32)


def with_key(key, *types_and_value):
    return lambda contents: contents.keys.update({key: list(types_and_value)})


def with_tensor(name, values=ONES):
    return lambda contents: contents.tensors.update({name: values})


def without(start):
    def edit(contents):
        for table in contents.keys, contents.tensors:
            for name in [name for name in table if name.startswith(start)]:
                del table[name]

    return edit


def cut_to_header(file):
    os.truncate(file, gguf.GGUFReader(file).data_offset)
    return file


@pytest.mark.parametrize(
    ("name", "edit", "words"),
    [
        (
            "llama",
            with_key("general.architecture", "STRING", "gemma3"),
            "is gemma3, which Cleave does not know",
        ),
        ("llama", with_key("general.type", "STRING", "adapter"), "is adapter, so the file is no model"),
        (
            "llama",
            with_key("llama.attn_logit_softcapping", "FLOAT32", 30),
            "llama.attn_logit_softcapping is 30",
        ),
        (
            "llama",
            with_key("llama.rope.scaling.type", "STRING", "longrope"),
            'rope.scaling.type is "longrope"',
        ),
        ("llama", with_key("llama.rope.dimension_count", "UINT32", 16), "llama.rope.dimension_count is 16"),
        (
            "llama",
            with_key("llama.rope.freq_base", "FLOAT32", math.nan),
            "llama.rope.freq_base in MODEL is not",
        ),
        (
            "llama",
            with_key("llama.feed_forward_length", "ARRAY", "INT32", [192, 64]),
            "one value for all layers",
        ),
        ("llama", with_key("prism.hadamard.version", "UINT32", 1), "prism.hadamard.version"),
        ("llama", without("llama.embedding_length"), "llama.embedding_length is not set"),
        ("llama", without("blk.1.ffn_up"), "MODEL has no tensor blk.1.ffn_up.weight"),
        ("llama", with_tensor("blk.1.attn_sinks.weight"), "does not read: blk.1.attn_sinks.weight"),
        ("llama", with_tensor("blk.0.ffn_down.scale"), "does not read: blk.0.ffn_down.scale"),
        ("llama", with_tensor("blk.0.attn_k.weight", np.ones((96, 128), "f4")), "[96, 128], but the model's"),
        ("llama", with_tensor("rope_freqs.weight", np.zeros(16, "f4")), "rope_freqs.weight holds 0"),
        ("llama_650", with_tensor("blk.0.attn_qkv.weight", np.ones((9, 72), "f4")), "for its part attn_q"),
        ("llama", with_tensor("blk.00.attn_q.weight"), "does not read: blk.00.attn_q.weight"),
        ("llama", with_tensor("blk.0.ffn_gate.0.weight"), "convert the model again"),
        ("llama", with_tensor("blk.0.ffn_up.weight", np.ones((192, 128), "i4")), "only a table of experts"),
        ("llama", with_key("llama.list", "ARRAY", "UINT8", [0] * 2**16), "limit of 65536 values"),
        ("qwen4_exp", with_key("qwen4exp.ssm.v_head_reordered", "BOOL", False), "v_head_reordered is false"),
        ("qwen3_moe", with_tensor("rope_freqs.weight"), "does not read: rope_freqs.weight"),
        ("deepseek_v2", with_key("deepseek2.expert_gating_func", "UINT32", 3), "expert_gating_func is 3"),
        ("deepseek_v32", without("blk.0."), "It may be a drafter"),
        ("qwen4_exp", without("per_layer_token_embd"), "per_layer_token_embd.weight"),
        ("glm5_next", with_tensor("blk.0.ssm_a"), "an ssm_a tensor holds 1"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(refusal, tmp_path, name, edit, words):
    assert words in refusal(tiny_gguf.build(name, tmp_path, edit=edit))


def test_an_unknown_key_is_reported_and_overrides_apply(build_dir, tmp_path):
    def answer(label, edit, *flags):
        with Server(build_dir, tiny_gguf.build("llama", tmp_path / label, edit=edit), *flags) as server:
            return complete(server, PROMPT, 2), server.log

    overrides = '{"num_hidden_layers": 1, "rope_theta": 777}'
    overridden, log = answer("overridden", with_key("llama.mood", "UINT32", 1), "--hf-overrides", overrides)
    assert "mean nothing to this architecture: llama.mood" in log

    def rewrite(contents):
        without("blk.1.")(contents)
        contents.keys |= {"llama.block_count": ["UINT32", 1], "llama.rope.freq_base": ["FLOAT32", 777]}

    assert overridden == answer("rewritten", rewrite)[0]


@pytest.mark.parametrize("name", tiny_gguf.MIXED)
def test_a_plan_from_the_header_has_the_size_of_the_tensors(build_dir, tmp_path, name):
    """Any matrix that had been widened would show."""
    file = tiny_gguf.build(name, tmp_path)
    tensors = [
        tensor for tensor in gguf.GGUFReader(file).tensors if "per_layer_token_embd" not in tensor.name
    ]
    stored = sum(tensor.n_bytes for tensor in tensors)
    # In memory a row has two more floats, and each half of a super-block has a copy of its scales.
    slack = sum(8 * tensor.n_elements // int(tensor.shape[0]) + tensor.n_elements // 64 for tensor in tensors)
    del tensors
    with Command(build_dir, "plan", cut_to_header(file), "--json", "--ffn-ranks", 0) as command:
        assert command.wait() == 0, command.log
        assert "warning" not in command.log
        assert stored <= json.loads(command.output)["weight_bytes"] <= stored + slack


def test_dummy_weights_need_only_the_header(build_dir, refusal, tmp_path):
    file = cut_to_header(tiny_gguf.build("gguf_qwen4_exp", tmp_path))
    assert "MODEL is cut short" in refusal(file)
    with Server(build_dir, file, "--load-format", "dummy") as server:
        scores = [token.logprob for token in complete(server, PROMPT, 2)[1:]]
    assert all(map(math.isfinite, scores))
    assert len(set(scores)) > len(scores) / 2, "the weights are degenerate"


def test_a_host_whose_copy_differs_in_one_expert_is_refused(build_dir, tmp_path):
    def change_one_code(contents):
        blocks = contents.tensors["blk.1.ffn_up_exps.weight"]
        data = blocks.data.copy()
        data[2, 100, 8] ^= 1  # far from the bytes that a fingerprint samples
        contents.tensors["blk.1.ffn_up_exps.weight"] = tiny_gguf.Blocks(blocks.type, data)

    own, same = (tiny_gguf.build("gguf_mixtral", tmp_path / label, parts=3) for label in ("own", "same"))
    other = tiny_gguf.build("gguf_mixtral", tmp_path / "other", parts=3, edit=change_one_code)
    with Site(build_dir, own) as site:
        server = site.front_end()
        first = site.member(*FFN, folder=same)
        expected = complete(server.await_ready(), PROMPT, 2)
        first.process.terminate()
        first.wait()
        place = f"blk.1.ffn_up_exps.weight in {other.parent}/gguf_mixtral-00003-of-00003.gguf differs"
        assert place in error_of(site.member(*FFN, folder=other))
        second = site.member(*FFN, folder=same)
        assert complete(server, PROMPT, 2) == expected
        stop(server, second)
