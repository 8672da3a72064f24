"""Qwen's and GLM's unquoted values: what the grammar allows, the tool parser reads back unchanged."""

import json
import random

import pytest
from grammar_harness import Driver

ELEMENTS = {
    "qwen3_coder": "<parameter={}>\n{}\n</parameter>\n",
    "glm": "<arg_key>{}</arg_key><arg_value>{}</arg_value>",
}
STRING = {"type": "string"}
LONG = STRING | {"minLength": 1, "maxLength": 100_000}
XML = "<a>\n  <parameter>1</parameter>\n  <arg_value>2</arg_value>\n</function>\n</a>"
pytestmark = pytest.mark.parametrize("family", ELEMENTS)


@pytest.fixture(scope="module")
def driver(build_dir, tmp_path_factory):
    driver = Driver(build_dir, tmp_path_factory.mktemp("bare"))
    yield driver
    driver.close()


def allowed(driver, family, schema, values):
    """Each value is followed by an argument that would close a JSON string."""
    parameters = {"properties": {"a": schema, "b": STRING}, "required": ["a", "b"]}
    element = ELEMENTS[family].format
    texts = [element("a", v if isinstance(v, str) else json.dumps(v)) + element("b", '"]') for v in values]
    answer = driver.ask(["bare_arguments", parameters, family], texts)
    assert "error" not in answer, answer
    found = []
    for value, matches, parsed in zip(values, answer["matched"], answer["parsed"], strict=True):
        if matches:
            assert json.loads(parsed) == {"a": value, "b": '"]'}
            found.append(value)
    return found


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING, [XML, "", "[1]"], []),
        (STRING | {"minLength": 1}, [XML, "<"], [""]),
        (STRING | {"maxLength": 100}, ["<b>a</b>", "<" * 100], ["a" * 101]),
        (STRING | {"pattern": "^<b>$"}, ["<b>"], ["b"]),
        (STRING | {"pattern": "^<[a-z]{1,300}>$"}, ["<b>"], ["b"]),
        (LONG, ["a" * 3000, " 1"], [""]),
        ({"anyOf": [LONG, {"type": "array"}]}, ["a" * 3000, "1", [1]], [""]),
        ({"type": ["string", "integer"], "maxLength": 200}, ["3 apples", 3], ["a" * 201]),
        ({"type": ["string", "array"], "minLength": 1}, [XML, "[a] b", [XML]], ['["a']),
        ({}, [XML, "[a]", [XML]], ['["a']),
    ],
)
def test_strings_that_the_schema_allows_can_be_written(driver, family, schema, good, bad):
    assert allowed(driver, family, schema, good + bad) == good


@pytest.mark.parametrize(
    "schema",
    [STRING, STRING | {"maxLength": 60}, LONG, STRING | {"pattern": "<"}, {"type": ["string", "array"]}, {}],
)
def test_markup_in_a_value_is_refused_or_read_back(driver, family, schema):
    tags = ["parameter", "function", "tool_call", "arg_key", "arg_value"]
    words = [f"<{slash}{tag}>" for tag in tags for slash in ("", "/")]
    words += ["<parameter=b>", "<function=f>", "\n", "\n", "\n", " ", "x", "[", '"', '["', "\\", "<"]
    rng = random.Random(0)
    texts = ["".join(rng.choices(words, k=rng.randint(1, 5))) for _ in range(300)]
    lists = [[text] for text in texts] if schema.get("type") != "string" else []
    found = allowed(driver, family, schema, texts + lists)
    assert len(found) > len(lists)
    assert all(each in found for each in lists)
