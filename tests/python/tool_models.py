"""Tiny models that call tools as each family does. Our templates have the real ones' habits."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

import pytest
import tiny_deepseek
import tiny_models
import tiny_tokenizer
from serving import Server

THINKERS = ["qwen3", "qwen3_5", "glm", "kimi", "deepseek_v31", "deepseek_v32", "deepseek_v4"]
THINK = ["<think>", "</think>"]
V3_MARKERS = ["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"]
V3_MARKERS += ["<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"]
KIMI_MARKERS = [f"<|tool_call{name}|>" for name in ("s_section_begin", "_begin", "_argument_begin")]
KIMI_MARKERS += ["<|tool_call_end|>", "<|tool_calls_section_end|>"]
GLM_MARKERS = [f"<{slash}{name}>" for name in ("tool_call", "arg_key", "arg_value") for slash in ("", "/")]
LISTED_TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
V4_ENCODING = 'TOOLS_TEMPLATE = "Tools:\\n{tool_schemas}"\nresponse_format_template = "{schema}"'
V32_ENCODING = V4_ENCODING.replace("TOOLS_TEMPLATE", "TOOLS_SYSTEM_TEMPLATE")


def template(before: str, content: str, opening: str = "") -> str:
    return (
        before
        + "{% for m in messages %}<|{{ m.role }}|>"
        + content
        + "</s>{% endfor %}{% if add_generation_prompt %}<|assistant|>"
        + opening
        + "{% endif %}"
    )


def deepseek_calls(call: str) -> str:
    return (
        "<｜tool▁calls▁begin｜>{% for c in m.tool_calls %}<｜tool▁call▁begin｜>"
        + call
        + "<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜>"
    )


def tagged_calls(before: str, element: str, after: str) -> str:
    return (
        "{{ m.content }}{% for c in m.tool_calls %}"
        + before.replace("NAME", "{{ c.function.name }}")
        + "{% for k, v in c.function.arguments.items() %}"
        + element.replace("KEY", "{{ k }}").replace("VALUE", "{{ v if v is string else v | tojson }}")
        + "{% endfor %}"
        + after
        + "{% endfor %}"
    )


# The markers, which are all made special tokens, and the template.
FAMILIES: dict[str, tuple[list[str], str | None]] = {
    # It takes arguments as an object, and thinks unless told not to.
    "qwen3": (
        [*THINK, "<tool_call>", "</tool_call>"],
        template(
            LISTED_TOOLS,
            "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
            '{% for c in m.tool_calls %}<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
            "{{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}",
            "{% if enable_thinking is false %}<think></think>{% endif %}",
        ),
    ),
    # It opens the reasoning itself, and refuses a later system message and an effort that it does not name.
    "qwen3_5": (
        [*THINK, "<tool_call>", "</tool_call>"],
        template(
            "{% if enable_thinking is not false %}"
            "{{ {'low': 'Be quick.', 'xhigh': 'Ponder.'}[reasoning_effort or 'low'] + '' }}{% endif %}"
            + LISTED_TOOLS,
            "{{ raise_exception('too late') if m.role == 'system' and not loop.first }}"
            + tagged_calls(
                "<tool_call>\n<function=NAME>\n",
                "<parameter=KEY>\nVALUE\n</parameter>\n",
                "</function>\n</tool_call>",
            ),
            "<think>\n{{ '\\n</think>\\n\\n' if enable_thinking is false }}",
        ),
    ),
    "glm": (
        THINK + GLM_MARKERS,
        template(
            LISTED_TOOLS,
            tagged_calls(
                "<tool_call>NAME", "<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>", "</tool_call>"
            ),
            "{{ '</think>' if enable_thinking is false else '<think>' }}",
        ),
    ),
    # It prints the ids of calls in place of their names.
    "kimi": (
        THINK + KIMI_MARKERS,
        template(
            LISTED_TOOLS + "{{ tools_ts_str }}",
            "{{ m.tool_call_id }}{{ m.content }}{% if m.tool_calls %}<|tool_calls_section_begin|>"
            "{% for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>"
            "{{ c.function.arguments | tojson }}<|tool_call_end|>{% endfor %}"
            "<|tool_calls_section_end|>{% endif %}",
            "{{ '<think></think>' if thinking is false else '<think>' }}",
        ),
    ),
    # It also prints arguments that are text as they are, and keeps the reasoning.
    "kimi_k25": (
        THINK + KIMI_MARKERS,
        template(
            LISTED_TOOLS,
            "{% if m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
            "{% if m.tool_calls %}<|tool_calls_section_begin|>{% for c in m.tool_calls %}<|tool_call_begin|>"
            "{{ c.id }}<|tool_call_argument_begin|>{% set a = c.function.arguments %}"
            "{{ a if a is string else a | tojson }}<|tool_call_end|>{% endfor %}"
            "<|tool_calls_section_end|>{% endif %}",
            "{{ '<think></think>' if thinking is false else '<think>' }}",
        ),
    ),
    # It writes a call in place of the content, and refuses two.
    "llama3": (
        ["<|python_tag|>"],
        template(
            LISTED_TOOLS,
            "{% for c in m.tool_calls %}{{ raise_exception('only one') if not loop.first }}"
            '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}'
            "{% else %}{{ m.content }}{% endfor %}",
        ),
    ),
    # It ignores `tools`, takes arguments as text, and writes calls only where the content is null.
    "deepseek_v3": (
        V3_MARKERS,
        template(
            "",
            "{% if m.content is none %}"
            + deepseek_calls(
                "{{ c.type }}<｜tool▁sep｜>{{ c.function.name }}\n"
                "```json\n{{ '' + c.function.arguments }}\n```"
            )
            + "{% else %}{{ m.content }}{% endif %}",
        ),
    ),
    "deepseek_v31": (
        THINK + V3_MARKERS,
        template(
            "",
            "{{ m.content }}{% if m.tool_calls %}"
            + deepseek_calls("{{ c.function.name + '<｜tool▁sep｜>' + c.function.arguments }}")
            + "{% endif %}",
            "{{ '<think>' if thinking else '</think>' }}",
        ),
    ),
    "deepseek_v32": ([*THINK, "｜DSML｜"], None),
    "deepseek_v4": ([*THINK, "｜DSML｜"], None),
    # It writes no calls.
    "granite": (
        ["<|tool_call|>"],
        template("{% if tools %}Use <|tool_call|>.{% endif %}" + LISTED_TOOLS, "{{ m.content }}"),
    ),
    # It knows nothing of tools.
    "plain": ([], template("", "{{ raise_exception('no such role') if m.role == 'tool' else m.content }}")),
}


def build(family: str, folder: Path, unspecial: Sequence[str] = ()) -> Path:
    """`unspecial` are further added tokens."""
    overrides = {"max_position_embeddings": 4096}
    markers, chat_template = FAMILIES[family]
    if chat_template is None:
        tiny_deepseek.build(family, folder, overrides=overrides)
        (folder / "encoding").mkdir()
        (folder / "encoding/encoding_dsv4.py").write_text(V4_ENCODING)
        (folder / "encoding/encoding_dsv32.py").write_text(V32_ENCODING)
    else:
        tiny_models.build("qwen3_moe", folder, overrides=overrides)
    first = json.loads((folder / "config.json").read_text())["vocab_size"] - len(markers) - len(unspecial)
    tokenizer = tiny_tokenizer.tokenizer_json(first)
    added = tokenizer["added_tokens"]
    for i, text in enumerate([*markers, *unspecial]):
        added.append(added[0] | {"id": first + i, "content": text, "special": text in markers})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = tiny_tokenizer.TOKENIZER_CONFIG | {"chat_template": chat_template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(name="servers", scope="module")
def servers_fixture(build_dir, tmp_path_factory):
    """Starts each family's server when it is first asked for."""
    started = {}
    with contextlib.ExitStack() as stack:

        def get(family):
            if family not in started:
                folder = build(family, tmp_path_factory.mktemp(family))
                started[family] = stack.enter_context(Server(build_dir, folder))
            return started[family]

        yield get
