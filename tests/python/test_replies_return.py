"""A reply that comes back in the history continues its prompt token for token, and so hits the prefix cache.

One token holds all of a reply, so a bias makes a tiny model write it, and only the same text gives it again.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import published_templates
import pytest
from marks import slow
from published_packages import package_file_fixture  # noqa: F401
from published_templates import source_fixture  # noqa: F401
from serving import Server
from tool_requests import QUESTION, ask, prompt_of, say, token_of

PROPERTIES = {"text": {"type": "string"}, "size": {"type": "number"}, "more": {"type": "object"}}
TOOL = {"type": "function", "function": {"name": "run", "parameters": {"properties": PROPERTIES}}}
# Each value as JSON: as a template would write it, and in spellings of the model's own.
USUAL = {"text": '" ls é\\n\\"<q>\\"\\n"', "size": "1.5", "more": '{"a": [1, null, true], "é": "語"}'}
OWN = {"more": '{"b":[1,2],\n "a": "\\u00e9\\/"}', "size": "1.50e3", "text": '"42"'}
HUGE = {"size": "123456789012345678901234567890"}


def as_json(arguments):
    return "{" + ", ".join(f'"{key}": {value}' for key, value in arguments.items()) + "}"


def as_elements(element, separator=""):
    def write(key, value):
        is_text = value.startswith('"')
        return element.format(
            key=key, value=json.loads(value) if is_text else value, is_text=json.dumps(is_text)
        )

    return lambda arguments: separator.join(write(*each) for each in arguments.items())


@dataclass(frozen=True)
class Format:
    """How a family's models write a reply."""

    call: str
    arguments: Callable = as_json
    block: str = "{}"
    between: str = "\n"
    lead: str = ""  # between the content and the calls
    thought: str = ""  # empty if it is not asked to think
    more_leads: tuple = ()  # that are kept too
    thoughts: tuple = ("Hm.\n\nSo é.",)
    has_one_call: bool = False  # and no content

    def write(self, thought, content, calls, first_number):
        texts = [
            self.call.replace("NUMBER", str(first_number + i)).replace("ARGUMENTS", self.arguments(arguments))
            for i, arguments in enumerate(calls)
        ]
        return self.thought.format(thought) + content + self.block.format(self.between.join(texts))


HERMES = Format(
    '<tool_call>\n{"name": "run", "arguments": ARGUMENTS}\n</tool_call>', lead="\n", more_leads=("\n\n",)
)
QWEN3_XML = Format(
    "<tool_call>\n<function=run>\nARGUMENTS</function>\n</tool_call>",
    as_elements("<parameter={key}>\n{value}\n</parameter>\n"),
    lead="\n\n",
)
GLM = Format(
    "<tool_call>runARGUMENTS</tool_call>",
    as_elements("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"),
    between="",
    thought="{}</think>",
)
KIMI = Format(
    "<|tool_call_begin|>functions.run:NUMBER<|tool_call_argument_begin|>ARGUMENTS<|tool_call_end|>",
    block="<|tool_calls_section_begin|>{}<|tool_calls_section_end|>",
    between="",
)
V3_BLOCK = "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>"
V3 = Format(
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>run\n```json\nARGUMENTS\n```<｜tool▁call▁end｜>",
    block=V3_BLOCK,
)
V4 = Format(
    '<｜DSML｜invoke name="run">\nARGUMENTS\n</｜DSML｜invoke>',
    as_elements('<｜DSML｜parameter name="{key}" string="{is_text}">{value}</｜DSML｜parameter>', "\n"),
    block="\n\n<｜DSML｜tool_calls>\n{}\n</｜DSML｜tool_calls>",
    thought="{}</think>",
    more_leads=("\n",),
    thoughts=("Hm.", "\nHm.\n\n", ""),
)
LLAMA = Format('{"name": "run", "parameters": ARGUMENTS}', has_one_call=True)
FORMATS = {
    "deepseek_v4": V4,
    "deepseek_v32": replace(V4, block=V4.block.replace("tool_calls", "function_calls")),
    "V3.1": Format(
        "<｜tool▁call▁begin｜>run<｜tool▁sep｜>ARGUMENTS<｜tool▁call▁end｜>", block=V3_BLOCK, between=""
    ),
    "V3-0324": V3,
    "Qwen3": replace(HERMES, thought="<think>\n{}\n</think>\n\n"),
    "Qwen3-Thinking": replace(HERMES, thought="{}\n</think>\n\n"),
    "Qwen3-Instruct": HERMES,
    "Qwen3-Coder": QWEN3_XML,
    **dict.fromkeys(["Qwen3.5", "Qwen3.6", "Qwen3.8"], replace(QWEN3_XML, thought="{}\n</think>\n\n")),
    **dict.fromkeys(published_templates.GLM, GLM),
    "kimi_k25": replace(KIMI, thought="{}</think>", thoughts=V4.thoughts),
    "Kimi-K2.5": replace(KIMI, thought="{}</think>"),
    **dict.fromkeys(published_templates.LLAMA, LLAMA),
    "granite": replace(
        HERMES, call='{"name": "run", "arguments": ARGUMENTS}', block="<|tool_call|>[{}]", between=", "
    ),
    "plain": HERMES,
}


def replies_in(form):
    """The rounds of one conversation."""
    contents = [f"I see “é”.\n\nSo{lead}" for lead in (form.lead, *form.more_leads)]
    rounds = [("", [calls]) for calls in (USUAL, OWN, HUGE, {})]
    if not form.has_one_call:
        rounds += [(content, [OWN, USUAL]) for content in contents]
    number = 0
    for index, (content, calls) in enumerate(rounds):
        yield form.write(form.thoughts[index % len(form.thoughts)], content, calls, number)
        number += len(calls)


