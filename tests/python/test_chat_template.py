"""Finding a model's template, the options of a request, and published templates."""

import json
from random import Random

import pytest
from chat_template_generators import TOOL, conversation
from chat_template_harness import REFUSED, compile_reference, driver_fixture, render_reference  # noqa: F401

CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ pad_token is defined }}"


@pytest.fixture
def model(tmp_path):
    """Makes a model folder from bytes, text and JSON documents by file name."""

    def write(files):
        for name, content in files.items():
            text = json.dumps(content) if isinstance(content, dict) else content
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path

    return write


def named(**templates):
    return {"chat_template": [{"name": name, "template": text} for name, text in templates.items()]}


@pytest.mark.parametrize("files", [{}, {CONFIG: {}}, {CONFIG: {"chat_template": None}}])
def test_model_without_a_template(driver, model, files):
    assert driver.ask(model(files)) == {}


def test_order_of_the_places_searched(driver, model):
    assert driver.ask(model({"chat_template.json": {"chat_template": "a"}})) == {"prompt": "a"}
    assert driver.ask(model({CONFIG: {"chat_template": "b", "eos_token": "</s>"}})) == {"prompt": "b"}
    assert driver.ask(model({"chat_template.jinja": "c"})) == {"prompt": "c"}
    folder = model({"mine é.txt": "d{{ eos_token }}", "chat_template.jinja": "{% broken"})
    assert driver.ask(folder, override=folder / "mine é.txt") == {"prompt": "d</s>"}


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: named(rag="{% broken", tool_use="tools", default="plain")},
        {CONFIG: {"chat_template": {"default": "plain", "tool_use": "tools"}}},
        {"chat_template.jinja": "plain", "additional_chat_templates/tool_use.jinja": "tools"},
    ],
)
def test_tools_pick_among_named_templates(driver, model, files):
    assert driver.ask(model(files), variables={"tools": None}) == {"prompt": "plain"}
    assert driver.ask(model(files), variables={"tools": [TOOL]}) == {"prompt": "tools"}


@pytest.mark.parametrize(
    ("config", "token_map", "prompt"),
    [
        ({"bos_token": "<s>", "eos_token": {"content": "</s>"}, "pad_token": None}, {}, "<s>|</s>|False"),
        ({"eos_token": "old"}, {"eos_token": {"content": "new"}, "pad_token": "p"}, "|new|True"),
        ({"eos_token": "new", "added_tokens_decoder": {}}, {"eos_token": "old"}, "|new|False"),
    ],
)
def test_special_tokens(driver, model, config, token_map, prompt):
    folder = model({CONFIG: config, TOKEN_MAP: token_map, "chat_template.jinja": TOKENS})
    assert driver.ask(folder) == {"prompt": prompt}
    assert driver.ask(folder, variables={"bos_token": "mine"})["prompt"].startswith("mine|")


def test_files_saved_on_windows(driver, model):
    config = '\ufeff{\r\n"eos_token": "e"\r\n}'
    source = "\ufeff{% if true %}\r\na\r\n{% endif %}\r\n{{ eos_token }}\r\n"
    assert driver.ask(model({CONFIG: config, "chat_template.jinja": source})) == {"prompt": "a\ne"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("chat_template.jinja", "a\n{{ 'b\nc' }}\n{% if %}", "line 4: expected an expression"),
        ("chat_template.jinja", b"a\ncaf\xe9", "line 2: the text is not UTF-8"),
        ("chat_template.jinja", "{% for a in b recursive %}{% endfor %}", "'recursive' is not supported"),
        (CONFIG, {"chat_template": "\n{{ a | shout }}"}, "line 2: the filter 'shout'"),
        (CONFIG, {"chat_template": 1}, "malformed chat_template"),
        (CONFIG, {"chat_template": ["a"]}, "malformed chat_template"),
        (CONFIG, {"chat_template": [{"name": "default"}]}, "malformed chat_template"),
        (CONFIG, '{"chat_template": "a', "not valid JSON"),
    ],
)
def test_bad_file_is_named(driver, model, name, content, cause):
    folder = model({name: content})
    error = driver.ask(folder)["error"]
    assert str(folder / name) in error
    assert cause in error


def test_missing_override_is_named(driver, tmp_path):
    assert "absent.jinja" in driver.ask(tmp_path, override=tmp_path / "absent.jinja")["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"messages": "hello"}, "messages must be an array"),
        ({"variables": [1]}, "must be an object"),
        ({"variables": {"messages": []}}, "'messages' is a field"),
        ({"continue_final_message": True}, "add_generation_prompt"),
    ],
)
def test_bad_request(driver, arguments, cause):
    assert cause in driver.ask_source("a", **arguments)["error"]


def continued(driver, shown, contents):
    source = f"{{% for m in messages %}}[ {{{{ {shown} }}}} ]{{% endfor %}}"
    messages = [{"role": "assistant", "content": content} for content in contents]
    return driver.ask_source(source, messages, add_generation_prompt=False, continue_final_message=True)


@pytest.mark.parametrize(
    ("shown", "contents", "prompt"),
    [
        ("m.content", ["a ", "a "], "[ a  ][ a "),
        ("m.content", ["a", ""], "[ a ][ "),
        ("m.content", ["]"], "[ ]"),
        ("m.content | trim ~ '.'", ["a \n"], "[ a"),
        ("m.content | join('+', 'text')", [[{"text": "a"}, {"text": "b"}, {"type": "image"}]], "[ a+b"),
    ],
)
def test_continue_final_message(driver, shown, contents, prompt):
    assert continued(driver, shown, contents) == {"prompt": prompt}


@pytest.mark.parametrize(
    ("shown", "contents", "cause"),
    [
        ("m.content", [], "no message"),
        ("m.content", [None], "no text"),
        ("m.role", ["a"], "drops"),
        ("m.content.split('|')[-1]", ["a|b"], "drops"),
    ],
)
def test_message_that_cannot_be_continued(driver, shown, contents, cause):
    assert cause in continued(driver, shown, contents)["error"]


def test_threads_share_a_template(driver):
    source = (
        "{% set ns = namespace(text='') %}{% macro f(i) %}{{ [i, 'a', eos_token] | join }}{% endmacro %}"
        "{% for i in range(2000) %}{% set ns.text = ns.text + f(i) %}{% endfor %}{{ ns.text }}"
    )
    assert driver.ask_source(source, threads=4) == {"prompt": render_reference(source)}


@pytest.mark.parametrize(
    "repo", ["ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_published_template(driver, hub_files, repo):
    folder = hub_files(repo, CONFIG, TOKEN_MAP)
    config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
    template = compile_reference(config["chat_template"])
    tokens = {name: config[name] for name in ("bos_token", "eos_token")}
    rendered = 0
    for seed in range(200):
        messages, variables = conversation(Random(seed))
        options = {"messages": messages, "add_generation_prompt": seed % 2 == 0}
        before = render_reference(template, **tokens, **variables, **options)
        prompt = driver.ask(folder, variables=variables, **options).get("prompt", REFUSED)
        # A template may print the date, which can change between two calls.
        assert prompt == before or prompt == render_reference(template, **tokens, **variables, **options)
        rendered += prompt != REFUSED
    assert rendered > 150
