"""Tools, reasoning and response formats through the openai client. Grammars steer the tiny models."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
import tool_models
from chat_template_harness import render_reference
from serving import Server
from tool_models import THINKERS, servers_fixture  # noqa: F401
from tool_requests import (
    CHOOSE_SHELL,
    NOW,
    PARAMETERS,
    QUESTION,
    SHELL,
    TOOLS,
    ask,
    parts,
    prompt_of,
    token_of,
)


def without_thinking(family):
    return {"reasoning_effort": "none"} if family in THINKERS else {}


def thinking_briefly(server):
    """The bias opens the reasoning and fills it with one letter, until the penalty lets it end."""
    bias = {
        token_of(server, text): weight for text, weight in [("<think>", 100), ("a", 70), ("</think>", 40)]
    }
    return {"reasoning_effort": "low", "logit_bias": bias, "frequency_penalty": 2}


def history(arguments, content=None, **more):
    call = {"id": "call_1", "type": "function", "function": {"name": "shell", "arguments": arguments}}
    return [
        *QUESTION,
        {"role": "assistant", "content": content, "tool_calls": [call], **more},
        {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "a.txt"}]},
    ]


@pytest.mark.parametrize("family", tool_models.FAMILIES)
def test_a_named_tool_is_called_once_and_its_result_goes_back(servers, family):
    server, options = servers(family), {"tools": TOOLS} | without_thinking(family)
    response = ask(server, tool_choice=CHOOSE_SHELL, n=2, streams=True, **options)
    for choice in response.choices:
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert (call.type, call.function.name) == ("function", "shell")
        jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)
    assert len({choice.message.tool_calls[0].id for choice in response.choices}) == 2

    messages = [*QUESTION, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "a.txt"}]
    answer = ask(server, messages, max_tokens=1, extra_body={"return_token_ids": True}, **options)
    prompt = server.post("/detokenize", {"tokens": answer.prompt_token_ids})["prompt"]
    declaration, reply = prompt.split(QUESTION[0]["content"])
    assert '"description": "Runs"' in declaration
    assert reply.index("shell") < reply.index("depths") < reply.index("a.txt")


@pytest.mark.parametrize("family", [name for name in tool_models.FAMILIES if name != "llama3"])
def test_required_calls_are_of_declared_tools(servers, family):
    server = servers(family)
    closers = {"<｜tool▁calls▁end｜>", "<|tool_calls_section_end|>"}.intersection(
        tool_models.FAMILIES[family][0]
    )
    ends = ["</s>", "]", "/", *closers]
    reluctant = {token_of(server, end): -100 for end in ends}
    options = {"tools": TOOLS, "tool_choice": "required", "logit_bias": reluctant} | without_thinking(family)
    (endless,) = ask(server, max_tokens=500, **options).choices
    (single,) = ask(server, parallel_tool_calls=False, **options).choices
    assert (endless.finish_reason, endless.message.content) == ("length", None)
    assert (single.finish_reason, len(single.message.tool_calls)) == ("tool_calls", 1)
    assert len(endless.message.tool_calls) > 1
    schemas = {"shell": PARAMETERS, "now": {"const": {}}}
    for call in endless.message.tool_calls[:-1] + single.message.tool_calls:
        jsonschema.validate(json.loads(call.function.arguments), schemas[call.function.name])


@pytest.mark.parametrize("family", ["qwen3", "deepseek_v3", "deepseek_v4"])
def test_no_stop_string_cuts_a_call(servers, family):
    server, options = servers(family), {"tools": TOOLS} | without_thinking(family)
    ways = [{"tool_choice": CHOOSE_SHELL}]
    if family != "deepseek_v4":  # whose opener is several tokens
        opener = token_of(server, "<tool_call>" if family == "qwen3" else "<｜tool▁calls▁begin｜>")
        strict = SHELL | {"function": SHELL["function"] | {"strict": True}}
        ways.append({"tools": [strict], "logit_bias": {opener: 100}, "parallel_tool_calls": False})
    for way in ways:
        free = parts(ask(server, **options | way).choices[0])
        assert free[3] == "tool_calls"
        assert parts(ask(server, stop=["\n", "grep"], streams=True, **options | way).choices[0]) == free


@pytest.mark.parametrize("family", ["qwen3", "deepseek_v4"])
def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(servers, family):
    loose = {"uniqueItems": True, "minProperties": 1, "required": True, "format": "enum", "pattern": r"\b"}
    properties = {name: loose | schema for name, schema in PARAMETERS["properties"].items()}
    either = [{"required": ["command"]}, {"required": ["depths"]}]
    function = SHELL["function"] | {"parameters": PARAMETERS | {"properties": properties, "oneOf": either}}
    options = {"tool_choice": CHOOSE_SHELL} | without_thinking(family)
    message = ask(servers(family), tools=[SHELL | {"function": function}], **options).choices[0].message
    jsonschema.validate(json.loads(message.tool_calls[0].function.arguments), PARAMETERS)
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        ask(servers(family), tools=[SHELL | {"function": function | {"strict": True}}], **options)


@pytest.mark.parametrize("family", THINKERS)
@pytest.mark.parametrize("name", ["thinking", "enable_thinking"])
def test_either_switch_serves_every_model_and_beats_the_effort(servers, family, name):
    def prompt(effort, variables):
        return prompt_of(servers(family), QUESTION, reasoning_effort=effort, chat_template_kwargs=variables)

    on, off = prompt("low", {}), prompt("none", {})
    assert on != off
    assert [prompt(None, {"reasoning_effort": effort}) for effort in ("low", "none")] == [on, off]
    assert [prompt("low", {name: True}), prompt("low", {name: None})] == [on, on]
    assert [prompt("low", {name: False}), prompt("none", {name: None}), prompt(None, {name: False})] == [
        off
    ] * 3


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_leave_the_others_declared(servers, mode):
    server = servers("granite")
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NOW]}}
    eager = {token_of(server, "<|tool_call|>"): 100, token_of(server, "}"): 100}
    response = ask(server, tools=TOOLS, tool_choice=choice, logit_bias=eager, n=4, max_tokens=100)
    assert {call.function.name for choice in response.choices for call in choice.message.tool_calls} == {
        "now"
    }
    assert prompt_of(server, QUESTION, tools=TOOLS, tool_choice=choice) == prompt_of(
        server, QUESTION, tools=TOOLS
    )


class Listing(pydantic.BaseModel):
    folder: Literal["/tmp", "/home"]
    hidden: bool | None


def test_the_clients_own_parsing_of_formats_and_strict_tools(servers):
    server = servers("granite")
    options = {"model": "", "messages": QUESTION, "seed": 1, "max_tokens": 300, "response_format": Listing}
    assert isinstance(server.client.chat.completions.parse(**options).choices[0].message.parsed, Listing)

    def message_with(bias):
        return (
            server.client.chat.completions.parse(
                tools=[openai.pydantic_function_tool(Listing)],
                logit_bias={token_of(server, "<|tool_call|>"): bias},
                parallel_tool_calls=False,
                **options,
            )
            .choices[0]
            .message
        )

    assert isinstance(message_with(100).tool_calls[0].function.parsed_arguments, Listing)
    assert isinstance(message_with(-100).parsed, Listing)


def test_other_ways_to_ask_for_a_format(servers):
    server = servers("plain")
    closing = {token_of(server, text): 8 for text in '"}]'}
    for options in [
        {"response_format": {"type": "json_object"}, "logit_bias": closing},
        {"extra_body": {"structured_outputs": {"json_object": True}}, "logit_bias": closing},
    ]:
        assert isinstance(json.loads(ask(server, **options).choices[0].message.content), dict)
    for extra in [{"guided_json": json.dumps(PARAMETERS)}, {"structured_outputs": {"json": PARAMETERS}}]:
        jsonschema.validate(json.loads(ask(server, extra_body=extra).choices[0].message.content), PARAMETERS)
    for extra in [{"guided_choice": ["yes", "no"]}, {"structured_outputs": {"choice": ["yes", "no"]}}]:
        body = {"prompt": ["a", "b"], "n": 8, "seed": 1, "temperature": 5, **extra}
        assert {choice["text"] for choice in server.post("/v1/completions", body)["choices"]} == {"yes", "no"}


@pytest.mark.parametrize("family", THINKERS)
def test_reasoning_is_free_and_what_follows_is_enforced(servers, family):
    server = servers(family)
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": PARAMETERS}}
    response = ask(server, response_format=answer, **thinking_briefly(server))
    message = response.choices[0].message
    jsonschema.validate(json.loads(message.content), PARAMETERS)
    assert message.reasoning == message.reasoning_content
    assert "think>" not in message.reasoning
    assert 0 < response.usage.completion_tokens_details.reasoning_tokens < response.usage.completion_tokens

    message = (
        ask(server, tools=TOOLS, tool_choice=CHOOSE_SHELL, streams=True, **thinking_briefly(server))
        .choices[0]
        .message
    )
    assert (bool(message.reasoning), message.content) == (True, None)
    jsonschema.validate(json.loads(message.tool_calls[0].function.arguments), PARAMETERS)


def test_requests_that_are_sampled_side_by_side_keep_to_their_own_schemas(servers):
    def reply(seed):
        schema = {"type": "array", "items": {"enum": [seed % 3, "x"]}, "minItems": 12, "maxItems": 12}
        answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        options = {"response_format": answer, "seed": seed, "temperature": 1, "reasoning_effort": "none"}
        content = ask(servers("deepseek_v4"), **options).choices[0].message.content
        jsonschema.validate(json.loads(content), schema)
        return content

    alone = [reply(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(reply, range(8))) == alone


@pytest.mark.parametrize("family", ["deepseek_v31", "deepseek_v4"])
def test_thinking_that_is_cut_off_is_no_answer(servers, family):
    server = servers(family)
    options = {"streams": True, "max_tokens": 5, "logit_bias": {token_of(server, "a"): 100}}
    thinking = ask(server, extra_body={"chat_template_kwargs": {"thinking": True}}, **options)
    assert parts(thinking.choices[0]) == ("aaaaa", None, [], "length")
    assert parts(ask(server, **options).choices[0]) == (None, "aaaaa", [], "length")


def test_a_continued_message_may_be_in_the_midst_of_its_reasoning(servers):
    server = servers("qwen3")
    options = {"max_tokens": 2, "logit_bias": {token_of(server, "a"): 100}}
    for start, expected in [("<think>So", ("aa", None)), ("<think>So</think>Yes", (None, "aa"))]:
        messages = [*QUESTION, {"role": "assistant", "content": start}]
        response = ask(server, messages, extra_body={"continue_final_message": True}, **options)
        assert parts(response.choices[0])[:2] == expected


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("qwen3", '<tool_call>\n{"name": "shell", "arguments": {"a": 1}}\n</tool_call></s><|tool|>a.txt'),
        ("deepseek_v3", 'function<｜tool▁sep｜>shell\n```json\n{"a":1}\n```<｜tool▁call▁end｜>'),
        ("deepseek_v31", '<｜tool▁call▁begin｜>shell<｜tool▁sep｜>{"a":1}<｜tool▁call▁end｜>'),
        ("deepseek_v4", '<｜DSML｜parameter name="a" string="false">1</｜DSML｜parameter>'),
        ("qwen3_5", "<tool_call>\n<function=shell>\n<parameter=a>\n1\n</parameter>\n</function>"),
        ("glm", "<tool_call>shell<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>"),
        ("kimi", '<|tool_call_begin|>functions.shell:0<|tool_call_argument_begin|>{"a": 1}<|tool_call_end|>'),
        ("granite", '<|tool_call|>[{"name": "shell", "arguments": {"a":1}}]</s><|tool|>a.txt'),
        ("plain", '"arguments": {"a":1}}\n</tool_call></s><|user|><tool_response>\na.txt\n</tool_response>'),
    ],
)
def test_earlier_arguments_are_encoded_once(servers, family, expected):
    assert expected in prompt_of(servers(family), history('{"a":1}'))
    assert expected.replace('"a":1', '"a": 1') in prompt_of(servers(family), history({"a": 1}))
    with_content = prompt_of(servers(family), history('{"a":1}', "Looking."))
    assert with_content.index("Looking.") < with_content.index(expected)


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "glm", "deepseek_v4"])
def test_arguments_that_cannot_be_decoded_stay_text(servers, family):
    wide = json.dumps(dict.fromkeys(range(17000), 0), separators=(",", ":"))
    for arguments in ["[cut", "[" * 200 + "]" * 200, wide]:
        prompt = prompt_of(servers(family), history(arguments))
        assert arguments in prompt or json.dumps(arguments) in prompt


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_earlier_reasoning_has_either_name(servers, name):
    assert "<think>Hm</think>" in prompt_of(servers("qwen3"), history("", **{name: "Hm"}))


def test_granites_template_gets_what_transformers_would_give_it(build_dir, hub_files, tmp_path):
    repo = "ibm-granite/granite-3.1-1b-a400m-instruct"
    config = json.loads((hub_files(repo, "tokenizer_config.json") / "tokenizer_config.json").read_bytes())
    source = config["chat_template"]
    (tmp_path / "chat_template.jinja").write_text(source, encoding="utf-8")
    system = [{"role": "system", "content": "Be brief."}]  # or Granite prints the date
    decoded = system + history({"a": "é"}, "", reasoning_content="Hm")
    decoded[-1]["content"] = "a.txt"
    decoded[-2]["content"] = '<|tool_call|>[{"name": "shell", "arguments": {"a":"é"}}]'
    with Server(build_dir, tool_models.build("plain", tmp_path)) as server:
        prompt = prompt_of(server, system + history('{"a":"é"}', reasoning="Hm"), tools=TOOLS)
    assert prompt == render_reference(source, messages=decoded, tools=TOOLS)
