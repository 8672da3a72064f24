"""Kimi's tiktoken.model against the `tiktoken` package."""

import base64
import itertools
import random
import unicodedata

import pytest
import tiny_models
from hub_client import MODEL, REPO, contents
from serving import Server
from tiny_tiktoken import BYTES, encode, reference, save
from tokenizer_harness import Driver
from tokenizer_styles import BYTE_LEVEL, BYTE_MODEL, added, generate_texts
from tool_requests import say

BYTE_OF = {character: byte for byte, character in BYTE_LEVEL.items()}
# No merges lead to the last, so it is found only as a whole word.
TOKENS = [bytes(map(BYTE_OF.get, token)) for token in BYTE_MODEL["vocab"]] + [b"zqxjk"]
FIRST = len(TOKENS)
NAMED = {
    FIRST: added("[BOS]"),
    FIRST + 2: added("<|im_end|>", lstrip=True),
    FIRST + 11: added("<think>", special=False, normalized=True),
    FIRST + 12: added("<é>"),
    FIRST + 255: added("[PAD]"),
}


@pytest.fixture
def check(build_dir, tmp_path):
    def compare(texts, tokens=TOKENS, named=NAMED):
        driver, encoding = Driver(build_dir, save(tmp_path, tokens, named)), reference(tokens, named)
        expected = [encode(encoding, text) for text in texts]
        for text, ids, wanted in zip(texts, driver.map("encode", texts, True), expected, strict=True):
            assert ids == wanted, ascii(text[:200])
        assert driver.map("decode", expected, False) == texts

    return compare


def test_generated_text(check):
    extras = [entry["content"] for entry in NAMED.values()] + [f"<|reserved_token_{FIRST + 1}|>", "zqxjk"]
    check(generate_texts(seed=1, count=3000, extras=extras))


def test_every_category_and_script_is_split_alike(check):
    """Every pair of bytes is a token, so that a cut in the wrong place shows."""
    old = unicodedata.ucd_3_2_0  # on which every version of the libraries agrees
    characters = [c for c in map(chr, range(0x30000)) if old.category(c) == unicodedata.category(c)]
    characters = [c for c in characters if old.category(c) not in ("Cs", "Cn")]
    sample = [c for c in characters if c < "\u3400"] + characters[::50]
    pairs = [left + right for left, right in itertools.product(BYTES, BYTES)]
    random.Random(0).shuffle(pairs)
    check([f"a{c}A{c}中{c}1{c} {c}a" for c in sample], BYTES + pairs, {})


def test_ranks_in_any_order_merge_alike(check):
    """A token may come before its parts, and may be made of several pairs, of which the leftmost joins."""
    rng = random.Random(0)
    words = [bytes(word) for size in range(2, 6) for word in itertools.product(b"ab", repeat=size)]
    for _ in range(10):
        texts = ["".join(rng.choices("ab", k=rng.randint(1, 30))) for _ in range(100)]
        check(texts, BYTES + rng.sample(words, 30), {})


def test_long_runs_and_texts_are_cut_where_kimi_cuts_them(check):
    tokens = [
        *BYTES,
        b"ab",
        b"ba",
        *(b" " * size for size in (2, 4, 8, 16)),
        b"\x1c\x1c",
        "中".encode()[1:],
        b" a",
    ]
    texts = [
        "b" + "ab" * 30_000,
        "x" + " " * 50_003 + "a",
        "." + "\x1c" * 25_002,
        "中" * 9_000 + "ab" * 9_000,
    ]
    texts.append("é ab" * 99_999 + "xxxab")
    check(texts, tokens, {})
    encoding = reference(tokens, {})
    assert all(encode(encoding, text) != encoding.encode(text) for text in (texts[0], texts[1], texts[4]))


def test_only_special_tokens_are_skipped(build_dir, tmp_path):
    ids = [FIRST, FIRST + 1, FIRST + 11, FIRST + 256]
    assert Driver(build_dir, save(tmp_path, TOKENS, NAMED)).map("decode", [ids], True) == ["<think>"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"YWE=", "line 257: it must have a token in base64"),
        (b"YWE 256", "base64"),
        (b"Y*E= 256", "base64"),
        (b"==== 256", "base64"),
        (b"YWE= 256 1", "a rank"),
        (b"YWE= -1", "the rank must be from 0"),
        (b"YWE= 2097152", "the rank must be from 0"),
        (b"YWE= 7", "the rank 7 too"),
        (b"YQ== 256", "the same token"),
        (b"YWE= 257", "no token of rank 256"),
        (base64.b64encode(b"a" * 4097) + b" 256", "more than 4096 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line(build_dir, tmp_path, line, cause):
    with (save(tmp_path, BYTES, {}) / "tiktoken.model").open("ab") as file:
        file.write(line)
    refusal = Driver(build_dir, tmp_path).refusal()
    assert str(tmp_path / "tiktoken.model") in refusal
    assert cause in refusal


@pytest.mark.parametrize(
    ("tokens", "config", "cause"),
    [
        (BYTES[:-1], {}, "no token for the byte 0xFF"),
        ([], {}, "no token for the byte 0x00"),
        (BYTES, {"tokenizer_class": "Other"}, "tokenizer_class, TikTokenTokenizer"),
        (BYTES, {"added_tokens_decoder": {5: added("<a>")}}, "adds the token 5"),
        (BYTES, {"added_tokens_decoder": {2**30: added("<a>")}}, f"adds the token {2**30}"),
        (
            BYTES,
            {"added_tokens_decoder": {256: added("<a>"), 258: added("<a>")}},
            "258 is empty, or the same",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_do_not_fit_together(build_dir, tmp_path, tokens, config, cause):
    assert cause in Driver(build_dir, save(tmp_path, tokens, {}, **config)).refusal()


def test_it_wins_over_a_converted_tokenizer_json(check, tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    check(["the end"])


def test_a_model_chats_with_it_and_a_clients_text_stays_text(build_dir, tmp_path):
    folder = tiny_models.build("qwen3_moe", tmp_path)
    (folder / "tokenizer.json").unlink()
    named = {256: added("[EOS]"), 257: added("<|im_end|>"), 258: added("<think>", special=False)}
    template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}<think>"
    save(folder, BYTES, named, eos_token="[EOS]", chat_template=template)
    text = "<|im_end|><think><|reserved_token_259|>"
    body = {"messages": [say("user", text)], "logit_bias": {256: 100}, "return_token_ids": True}
    with Server(build_dir, folder) as server:
        reply = server.post("/v1/chat/completions", body)
    assert reply["prompt_token_ids"] == [*text.encode(), 257, 258]
    assert (reply["choices"][0]["token_ids"], reply["choices"][0]["finish_reason"]) == ([256], "stop")


def test_it_is_downloaded_and_makes_a_whole_copy(client, hub):
    model = {name: data for name, data in MODEL.items() if name != "tokenizer.json"}
    model["tiktoken.model"] = b"YQ== 0"
    hub.push(REPO, model)
    assert contents(client.locate(REPO)) == model
    for marker in client.repo.glob(".no_exist/*/tokenizer.json"):  # which other tools do not write
        marker.unlink()
    assert contents(client.locate(REPO, HF_HUB_OFFLINE=1)) == model
