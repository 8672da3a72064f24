"""Whole tokenizers, real and trained here, against the `tokenizers` package."""

import json
import random
from itertools import groupby
from types import SimpleNamespace

import pytest
from marks import slow
from published_models import GRANITE, SMOLLM2
from tokenizer_harness import Driver, assert_same_ids, assert_same_text, load_reference, save
from tokenizer_styles import BYTE_LEVEL, STYLES, generate_texts

REAL = [GRANITE, SMOLLM2, slow("openai-community/gpt2"), slow("EleutherAI/pythia-70m")]


@pytest.fixture(scope="module", params=[*STYLES, *REAL])
def case(request, build_dir, hub_files, tmp_path_factory):
    if request.param in STYLES:
        folder = save(tmp_path_factory.mktemp("tokenizer"), STYLES[request.param])
    else:
        folder = hub_files(request.param, "tokenizer.json", "tokenizer_config.json")
    document = json.loads((folder / "tokenizer.json").read_bytes())
    added = {token["content"]: token["id"] for token in document["added_tokens"]}
    return SimpleNamespace(
        driver=Driver(build_dir, folder),
        reference=load_reference(folder),
        added=added,
        vocab=document["model"]["vocab"] | added,
        has_byte_fallback=document["model"].get("byte_fallback", False),
        texts=generate_texts(seed=1, count=400, extras=list(added)),
    )


def encode_all(case, texts):
    return [case.reference.encode(text).ids for text in texts]


def random_sequences(case, count):
    """Rich in added tokens and in the lowest ids, which are single bytes; some ids are past the end."""
    rng, size = random.Random(2), len(case.vocab)
    pools = [range(size), range(size), range(300), range(size - 3, size + 3), [*case.added.values(), 0]]
    return [[rng.choice(rng.choice(pools)) for _ in range(rng.randint(0, 10))] for _ in range(count)]


def has_only_whole_characters_in_byte_tokens(case, ids):
    first = case.vocab["<0x00>"]
    runs = [
        bytes(i - first for i in run)
        for is_byte, run in groupby(ids, lambda i: 0 <= i - first < 256)
        if is_byte
    ]
    return all(run.decode(errors="ignore").encode() == run for run in runs)


def test_encoding_stops_only_past_its_limit(case):
    texts = [*case.texts[:100], "e" * 100_000, "\U00020000" * 10_000]
    for text, ids in zip(texts, case.driver.map("encode_up_to", texts, 5), strict=True):
        whole = case.reference.encode(text, add_special_tokens=False).ids
        assert ids == whole if len(whole) <= 5 else 5 < len(ids) < 5000


@pytest.mark.parametrize("add_special_tokens", [False, True])
def test_encode(case, add_special_tokens):
    assert_same_ids(case.driver, case.reference, case.texts, add_special_tokens)


def test_decode(case):
    sequences = random_sequences(case, 600)
    if case.has_byte_fallback:  # The rest is in test_stray_byte_tokens_spoil_only_themselves.
        sequences = [ids for ids in sequences if has_only_whole_characters_in_byte_tokens(case, ids)]
    assert_same_text(case.driver, case.reference, encode_all(case, case.texts) + sequences)


def test_completion_continues_its_context(case):
    cuts = list(zip(encode_all(case, case.texts[:150]), encode_all(case, case.texts[150:300]), strict=True))
    streams = case.driver.ask(["stream", rest, True, context] for context, rest in cuts)
    for (context, rest), pieces in zip(cuts, streams, strict=True):
        assert case.reference.decode(context) + "".join(pieces) == case.reference.decode(context + rest)


def test_find(case):
    tokens = [*case.added, *list(case.vocab)[::97]]
    assert case.driver.map("find", [*tokens, "no such token"]) == [*map(case.vocab.get, tokens), None]


def open_style(build_dir, folder, name):
    return Driver(build_dir, save(folder, STYLES[name])), load_reference(folder)


@pytest.mark.parametrize("name", ["qwen3", "deepseek", "olmoe", "mixtral"])
def test_long_runs(build_dir, tmp_path, name):
    """In quadratic time, these would outlast any patience."""
    n = 131_072
    texts = ["Z" * n + " " * n + "\n" * n, " " * n + "x", "7" * n, "a" + "\u0301\u0323" * (n // 2)]
    assert_same_ids(*open_style(build_dir, tmp_path, name), texts)


@pytest.mark.parametrize("name", ["qwen3", "mixtral"])
def test_character_over_three_tokens(build_dir, tmp_path, name):
    driver, reference = open_style(build_dir, tmp_path, name)
    spell = BYTE_LEVEL.get if name == "qwen3" else "<0x{:02X}>".format
    ids = [reference.token_to_id(spell(byte)) for byte in "語".encode()]
    assert driver.map("stream", [ids, ids[:2]], True, []) == [["", "", "語", ""], ["", "", "\ufffd"]]
    assert driver.map("stream", [ids[2:]], True, ids[:2]) == [["語", ""]]
    assert driver.map("token_bytes", ids) == [[byte] for byte in "語".encode()]


def test_leading_space_is_dropped_only_at_the_start(build_dir, tmp_path):
    driver, reference = open_style(build_dir, tmp_path, "mixtral")
    bos, the = reference.token_to_id("<s>"), reference.token_to_id("▁the")
    streams = driver.ask(["stream", [the], True, context] for context in ([], [bos], [bos, the]))
    assert streams == [["the", ""], ["the", ""], [" the", ""]]
    assert driver.map("token_bytes", [the]) == [list(b" the")]


def test_ids_that_the_tokenizer_lacks_give_nothing(build_dir, tmp_path):
    driver, _ = open_style(build_dir, tmp_path, "qwen3")
    ids = [-1, -(2**31), 1_000_000, 2**31 - 1]
    assert driver.map("decode", [ids], False) == [""]
    assert driver.map("token_bytes", ids) == [[]] * len(ids)


def random_bytes(count):
    rng = random.Random(3)
    edges = b"a\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    return [rng.choices(edges, k=rng.randint(0, 8)) for _ in range(count)]


def test_invalid_utf8_is_repaired_as_python_does(build_dir, tmp_path):
    driver, reference = open_style(build_dir, tmp_path, "qwen3")
    inputs = random_bytes(3000)
    repaired = [bytes(data).decode(errors="replace") for data in inputs]
    assert driver.map("repair", inputs) == repaired
    assert driver.map("encode", inputs, False) == [reference.encode(text).ids for text in repaired]


def test_stray_byte_tokens_spoil_only_themselves(build_dir, tmp_path):
    """`tokenizers` replaces a whole run of byte tokens, which would take back text already streamed."""
    driver, reference = open_style(build_dir, tmp_path, "mixtral")
    inputs, first = random_bytes(3000), reference.token_to_id("<0x00>")
    streams = driver.map("stream", [[first + byte for byte in data] for data in inputs], True, [])
    assert ["".join(pieces) for pieces in streams] == [
        bytes(data).decode(errors="replace") for data in inputs
    ]
