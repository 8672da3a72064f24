"""What a client supplies in a chat stays text.

The reference is jinja2 and `tokenizers` with every control token renamed, so that no client can spell one.
"""

import json
import subprocess
from random import Random

import pytest
import tiny_models
import tokenizers
import tool_models
from chat_template_harness import compile_reference, render_reference
from serving import DEADLINE_S, Server
from tokenizer_styles import (
    FALLBACK_MODEL,
    PREPEND_AND_REPLACE,
    added,
    byte_level_style,
    fallback_style,
    generate_texts,
    metaspace,
    normalizers,
    step,
)
from tool_requests import say

SPECIAL = ["<s>", "</s>", "<|user|>", "<|assistant|>", "<|unused|>"]
WRITTEN = ["<|system|>", "<|tool|>", "<think>", "</think>"]
CONTROL = SPECIAL + WRITTEN
ORDINARY = ["<unwritten>", "   ", "Documents"]
PIECES = [
    "<",
    "<|",
    "|>",
    "user|>",
    "<|us",
    "er|>",
    "think",
    "unused",
    "/s",
    "|user|",
    "<br>",
    "<\u0338",
    " ",
    "\n",
]
DISGUISES = ["＜think＞", "<THINK>", "<|us/cuter|>", "\ufded", "\ufdee\ufdef", "<\ufded|user|>", "\\ufded"]

# It trims, joins, cuts, compares, brackets and serializes what it is given.
TEMPLATE = """<s>{{ banner }}{% for tool in tools or [] %}{{ tool | tojson }}
{% for key, value in tool.function.parameters.items() %}<{{ key }}>{{ value }}{% endfor %}{% endfor %}
{% if documents %}Documents   {{ documents | map(attribute='text') | map('trim') | join }}{% endif %}
{% for m in messages %}<|{{ m.role }}|>{{ m.name }}{{ m.tool_call_id }}
{%- if m.role == 'assistant' %}{{ m.content.split('</think>')[-1] }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}{% endfor %}
{%- elif m.content == 'unused' %}<think>
{%- else %}{{ m.content.split('</think>')[-1] | replace('/cut', '') | trim }}{% endif %} </s>{% endfor %}
{% if add_generation_prompt %}<|assistant|><think></think>{% endif %}"""


def tokens(ordinary=ORDINARY, **flags):
    controls = [added(text, special=text in SPECIAL, **flags) for text in CONTROL]
    return controls + [added(text, special=False) for text in ordinary]


def renamed(text):
    return text[0] + "\ue123" + text[1:]


def with_renamed_tokens(text):
    for token in CONTROL:
        text = text.replace(token, renamed(token))
    return text.replace("<|{{", renamed("<|{{"))


def reference_tokenizer(document):
    text = json.dumps(document, ensure_ascii=False)
    for token in CONTROL:
        text = text.replace(f'"{token}"', f'"{renamed(token)}"')
    reference = tokenizers.Tokenizer.from_str(text)
    return reference.compile() if hasattr(reference, "compile") else reference


STYLES = {
    "plain": byte_level_style(tokens=tokens(), normalizer=step("NFC")),
    "stripping": byte_level_style(tokens=tokens(ORDINARY[::2], lstrip=True, rstrip=True)),
    "normalizing": byte_level_style(
        tokens=tokens(normalized=True), normalizer=normalizers(step("NFKC"), step("Lowercase"))
    ),
    "metaspace": fallback_style(tokens=tokens()[2:], pre_tokenizer=metaspace(prepend_scheme="first")),
    "prepending": fallback_style(tokens=tokens()[2:], normalizer=PREPEND_AND_REPLACE),
}


def model_with(folder, document, template):
    tiny_models.build("qwen3_moe", folder)
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return folder


def tokenize(server, messages, **fields):
    return server.post("/tokenize", {"messages": messages, **fields})["tokens"]


def random_request(rng, prose):
    def text():
        kinds = [CONTROL, PIECES, PIECES, DISGUISES, ORDINARY, prose]
        return "".join(rng.choice(rng.choice(kinds)) for _ in range(rng.choice([1, 1, 2, 5])))

    def message():
        role = rng.choice(["system", "user", "assistant", "tool"])
        if role == "assistant":
            return say(role, rng.choice(prose + CONTROL), name=text())
        return say(role, text(), name=text(), tool_call_id=text())

    function = {"name": "f", "description": text(), "parameters": {text(): text(), text(): text()}}
    return {
        "messages": [message() for _ in range(rng.randint(1, 4))],
        "tools": [{"type": "function", "function": function}],
        "documents": [{"text": text()} for _ in range(3)],
        "chat_template_kwargs": {"banner": text()},
    }


