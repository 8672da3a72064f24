"""Records random matrices in each safetensors layout, and the values that its own package decodes.

Run by `tools/oracle --layouts`. Module X of the record has its values in X.values, and its config in
configs.json.
"""

import importlib.metadata
import importlib.util
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize

# ModelOpt decorates some functions, none of ours, with TorchScript, which torch has dropped.
with mock.patch("torch.jit.script", lambda function: function, create=True):
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

FOLDER = Path(__file__).parents[1] / "tests" / "unit" / "checkpoint" / "layouts"
ROWS = 12  # one and a half words of packed zero points

Tensors = dict[str, Any]
Record = tuple[dict[str, Any], Tensors]  # the quantization_config, and the module's tensors


def source_file(package: str, path: str) -> Any:
    """One module of a package whose __init__ needs CUDA, or an older transformers."""
    location = str(importlib.metadata.distribution(package).locate_file(path))
    spec = importlib.util.spec_from_file_location(package, location)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def random_words(*shape: int) -> Any:
    return torch.randint(-(2**31), 2**31, shape).to(torch.int32)


def random_scales(*shape: int) -> Any:
    return (0.2 + torch.rand(shape)) / 4


def compressed_tensors(layout: str, cols: int, grid: tuple[int, ...], dtype: Any, **weights: Any) -> Record:
    """`grid` is the shape of the scales, and `dtype` their type."""
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
    state = {"weight": torch.randn(ROWS, cols), "weight_scale": random_scales(*grid).to(dtype)}
    if not scheme.weights.symmetric:
        state["weight_zero_point"] = torch.randint(-8, 8, grid).to(torch.int8)
    if layout.startswith("nvfp4"):
        state["weight_scale"] = (state["weight_scale"] * 300).to(torch.float8_e4m3fn).float()
        state["weight_global_scale"] = torch.tensor([77.7])
    if layout.startswith("mxfp4"):
        state["weight_scale"] = torch.exp2(torch.randint(-3, 1, grid).float())
    compressor = BaseCompressor.get_value_from_registry(layout)
    stored = compressor.compress(state, scheme)

    # Its results have the type of the scales, or for FP4 bfloat16, and would be rounded to that.
    if "fp4" in layout:
        codes = unpack_fp4_from_uint8(stored["weight_packed"], ROWS, cols, torch.float32)
        scales = compressor._decompress_scale(stored["weight_scale"], torch.float32)
        values = dequantize(
            codes, scales, args=scheme.weights, global_scale=stored.get("weight_global_scale")
        )
    else:
        values = compressor.decompress(stored | {"weight_scale": stored["weight_scale"].float()}, scheme)[
            "weight"
        ]
    group = json.loads(scheme.model_dump_json())
    config = {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": group}}
    return config, stored | {"values": values}


def int4(cols: int, group: int, dtype: Any, *, symmetric: bool = True) -> Record:
    groups = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    grid = (ROWS, cols // (group or cols))
    return compressed_tensors("pack-quantized", cols, grid, dtype, num_bits=4, symmetric=symmetric, **groups)


def fp4(name: str, group: int, strategy: str) -> Record:
    weights = {"type": "float", "num_bits": 4, "strategy": strategy, "group_size": group}
    return compressed_tensors(f"{name}-pack-quantized", 5 * group, (ROWS, 5), torch.float32, **weights)


def eight_bits(kind: str, grid: tuple[int, ...], **weights: Any) -> Record:
    return compressed_tensors(f"{kind}-quantized", 160, grid, torch.bfloat16, type=kind, **weights)


def model_opt_nvfp4() -> Record:
    codes, scales, global_scale = NVFP4QTensor.quantize(torch.randn(ROWS, 80), 16)
    values = codes.dequantize(torch.float32, scale=scales, double_scale=global_scale, block_sizes={-1: 16})
    stored = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": global_scale}
    return {"quant_method": "modelopt", "quant_algo": "NVFP4"}, stored | {"values": values}


def model_opt_fp8(algorithm: str, exported_shape: tuple[int, ...], **options: Any) -> Record:
    codes, scales = FP8QTensor.quantize(torch.randn(ROWS, 160), **options)
    values = codes.dequantize(torch.float32, scale=scales, **options)
    stored = {"weight": codes._quantized_data, "weight_scale": scales.reshape(exported_shape)}
    return {"quant_method": "modelopt", "quant_algo": algorithm}, stored | {"values": values}


def awq(cols: int, group: int) -> Record:
    stored = {
        "qweight": random_words(cols, 2),
        "qzeros": random_words(cols // group, 2),
        "scales": random_scales(cols // group, 16).half(),
    }
    source = source_file("autoawq", "awq/utils/packing_utils.py")
    values = source.dequantize_gemm(stored["qweight"], stored["qzeros"], stored["scales"].float(), 4, group)
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm", "zero_point": True}
    return config, stored | {"values": values.T}


def gptq(cols: int, group: int, version: str) -> Record:
    source = source_file("auto-gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda_old.py")
    layer = source.QuantLinear(4, group, cols, 32, bias=False, weight_dtype=torch.float32)
    layer.qweight = random_words(*layer.qweight.shape)
    layer.scales = random_scales(*layer.scales.shape).half().float()
    # AutoGPTQ stores each zero point less one, and so cannot store a zero.
    nibbles = torch.randint(0, 15, (*layer.qzeros.shape, 8))
    layer.qzeros = (nibbles << torch.arange(0, 32, 4)).sum(-1).to(torch.int32)
    stored = layer.state_dict() | {"scales": layer.scales.half(), "values": layer(torch.eye(cols)).T}
    if version == "gptq_v2":
        stored["qzeros"] = stored["qzeros"] + 0x11111111  # as GPTQModel converts them
    return {"quant_method": "gptq", "bits": 4, "group_size": group, "checkpoint_format": version}, stored


RECORDERS: dict[str, Callable[[], Record]] = {
    "int4_bfloat16": partial(int4, 96, 32, torch.bfloat16),
    "int4_float16": partial(int4, 128, 64, torch.float16),
    "int4_float32": partial(int4, 64, 32, torch.float32),
    "int4_128": partial(int4, 256, 128, torch.bfloat16),
    "int4_channel": partial(int4, 140, 0, torch.bfloat16),
    "int4_zero_points_32": partial(int4, 96, 32, torch.bfloat16, symmetric=False),
    "int4_zero_points_128": partial(int4, 256, 128, torch.float16, symmetric=False),
    "nvfp4": partial(fp4, "nvfp4", 16, "tensor_group"),
    "mxfp4": partial(fp4, "mxfp4", 32, "group"),
    "int8_tensor": partial(eight_bits, "int", (1,), strategy="tensor"),
    "fp8_tensor": partial(eight_bits, "float", (1,), strategy="tensor"),
    "fp8_channel": partial(eight_bits, "float", (ROWS, 1), strategy="channel"),
    "fp8_block": partial(eight_bits, "float", (2, 2), strategy="block", block_structure=[8, 128]),
    "modelopt_nvfp4": model_opt_nvfp4,
    "modelopt_fp8_tensor": partial(model_opt_fp8, "FP8", ()),
    "modelopt_fp8_channel": partial(model_opt_fp8, "FP8_PER_CHANNEL_PER_TOKEN", (ROWS,), axis=0),
    "modelopt_fp8_block": partial(model_opt_fp8, "FP8_PB_WO", (1, 1, 2, 1), block_sizes={-1: 128, -2: 128}),
    "awq_64": partial(awq, 128, 64),
    "awq_128": partial(awq, 256, 128),
    "gptq_32": partial(gptq, 64, 32, "gptq"),
    "gptq_channel": partial(gptq, 160, -1, "gptq"),
    "gptq_v2": partial(gptq, 64, 32, "gptq_v2"),
}


def main() -> None:
    configs = []
    tensors: Tensors = {}
    for name, record in RECORDERS.items():
        torch.manual_seed(0)
        config, stored = record()
        assert stored["values"].dtype == torch.float32
        configs.append(f"{json.dumps(name)}: {json.dumps({'quantization_config': config})}")
        tensors |= {f"{name}.{part}": tensor.contiguous() for part, tensor in stored.items()}
    FOLDER.mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, FOLDER / "model.safetensors")
    (FOLDER / "configs.json").write_text("{\n" + ",\n".join(configs) + "\n}\n", encoding="utf-8")
    print(FOLDER)


if __name__ == "__main__":
    main()
