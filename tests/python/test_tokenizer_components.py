"""Each setting of each component, against the `tokenizers` package."""

import random
import unicodedata

import pytest
from tokenizer_harness import Driver, assert_same_ids, assert_same_text, load_reference, save
from tokenizer_styles import (
    BYTE_LEVEL,
    FALLBACK_MODEL,
    PREPEND_AND_REPLACE,
    STYLES,
    UNKNOWN_MODEL,
    added,
    byte_level_style,
    decoders,
    fallback_style,
    generate_texts,
    metaspace,
    normalizers,
    pre_tokenizers,
    replace,
    split,
    step,
    train,
)

BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
NORMAL_FORMS = ["NFC", "NFD", "NFKC", "NFKD"]


@pytest.fixture
def check(build_dir, tmp_path):
    def compare(document, texts=None):
        extras = [token["content"] for token in document["added_tokens"]]
        texts = texts or generate_texts(seed=0, count=300, extras=extras)
        driver, reference = Driver(build_dir, save(tmp_path, document)), load_reference(tmp_path)
        assert_same_ids(driver, reference, texts)
        assert_same_text(driver, reference, [reference.encode(text).ids for text in texts[:60]])

    return compare


@pytest.mark.parametrize(
    "normalizer",
    [
        *map(step, NORMAL_FORMS),
        step("Lowercase"),
        step("Strip", strip_left=True, strip_right=False),
        step("Strip", strip_left=False, strip_right=True),
        step("Replace", pattern={"Regex": r" {2,}|\d"}, content="$0"),
        normalizers(replace("e", ""), normalizers(step("Prepend", prepend="> "), step("NFKC"))),
    ],
    ids=lambda normalizer: normalizer["type"],
)
def test_normalizer(check, normalizer):
    check(byte_level_style(normalizer=normalizer), [*generate_texts(0, 400), "가\u11a7", "eee"])


@pytest.mark.parametrize("form", NORMAL_FORMS)
def test_normal_form_of_every_old_character(check, form):
    old = [c for c in map(chr, range(0x30000)) if unicodedata.ucd_3_2_0.decomposition(c)]
    check(byte_level_style(normalizer=step(form)), ["".join(old), unicodedata.normalize("NFD", "".join(old))])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("pattern", [{"String": "."}, {"Regex": r"\s|\p{N}+"}], ids=["string", "regex"])
def test_split(check, pattern, behavior, invert):
    check(byte_level_style(step("Split", pattern=pattern, behavior=behavior, invert=invert)))


@pytest.mark.parametrize(
    "regex",
    [
        r"\s+",
        r"[^\S\n]+",
        r"\s+$",
        r"^.",
        r"\d{2}",
        r"\p{Han}+|\p{Hiragana}",
        r"\p{Lu}\p{Ll}*|\P{L}",
        r"[\u4e00-\x{9fa5}]",
        r"(?<=e)t|(?>a+)",
        r"e*",
        r"(?=\s)",
    ],
)
def test_regex_dialect(check, regex):
    check(byte_level_style(split(regex)))


def test_regex_deeper_than_the_jit_stack(check):
    check(byte_level_style(split(r"(?:a|bc)+")), ["x" + "abc" * 20_000 + "x"])


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        step("Digits", individual_digits=False),
        step("Punctuation"),
        *(step("Punctuation", behavior=behavior) for behavior in BEHAVIORS),
    ],
    ids=str,
)
def test_character_class_split(check, pre_tokenizer):
    check(byte_level_style(pre_tokenizer))


@pytest.mark.parametrize("follows_digits", [False, True])
@pytest.mark.parametrize("splits", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(check, scheme, splits, follows_digits):
    component = metaspace(prepend_scheme=scheme, split=splits)
    steps = (
        pre_tokenizers(step("Digits", individual_digits=False), component) if follows_digits else component
    )
    check(fallback_style(pre_tokenizer=steps, decoder=decoders(component, step("ByteFallback"))))


def test_old_metaspace_without_prefix(build_dir, tmp_path):
    old = fallback_style(pre_tokenizer=metaspace(add_prefix_space=False))
    new = fallback_style(pre_tokenizer=metaspace(prepend_scheme="never"))
    reference = load_reference(save(tmp_path, new))
    assert_same_ids(Driver(build_dir, save(tmp_path, old)), reference, generate_texts(0, 100))


@pytest.mark.parametrize("settings", [{"fuse_unk": True}, {"fuse_unk": False}, {"unk_token": None}], ids=str)
def test_unknown_characters(check, settings):
    check(STYLES["unknown"] | {"model": UNKNOWN_MODEL | settings})


def test_incomplete_byte_fallback(check):
    vocab = {"<gap>" if token == "<0xE2>" else token: i for token, i in FALLBACK_MODEL["vocab"].items()}
    check(STYLES["mixtral"] | {"model": FALLBACK_MODEL | {"vocab": vocab}})


def test_merge_order_among_equal_neighbours(check):
    rng = random.Random(4)
    texts = ["".join(rng.choices("aab", k=rng.randint(1, 40))) for _ in range(400)]
    model = train(texts, BYTE_LEVEL.values(), rounds=6, merges_a_round=12)
    rng.shuffle(model["merges"])
    check(byte_level_style(model=model), texts)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("flag", ["special", "lstrip", "rstrip", "single_word"])
def test_added_tokens(check, flag, normalized):
    flags = {"special": False, "normalized": normalized, flag: True}
    tokens = [added(content, **flags) for content in ["<a>", "<a>>", "a><", "the", "中文"]]
    check(byte_level_style(tokens=[*tokens, added("<B>")], normalizer=step("Lowercase")))


def test_single_word(check):
    check(byte_level_style(tokens=[added("<a>", single_word=True), added("the", single_word=True)]))


def test_added_token_that_the_normalizer_changes(check):
    check(fallback_style(tokens=[added("<a b>", False, normalized=True)], normalizer=PREPEND_AND_REPLACE))


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        decoders(),
        decoders(step("ByteFallback"), step("Fuse"), step("Strip", content="▁", start=3, stop=0)),
    ],
    ids=["none", "empty", "strip"],
)
def test_decoder(check, decoder):
    check(STYLES["mixtral"] | {"decoder": decoder})
