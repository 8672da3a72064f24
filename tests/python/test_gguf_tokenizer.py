"""Tokenizers and chat templates in GGUF files, against llama.cpp's test sets and the files they came from."""

import json
import random
import re

import gguf_headers
import pytest
import tiny_tiktoken
from chat_template_harness import driver_fixture, render_reference  # noqa: F401
from gguf_headers import converted, tokenizer_keys
from published_models import GRANITE, SMOLLM2
from published_packages import LLAMA_CPP, unpack_sources
from tokenizer_harness import Driver, assert_same_ids, assert_same_text, load_reference, save
from tokenizer_styles import (
    BYTE_LEVEL,
    BYTE_MODEL,
    STYLES,
    byte_level_style,
    generate_texts,
    spell_bytes,
    split,
)

TEST_SETS = ["deepseek-coder", "deepseek-llm", "gpt-2", "llama-bpe", "llama-spm", "mpt", "qwen2", "qwen35"]
TEST_SETS += ["refact", "starcoder"]
SMALL = converted(STYLES["qwen3"], pre="qwen2")
SMALL_PIECES = converted(STYLES["llama2"])
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    files = rf"ggml-vocab-({'|'.join(TEST_SETS)})\.gguf.*|llama-vocab\.cpp|deepseek-ai-DeepSeek-V.*\.jinja"
    return unpack_sources(LLAMA_CPP, files, tmp_path_factory)


@pytest.fixture
def write(tmp_path):
    return lambda keys, **options: gguf_headers.write(tmp_path / "model.gguf", keys, **options)[0]


@pytest.mark.parametrize("name", TEST_SETS)
def test_llama_cpps_test_set(build_dir, llama_cpp, name):
    file = llama_cpp / f"ggml-vocab-{name}.gguf"
    texts = file.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [
        list(map(int, line.split())) for line in file.with_suffix(".gguf.out").read_text().splitlines()
    ]
    assert len(texts) == len(expected) > 40
    calls = [*(["encode", text, False] for text in texts), *(["decode", ids, False] for ids in expected)]
    assert Driver(build_dir, file).ask(calls) == expected + texts


def assert_same_tokenizer(driver, folder):
    reference = load_reference(folder)
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    texts = generate_texts(seed=1, count=300, extras=added)
    assert_same_ids(driver, reference, texts)
    padded = [0, reference.get_vocab_size() + 1]
    assert_same_text(driver, reference, [padded, *(reference.encode(text).ids for text in texts)])


def with_merges_by_score(document):
    """As transformers derives them from a SentencePiece model, whose scores fall as the ids rise."""
    vocab = document["model"]["vocab"]
    cuts = [[text[:i], text[i:]] for text in vocab for i in range(1, len(text))]
    merges = [cut for cut in cuts if cut[0] in vocab and cut[1] in vocab]
    return document | {"model": document["model"] | {"merges": merges}}


@pytest.mark.parametrize(
    ("style", "keys"),
    [
        ("qwen3", {"pre": "qwen2"}),
        ("qwen3", {"pre": "deepseek-r1-qwen"}),
        ("qwen3_5", {"pre": "qwen35", "normalizer.nfc": True}),
        ("glm5", {"pre": "glm4"}),
        ("glm5", {"pre": "glm5"}),
        ("llama3", {"pre": "llama-bpe", "bos_token_id": len(BYTE_MODEL["vocab"])}),
        ("deepseek", {"pre": "deepseek-v3"}),
        ("deepseek", {"pre": "joyai-llm"}),
        ("olmoe", {"pre": "olmo"}),
        ("smollm2", {"pre": "smollm"}),
        ("llama2", {}),
        ("mixtral", {"metaspace.prepend_scheme": "first"}),
    ],
)
def test_the_ids_are_those_of_the_tokenizer_json(build_dir, tmp_path, write, style, keys):
    document = STYLES[style] if "pre" in keys else with_merges_by_score(STYLES[style])
    assert_same_tokenizer(Driver(build_dir, write(converted(document, **keys))), save(tmp_path, document))


