"""Each family's own template against jinja2, with tools."""

import itertools
import json
import random
import re

import jsonschema
import published_templates
import pytest
import tool_models
from chat_template_harness import compile_reference, driver_fixture, render_reference  # noqa: F401
from marks import slow
from published_packages import package_file_fixture, run_module  # noqa: F401
from published_templates import DEEPSEEK, FIRST_DEEPSEEK, GLM, KIMI, LLAMA, QWEN3, QWEN3_XML, source_fixture  # noqa: F401
from serving import Server
from tool_requests import CHOOSE_SHELL, PARAMETERS, TOOLS, ask, prompt_of

OPENINGS = {
    '<tool_call>\n{"name": "shell", "arguments": {': QWEN3,
    "<tool_call>\n<function=shell>\n<parameter=command>\nls": QWEN3_XML,
    "<tool_call>shell<arg_key>command</arg_key><arg_value>ls": GLM,
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>": DEEPSEEK,
}
ADDED_TOOLS = re.compile(r"(\n\n)?You can call these tools.*?<｜tool▁calls▁end｜>", re.DOTALL)


def user(content):
    return {"role": "user", "content": content}


def round_of(*calls, content=""):
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    made = [{"id": f"call_{i}", "type": "function", "function": each} for i, each in enumerate(functions)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "a.txt"} for call in made]
    return [
        {"role": "assistant", "content": content, "reasoning_content": "Hm", "tool_calls": made},
        *results,
    ]


LIST = ("shell", {"command": 'ls 2>&1 é\n"q"', "more": {"a": [1.5, None, True]}})
NOW = ("now", {})
TWO_ROUNDS = [user("Hi"), *round_of(LIST), *round_of(NOW)]
HISTORIES = [
    [user("Hi")],
    [{"role": "system", "content": "Be brief."}, user("Hi"), *round_of(LIST, content="Looking.")],
    [user("Hi"), {"role": "assistant", "content": "<think>\nHm\n</think>\n\nHello"}, user("More")],
    [user("Hi"), *round_of(LIST, NOW)],
    TWO_ROUNDS,
    [*TWO_ROUNDS, {"role": "assistant", "content": "Done"}, user("Again"), *round_of(NOW)],
]


def with_arguments_as_text(messages):
    messages = json.loads(json.dumps(messages))
    for call in itertools.chain(*(message.get("tool_calls", []) for message in messages)):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return messages


@pytest.fixture
def server(build_dir, tmp_path, name, source):
    with Server(build_dir, published_templates.build(name, source, tmp_path)) as server:
        yield server


def expected_prompt(template, history, tools, switches):
    variables = {"tools": tools, "bos_token": "<s>", "eos_token": "</s>"} | switches
    return render_reference(template, messages=history, **variables)


def assert_calls_in(server, opening):
    """The model is made to call a tool. Its text must start as its template's calls do, and be read."""
    end_of_thought = server.post("/tokenize", {"prompt": "</think>", "add_special_tokens": False})["tokens"]
    bias = {end_of_thought[0]: 100} if len(end_of_thought) == 1 else {}
    options = {"tool_choice": CHOOSE_SHELL, "logit_bias": bias, "extra_body": {"return_token_ids": True}}
    (choice,) = ask(server, tools=TOOLS, **options).choices
    (call,) = choice.message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)
    assert opening in server.post("/detokenize", {"tokens": choice.token_ids})["prompt"]


@pytest.mark.parametrize("name", QWEN3 | QWEN3_XML | GLM | DEEPSEEK)
def test_the_prompt_is_jinja2s_and_a_call_is_read(server, name, source):
    template = compile_reference(source)
    for history, tools, thinks in itertools.product(HISTORIES, [TOOLS, None], [None, True, False]):
        switches = {} if thinks is None else {"thinking": thinks, "enable_thinking": thinks}
        sent = with_arguments_as_text(history)
        prompt = prompt_of(server, sent, tools=tools, chat_template_kwargs=switches)
        if tools and name in DEEPSEEK:
            prompt, count = ADDED_TOOLS.subn("", prompt, count=1)
            assert count == 1
        assert prompt == expected_prompt(template, sent if name in DEEPSEEK else history, tools, switches)
    assert_calls_in(server, next((text for text, names in OPENINGS.items() if name in names)))


