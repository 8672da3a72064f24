"""Generated text, and small tokenizers in the style of each model family, trained on that text."""

import random
import re
from collections import Counter
from itertools import pairwise
from string import ascii_letters

# All are older than Unicode 10, on which every version of the libraries agrees.
ALPHABETS = [
    "etaoinshr",
    "etaoinETAOINZ",
    "0123456789",
    "٠١٢३४²½Ⅷ①",
    "éñüßÆøİıſǅẞΣσς",
    "приветМИР",
    "中文字一龥日本語ひらがなカー〇々",
    "한국어\u1100\u1161\u11a7\u11a8가",
    "مرحباשלום\u05b8\u064e",
    "हिन्दी\u0958\u093cไทยน้ำ",
    "aeo\u0301\u0323\u0308\u0327\u0345\u0344",
    "ﬁＡ㎏\u212b\u2126ﷺⒶ",
    "😀👍🏽👩\u200d💻❤\ufe0f🇫🇷𝒜𠀀",
    " ",
    " \n",
    " \t\r\n\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff",
    ".,!?-_'\"()[]<>|/\\$+=^`~",
    "…—«»。、€©▁Ġ\x00\x04\x7f\xad\ufffd\ue000\U0010ffff",
]
WORDS = ["the", " the", " and", "it's", "I'M", "we'Ll", "'ſ", "\r\n", "\n\n", "    ", "<0x41>", "1234567"]


def generate_texts(seed, count, extras=()):
    """`extras` are added tokens, which turn up whole and cut."""
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if extras and kind < 0.2:
            return rng.choice(extras)[: rng.choice([None, None, None, -1])]
        if kind < 0.45:
            return rng.choice([*WORDS, " ", " ", " "])
        return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.randint(1, 5)))

    return ["", " ", *extras] + ["".join(fragment() for _ in range(rng.randint(1, 12))) for _ in range(count)]


VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_LEVEL = {byte: chr(byte) for byte in VISIBLE} | {
    byte: chr(0x100 + i) for i, byte in enumerate(sorted(set(range(256)) - set(VISIBLE)))
}


def spell_bytes(text):
    return "".join(BYTE_LEVEL[byte] for byte in text.encode())


def train(corpus, alphabet, rounds=12, merges_a_round=250):
    """Learns merges on whole texts, so a word cut in the wrong place changes the ids."""
    texts, tokens, merges = [list(text) for text in corpus], dict.fromkeys(alphabet), []
    for _ in range(rounds):
        pairs = Counter(p for text in texts for p in pairwise(text) if p[0] in tokens and p[1] in tokens)
        best = dict.fromkeys(pair for pair, _ in pairs.most_common(merges_a_round))
        merges += map(list, best)
        tokens |= dict.fromkeys(left + right for left, right in best)
        for text in texts:
            for i in range(len(text) - 2, -1, -1):
                if tuple(text[i : i + 2]) in best:
                    text[i : i + 2] = [text[i] + text[i + 1]]
    return {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges}


CORPUS = generate_texts(seed=0, count=600)
BYTE_MODEL = train(map(spell_bytes, CORPUS), BYTE_LEVEL.values())
# A third of the characters are left to the byte tokens or to <unk>.
CHARACTERS = [c for c in sorted(set("".join(CORPUS)) - {" "}) if c in ascii_letters or ord(c) % 3]
METASPACED = [text.replace(" ", "▁") for text in CORPUS]
CONTROL = ["<unk>", "<s>", "</s>"]
UNKNOWN_MODEL = train(METASPACED, [*CONTROL, "▁", *CHARACTERS]) | {"unk_token": "<unk>"}
FALLBACK_MODEL = train(METASPACED, [*CONTROL, *(f"<0x{b:02X}>" for b in range(256)), "▁", *CHARACTERS]) | {
    "unk_token": "<unk>",
    "byte_fallback": True,
    "fuse_unk": True,
}


def step(kind, **settings):
    return {"type": kind, **settings}


def added(content, special=True, **flags):
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {"content": content, "special": special} | plain | flags


def byte_level(add_prefix_space=False, use_regex=True):
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(old, new):
    return step("Replace", pattern={"String": old}, content=new)


def metaspace(**settings):
    return step("Metaspace", replacement="▁", **settings)


def pre_tokenizers(*steps):
    return step("Sequence", pretokenizers=list(steps))


def normalizers(*steps):
    return step("Sequence", normalizers=list(steps))


def decoders(*steps):
    return step("Sequence", decoders=list(steps))


