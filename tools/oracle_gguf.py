"""Runs llama.cpp's converter on the tiny models, and records their keys and fingerprints of their tensors.

Run by `tools/oracle --gguf LLAMA_CPP`. The tests write their files from this record, and so need no torch.
"""

import json
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import conversion
import gguf
import tiny
import tiny_deepseek
import tiny_gguf
import tiny_models
import torch


def write_source(name: str, folder: Path) -> Path:
    if name in tiny_gguf.MIXED:
        return tiny_gguf.write_original(name, folder, mtp=True)
    if name != "deepseek_v4_flash":
        return tiny.build(name, folder)

    def widen_fp8(tensors: Any) -> None:
        """The converter needs the experts in MXFP4, and would round FP8 to Q8_0."""
        for key, values in tiny_gguf.original(name)[1].items():
            if tensors[key].dtype == "F8_E4M3":
                tensors[key] = tiny_models.encode(values, "F32")
                del tensors[key.removesuffix("weight") + "scale"]

    return tiny_deepseek.build(name, folder, edit=widen_fp8)


def convert(folder: Path, options: dict[str, bool]) -> Path:
    config = conversion.ModelBase.load_hparams(folder, is_mistral_format=False)
    converter = conversion.get_model_class(
        conversion.get_model_architecture(config, conversion.ModelType.TEXT)
    )
    file = folder / "model.gguf"
    with (
        mock.patch.object(converter, "set_vocab"),  # it knows tokenizers by their hashes, and so not ours
        mock.patch.dict(gguf.TensorNameMap.block_mappings_cfg),  # one model's names would stay for the next
        torch.inference_mode(),
    ):
        converter(folder, gguf.LlamaFileType.ALL_F32, file, eager=True, **options).write()
    return file


def record(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        reader = gguf.GGUFReader(convert(write_source(name, Path(folder)), tiny_gguf.MODELS[name]))
        prefixes = (
            "general.architecture",
            "general.type",
            reader.fields["general.architecture"].contents() + ".",
        )
        keys = {
            key: [*(kind.name for kind in value.types), value.contents()]
            for key, value in reader.fields.items()
            if key.startswith(prefixes)
        }
        tensors: dict[str, Any] = {
            tensor.name: tiny_gguf.Blocks(tensor.tensor_type, tensor.data)
            if tensor.data.dtype == "u1"
            else tensor.data
            for tensor in reader.tensors
        }
        ours = tiny_gguf.converted_tensors(name)
        for key in sorted(tensors | ours):
            alone = [{key: side[key]} if key in side else {} for side in (tensors, ours)]
            if tiny_gguf.fingerprint(alone[0]) != tiny_gguf.fingerprint(alone[1]):
                print(f"{name}: gguf_conversion.py does not give the converter's {key}")
        return {"keys": keys, "fingerprint": tiny_gguf.fingerprint(tensors)}


def main() -> None:
    torch.set_num_threads(1)
    lines = [f'"{name}":{json.dumps(record(name), separators=(",", ":"))}' for name in tiny_gguf.MODELS]
    tiny_gguf.RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    print(tiny_gguf.RECORD)


if __name__ == "__main__":
    main()
