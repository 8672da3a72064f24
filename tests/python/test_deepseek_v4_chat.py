"""DeepSeek-V4's prompt encoding. The paragraphs here are invented; only their Python forms are DeepSeek's."""

import ast
import json
from random import Random

import pytest
from chat_template_harness import driver_fixture  # noqa: F401
from tool_requests import say

FILE = "encoding/encoding_dsv4.py"
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, REPLY, THINK = "<｜User｜>", "<｜Assistant｜></think>", "<｜Assistant｜><think>"
COMMON = '''"""A module whose docstring has
TOOLS_TEMPLATE = "a decoy"
"""
raise SystemExit("never run")  # it's only read

response_format_template: str = (
    "Shape {{it}}:\\n{schema}"
)
TOOLS_TEMPLATE = """Kit "{dsml_token}" {thinking_start_token}{thinking_end_token}
{tool_schemas}
"""

def later(a, b="):"):
    TOOLS_TEMPLATE = f"{a!r} \\N{DASH}"
    return rf'\\'{b}'
'''
FIRST_RELEASE = COMMON + 'REASONING_EFFORT_MAX = (\n    "Ponder "  # why\n    "long.\\n\\n"\n)\n'
LATER_RELEASE = (
    COMMON
    + """REASONING_EFFORT_PROMPTS: Dict[str, str] = {
    "low": "",
    "high": ("Ponder " "long.\\n\\n"),
    "max": (
        "Ponder — for ever.\\n\\n"
    ),
}
"""
)
FUNCTION = {"name": "météo", "parameters": {"z": [1, 2.5, None, True], "a": 'x"\n'}}
TOOLS = [{"type": "function", "function": FUNCTION}, {"function": {"name": "b"}}]
KIT = f'\n\nKit "｜DSML｜" <think></think>\n{json.dumps(FUNCTION, ensure_ascii=False)}\n{{"name": "b"}}\n'


def call(arguments, **more):
    return {"type": "function", "function": {"name": "f", "arguments": arguments}, **more}


ASK = [say("user", "q")]
HISTORY = [say("user", "q1"), say("assistant", "a1", reasoning_content="r1"), say("user", "q2")]


class Model:
    def __init__(self, driver):
        self.driver = driver
        self.file = driver.scratch / FILE
        self.file.parent.mkdir()
        self.write(LATER_RELEASE)

    def write(self, source):
        self.file.write_bytes(source.encode(errors="surrogateescape"))

    def ask(self, messages, variables=None, **options):
        return self.driver.ask(self.driver.scratch, messages, variables, model_type="deepseek_v4", **options)

    def prompt(self, messages, variables=None, **options):
        """The prompt after its one BOS."""
        answer = self.ask(messages, variables, **options)
        assert answer.get("prompt", "").startswith(BOS), answer
        return answer["prompt"].removeprefix(BOS)


@pytest.fixture
def model(driver):
    return Model(driver)


@pytest.mark.parametrize("repo", ["deepseek-ai/DeepSeek-V4-Flash", "deepseek-ai/DeepSeek-V4-Flash-0731"])
def test_the_examples_of_a_release(driver, hub_files, repo):
    pairs = [
        (f"encoding/tests/test_input_{i}.json", f"encoding/tests/test_output_{i}.txt") for i in range(1, 5)
    ]
    folder = hub_files(repo, "config.json", FILE, *(name for pair in pairs for name in pair))
    for (given, expected), thinking in zip(pairs, [True, True, True, False], strict=True):
        example = json.loads((folder / given).read_bytes())
        variables = example if isinstance(example, dict) else {"messages": example}
        messages = variables.pop("messages")
        options = {"model_type": "deepseek_v4", "add_generation_prompt": messages[-1]["role"] != "assistant"}
        answer = driver.ask(folder, messages, variables | {"thinking": thinking}, **options)
        assert answer == {"prompt": (folder / expected).read_text("utf-8")}


def test_a_template_wins_and_other_families_get_nothing(model, driver, tmp_path):
    assert driver.ask(tmp_path, ASK, model_type="deepseek_v3") == {}
    assert driver.ask(driver.scratch, ASK, model_type="renamed") == model.ask(ASK)  # by the folder's encoder
    (tmp_path / "given").write_text("given")
    assert model.ask(ASK, override=tmp_path / "given") == {"prompt": "given"}
    (driver.scratch / "tokenizer_config.json").write_text('{"chat_template": "own"}')
    assert model.ask(ASK) == {"prompt": "own"}


