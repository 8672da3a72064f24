"""What a folder may hold: companions of tokenizer.json, damage, and parts that are not implemented."""

import copy
import json

import pytest
from marks import slow
from tokenizer_harness import Driver, save
from tokenizer_styles import (
    PREPEND_AND_REPLACE,
    added,
    byte_level,
    decoders,
    fallback_style,
    metaspace,
    normalizers,
    pre_tokenizers,
    replace,
    split,
    step,
    template,
)

VOCAB = {token: i for i, token in enumerate(["<unk>", "<s>", "</s>", "a", "b", "ab"])}
MODEL = step("BPE", vocab=VOCAB, merges=[["a", "b"]], unk_token="<unk>")
SMALL = fallback_style(MODEL)
DOUBLING = normalizers(*[replace("a", "aa")] * 64)


@pytest.fixture
def driver(build_dir, tmp_path):
    return Driver(build_dir, tmp_path)


def test_config_does_not_override_the_post_processor(driver, tmp_path):
    """transformers 5 drops both keys where there is a tokenizer.json."""
    config = {"add_bos_token": False, "add_eos_token": True, "bos_token": "<s>", "eos_token": "</s>"}
    save(save(tmp_path, SMALL), config, "tokenizer_config.json")
    assert driver.map("encode", ["ab"], True) == [[1, 5]]


def test_config_adds_tokens(driver, tmp_path):
    tokens = {"10": added("<y>", special=False), "6": added("<x>"), "1": added("<s>")}
    tokens |= {str(i): added(f"<{i}>") for i in (7, 8, 9)}
    save(save(tmp_path, SMALL), {"added_tokens_decoder": tokens}, "tokenizer_config.json")
    assert driver.map("encode", ["<s><x>a<y>"], False) == [[1, 6, 3, 10]]
    assert driver.map("decode", [[1, 6, 3, 10]], True) == ["a<y>"]


@pytest.mark.parametrize(
    "config", [[], {"added_tokens_decoder": 1}, {"added_tokens_decoder": {"x": added("x")}}]
)
def test_malformed_config(driver, tmp_path, config):
    save(save(tmp_path, SMALL), config, "tokenizer_config.json")
    assert "tokenizer_config.json" in driver.refusal()


def test_byte_order_mark_and_crlf(driver, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(SMALL, indent=1), "utf-8-sig", newline="\r\n")
    assert driver.map("encode", ["ab"], False) == [[5]]


def test_missing_file(driver, tmp_path):
    assert str(tmp_path / "tokenizer.json") in driver.refusal()
    (tmp_path / "tokenizer.model").touch()
    assert "tokenizer.model but no tokenizer.json" in driver.refusal()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"{}",
        json.dumps(SMALL).encode()[:-1],
        b'{"\xff": 1}',
        b"[" * 100_000,
        b"version https://git-lfs",
    ],
    ids=["empty", "list", "no model", "cut", "not UTF-8", "deep", "LFS pointer"],
)
def test_damaged_file(driver, tmp_path, content):
    (tmp_path / "tokenizer.json").write_bytes(content)
    result = driver.run([])
    assert result.returncode == 1
    assert bytes(tmp_path / "tokenizer.json") in result.stderr


def model(**settings):
    return {"model": MODEL | settings}