@pytest.mark.parametrize("name", LLAMA)
def test_llamas_prompt_is_jinja2s_and_a_call_is_read(server, source):
    template = compile_reference(source)
    # The template refuses two calls in one message, and drops the content beside a call.
    for history, tools in itertools.product([HISTORIES[0], HISTORIES[2], *HISTORIES[4:]], [TOOLS, None]):
        date = {"date_string": "1 May 2025"}
        prompt = prompt_of(server, with_arguments_as_text(history), tools=tools, chat_template_kwargs=date)
        assert prompt == expected_prompt(template, history, tools, date)
    assert_calls_in(server, '{"name": "shell", "parameters": {')


def with_kimis_ids(messages):
    messages, numbers, ids = json.loads(json.dumps(messages)), itertools.count(), {}
    for message in messages:
        for call in message.get("tool_calls", []):
            ids[call["id"]] = f"functions.{call['function']['name']}:{next(numbers)}"
            call["id"] = ids[call["id"]]
        if message["role"] == "tool":
            message["tool_call_id"] = ids[message["tool_call_id"]]
    return messages


@pytest.fixture
def as_typescript(package_file, monkeypatch):
    """Moonshot's own writer of `tools_ts_str`, of which tinker-cookbook has a copy."""
    file = "tinker_cookbook/renderers/kimi_k2_5_tool_declaration_ts.py"
    return run_module(
        package_file("tinker-cookbook==0.6.1", file), monkeypatch
    ).encode_tools_to_typescript_style


def with_sorted_keys(value):
    return json.loads(json.dumps(value, sort_keys=True))


@pytest.mark.parametrize("name", [slow("Kimi-K2"), *KIMI[1:]])
def test_kimis_prompt_is_jinja2s_and_a_call_is_read(server, source, as_typescript):
    template = compile_reference(source)
    for history, tools, thinks in itertools.product(HISTORIES, [TOOLS, None], [True, False]):
        switches, tools_sorted = {"thinking": thinks}, with_sorted_keys(tools)
        prompt = prompt_of(
            server, with_arguments_as_text(history), tools=tools, chat_template_kwargs=switches
        )
        switches["tools_ts_str"] = as_typescript(tools_sorted)
        assert prompt == expected_prompt(template, with_kimis_ids(history), tools_sorted, switches)
    assert_calls_in(server, "<|tool_calls_section_begin|><|tool_call_begin|>functions.shell:")


def random_schema(rng, depth):
    def several():
        return {name: random_schema(rng, depth - 1) for name in rng.sample("zaémb", rng.randint(0, 3))}

    choices = [
        lambda: {"type": "string", "pattern": "^a", "minLength": 1},
        lambda: {"type": rng.choice(["integer", "number", "boolean", "null"]), "minimum": 0.5, "maximum": 9},
        lambda: {"type": ["integer", "object", "array", "null"], "minimum": 1},
        lambda: {"enum": ["a", 1.5, True, None]},
        lambda: {"$ref": rng.choice(["#", "#/$defs/item"])},
        lambda: {"type": "array", "maxItems": 2},
        lambda: {"type": "array", "items": random_schema(rng, depth - 1)},
        lambda: {"anyOf": [random_schema(rng, depth - 1), rng.choice([{}, True, False])]},
        lambda: {"type": "object", "properties": several(), "required": rng.sample("zam", 2)},
        lambda: {"type": "object", "required": True},
        lambda: {"type": "object", "additionalProperties": rng.choice([True, False, {}, {"type": "string"}])},
    ]
    notes = [
        {},
        {},
        {"description": "One.\n\nTwo é.\n"},
        {"default": rng.choice([None, True, 1.0, "é", [1]])},
    ]
    return rng.choice(choices if depth else choices[:6])() | rng.choice(notes)


