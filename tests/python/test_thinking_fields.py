"""DeepSeek's, Qwen's and OpenRouter's fields for thinking and prefixes work, or are refused by name."""

import json

import pytest
from tool_models import THINKERS, servers_fixture  # noqa: F401
from tool_requests import QUESTION, ask, parts, prompt_of, say, token_of

ON = [{"thinking": {"type": "enabled"}}, {"enable_thinking": True}, {"reasoning": {"enabled": True}}]
OFF = [{"thinking": {"type": "disabled"}}, {"enable_thinking": False}, {"reasoning": {"enabled": False}}]


def refused(server, body, path="/v1/chat/completions"):
    status, text = server.request("POST", path, {"messages": QUESTION, "max_tokens": 1} | body)
    assert status == 400, body
    return json.loads(text)["error"]["param"]


@pytest.mark.parametrize("family", THINKERS)
def test_every_switch_serves_every_model(servers, family):
    def prompt(fields):
        return prompt_of(servers(family), QUESTION, **fields)

    on, off = (prompt({"reasoning_effort": effort}) for effort in ("low", "none"))
    efforts = [{"reasoning": {"effort": "low", "summary": "auto"}}, {"thinking": {"reasoning_effort": "low"}}]
    assert {prompt(fields) for fields in ON + efforts} == {on}
    assert {prompt(fields) for fields in [*OFF, {"reasoning": {"effort": "none"}}]} == {off}
    assert {prompt(fields | {"reasoning_effort": "high"}) for fields in OFF} == {off}


def test_a_model_without_a_switch_takes_every_one_as_a_hint(servers):
    server = servers("plain")
    assert {prompt_of(server, QUESTION, **fields) for fields in ON + OFF} == {prompt_of(server, QUESTION)}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"thinking": True}, "thinking"),
        ({"thinking": {"type": "adaptive"}}, "thinking.type"),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, "thinking.budget_tokens"),
        ({"enable_thinking": "yes"}, "enable_thinking"),
        ({"reasoning": {"max_tokens": 9}}, "reasoning.max_tokens"),
        ({"reasoning": {"effort": "huge"}}, "reasoning.effort"),
        ({"reasoning": {"effort": "low"}, "reasoning_effort": "max"}, "reasoning_effort"),
        (ON[1] | OFF[0], "enable_thinking"),
        (ON[0] | {"reasoning_effort": "none"}, "thinking.type"),
        (ON[1] | {"chat_template_kwargs": {"thinking": False}}, "enable_thinking"),
        ({"messages": [say("user", "q", prefix=True)]}, "messages[0].prefix"),
        ({"messages": [say("assistant", "a", partial=True), *QUESTION]}, "messages[0].partial"),
        (
            {"messages": [say("assistant", "a", prefix=True)], "add_generation_prompt": True},
            "messages[0].prefix",
        ),
    ],
)
def test_what_cannot_work_is_named(servers, body, param):
    assert refused(servers("qwen3"), body) == param


@pytest.mark.parametrize("fields", ON)
def test_a_text_completion_cannot_think(servers, fields):
    body = fields | {"messages": None, "prompt": "a"}
    assert [refused(servers("qwen3"), body, "/v1/completions")] == list(fields)


def test_reasoning_can_be_excluded(servers):
    server = servers("deepseek_v4")
    for exclude, reasoning in [(False, "aa"), (True, None)]:
        body = {"reasoning": {"enabled": True, "exclude": exclude}}
        response = ask(server, max_tokens=2, logit_bias={token_of(server, "a"): 100}, extra_body=body)
        assert parts(response.choices[0])[:2] == (reasoning, None)


def test_earlier_reasoning_may_come_as_details(servers):
    details = [{"type": "reasoning.text", "text": "H"}, {"type": "reasoning.summary", "summary": "m"}]
    details.insert(1, {"type": "reasoning.encrypted", "data": "left by another model"})
    messages = [*QUESTION, say("assistant", "a", reasoning_details=details), *QUESTION]
    assert "<think>Hm</think>" in prompt_of(servers("qwen3"), messages)


@pytest.mark.parametrize("family", ["qwen3", "deepseek_v4"])
@pytest.mark.parametrize("name", ["prefix", "partial"])
def test_a_prefix_is_continued(servers, family, name):
    def prompt(flag):
        return prompt_of(servers(family), [*QUESTION, say("assistant", "It is", **{name: flag})])

    assert prompt(True).endswith("It is")
    assert prompt(False) == prompt(None) != prompt(True)


def test_a_prefix_without_content_goes_on_with_its_reasoning(servers):
    server = servers("deepseek_v4")
    options = {"max_tokens": 2, "logit_bias": {token_of(server, "a"): 100}, "extra_body": ON[0]}
    for content, expected in [("", ("aa", None)), ("Yes", (None, "aa"))]:
        messages = [*QUESTION, say("assistant", content, reasoning_content="So", prefix=True)]
        assert parts(ask(server, messages, **options).choices[0])[:2] == expected