def test_turns(model):
    messages = [say("system", "s"), say("latest_reminder", "today"), say("developer", "d"), *HISTORY]
    parts = [{"type": "text", "text": text} for text in "xy"]
    assert (
        model.prompt([*messages, say("user", parts)], threads=4)
        == f"s<｜latest_reminder｜>today{USER}d{USER}q1{REPLY}a1{EOS}{USER}q2\n\nx\n\ny{REPLY}"
    )
    assert model.prompt([*ASK, say("latest_reminder", "now")]) == f"{USER}q<｜latest_reminder｜>now{REPLY}"


@pytest.mark.parametrize("variables", [{}, {"thinking": True}, {"thinking": True, "tools": TOOLS}])
def test_a_leading_developer_message_is_the_system_prompt(model, variables):
    developer, system = ([say(role, "Answer in French."), *ASK] for role in ("developer", "system"))
    assert model.prompt(developer, variables) == model.prompt(system, variables)


def test_any_history_is_all_there_and_the_turn_is_opened(model):
    rng = Random(1)
    roles = ["system", "developer", "user", "assistant", "tool", "latest_reminder"]
    for _ in range(500):
        variables = {"thinking": rng.random() < 0.5, "tools": rng.choice([None, TOOLS])}
        messages = [say(rng.choice(roles), f"text-{i}") for i in range(rng.randint(1, 6))]
        expected = [message["content"] for message in messages] + (["météo"] if variables["tools"] else [])
        for i, message in enumerate(messages):
            if message["role"] == "assistant" and rng.random() < 0.5:
                message["tool_calls"] = [call({"key": f"value-{i}"})]
                expected.append(f"value-{i}")
            if message["role"] in roles[:2] and rng.random() < 0.2:
                message["tools"] = [{"function": {"name": f"tool-{i}"}}]
                expected.append(f"tool-{i}")
        prompt = model.prompt(messages, variables)
        assert [prompt.count(text) for text in expected] == [1] * len(expected), (messages, prompt)
        assert prompt.endswith(THINK if variables["thinking"] else REPLY), (messages, prompt)
        replies = sum(message["role"] == "assistant" for message in messages)
        assert prompt.count("<｜Assistant｜>") == replies + 1 == prompt.count(EOS) + 1, (messages, prompt)


@pytest.mark.parametrize(
    ("variables", "opening"),
    [
        ({}, REPLY),
        ({"thinking": None, "reasoning_effort": None}, REPLY),
        ({"thinking": True}, THINK),
        ({"enable_thinking": True}, THINK),
        ({"thinking": False, "enable_thinking": True}, THINK),
        ({"reasoning_effort": "minimal"}, THINK),
        ({"reasoning_effort": "max", "enable_thinking": False}, REPLY),
        ({"reasoning_effort": "none", "thinking": True}, REPLY),
    ],
)
def test_the_mode_is_chosen_without_the_file(model, variables, opening):
    model.file.unlink()
    assert model.prompt(ASK, variables) == f"{USER}q{opening}"


def test_earlier_thinking_is_dropped_unless_there_are_tools(model):
    messages = [say("system", ""), say("developer", "d"), *HISTORY, say("assistant", "a2", reasoning="r2")]
    last = f"{USER}q2{THINK}r2</think>a2{EOS}{THINK}"
    whole = f"{USER}d{USER}q1{THINK}r1</think>a1{EOS}{last}"
    assert model.prompt(messages, {"thinking": True}) == f"{USER}d{USER}q1{REPLY}a1{EOS}{last}"
    assert model.prompt(messages, {"thinking": True, "drop_thinking": False}) == whole
    assert model.prompt(messages, {"thinking": True, "tools": TOOLS}) == KIT + whole
    assert "r2" not in model.prompt(messages, {"drop_thinking": False, "tools": TOOLS})


def test_a_reply_may_come_back_with_its_reasoning_in_its_text(model):
    unparsed = [HISTORY[0], say("assistant", "r1</think>a1"), HISTORY[2]]
    for variables in ({"thinking": True}, {"thinking": True, "drop_thinking": False}):
        assert model.prompt(unparsed, variables) == model.prompt(HISTORY, variables)
    assert "r1</think>a1" in model.prompt(unparsed)