REFUSALS = [
    (model(type="Unigram", vocab=[["a", 0.0]]), '"Unigram", which is not implemented'),
    (model(type="WordPiece"), '"WordPiece", which is not implemented'),
    (model(type=None, merges=None), "WordPiece"),
    (model(dropout=0.1), "model.dropout is 0.1"),
    (model(continuing_subword_prefix="##"), "continuing_subword_prefix"),
    (model(end_of_word_suffix="</w>"), "end_of_word_suffix"),
    (model(unk_token="?"), "model.unk_token"),
    (model(vocab={}), "model.vocab is empty"),
    *((model(vocab=VOCAB | {"c": i}), 'model.vocab["c"]') for i in (-1, 3, 2**31, 2**32 + 6, 2**64, 6.5)),
    *((model(merges=[merge]), "model.merges[0]") for merge in ("ab", "a b a", "a c", "b a", ["a"], 1)),
    ({"added_tokens": [{"id": -1} | added("x")]}, "added_tokens[0].id"),
    ({"normalizer": step("Precompiled")}, '"Precompiled", which is not implemented'),
    ({"pre_tokenizer": pre_tokenizers(step("Whitespace"))}, 'pretokenizers[0].type is "Whitespace"'),
    ({"pre_tokenizer": pre_tokenizers(*[byte_level()] * 1000)}, "steps"),
    ({"pre_tokenizer": split("a", behavior="Other")}, '"Other"'),
    ({"pre_tokenizer": metaspace(prepend_scheme="last")}, '"last"'),
    *(
        ({"pre_tokenizer": split(regex)}, "cannot be compiled")
        for regex in ("(", "[a", "\\", r"\p{", r"\p{Nope}")
    ),
    *(
        ({"pre_tokenizer": split(f"a{syntax}")}, f"`{syntax}`")
        for syntax in (r"\h", r"\w", "{1,3}+", "{,3}", "(?m)")
    ),
    *(({"pre_tokenizer": split(regex)}, "is not implemented") for regex in ("[a[b]]", "[a&&b]")),
    *(({"pre_tokenizer": split(regex)}, r"`\u") for regex in (r"\u1}\C", r"a\u1}\K", r"\u41")),
    ({"normalizer": normalizers(*[step("NFC")] * 65)}, "normalizer has more than 64 steps"),
    ({"decoder": decoders(*[replace("a", "aa")] * 64)}, "times as long"),
    ({"normalizer": DOUBLING, "added_tokens": [added("a", normalized=True) | {"id": 3}]}, "times as long"),
    ({"post_processor": template("<s> " * 2000 + "A", {"<s>": 1})}, "adds more than 1024 tokens"),
    ({"post_processor": template("é" * 10**5 + " A", {"é" * 10**5: -1})}, "éé...éé"),
    ({"post_processor": step("RobertaProcessing")}, "RobertaProcessing"),
    ({"post_processor": template("<s> A", {"<s>": 99})}, "99, which the vocabulary lacks"),
    ({"post_processor": template("A A", {})}, "exactly once"),
    ({"decoder": step("WordPiece")}, '"WordPiece", which is not implemented'),
    ({"decoder": decoders(step("Fuse"), step("ByteFallback"))}, "in this order"),
    ({"decoder": decoders(step("Fuse"), step("Strip", content=" ", start=0, stop=1))}, "stop is 1"),
]


@pytest.mark.parametrize(("change", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusal_names_file_and_cause(driver, tmp_path, change, cause):
    save(tmp_path, SMALL | change)
    message = driver.refusal()
    assert message.startswith(str(tmp_path / "tokenizer.json"))
    assert cause in message


def test_exponential_regex_ends_in_an_error(driver, tmp_path):
    save(tmp_path, SMALL | {"pre_tokenizer": split("(a|aa)+$")})
    assert "regex fails" in driver.refusal([["encode", "a" * 100 + "b", False]])


RUNAWAYS = {
    "normalizers": ({"normalizer": DOUBLING}, "a", "times as long"),
    "one replacement": ({"normalizer": replace("a", "b" * 10**6)}, "a" * 10**5, "times as long"),
    "prefixes": ({"normalizer": step("Prepend", prepend="b" * 10**6)}, "a<s>" * 10**3, "times as long"),
    "byte levels": (
        {"pre_tokenizer": pre_tokenizers(*[byte_level(use_regex=False)] * 64)},
        "é",
        "times as long",
    ),
    # Each start stays below PCRE2's own limit.
    "regex at every start": ({"pre_tokenizer": split("(a|aa)+$")}, ("a" * 26 + "b") * 2000, "takes too long"),
    # Each step crosses all of the a's, so no processor reaches that limit in time.
    "regex at one start": (
        {"pre_tokenizer": split(r"\Ax*x*[xa]*+[bc]")},
        "x" * 5000 + "a" * 20_000,
        "takes too long",
    ),
}


@pytest.mark.parametrize(
    "name", [slow(name) if name == "regex at every start" else name for name in RUNAWAYS]
)
def test_runaway_is_stopped(driver, tmp_path, name):
    change, text, cause = RUNAWAYS[name]
    save(tmp_path, SMALL | change)
    assert cause in driver.refusal([["encode", text, False]])


def test_long_token_is_stripped_in_linear_time(driver, tmp_path):
    strip = step("Strip", content=" ", start=2**30, stop=0)
    vocab = VOCAB | {" " * 4_000_000 + "a": 6}
    save(tmp_path, SMALL | model(vocab=vocab) | {"decoder": decoders(step("Fuse"), strip)})
    assert driver.map("decode", [[6]], False) == ["a"]


def paths_in(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from paths_in(value[key], (*path, key))


def test_wrong_value_anywhere_works_or_is_refused(driver, tmp_path):
    steps = pre_tokenizers(split("a"), metaspace(prepend_scheme="first"), byte_level())
    document = SMALL | {"normalizer": PREPEND_AND_REPLACE, "pre_tokenizer": steps}
    for *parents, key in paths_in(document):
        for wrong in (None, -1, "", [[]], {}):
            place = damaged = copy.deepcopy(document)
            for parent in parents:
                place = place[parent]
            place[key] = wrong
            save(tmp_path, damaged)
            result = driver.run([["encode", "<s> ab é", True], ["decode", list(range(8)), False]])
            is_refused = result.returncode == 1 and b"tokenizer.json: " in result.stderr
            assert result.returncode == 0 or is_refused, (parents, key, wrong, result.stderr)
