"""Records what transformers computes in float32, for the tiny models and the real ones. Run by tools/oracle.

A router's or an indexer's top-k is a step at which two correct programs may part. Prompts are therefore
redrawn until no choice is near a tie, so the recorded values depend on neither tie-breaking nor the order of
sums.

transformers has no drafter for V4. The two V4 records in drafters/ are therefore not made here, but by
DeepSeek's own inference/model.py, in float32 with unquantised kernels.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.numpy
import tiny_deepseek
import tiny_gguf
import tiny_hybrids
import tiny_layouts
import tiny_models
import torch
import transformers
from oracle_models import HybridMtp, hidden_for_mtp, load
from published_models import GRANITE, REVISIONS, SMOLLM2
from tiny_configs import CONFIGS
from transformers.modeling_layers import MtpModel

DATA = Path(__file__).parents[1] / "tests" / "python" / "data"
REAL_MODELS = [GRANITE, SMOLLM2]
MTP_MODELS = ["deepseek_v3_mtp", "deepseek_v32_mtp"]
HYBRID_MTP_MODELS = ["qwen3_5_moe_mtp", "qwen4_exp_mtp", "glm_moe_dsa_mtp", "glm5_next_mtp"]
PERPLEXITY_TOKENS = 2000

PROMPT_LENGTHS = (1, 60, 200)  # the second crosses into a new KV page while decoding
V4_EDGE_LENGTHS = (3, 4, 5, 127, 128, 129, 252, 300)  # around the ends of the compressors' blocks
DEEPSEEK_LENGTHS = (1, 125, 300)  # the second closes a block of 128 while decoding
HYBRID_LENGTHS = (1, 96, 200)  # the second passes the indexers' top k while decoding
GGUF_LENGTHS = (1, 110)
LAYOUT_LENGTHS = (1, 70)
DRAFT_LENGTHS = (3, 4, 5, 6, 33, 60, 100, 102, 103, 126, 128, 129, 130, 131, 200, 300)  # V3.2 keeps 101 keys
NEW_TOKENS = 8
DRAFTS = 3
TOP = 3
MIN_ROUTER_GAP = 1e-3  # between the logits of the last expert chosen and the first left out
MIN_SCORE_GAP = 2e-4  # the same for DeepSeek's scores, as a share of the largest
MIN_TOKEN_GAP = 2e-3  # between neighbours among the likeliest tokens
MAX_REDRAWS = 1000

Record = dict[str, Any]


def close_routers(model: Any, inputs: Any) -> Any:
    """For each position, whether a router's logits are near a tie."""
    top_k = getattr(model.config, "num_experts_per_tok", 0)
    options = {"output_router_logits": True} if top_k else {}
    routers = getattr(model.model(inputs, use_cache=False, **options), "router_logits", None) or []
    if top_k and not routers:
        raise SystemExit("transformers no longer reports router logits, so ties would go unseen")
    is_close = torch.zeros(inputs.numel(), dtype=torch.bool)
    for logits in routers:
        if top_k < logits.shape[-1]:
            best = logits.topk(top_k + 1).values
            is_close |= best[:, -2] - best[:, -1] < MIN_ROUTER_GAP
    return is_close


