"""All of a chat reaches the model, or the error names what is at fault."""

import json

import pytest
import tiny_models
import tool_models
from serving import Server
from tool_requests import NOW, prompt_of, say

HERMES = '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
CALLS = "{% for c in m.tool_calls %}" + HERMES + "{% endfor %}"
SHOWN = "{{ m.content }}" + CALLS


def leaving_out(condition, shown=SHOWN, before=tool_models.LISTED_TOOLS):
    return tool_models.template(before, "{% if not (" + condition + ") %}" + shown + "{% endif %}")


FORGETFUL = {
    "system": leaving_out("m.role == 'system'", before=""),
    "later_system": leaving_out("m.role == 'system' and not loop.first"),
    "system_with_tools": leaving_out("m.role == 'system' and tools"),
    "results": leaving_out("m.role == 'tool'"),
    "second_call": leaving_out("false", SHOWN.replace("m.tool_calls", "(m.tool_calls or [])[:1]")),
    "content_with_calls": leaving_out("false", "{{ '' if m.tool_calls else m.content }}" + CALLS),
    "tools_with_system": leaving_out(
        "false", before="{% if messages[0].role != 'system' %}" + tool_models.LISTED_TOOLS + "{% endif %}"
    ),
}


def serve(build_dir, folder, template):
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return Server(build_dir, tool_models.build("qwen3", folder))


@pytest.mark.parametrize("name", FORGETFUL)
def test_what_a_template_drops_is_written_another_way(build_dir, tmp_path, name):
    calls = [{"id": each, "function": {"name": f"call-{each}"}} for each in "ab"]
    messages = [
        say("system", "rule-1"),
        say("developer", "rule-2"),
        say("user", "question-1"),
        say("assistant", "remark", tool_calls=calls),
        *(say("tool", f"result-{each}", tool_call_id=each) for each in "ab"),
        say("system", "rule-3"),
        say("user", "question-2"),
    ]
    texts = [message["content"] for message in messages] + ["call-a", "call-b", '"now"']
    with serve(build_dir, tmp_path, FORGETFUL[name]) as server:
        prompt = prompt_of(server, messages, tools=[NOW])
        assert {text: prompt.count(text) for text in texts} == dict.fromkeys(texts, 1)
        assert '"now"' in prompt_of(server, [say("user", "q")], tools=[NOW])
        assert prompt_of(server, [say("user", "q")]) == "<|user|>q</s><|assistant|>"


def test_a_template_for_tools_alone_is_used(build_dir, tmp_path):
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("Own:" + leaving_out("false"))
    with serve(build_dir, tmp_path, tool_models.template("", "{{ m.content }}")) as server:
        prompt = prompt_of(server, [say("user", "q")], tools=[NOW])
    assert prompt == f"Own:{json.dumps(NOW)}<|user|>q</s><|assistant|>"


def test_what_has_no_place_is_refused(build_dir, tmp_path):
    with serve(build_dir, tmp_path, leaving_out("m.role == 'assistant' and loop.first")) as server:
        for body, culprit in [
            ({"messages": [say("assistant", "a"), say("user", "q")]}, "'messages[0]'"),
            ({"messages": [say("user", "q")], "documents": [{"text": "d"}]}, "'documents'"),
        ]:
            status, text = server.request("POST", "/v1/chat/completions", body)
            assert status == 400
            assert culprit in json.loads(text)["error"]["message"]


def test_a_turn_is_opened_after_the_assistants_own(build_dir, tmp_path):
    template = (
        "{% for m in messages %}{{ m.content }};{% endfor %}"
        "{% if add_generation_prompt and messages[-1].role == 'user' %}<|assistant|>{% endif %}"
    )
    messages = [say("user", "q"), say("assistant", "a")]
    with serve(build_dir, tmp_path, template) as server:
        assert prompt_of(server, messages) == "q;a;<|assistant|>"
        assert prompt_of(server, messages, add_generation_prompt=False) == "q;a;"


@pytest.fixture
def folder(tmp_path):
    return tiny_models.build("qwen3_moe", tmp_path)


@pytest.mark.parametrize("source", ["", "\ufeff \r\n", "{# to do #}", "chatml", "{{ messages | length }}"])
def test_a_template_that_writes_no_message_ends_the_start(refusal, folder, source):
    (folder / "mine.jinja").write_text(source, encoding="utf-8")
    assert "MODEL/mine.jinja" in refusal(folder, "--chat-template", folder / "mine.jinja")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat_template.jinja", ""),
        ("additional_chat_templates/tool_use.jinja", "\n"),
        ("tokenizer_config.json", '{"chat_template": ""}'),
    ],
)
def test_so_does_the_models_own(refusal, folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(content)
    assert f"MODEL/{name} is empty" in refusal(folder)