@pytest.mark.parametrize(
    ("repo", "architecture", "pre"), [(GRANITE, "granitemoe", "refact"), (SMOLLM2, "llama", "smollm")]
)
def test_a_published_tokenizer(build_dir, hub_files, write, repo, architecture, pre):
    folder = hub_files(repo, "tokenizer.json")
    document = json.loads((folder / "tokenizer.json").read_bytes())
    assert_same_tokenizer(
        Driver(build_dir, write(converted(document, pre=pre), architecture=architecture)), folder
    )


@pytest.mark.parametrize(
    ("pre", "kind"),
    [
        ("deepseek-coder", "DEEPSEEK_CODER"),
        ("deepseek-llm", "DEEPSEEK_LLM"),
        ("deepseek-v3", "DEEPSEEK3_LLM"),
    ],
)
def test_a_split_has_llama_cpps_patterns(build_dir, llama_cpp, tmp_path, write, pre, kind):
    source = (llama_cpp / "llama-vocab.cpp").read_text("utf-8")
    literals = re.search(
        rf"case LLAMA_VOCAB_PRE_TYPE_{kind}:.*?regex_exprs = {{(.*?),\s*}};", source, re.DOTALL
    )
    document = byte_level_style(*map(split, json.loads(f"[{literals[1]}]")))
    assert_same_tokenizer(Driver(build_dir, write(converted(document, pre=pre))), save(tmp_path, document))


def test_kimis_ids_are_tiktokens(build_dir, write):
    byte_of = {character: byte for byte, character in BYTE_LEVEL.items()}
    tokens = [bytes(map(byte_of.get, text)) for text in BYTE_MODEL["vocab"]]
    reference = tiny_tiktoken.reference(tokens, {len(tokens): {"content": "[EOS]"}})
    keys = tokenizer_keys(
        model="gpt2",
        pre="kimi-k2",
        tokens=[*BYTE_MODEL["vocab"], "[EOS]"],
        token_type=[1] * len(tokens) + [3],
    )
    texts = generate_texts(seed=1, count=300, extras=["[EOS]"])
    ids = Driver(build_dir, write(keys)).map("encode", texts, True)
    assert ids == [tiny_tiktoken.encode(reference, text) for text in texts]


def test_pieces_without_scores_merge_in_the_order_of_their_ids(build_dir, write):
    texts = generate_texts(seed=2, count=100)
    expected = Driver(build_dir, write(SMALL_PIECES)).map("encode", texts, True)
    count = len(SMALL_PIECES["tokenizer.ggml.scores"])
    shuffled = random.Random(0).sample(SMALL_PIECES["tokenizer.ggml.scores"], count)
    for scores, is_same in [([-1000.0] * count, True), (shuffled, False)]:
        driver = Driver(build_dir, write(SMALL_PIECES | tokenizer_keys(scores=scores)))
        assert (driver.map("encode", texts, True) == expected) == is_same


def test_the_keys_override_what_a_split_implies(build_dir, write):
    keys = {"add_bos_token": True, "bos_token_id": 7, "add_eos_token": True, "eos_token_id": 8}
    keys |= {"normalizer.nfc": False, "normalizer.lowercase": True}
    driver = Driver(build_dir, write(SMALL | tokenizer_keys(**keys)))
    ((first, *ids, last),) = driver.map("encode", ["E\u0301"], True)
    assert (first, driver.map("decode", [ids], False), last) == (7, ["e\u0301"], 8)
    driver = Driver(
        build_dir, write(SMALL_PIECES | tokenizer_keys(add_space_prefix=False, add_bos_token=False))
    )
    assert driver.map("encode", ["a"], True) == [driver.map("find", ["a"])]


def test_an_added_token_decodes_to_its_own_text(build_dir, write):
    keys = tokenizer_keys(model="gpt2", pre="gpt-2", merges=["a b"], token_type=[1, 4, 1])
    driver = Driver(build_dir, write(keys | tokenizer_keys(tokens=[spell_bytes("é"), "café", "a"])))
    assert driver.map("decode", [[0, 1]], True) == ["écafé"]