@pytest.mark.parametrize(
    ("source", "high", "most"),
    [(FIRST_RELEASE, "", "Ponder long.\n\n"), (LATER_RELEASE, "Ponder long.\n\n", "Ponder — for ever.\n\n")],
    ids=["first", "later"],
)
def test_efforts(model, source, high, most):
    model.write(source)
    paragraphs = {"minimal": "", "low": "", "medium": high, "high": high, "xhigh": high, "max": most}
    for effort, paragraph in paragraphs.items():
        prompt = model.prompt([say("system", "s"), *ASK], {"reasoning_effort": effort})
        assert prompt == f"{paragraph}s{USER}q{THINK}"


def test_tools_and_a_response_format(model):
    declared = {"tools": TOOLS, "response_format": {"type": "é"}}
    paragraphs = KIT + '\n\nShape {it}:\n{"type": "é"}'
    expected = f"s{paragraphs}{USER}q{REPLY}"
    assert model.prompt([say("system", "s"), *ASK], declared) == expected
    assert model.prompt([say("system", "s", **declared), *ASK], {"tools": []}) == expected
    assert model.prompt([say("system", "s", **declared), *ASK], declared) == expected
    developer = [say("system", "s"), say("developer", "d", **declared)]
    assert model.prompt(developer) == f"s{USER}d{paragraphs}{REPLY}"


def test_tool_calls(model):
    def written(*arguments):
        prompt = model.prompt([say("assistant", None, tool_calls=[call(each) for each in arguments])])
        return prompt.replace("｜DSML｜", "~")

    arguments = {"z": 'a "b"\n', "json": '{"k":1}', "a": {"é": [1.0, None]}}
    expected = f"""{REPLY}

<~tool_calls>
<~invoke name="f">
<~parameter name="z" string="true">a "b"
</~parameter>
<~parameter name="json" string="true">{{"k":1}}</~parameter>
<~parameter name="a" string="false">{{"é": [1.0, null]}}</~parameter>
</~invoke>
<~invoke name="f">

</~invoke>
</~tool_calls>{EOS}{REPLY}"""
    assert written(arguments, {}) == written(json.dumps(arguments), "{}") == expected
    assert written("") == written(None) == written({})
    assert written('{"cut') == written({"arguments": '{"cut'})


def test_results_join_the_users_turn_in_the_order_of_their_calls(model):
    calls = say("assistant", "", tool_calls=[call({}, id=name) for name in "abc"])
    a, b, c, stray = (say("tool", name.upper(), tool_call_id=name) for name in "abcx")
    prompt = model.prompt([*ASK, calls, c, say("user", "u"), stray, b, a])
    x, a, b, c = (f"<tool_result>{name}</tool_result>" for name in "XABC")
    assert prompt.partition(EOS)[2] == USER + "\n\n".join([x, "u", a, b, c]) + REPLY


def test_tasks(model):
    assert model.prompt([say("user", "q", task="action")]) == f"{USER}q{REPLY}<｜action｜>"
    assert (
        model.prompt([say("user", "q", task="action")], {"thinking": True}) == f"{USER}q{THINK}<｜action｜>"
    )
    for task in ("query", "authority", "domain", "read_url"):
        assert model.prompt([say("user", "q", task=task)]) == f"{USER}q<｜{task}｜>"
    titled = [*ASK, say("assistant", "a", task="title"), say("assistant", "t", reasoning="r")]
    assert model.prompt(titled, {"thinking": True}) == f"{USER}q{THINK}</think>a{EOS}<｜title｜>t{EOS}{THINK}"
    assert model.prompt([*ASK, say("user", "r", task="query")]) == f"{USER}q\n\nr<｜query｜>"


def test_how_the_prompt_ends(model):
    closed = {"add_generation_prompt": False}
    continued = closed | {"continue_final_message": True}
    assert model.prompt(ASK, **closed) == model.prompt(ASK, **continued) == f"{USER}q"
    assert model.prompt(HISTORY[:2], **closed) == f"{USER}q1{REPLY}a1{EOS}"
    assert model.prompt(HISTORY[:2]) == f"{USER}q1{REPLY}a1{EOS}{REPLY}"
    assert model.prompt(HISTORY[:2], {"thinking": True}, **continued) == f"{USER}q1{THINK}r1</think>a1"
    assert model.prompt([*ASK, say("assistant", "a", wo_eos=True)]) == f"{USER}q{REPLY}a"
    assert model.prompt([*ASK, say("system", "s")]) == f"{USER}qs{REPLY}"
    assert "add_generation_prompt" in model.ask(ASK, continue_final_message=True)["error"]