class TopKWatch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees every top-k of a forward pass, for DeepSeek also chooses among groups and among keys."""

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.is_close = torch.zeros(positions, dtype=torch.bool)
        self.sizes: set[int] = set()

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        # Any other shape is V3's sum of each group's best two, which no tie can change.
        if function in (torch.topk, torch.Tensor.topk) and args[0].shape[:-1].numel() == len(self.is_close):
            self.watch(args[0].flatten(0, -2), result.values.shape[-1])
        return result

    def watch(self, scores: Any, k: int) -> None:
        self.sizes.add(k)
        if k < scores.shape[-1]:
            best = scores.topk(k + 1).values
            largest = scores.nan_to_num(neginf=0).abs().amax(-1)
            self.is_close |= best[:, -2] - best[:, -1] <= MIN_SCORE_GAP * largest


def forward(model: Any, ids: list[int]) -> tuple[Any, int | None]:
    """The log-probabilities after each token, and the first position where a choice is near a tie."""
    config, inputs = model.config.get_text_config(), torch.tensor([ids])
    with TopKWatch(len(ids)) as watch:
        logprobs = model(inputs, use_cache=False).logits[0].double().log_softmax(-1)
    if config.model_type.startswith(("deepseek", "glm", "qwen3_5", "qwen4")):
        budget = getattr(config, "index_topk", getattr(config, "indexer_budget", math.inf))
        pool = getattr(config, "index_kpool", getattr(config, "indexer_compress_ratio", 1))
        has_selected = len(ids) > (4 if config.model_type == "deepseek_v4" else 1) * budget
        if not watch.sizes >= {config.num_experts_per_tok, *([budget // pool] if has_selected else [])}:
            raise SystemExit("transformers no longer chooses with topk, so ties would go unseen")
        is_close = watch.is_close
    else:
        is_close = close_routers(model, inputs)
    return logprobs, int(is_close.nonzero()[0]) if is_close.any() else None


def rounded(values: Any) -> list[float]:
    return [round(value, 6) for value in values.tolist()]


def try_case(model: Any, prompt: list[int]) -> Record | int:
    """A greedy continuation, or the position in the prompt to redraw."""
    ids, top_ids, top_logprobs = list(prompt), [], []
    for _ in range(NEW_TOKENS):
        logprobs, tie = forward(model, ids)
        if tie is not None:
            return min(tie, len(prompt) - 1)
        values, best = logprobs[-1].topk(TOP + 1)
        if (values[:-1] - values[1:]).min() < MIN_TOKEN_GAP:
            return len(prompt) - 1
        top_ids.append(best[:TOP].tolist())
        top_logprobs.append(rounded(values[:TOP]))
        ids.append(int(best[0]))
    return {
        "prompt": prompt,
        "prompt_logprobs": rounded(logprobs[range(len(prompt) - 1), prompt[1:]]),
        "top_ids": top_ids,
        "top_logprobs": top_logprobs,
    }


def tie_free_case(model: Any, length: int) -> Record:
    prompt = tiny_models.prompt(length)
    if getattr(config := model.config.get_text_config(), "ple_layer_ids", None) and length > 50:
        end_token = config.eos_token_id[0] if isinstance(config.eos_token_id, list) else config.eos_token_id
        prompt[20] = prompt[22] = prompt[40] = prompt[41] = end_token  # n-grams start afresh after it
    for spare in tiny_models.prompt(MAX_REDRAWS):
        outcome = try_case(model, prompt)
        if isinstance(outcome, dict):
            return outcome
        prompt[outcome] = spare  # the model is causal, so earlier positions stay as they were
    raise SystemExit(f"found no prompt of {length} tokens without a tie")


def tiny_record(name: str) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        model = load(tiny_models.build(name, Path(folder)))
        cases = [tie_free_case(model, length) for length in PROMPT_LENGTHS]
    return {"fingerprint": tiny_models.fingerprint(name), "cases": cases}


def check_v4_forms(name: str, model: Any, folder: Path) -> None:
    """Holds our renderings of transformers' config and tensor names to what it writes."""

    def contents(checkpoint: Path) -> Record:
        config: Record = json.loads((checkpoint / "config.json").read_text())
        config.pop("transformers_version", None)
        tensors = safetensors.numpy.load_file(checkpoint / "model.safetensors")
        return config | {key: (values.shape, values.tobytes()) for key, values in tensors.items()}

    for naming in "saved", "stacked":
        model.save_pretrained(folder / naming, save_original_format=naming == "saved")
        tiny_deepseek.build(name, folder, storage="F32", shards=1, spelling="transformers", naming=naming)
        theirs, ours = contents(folder / naming), contents(folder)
        if unlike := [key for key in theirs | ours if theirs.get(key, ...) != ours.get(key, ...)]:
            raise SystemExit(f"transformers writes the {naming} form of {name} differently: {unlike}")


def cases_and_likeliest(model: Any, lengths: tuple[int, ...]) -> Record:
    cases = [tie_free_case(model, length) for length in lengths]
    values, ids = forward(model, cases[-1]["prompt"][:-1])[0].max(-1)
    # The top token at each place of the last prompt, for the modes that round.
    likeliest = {"ids": ids.tolist(), "logprobs": [round(value, 3) for value in values.tolist()]}
    return {"cases": cases, "likeliest": likeliest}