def template(layout, ids):
    def items(names):
        return [{"SpecialToken" if n in ids else "Sequence": {"id": n, "type_id": 0}} for n in names.split()]

    special_tokens = {name: {"id": name, "ids": [i], "tokens": [name]} for name, i in ids.items()}
    return step("TemplateProcessing", single=items(layout), pair=items("A B"), special_tokens=special_tokens)


def document(model, tokens=(), **components):
    new = [token["content"] for token in tokens if token["content"] not in model["vocab"]]
    ids = model["vocab"] | {content: len(model["vocab"]) + i for i, content in enumerate(new)}
    added_tokens = [{"id": ids[token["content"]]} | token for token in tokens]
    return {"version": "1.0", "added_tokens": added_tokens, "model": model} | components


def byte_level_style(*splits, model=BYTE_MODEL, tokens=(), **components):
    steps = pre_tokenizers(*splits, byte_level(use_regex=not splits))
    return document(model, tokens, **{"pre_tokenizer": steps, "decoder": byte_level()} | components)


def fallback_style(model=FALLBACK_MODEL, tokens=(), **components):
    strip = step("Strip", content=" ", start=1, stop=0)
    defaults = {
        "decoder": decoders(replace("▁", " "), step("ByteFallback"), step("Fuse"), strip),
        "post_processor": template("<s> A", {"<s>": 1}),
    }
    return document(model, [*map(added, CONTROL), *tokens], **defaults | components)


def with_string_merges(model):
    return model | {"merges": [" ".join(pair) for pair in model["merges"]]}


def without_merges_for(model, pattern):
    return model | {"merges": [pair for pair in model["merges"] if not re.search(pattern, "".join(pair))]}


def llama3_words(digits):
    return split(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


DEEPSEEK_WORDS = [
    split(r"\p{N}{1,3}"),
    split("[一-龥\u3040-ゟ゠-ヿ]+"),
    split(
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
        r" ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
]
PREPEND_AND_REPLACE = normalizers(step("Prepend", prepend="▁"), replace(" ", "▁"))

STYLES = {
    "qwen3": byte_level_style(
        llama3_words(r"\p{N}"),
        tokens=[added("<|im_start|>"), added("<|im_end|>"), added("<think>", special=False)],
        normalizer=step("NFC"),
        post_processor=byte_level(),
    ),
    "qwen3_5": byte_level_style(
        split(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|"
            r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ),
        tokens=[added("<|im_start|>"), added("<tool_call>", special=False)],
        normalizer=step("NFC"),
        post_processor=byte_level(),
    ),
    "glm5": byte_level_style(
        llama3_words(r"\p{N}{1,3}"),
        model=without_merges_for(BYTE_MODEL, "^Ġthe$|^and$") | {"ignore_merges": True},
        tokens=[added("[gMASK]"), added("<sop>"), added("/nothink", special=False)],
        post_processor=step("Sequence", processors=[byte_level()]),
    ),
    "llama3": byte_level_style(
        llama3_words(r"\p{N}{1,3}"),
        model=without_merges_for(BYTE_MODEL, "^Ġthe$|^and$") | {"ignore_merges": True},
        tokens=[added("<|begin|>")],
        post_processor=step(
            "Sequence",
            processors=[byte_level(), template("<|begin|> A", {"<|begin|>": len(BYTE_MODEL["vocab"])})],
        ),
    ),
    "deepseek": byte_level_style(
        *DEEPSEEK_WORDS,
        model=with_string_merges(BYTE_MODEL),
        tokens=[added("<｜begin▁of▁sentence｜>"), added("<｜User｜>", special=False, normalized=True)],
        normalizer=normalizers(),
    ),
    "olmoe": byte_level_style(
        tokens=[added("<|endoftext|>"), *(added(" " * n, special=False, normalized=True) for n in (4, 3, 2))],
        normalizer=step("NFC"),
        post_processor=template("A", {}),
    ),
    "smollm2": byte_level_style(
        pre_tokenizer=pre_tokenizers(step("Digits", individual_digits=True), byte_level())
    ),
    "prefix_space": byte_level_style(tokens=[added("<a>")], pre_tokenizer=byte_level(add_prefix_space=True)),
    "llama2": fallback_style(with_string_merges(FALLBACK_MODEL), normalizer=PREPEND_AND_REPLACE),
    "mixtral": fallback_style(
        tokens=[added("[INST]")], pre_tokenizer=metaspace(prepend_scheme="first", split=False)
    ),
    "unknown": fallback_style(
        UNKNOWN_MODEL,
        pre_tokenizer=metaspace(add_prefix_space=True),
        decoder=metaspace(add_prefix_space=True),
        post_processor=template("<s> A </s>", {"<s>": 1, "</s>": 2}),
    ),
}
