"""GGUF files with any keys, from the `gguf` package, and tokenizers as llama.cpp's converter stores them."""

import gguf
from gguf import TokenType


def add_keys(writer, keys):
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def write(path, keys, tensors=(), architecture="llama", **options):
    """`tensors` are names with arrays of bytes and their types. Returns the path of each part."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    add_keys(writer, keys)
    for name, values, kind in tensors:
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)


def tokenizer_keys(**values):
    return {f"tokenizer.ggml.{name}": value for name, value in values.items()}


def converted(document, **values):
    """The keys for a tokenizer.json. Two unused tokens pad the vocabulary."""
    model = document["model"]
    entries = {
        i: (text, TokenType.BYTE if text.startswith("<0x") and len(text) == 6 else TokenType.NORMAL)
        for text, i in model["vocab"].items()
    }
    for token in document["added_tokens"]:
        entries[token["id"]] = (
            token["content"],
            TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED,
        )
    rows = [entries.get(i, (f"[PAD{i}]", TokenType.UNUSED)) for i in range(max(entries) + 3)]
    keys = {"tokens": [text for text, _ in rows], "token_type": [int(kind) for _, kind in rows]}
    if model.get("byte_fallback"):
        keys |= {"model": "llama", "scores": [-float(i) for i in range(len(rows))]}
        keys |= {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    else:
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
        keys |= {"model": "gpt2", "merges": merges}
    return tokenizer_keys(**keys | values)
