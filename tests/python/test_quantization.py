"""--quantization, where it meets the wire and checkpoints that are quantised already."""

import statistics

import pytest
import tiny
import tiny_deepseek
import tiny_models
from scoring import complete
from serving import Server

PROMPT = list(range(5, 105))


def test_a_checkpoint_is_not_quantised_twice(refusal, tmp_path):
    error = refusal(tiny_deepseek.build("deepseek_v4_flash", tmp_path), "--quantization", "int8")
    assert "--quantization" in error
    assert "quantised already" in error


def test_mxfp4_experts_read_int8_rows_with_the_same_bits_on_any_rank(build_dir, tmp_path):
    folder = tiny_models.build("qwen3_moe", tmp_path)

    def scores(*options):
        with Server(build_dir, folder, "--quantization", "mxfp4", *options) as server:
            return [token.logprob for token in complete(server, PROMPT, 0, logprobs=1)[1:]]

    colocated = scores("--wire-quant", "int8", "--ffn-ranks", 0)
    assert scores("--wire-quant", "int8", "--ffn-ranks", 2, "--max-num-batched-tokens", 3) == colocated
    # Were the rows rotated and the experts not, the scores would be unrelated.
    assert statistics.median(abs(a - b) for a, b in zip(scores(), colocated, strict=True)) < 0.1


@pytest.mark.parametrize(
    ("name", "ffn_ranks", "flags"),
    [("llama_384", 2, ["--quantization", "mxfp4"]), ("deepseek_v3_fp8", 3, [])],
)
def test_no_rank_gets_part_of_a_block(build_dir, tmp_path, name, ffn_ranks, flags):
    """A width of 384 over two ranks, and eight experts over three."""
    folder = tiny.build(name, tmp_path)

    def answer(ranks):
        with Server(build_dir, folder, *flags, "--ffn-ranks", ranks) as server:
            return complete(server, PROMPT, 4)

    assert answer(ffn_ranks) == answer(0)