def generate(server, messages, text, **options):
    """The prompt with the reply's one token, and the reply as the client sends it back."""
    bias = {token_of(server, text): 60, token_of(server, "</s>"): 100}
    body = {"min_tokens": 1, "return_token_ids": True} | options
    response = ask(server, messages, logit_bias=bias, extra_body=body)
    (choice,) = response.choices
    return response.prompt_token_ids + choice.token_ids[:1], choice.message.model_dump()


def assert_continues(server, generated, messages, **options):
    before = server.post("/detokenize", {"tokens": generated})["prompt"]
    assert prompt_of(server, messages, **options)[: len(before)] == before
    assert (
        server.post("/tokenize", {"messages": messages, **options})["tokens"][: len(generated)] == generated
    )


OPTIONS = {"tools": [TOOL], "chat_template_kwargs": {"date_string": "1 May 2025"}}  # or Llama prints today's
START = [say("system", "Be brief."), *QUESTION]
ANSWER = "It is “é”.\n\nBye"
# Once the user has spoken again, the others leave out the reasoning, and Qwen's its empty block too.
KEEP_THOUGHTS = ["deepseek_v4", "Qwen3.8", "GLM-5.3", "GLM-5.3-Flash"]
LATER_RELEASES = ["Qwen3-Thinking", "Qwen3.6", "GLM-5.1", "GLM-5.2", "GLM-5.3-Flash", "Llama-3.2"]


def with_results(reply):
    return [reply, *(say("tool", "a.txt", tool_call_id=call["id"]) for call in reply["tool_calls"])]


@pytest.mark.parametrize("name", [slow(name) if name in LATER_RELEASES else name for name in FORMATS])
def test_every_reply_is_a_prefix_of_the_next_prompt(build_dir, tmp_path, name, source):
    form = FORMATS[name]
    replies, answer = list(replies_in(form)), form.thought.format("Hm.") + ANSWER
    options = OPTIONS | {"enable_thinking": bool(form.thought)}
    messages = list(START)
    with Server(build_dir, published_templates.build(name, source, tmp_path, [*replies, answer])) as server:
        for text in replies:
            generated, reply = generate(server, messages, text, **options)
            messages += with_results(reply)
            assert_continues(server, generated, messages, **options)
        if name in KEEP_THOUGHTS or not form.thought:
            generated, reply = generate(server, messages, answer, **options)
            assert_continues(server, generated, [*messages, reply, *QUESTION], **options)


@pytest.mark.parametrize("name", ["Qwen3-Instruct", "Llama-3.1", "Qwen3-Coder", "GLM-5", "deepseek_v4"])
def test_a_call_also_continues_the_prompt_if_it_was_enforced_or_serialised_again(
    build_dir, tmp_path, name, source
):
    values = {"flag": {"type": "boolean"}, "maybe": {"enum": [None, 2]}, "word": {"enum": ["é"]}}
    values["more"] = {"const": {"a": [True, "é"], "b": {}}}
    schema = {"properties": values, "required": list(values)}
    options = OPTIONS | {"tools": [{"type": "function", "function": {"name": "run", "parameters": schema}}]}
    options["enable_thinking"] = False
    styles = [
        {"separators": (",", ":"), "ensure_ascii": False},
        {"ensure_ascii": True},
        {"ensure_ascii": False},
    ]
    with Server(build_dir, published_templates.build(name, source, tmp_path)) as server:
        body = options | {"tool_choice": "required", "parallel_tool_calls": False, "return_token_ids": True}
        thinks = {} if "Llama" in name else {token_of(server, "<think>"): -100}
        response = ask(server, START, n=8, logit_bias=thinks, extra_body=body)
        for choice, style in itertools.product(response.choices, styles):
            reply = choice.message.model_dump()
            function = reply["tool_calls"][0]["function"]
            function["arguments"] = json.dumps(json.loads(function["arguments"]), **style)
            before = server.post("/detokenize", {"tokens": response.prompt_token_ids + choice.token_ids})[
                "prompt"
            ]
            assert prompt_of(server, START + with_results(reply), **options)[: len(before)] == before


def test_granites_style_comes_back_by_the_ids_of_its_calls(build_dir, tmp_path):
    calls = '[{"arguments": {"size":1}, "name": "run"}, {"name": "run", "arguments": {}}]'
    replies = [opener + calls for opener in ("<tool_call>", "<|tool_call|>")]
    with Server(build_dir, published_templates.build("granite", None, tmp_path, replies)) as server:
        for text in replies:
            generated, reply = generate(server, START, text, **OPTIONS)
            assert_continues(server, generated, START + with_results(reply), **OPTIONS)


def test_v4_is_told_the_schema_in_its_own_form_and_where_later_turns_keep_it(build_dir, tmp_path):
    schema, answer = {"type": "object", "required": ["k"]}, '{"k":1}'
    options = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    with Server(build_dir, published_templates.build("deepseek_v4", None, tmp_path, [answer])) as server:
        own_form = [START[0], QUESTION[0] | {"role": "developer", "response_format": schema}]
        assert prompt_of(server, START, **options) == prompt_of(server, own_form) != prompt_of(server, START)
        generated, reply = generate(server, START, answer, **options)
        assert_continues(server, generated, [*START, reply, *QUESTION], **options)