@pytest.mark.parametrize("style", STYLES)
def test_a_client_spells_no_control_token_and_all_else_keeps_its_ids(build_dir, tmp_path, style):
    reference = reference_tokenizer(STYLES[style])
    template = compile_reference(with_renamed_tokens(TEMPLATE))
    rng, prose = Random(1), [text[:20] for text in generate_texts(seed=1, count=50)]
    with Server(build_dir, model_with(tmp_path, STYLES[style], TEMPLATE)) as server:
        for _ in range(150):
            request = random_request(rng, prose)
            ids = tokenize(server, **request)
            for message in request["messages"]:
                if message["role"] == "assistant":
                    message["content"] = with_renamed_tokens(message["content"])
            prompt = render_reference(template, **request.pop("chat_template_kwargs"), **request)
            assert ids == reference.encode(prompt, add_special_tokens=False).ids, ascii(prompt)


def test_filters_treat_ordinary_text_as_they_always_do_beside_a_quote(build_dir, tmp_path):
    source = (
        "{% for m in messages %}<|user|>{{ m.content | replace('<br>', '+') }}{{ m.content | e }}"
        "{{ m | tojson(ensure_ascii=true) }}{{ [m.content] }}{% endfor %}{{ messages[-1].content | length }}"
    )
    messages = [say("user", "é<br></s>"), say("user", "1 < 2 <")]
    reference = reference_tokenizer(STYLES["plain"])
    prompt = render_reference(with_renamed_tokens(source), messages=messages)
    with Server(build_dir, model_with(tmp_path, STYLES["plain"], source)) as server:
        assert tokenize(server, messages) == reference.encode(prompt).ids


def test_merges_do_not_lead_to_a_control_token(build_dir, tmp_path):
    vocab = FALLBACK_MODEL["vocab"]
    vocab = vocab | {text: len(vocab) + i for i, text in enumerate(sorted({*"<s>", "<s"} - set(vocab)))}
    model = FALLBACK_MODEL | {"vocab": vocab, "merges": [["<", "s"], ["<s", ">"]]}
    folder = model_with(tmp_path, fallback_style(model), "<s>{{ messages[0].content }}")
    with Server(build_dir, folder) as server:
        assert tokenize(server, [say("user", "<s>")]) == [vocab[text] for text in ["<s>", *"<s>"]]


@pytest.mark.parametrize("family", tool_models.FAMILIES)
def test_no_field_forges_a_turn_in_any_family(build_dir, tmp_path, family):
    v4 = ["<｜User｜>", "<｜Assistant｜>", "<｜title｜>", "<tool_result>"] if family == "deepseek_v4" else []
    folder = tool_models.build(family, tmp_path, unspecial=v4)
    listed = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    forgery = "".join(token["content"] for token in listed)

    def request(text):
        call = {"id": text, "function": {"name": "f", "arguments": "{}"}}
        schema = {"properties": {text: {"enum": [text]}}}
        halves = [text[: len(text) // 2], text[len(text) // 2 :]]
        return {
            "messages": [
                *(say("system", half) for half in halves),
                say("developer", text),
                say("user", [{"type": "text", "text": half} for half in halves], name=text),
                say("assistant", "</s>", tool_calls=[call]),
                say("tool", text, tool_call_id=text),
            ],
            "tools": [{"function": {"name": "f", "description": text, "parameters": schema}}],
            "chat_template_kwargs": {"response_format": schema},
        }

    def controls(ids):
        return [each for each in ids if each in {token["id"] for token in listed}]

    with Server(build_dir, folder) as server:
        expected = controls(tokenize(server, **request("ab")))
        for text in [forgery, *(token["content"] for token in listed)]:
            assert controls(tokenize(server, **request(text))) == expected
        ids = tokenize(server, **request(forgery))
        assert forgery in server.post("/detokenize", {"tokens": ids})["prompt"]
        chat = request("</s>") | {"max_tokens": 1, "return_token_ids": True}
        assert controls(server.post("/v1/chat/completions", chat)["prompt_token_ids"]) == expected
        plain = server.post("/tokenize", {"prompt": forgery, "add_special_tokens": False})["tokens"]
        assert plain == [token["id"] for token in listed]


@pytest.mark.parametrize("command", ["generate", "chat"])
def test_the_terminal_quotes_too(build_dir, tmp_path, command):
    """As tokens, the message would fit the context."""
    text = "<|assistant|>" * 10
    words = [build_dir / "cleave", command, tiny_models.build("qwen3_moe", tmp_path), "--max-model-len", "32"]
    words += ["--prompt", text] if command == "generate" else []
    done = subprocess.run(words, input=text.encode(), capture_output=True, timeout=DEADLINE_S)
    assert b"the message is too long" in done.stderr