def deepseek_record(name: str) -> Record:
    is_float_v4 = name.startswith("deepseek_v4") and name not in tiny_deepseek.QUANTIZED_MODELS
    with tempfile.TemporaryDirectory() as folder:
        model = load(tiny_deepseek.build_dequantized(name, Path(folder)))
        if is_float_v4:
            check_v4_forms(name, model, Path(folder, "forms"))
        record = cases_and_likeliest(model, V4_EDGE_LENGTHS if is_float_v4 else DEEPSEEK_LENGTHS)
    return {"fingerprint": tiny_deepseek.fingerprint(name)} | record


def hybrid_record(name: str) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        record = cases_and_likeliest(load(tiny_hybrids.build_dequantized(name, Path(folder))), HYBRID_LENGTHS)
    return {"fingerprint": tiny_hybrids.fingerprint(name)} | record


def mixed_gguf_record(name: str) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        model = load(tiny_gguf.write_original(name, Path(folder), mtp=False))
        record = cases_and_likeliest(model, GGUF_LENGTHS)
    return {"fingerprint": tiny_gguf.fingerprint(tiny_gguf.converted_tensors(name))} | record


def layout_record(name: str) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        model = load(tiny_layouts.build_dequantized(name, Path(folder)))
        cases = [tie_free_case(model, length) for length in LAYOUT_LENGTHS]
    return {"fingerprint": tiny_layouts.fingerprint(name), "cases": cases}


def load_with_mtp(name: str, folder: Path) -> tuple[Any, Any]:
    """The target, and an MTP layer that shares its embedding and head."""
    config = transformers.AutoConfig.from_pretrained(tiny_deepseek.build_dequantized(name, folder, mtp=True))
    # transformers looks for the MTP layer under the published model's layer number.
    layer = [rf"model\.layers\.{config.num_hidden_layers}\..*"]
    model_class = getattr(transformers, config.architectures[0])
    with mock.patch.object(model_class, "_keys_to_ignore_on_load_unexpected", layer):
        model = load(folder)
    if name == "deepseek_v32":  # its config class knows nothing of MTP
        model.config.update(
            {"num_mtp_layers": 1, "mtp_layer_types": ["indexed_attention"], "mtp_mlp_layer_types": ["sparse"]}
        )
    return model, MtpModel.from_pretrained(model)


def mtp_forward(mtp: Any, hidden: Any, next_ids: list[int]) -> tuple[Any, int | None]:
    """The layer's output for each row, and the first token whose row has a choice near a tie."""
    positions = torch.arange(1, len(next_ids) + 1)[None]
    with TopKWatch(len(next_ids)) as watch:
        output = mtp.forward_layer(0, hidden, positions, None, input_ids=torch.tensor([next_ids]))
    if not watch.sizes:
        raise SystemExit("transformers no longer chooses with topk, so ties would go unseen")
    return output, int(watch.is_close.nonzero()[0]) + 1 if watch.is_close.any() else None


def try_drafts(model: Any, mtp: Any, tokens: list[int]) -> Record | int:
    """The greedy drafts that follow `tokens`, or the position to redraw."""
    if (tie := forward(model, tokens)[1]) is not None:
        return tie
    hidden = hidden_for_mtp(model, tokens[:-1])
    next_ids, top_ids, top_logprobs = tokens[1:], [], []
    for _ in range(DRAFTS):
        output, tie = mtp_forward(mtp, hidden, next_ids)
        if tie is not None:
            return min(tie, len(tokens) - 1)
        values, best = mtp.shared_head(output[0, -1]).double().log_softmax(-1).topk(TOP + 1)
        if (values[:-1] - values[1:]).min() < MIN_TOKEN_GAP:
            return len(tokens) - 1
        top_ids.append(best[:TOP].tolist())
        top_logprobs.append(rounded(values[:TOP]))
        # generate() drafts once with each layer, and hands this output on to the next one.
        hidden = torch.cat([hidden, output[:, -1:]], 1)
        next_ids.append(int(best[0]))
    return {"length": len(tokens), "top_ids": top_ids, "top_logprobs": top_logprobs}


