"""Loads models into transformers for tools/oracle.py, and MTP layers that it has all the parts of."""

import re
from pathlib import Path
from typing import Any
from unittest import mock

import tiny_hybrids
import torch
import transformers
from tiny_hybrid_weights import is_qwen
from transformers.modeling_layers import MtpLayer, MtpLayerHC

VISION_TOWER = re.compile(r"visual\.|vision_tower\.|mm_projector\.")
# The tensors that join MTP's two inputs, by their names in checkpoints and in transformers' MTP layers.
JOINING = {
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "fc": "eh_proj",
    "fc_embedding": "e_proj",
    "fc_hidden": "h_proj",
} | {name: name for name in ("enorm", "hnorm", "eh_proj")}


def load(source: Path | str, revision: str = "main", may_lack: str = "$^") -> Any:
    is_wrapped = hasattr(transformers.AutoConfig.from_pretrained(source, revision=revision), "vision_config")
    auto = transformers.AutoModelForImageTextToText if is_wrapped else transformers.AutoModelForCausalLM
    model, report = auto.from_pretrained(
        source,
        revision=revision,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    faults = [str(key) for keys in report.values() for key in keys]
    if faults := [key for key in faults if not VISION_TOWER.search(key) and not re.search(may_lack, key)]:
        raise SystemExit(f"transformers does not load {source} cleanly: {faults}")
    return model


def hidden_for_mtp(model: Any, ids: list[int]) -> Any:
    """The head's input, or with Qwen's hyper-connections, the residual streams before their last mix."""
    decoder = model.get_decoder()
    with mock.patch.dict(decoder._modules, {"hyper_connection_mixer": torch.nn.Identity()}):
        return decoder(torch.tensor([ids]), use_cache=False).last_hidden_state


class PassThrough(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()

    def forward(self, hidden: Any, **_kwargs: Any) -> Any:
        return hidden


class PlainResidual(torch.nn.Module):  # type: ignore[misc]
    """In the place of a hyper-connection over one stream."""

    def forward(self, streams: Any) -> Any:
        ones = torch.ones_like(streams[..., 0])
        return ones, ones[..., None], streams[:, :, 0]


class HybridMtp:
    """Stands for MtpModel, which cannot load these families' drafters. transformers' MTP layer joins the two
    inputs, and a model whose only layer is the drafter's does the rest."""

    def __init__(self, name: str, folder: Path) -> None:
        config, tensors = tiny_hybrids.MODELS[name], tiny_hybrids.dequantized_tensors(name, mtp=True)
        own = (
            r"^mtp\.(layers\.0\.)?"
            if is_qwen(config)
            else rf"^model\.layers\.{config['num_hidden_layers']}\."
        )
        layer, joining = {key: tensors[key] for key in ("model.embed_tokens.weight", "lm_head.weight")}, {}
        for key, tensor in tensors.items():
            rest, count = re.subn(own, "", key)
            module = rest.split(".")[0]
            if count and module in JOINING:
                joining[f"{JOINING[module]}.weight"] = torch.tensor(tensor.data)
            elif count and rest.startswith(("norm.", "hyper_connection_mixer.", "shared_head.norm.")):
                layer["model." + rest.removeprefix("shared_head.")] = tensor
            elif count and module not in ("embed_tokens", "shared_head"):
                layer[f"model.layers.0.{rest}"] = tensor

        lists = {"layer_types": ["full_attention"], "ple_layer_ids": []}
        if not is_qwen(config):
            lists = {
                "layer_types": ["indexed_attention"],
                "mlp_layer_types": ["sparse"],
                "indexer_types": ["full"],
            }
        alone = config | lists | {"num_hidden_layers": 1} | ({"hc_mult": 1} if "hc_mult" in config else {})
        self.model = load(tiny_hybrids.write(name, folder, alone, layer, {}), may_lack=r"\.(attn|ffn)_hc\.")
        self.decoder = self.model.get_decoder()
        self.layer = self.decoder.layers[0]
        if "hc_mult" in config:
            self.layer.attn_hc = self.layer.ffn_hc = PlainResidual()

        self.mixer = getattr(self.decoder, "hyper_connection_mixer", None)
        norm = type(self.mixer.hc_norm if self.mixer else self.decoder.norm)
        self.join = (MtpLayerHC if self.mixer else MtpLayer)(
            self.decoder.config, PassThrough, norm, layer_idx=0, mixer_cls=PassThrough, use_post_norm=False
        )
        self.join.load_state_dict(joining)
        # transformers has no drafter for Qwen3.8. vLLM and SGLang, which do, norm its streams as one vector.
        self.join.hnorm.group_size = None

    def forward_layer(self, _index: int, hidden: Any, _positions: Any, _cache: None, input_ids: Any) -> Any:
        joined = self.join(self.decoder.embed_tokens(input_ids), hidden, None, None, None, None)
        with self.layer.register_forward_pre_hook(lambda _layer, inputs: joined.view(inputs[0].shape)):
            return hidden_for_mtp(self.model, input_ids[0].tolist())

    def shared_head(self, output: Any) -> Any:
        return self.model.lm_head(self.mixer(output) if self.mixer else output)