@pytest.mark.parametrize(
    ("messages", "variables", "culprit"),
    [
        ([], {}, "'messages'"),
        (["q"], {}, "'messages[0]'"),
        ([say("king", "q")], {}, "'messages[0].role'"),
        ([say("user", 5)], {}, "'messages[0].content'"),
        ([say("user", [{"type": "image_url"}])], {}, "'messages[0].content[0].type'"),
        ([say("user", "q", task="dance")], {}, "'messages[0].task'"),
        ([say("assistant", "", reasoning=[1])], {}, "'messages[0].reasoning'"),
        ([say("assistant", "", tool_calls=[call('"{}"')])], {}, "tool_calls[0].function.arguments'"),
        ([say("assistant", "", tool_calls=[{}])], {}, "tool_calls[0].function'"),
        (ASK, {"tools": [{"name": "f"}]}, "tools[0].function'"),
        (ASK, {"tools": "f"}, "tools'"),
        (ASK, {"thinking": "false"}, "thinking'"),
        (ASK, {"reasoning_effort": "huge"}, "reasoning_effort'"),
    ],
)
def test_a_bad_request_is_named(model, messages, variables, culprit):
    assert f"{culprit} must be" in model.ask(messages, variables)["error"]


@pytest.mark.parametrize(
    "literal",
    [
        r"""'a\'"#\t\x41\101\u00e9\U0001F600\\' u"é" ''""",
        r'''r"a\n\"" R'\d' """b""c\""""''',
        "'''a\r\nb\\\r\nc''' \\\r\n 'd'",
        "(('a'  # it's\n\n'b'))",
    ],
)
def test_a_string_reads_as_in_python(model, literal):
    model.write(f"REASONING_EFFORT_MAX = 'old'\nREASONING_EFFORT_MAX: X[f(a=1)] = {literal}; x = 1")
    assert model.prompt(ASK, {"reasoning_effort": "max"}) == f"{ast.literal_eval(literal)}{USER}q{THINK}"


@pytest.mark.parametrize(
    ("source", "variables", "cause"),
    [
        (None, {"tools": TOOLS}, "lacks that file"),
        (None, {"response_format": {"type": "json_object"}}, "lacks that file"),
        (None, {"reasoning_effort": "high"}, "lacks that file"),
        ("", {"tools": TOOLS}, "does not define TOOLS_TEMPLATE"),
        (COMMON, {"reasoning_effort": "max"}, "neither REASONING_EFFORT_PROMPTS nor REASONING_EFFORT_MAX"),
        ("REASONING_EFFORT_PROMPTS = {'max': 'm'}", {"reasoning_effort": "high"}, 'no string under "high"'),
        ("\nx = 'a\n'", {"tools": TOOLS}, "line 2: a string is never closed"),
        ('x = """a\\', {"tools": TOOLS}, "line 1: a string is never closed"),
        ("x = (\n\n", {"tools": TOOLS}, "line 1: a bracket is never closed"),
        ("x = )", {"tools": TOOLS}, "never opened"),
        ("x = '\udcff'", {"tools": TOOLS}, "UTF-8"),
        ("TOOLS_TEMPLATE = {}", {"tools": TOOLS}, "TOOLS_TEMPLATE is not a string"),
        ("TOOLS_TEMPLATE = '{other}'", {"tools": TOOLS}, "TOOLS_TEMPLATE: a format string has no argument"),
        ("TOOLS_TEMPLATE = '\\x4'", {"tools": TOOLS}, "escape"),
        pytest.param("TOOLS_TEMPLATE = " + "(" * 10**5 + ")" * 10**5, {"tools": TOOLS}, "nest", id="deep"),
        *(
            (
                f"TOOLS_TEMPLATE = 'a'\nTOOLS_TEMPLATE {rest}",
                {"tools": TOOLS},
                "line 2, TOOLS_TEMPLATE: only a",
            )
            for rest in ("= f'a'", "= 'a' + b", "= 'a'.strip()", "= ('a',)", "= read()", "+= 'b'", "=")
        ),
    ],
)
def test_a_missing_or_broken_file_fails_only_what_needs_it(model, source, variables, cause):
    if source is None:
        model.file.unlink()
    else:
        model.write(source)
    error = model.ask(ASK, variables)["error"]
    assert FILE in error
    assert cause in error
    assert model.prompt(ASK, {"thinking": True}) == f"{USER}q{THINK}"