def check_first_draft(model: Any, mtp: Any, prompt: list[int]) -> None:
    """Holds what we feed the MTP layer to what generate() feeds it."""
    inputs, logits = torch.tensor([prompt]), []
    with model.lm_head.register_forward_hook(lambda _head, _inputs, output: logits.append(output[0, -1])):
        model.generate(inputs, use_mtp=True, do_sample=False, max_new_tokens=3)
    target, theirs = logits[:2]
    hidden = model.model(inputs, use_cache=False).last_hidden_state
    output, _ = mtp_forward(mtp, hidden, [*prompt[1:], int(target.argmax())])
    if not torch.allclose(mtp.shared_head(output[0, -1]), theirs, atol=1e-4):
        raise SystemExit("generate() drafts differently")


def tie_free_drafts(model: Any, mtp: Any) -> Record:
    tokens = tiny_models.prompt(max(DRAFT_LENGTHS))
    drafts: list[Record] = []
    for spare in tiny_models.prompt(MAX_REDRAWS):
        outcome = try_drafts(model, mtp, tokens[: DRAFT_LENGTHS[len(drafts)]])
        if isinstance(outcome, dict):
            drafts.append(outcome)
        else:
            tokens[outcome] = spare
            drafts = [draft for draft in drafts if draft["length"] <= outcome]
        if len(drafts) == len(DRAFT_LENGTHS):
            return {"tokens": tokens, "drafts": drafts}
    raise SystemExit("found no tokens to draft from without a tie")


def mtp_record(name: str) -> Record:
    name = name.removesuffix("_mtp")
    with tempfile.TemporaryDirectory() as folder:
        model, mtp = load_with_mtp(name, Path(folder))
        record = tie_free_drafts(model, mtp)
        check_first_draft(model, mtp, record["tokens"][:-1])
    source = f"MtpModel of transformers {transformers.__version__}"
    return {"source": source, "fingerprint": tiny_deepseek.drafter_fingerprint(name)} | record


def hybrid_mtp_record(name: str) -> Record:
    name = name.removesuffix("_mtp")
    with tempfile.TemporaryDirectory() as folder:
        model = load(tiny_hybrids.build_dequantized(name, Path(folder, "target")))
        record = tie_free_drafts(model, HybridMtp(name, Path(folder, "drafter")))
    source = f"MTP and decoder layers of transformers {transformers.__version__}"
    return {"source": source, "fingerprint": tiny_hybrids.drafter_fingerprint(name)} | record


def real_record(repo: str) -> Record:
    commit = REVISIONS[repo]
    text = (DATA / "prose.txt").read_text(encoding="utf-8")
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo, revision=commit)
    ids = tokenizer.encode(text, add_special_tokens=False)
    if len(ids) < PERPLEXITY_TOKENS:
        raise SystemExit(f"prose.txt has only {len(ids)} tokens for {repo}")
    ids = ids[:PERPLEXITY_TOKENS]
    logits = load(repo, commit)(torch.tensor([ids]), use_cache=False).logits[0, :-1]
    loss = torch.nn.functional.cross_entropy(logits.double(), torch.tensor(ids[1:]))
    return {"commit": commit, "perplexity": round(math.exp(loss), 5), "prompt": ids}


def main() -> None:
    recorders = (
        dict.fromkeys(CONFIGS, tiny_record)
        | dict.fromkeys(tiny_deepseek.MODELS, deepseek_record)
        | dict.fromkeys(tiny_hybrids.MODELS, hybrid_record)
        | dict.fromkeys(tiny_gguf.MIXED, mixed_gguf_record)
        | dict.fromkeys(tiny_layouts.MODELS, layout_record)
        | dict.fromkeys(MTP_MODELS, mtp_record)
        | dict.fromkeys(HYBRID_MTP_MODELS, hybrid_mtp_record)
        | dict.fromkeys(REAL_MODELS, real_record)
    )
    names = list(recorders)
    parser = argparse.ArgumentParser(prog="tools/oracle", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(names)}")
    chosen = parser.parse_args().names or names
    if unknown := set(chosen) - set(names):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for name in chosen:
        record = recorders[name](name)
        if name.endswith("_mtp"):
            path = DATA / "oracle" / "drafters" / f"{name.removesuffix('_mtp')}.json"
        else:
            record = {"transformers": transformers.__version__} | record
            path = DATA / "oracle" / f"{name.split('/')[-1]}.json"
        path.write_text(json.dumps(record, separators=(",", ":")) + "\n", encoding="utf-8")
        print(path, flush=True)


if __name__ == "__main__":
    main()