def test_kimis_tools_are_in_its_own_typescript(build_dir, tmp_path, as_typescript):
    rng = random.Random(0)
    with Server(build_dir, tool_models.build("kimi", tmp_path)) as server:

        def declared(parameters):
            function = {"name": "f", "parameters": parameters, "description": "Does.\nIt."}
            tools = [{"type": "function", "function": function}, TOOLS[1]]
            listed = "".join(json.dumps(tool, ensure_ascii=False) for tool in with_sorted_keys(tools))
            prompt = prompt_of(server, [user("Hi")], tools=tools)
            assert prompt.startswith(listed)
            return prompt[len(listed) : prompt.index("<|user|>")], with_sorted_keys(tools)

        for _ in range(300):
            properties = {name: random_schema(rng, 3) for name in "cab"}
            definitions = {"item": random_schema(rng, 2), "also": random_schema(rng, 1)}
            text, tools = declared({"properties": properties, "required": ["c"], "$defs": definitions})
            assert text == as_typescript(tools)
        for schema in [{"description": "No type."}, {"$ref": "#/$defs/none"}, {"oneOf": []}, 5]:
            text, tools = declared({"properties": {"a": schema}})
            assert text == ""
            with pytest.raises((ValueError, TypeError)):
                as_typescript(tools)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("Qwen3.8", {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}),
        ("GLM-5.3", {"minimal": "low", "medium": "high", "high": "high", "xhigh": "max"}),
    ],
)
def test_each_effort_is_one_that_the_template_names(server, name, source, levels):
    for effort, level in levels.items():
        expected = expected_prompt(source, HISTORIES[0], None, {"reasoning_effort": level})
        assert prompt_of(server, HISTORIES[0], reasoning_effort=effort) == expected
    status, _ = server.request("POST", "/tokenize", {"messages": HISTORIES[0], "reasoning_effort": "none"})
    assert status == (400 if name == "GLM-5.3" else 200)  # which always thinks


@pytest.mark.parametrize("thinks", [False, True])
def test_deepseek_v32s_prompt_is_its_own_encoders(package_file, driver, monkeypatch, thinks):
    """mlx-lm has a copy of encoding_dsv32.py. It imports transformers for a feature of its own."""
    source = package_file("mlx-lm==0.32.2", "mlx_lm/chat_templates/deepseek_v32.py")
    encoder = run_module(re.sub(r"from transformers.*", "", source), monkeypatch)
    (driver.scratch / "encoding").mkdir()
    (driver.scratch / "encoding/encoding_dsv32.py").write_text(source, encoding="utf-8")
    unanswered = [user("Hi"), user("Hello?"), *round_of(NOW), user("Stop")]
    declarations = [{}, {"tools": TOOLS}, {"tools": TOOLS, "response_format": {"type": "object"}}]
    for history, declared in itertools.product([*HISTORIES[:2], *HISTORIES[3:], unanswered], declarations):
        sent = with_arguments_as_text(history)
        variables = declared | {"thinking": thinks, "reasoning_effort": "max"}
        answer = driver.ask(driver.scratch, sent, variables, model_type="deepseek_v32")
        if sent[0]["role"] != "system":
            sent.insert(0, {"role": "system", "content": ""})
        sent[0] |= declared
        assert answer == {"prompt": encoder.encode_messages(sent, "thinking" if thinks else "chat")}


@pytest.mark.parametrize("name", FIRST_DEEPSEEK)
def test_every_round_is_framed_where_the_template_forgets_to(server):
    prompt = prompt_of(server, with_arguments_as_text(TWO_ROUNDS))
    block = r"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>(\w+)\n```json\n.*\n```"
    ending = "<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>"
    assert re.findall(block + ending, prompt) == ["shell", "now"]
    assert prompt.count("<｜tool▁outputs▁end｜>") == 2
