"""transformers 5 keeps a layer's experts stacked under new names, and some trainers save them so."""

import re

import numpy as np
import pytest
import tiny_models
from scoring import MODES, complete
from serving import Server

FIRST_EXPERT = re.compile(r"(.*\.experts)\.0\.(gate_proj|w1)\.weight")
PROJECTIONS = {"gate_proj": ("gate_proj", "up_proj", "down_proj"), "w1": ("w1", "w3", "w2")}
RENAMED = {
    "mixtral": {"block_sparse_moe": "mlp"},
    "granitemoe": {
        "router.layer.weight": "router.weight",
        "input_linear.weight": "experts.gate_up_proj",
        "output_linear.weight": "experts.down_proj",
    },
}


def stack_experts(tensors):
    for match in filter(None, map(FIRST_EXPERT.fullmatch, list(tensors))):
        block, projections = match[1], PROJECTIONS[match[2]]
        count = sum(name.startswith(f"{block}.") for name in tensors) // len(projections)
        gates, ups, downs = (
            np.stack([tensors.pop(f"{block}.{expert}.{projection}.weight") for expert in range(count)])
            for projection in projections
        )
        tensors[f"{block}.gate_up_proj"] = np.concatenate([gates, ups], axis=1)
        tensors[f"{block}.down_proj"] = downs


@pytest.mark.parametrize("mode", ["default", "int8"])
@pytest.mark.parametrize("family", ["qwen3_moe", "olmoe", "mixtral", "granitemoe"])
def test_stacked_names_give_the_bits_of_the_published_ones(build_dir, tmp_path, family, mode):
    def respell(tensors):
        stack_experts(tensors)
        for old, new in RENAMED.get(family, {}).items():
            for name in list(tensors):
                tensors[name.replace(old, new)] = tensors.pop(name)
        assert {name.split(".experts.")[1] for name in tensors if ".experts." in name} == {
            "gate_up_proj",
            "down_proj",
        }

    def answer(name, edit):
        folder = tiny_models.build(family, tmp_path / name, storage="BF16", edit=edit)
        with Server(build_dir, folder, "--ffn-ranks", 2, *MODES[mode]) as server:
            return complete(server, tiny_models.prompt(65), 4)

    assert answer("stacked", respell) == answer("published", None)