@pytest.mark.parametrize(
    ("base", "keys", "cause"),
    [
        (SMALL, {"model": None}, "lacks the key tokenizer.ggml.model"),
        (SMALL, {"model": "t5"}, 'is "t5"'),
        (SMALL, {"pre": "falcon"}, 'is "falcon", but Cleave implements only deepseek-coder, '),
        (SMALL, {"pre": None}, "convert the model again"),
        (SMALL, {"merges": None}, "lacks the key tokenizer.ggml.merges"),
        (SMALL, {"merges": ["ab"]}, 'has "ab", which is not two tokens'),
        (SMALL, {"token_type": [1]}, "has 1 entries"),
        (SMALL, {"tokens": ["a"], "token_type": [9]}, "unknown type 9"),
        (SMALL, {"tokens": ["a", "a"], "token_type": None}, 'has "a" twice'),
        (SMALL, {"tokens": [b"\xff"], "token_type": None}, "token 0, which is not UTF-8"),
        (SMALL, {"tokens": ["a" * 9000], "token_type": None}, "at most 8192 bytes"),
        (SMALL, {"tokens": [1, 2]}, "must be a string"),
        (SMALL, {"add_bos_token": True, "bos_token_id": 10**6}, "names no such token"),
        (SMALL_PIECES, {"scores": [0.0]}, "a number for each token"),
        (SMALL_PIECES, {"metaspace.prepend_scheme": "often"}, "always, first or never"),
    ],
)
def test_a_refusal_names_the_key_and_the_file(build_dir, write, base, keys, cause):
    message = Driver(build_dir, write(base | tokenizer_keys(**keys))).refusal()
    assert cause in message
    assert "tokenizer.ggml." in message
    assert "model.gguf" in message


def test_the_templates_and_their_special_tokens(driver, write, tmp_path):
    templates = {"tokenizer.chat_template": "{{ bos_token }}{{ eos_token }}{{ unk_token }}{{ pad_token }}."}
    templates["tokenizer.chat_template.tool_use"] = "{{ tools[0] }}"
    file = write(SMALL_PIECES | templates)
    assert driver.ask(file) == {"prompt": "<s></s><unk>."}
    assert driver.ask(file, variables={"tools": ["saw"]}) == {"prompt": "saw"}
    (tmp_path / "mine").write_text("{{ eos_token }}")
    assert driver.ask(file, override=tmp_path / "mine") == {"prompt": "</s>"}
    assert "model.gguf" in driver.ask(write({"tokenizer.chat_template": "{{"}))["error"]
    (tmp_path / "chat_template.jinja").write_text("another model's")
    assert driver.ask(write(SMALL)) == {}


@pytest.mark.parametrize("model_type", ["deepseek_v32", "deepseek_v4"])
def test_deepseek_without_a_template_uses_its_built_in_encoding(driver, write, tmp_path, model_type):
    file = write(SMALL)
    assert driver.ask(file, CHAT, model_type=model_type)["prompt"].endswith("Hi<｜Assistant｜></think>")
    tools = {"tools": [{"type": "function", "function": {"name": "now"}}]}
    assert "--chat-template" in driver.ask(file, CHAT, tools, model_type=model_type)["error"]
    (tmp_path / "encoding").mkdir()
    for name in ("encoding_dsv32.py", "encoding_dsv4.py"):
        (tmp_path / "encoding" / name).write_text(
            'TOOLS_TEMPLATE = "Use it"\nTOOLS_SYSTEM_TEMPLATE = "Use it"'
        )
    assert "Use it" in driver.ask(file, CHAT, tools, model_type=model_type)["prompt"]


@pytest.mark.parametrize("name", ["V3.2", "V4", "V4-Flash-0731"])
@pytest.mark.parametrize("thinks", [False, True])
def test_the_templates_that_llama_cpp_gives_deepseek(driver, llama_cpp, write, name, thinks):
    source = (llama_cpp / f"deepseek-ai-DeepSeek-{name}.jinja").read_text("utf-8")
    file = write(SMALL_PIECES | {"tokenizer.chat_template": source})
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": {"zone": "UTC", "n": 1}}}
    history = [
        *CHAT,
        {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "noon"},
    ]
    variables = {"tools": [{"type": "function", "function": {"name": "now"}}], "thinking": thinks}
    expected = render_reference(source, messages=history, bos_token="<s>", **variables)
    assert "noon" in expected
    assert driver.ask(file, history, variables) == {"prompt": expected}
