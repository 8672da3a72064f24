"""Calls whose markup is incomplete. One token holds all of a reply, so a bias makes a tiny model write it."""

import pytest
import tool_models
from serving import Server
from tool_requests import NOW, SHELL, TOOLS, ask, parts, token_of

INVOKE = '<｜DSML｜invoke name="now">\n</｜DSML｜invoke>'
V31_CALL = "<｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜>"
BARE = {"deepseek_v4": INVOKE, "deepseek_v31": V31_CALL}
BLOCKS = {
    "deepseek_v4": f"<｜DSML｜tool_calls>\n{INVOKE}\n</｜DSML｜tool_calls>",
    "deepseek_v31": f"<｜tool▁calls▁begin｜>{V31_CALL}<｜tool▁calls▁end｜>",
    "qwen3": '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>',
}
CALLED = [("now", "{}")], "tool_calls"


def reply_of(server, text, **options):
    bias = {token_of(server, text): 60, token_of(server, "</s>"): 100}
    options = {"tools": TOOLS, "logit_bias": bias, "extra_body": {"min_tokens": 1}} | options
    return parts(ask(server, streams=True, **options).choices[0])


@pytest.mark.parametrize("family", BARE)
def test_a_call_needs_no_opening_tag(build_dir, tmp_path, family):
    text = f"Wait.\n\n{BARE[family]}"
    with Server(build_dir, tool_models.build(family, tmp_path, unspecial=[text])) as server:
        assert reply_of(server, text) == (None, "Wait.", *CALLED)
        assert reply_of(server, text, tool_choice="none")[2:] == ([], "stop")


@pytest.mark.parametrize("family", BLOCKS)
def test_calls_may_end_the_reasoning(build_dir, tmp_path, family):
    thought = f"Hm.\n\n{BLOCKS[family]}"
    final, drafted = f"<think>{thought}", f"<think>{thought}</think>No."
    with Server(build_dir, tool_models.build(family, tmp_path, unspecial=[final, drafted])) as server:
        assert reply_of(server, final, reasoning_effort="low") == ("Hm.", None, *CALLED)
        assert reply_of(server, drafted, reasoning_effort="low") == (thought, "No.", [], "stop")
        assert reply_of(server, final, reasoning_effort="low", max_tokens=1) == (thought, None, [], "length")


def test_a_call_after_any_opener_is_held_to_the_allowed_tools(build_dir, tmp_path):
    wrong = '<tool_call>[{"name": "shell", "arguments": {}}]'
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NOW]}}
    with Server(
        build_dir, tool_models.build("granite", tmp_path, unspecial=[wrong, "<tool_call>"])
    ) as server:
        bias = {token_of(server, wrong): 100, token_of(server, "<tool_call>"): 60}
        options = {"tool_choice": choice, "logit_bias": bias, "parallel_tool_calls": False, "max_tokens": 100}
        assert [name for name, _ in parts(ask(server, tools=[SHELL, NOW], **options).choices[0])[2]] == [
            "now"
        ]
