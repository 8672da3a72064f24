"""A byte-level BPE tokenizer of any size from 261 tokens up, and a chat template for it."""

import itertools
import string
from collections.abc import Iterator
from typing import Any

SPECIAL_TOKENS = ["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"]  # ids 0 to 4
BOS, EOS = SPECIAL_TOKENS[:2]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|{{ message['role'] }}|>{{ message['content'] }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "bos_token": BOS,
    "eos_token": EOS,
    "chat_template": CHAT_TEMPLATE,
}
WORDS = "Hello Ġworld Ġthe Ġof Ġand Ġto Ġis Ġtoken Ġexpert Ġrank Ġmodel"  # Ġ stands for a space


def byte_tokens() -> list[str]:
    """Printable Latin-1 bytes stand for themselves; the others take the code points from 256 up."""
    spare = itertools.count(256)
    return [chr(b if chr(b).isprintable() and b != ord(" ") else next(spare)) for b in range(256)]


def candidate_merges() -> Iterator[tuple[str, str]]:
    for word in WORDS.split():
        yield from ((word[:end], word[end]) for end in range(1, len(word)))
    yield from itertools.product("Ġ" + string.ascii_letters, string.ascii_letters)


def tokenizer_json(vocab_size: int) -> dict[str, Any]:
    """Every id below `vocab_size` decodes. Like Llama's, it puts BOS before a text."""
    tokens = SPECIAL_TOKENS + byte_tokens()
    merges = list(dict.fromkeys(candidate_merges()))[: vocab_size - len(tokens)]
    tokens += [left + right for left, right in merges]
    assert len(tokens) == vocab_size
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    literal = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    bos = {"SpecialToken": {"id": BOS, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": i, "content": text} | literal for i, text in enumerate(SPECIAL_TOKENS)],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [bos, first],
            "pair": [bos, first, bos, second],
            "special_tokens": {BOS: {"id": BOS, "ids": [0], "tokens": [BOS]}},
        },
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(tokens)}, "merges": merges},
    }
