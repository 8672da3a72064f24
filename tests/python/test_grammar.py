"""Whatever a grammar allows is valid, and what is valid is allowed."""

import datetime
import enum
import itertools
import json
import random
import re
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from grammar_harness import SPECIAL, Driver, parse, text_of, validator


@pytest.fixture(scope="module")
def driver(build_dir, tmp_path_factory):
    driver = Driver(build_dir, tmp_path_factory.mktemp("grammar"))
    yield driver
    driver.close()


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def check_walks(driver, schema, walks=20):
    judge = validator(schema)
    texts = driver.walks(["json_value", schema], walks)
    for text in texts:
        assert judge.is_valid(parse(text)), (schema, text)
    return texts


def check_agreement(driver, schema, values):
    judge = validator(schema)
    valid = [dumps(value) for value in values if judge.is_valid(value)]
    assert driver.matched(["json_value", schema], [dumps(value) for value in values]) == valid, schema
    return valid


def test_any_object(driver):
    walks = driver.walk_ids(["any_object"], 200)
    assert all(isinstance(parse(text_of(ids)), dict) for ids in walks)
    assert min(id for ids in walks for id in ids) >= len(SPECIAL)

    value = {"a": [1, -2.5e-7, 1e22, True, None, {}, []], 'é"\\\n\x01': {"😀": "語/\u2028"}, "": ""}
    good = [dumps(value), json.dumps(value), dumps(value, indent=4), dumps(value, separators=(",", ":"))]
    bad = ["[]", "{", '{"a":1,}', '{"a":01}', '{"a":1e999}', '{"a":"\n"}', r'{"a":"\ud83d"}', '{"a":"<s>"}']
    stalling = ["{" + " " * 50 + "}", "{\n\n\n}", "{} ", '{"a":' + "1" * 50 + "}"]
    assert driver.matched(["any_object"], good + bad + stalling) == good


NULL, INTEGER, STRING = ({"type": name} for name in ("null", "integer", "string"))
TREE = record(value=INTEGER, children={"type": "array", "items": {"$ref": "#"}, "maxItems": 1})
# Each with values of which some are valid and some are not.
CASES = [
    ({"type": ["string", "null"]}, ["a", None, 1]),
    ({"type": "boolean"}, [True, False, 0]),
    (
        {"enum": ["a\n", 1, 1.5, None, True, [1, {"b": 2}], {}]},
        ["a\n", 1.5, [1, {"b": 2}], {}, [1], False, "1"],
    ),
    (
        {"type": "string", "enum": ["a", "bcd", "xyz", 5], "minLength": 2, "pattern": "c"},
        ["a", "bcd", "xyz", 5],
    ),
    ({"enum": [1, 5, 10, 2.5], "maximum": 5, "multipleOf": 2.5}, [1, 5, 10, 2.5]),
    ({"const": {"a": [None]}}, [{"a": [None]}, {"a": []}, {}, {"a": [None], "b": 1}]),
    (TREE, [{"value": 1, "children": [{"value": 2, "children": children}]} for children in ([], [1])]),
    (
        {
            "$defs": {"a/b c": INTEGER, "unused": {"uniqueItems": True}},
            "$ref": "#/$defs/a~1b%20c",
            "minimum": 3,
        },
        [2, 3, "3"],
    ),
    (
        {
            "type": "object",
            "properties": {"a": INTEGER, "b": NULL, "c": STRING, "d": False},
            "required": ["b"],
        },
        [{}, {"b": None}, {"a": 1, "b": None}, {"b": None, "c": ""}, {"a": 1}, {"b": None, "d": 1}],
    ),
    (
        {"type": "object", "properties": {"a": NULL, "u": NULL}, "additionalProperties": INTEGER},
        [{}, {"a": 1}, {"a": None, "ab": 1, "": 2}, {"b": None}],
    ),
    (
        {"type": "object", "required": ["x"], "additionalProperties": NULL},
        [{"x": None, "y": None}, {"x": 1}, {}],
    ),
    (
        {
            "type": "object",
            "patternProperties": {"^a": INTEGER, "^a?b$": {"minimum": 5, "type": ["integer", "null"]}},
        },
        [{}, {"a": 1, "b": None}, {"ab": 5}, {"ab": 1}, {"ab": None}, {"a": "x"}],
    ),
    (
        {
            "type": "object",
            "properties": {"aa": {"maximum": 3}, "c": STRING},
            "patternProperties": {"^a": INTEGER},
            "allOf": [{"patternProperties": {"^[a-c]": True}, "additionalProperties": {"type": "null"}}],
            "additionalProperties": {"type": ["null", "boolean"]},
        },
        [{"aa": 3, "c": "", "a": 9, "b": True, "d": None}, {"aa": 4}, {"aa": None}, {"b": 1}, {"d": True}],
    ),
    ({"type": "object", "propertyNames": {"enum": ["a", "b"]}}, [{"b": 1, "a": []}, {"c": 1}]),
    (
        {"type": "array", "prefixItems": [INTEGER, STRING], "items": NULL, "minItems": 1, "maxItems": 3},
        [[], [1], ["a"], [1, "a"], [1, "a", None], [1, "a", 1], [1, "a", None, None]],
    ),
    ({"type": "array", "maxItems": 0}, [[], [1]]),
    ({"type": "array", "prefixItems": [NULL], "items": False}, [[], [None], [None, None]]),
    ({"type": "string", "minLength": 2, "maxLength": 3}, ["a", "😀語", '\n"\\', "abcd"]),
    ({"type": "string", "maxLength": 40}, ["x" * 40, "x" * 41, "y" * 33, "語" * 40, "語" * 41]),
    ({"type": "string", "pattern": "^a+b?$", "minLength": 3, "maxLength": 4}, ["ab", "aab", "aaaa", "aaaab"]),
    ({"type": "string", "format": "email", "maxLength": 254}, ["a.b+c@mail.example.org", "nobody"]),
    (
        {"allOf": [{"type": "number"}, {"type": "integer", "multipleOf": 2}, {"multipleOf": 3}]},
        [6, 4, 9, 1.5],
    ),
    (
        {
            "type": "object",
            "properties": {"a": INTEGER, "b": INTEGER},
            "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        [{}, {"a": 1}, {"b": 1}, {"a": 1, "b": 2}],
    ),
    ({"oneOf": [STRING, INTEGER, {"not": {}}]}, ["a", 1, None]),
    ({"anyOf": [INTEGER | {"minimum": 2, "maximum": 1}, NULL]}, [1, 2, None]),
    (INTEGER | {"format": "int64", "title": "t", "default": "x", "x-order": 1, "examples": []}, [1, "x"]),
]


@pytest.mark.parametrize(("schema", "values"), CASES)
def test_keywords(driver, schema, values):
    check_walks(driver, schema, 40)
    assert 0 < len(check_agreement(driver, schema, values)) < len(values)


@pytest.mark.parametrize(("low", "high"), [(0, 64), (63, 65), (64, 193), (130, 4300), (0, 2**63)])
def test_long_counts_are_exact(driver, low, high):
    edges = {max(0, edge + step) for edge in (low, 128, 4096, min(high, 5000)) for step in (-1, 0, 1)}
    check_agreement(driver, STRING | {"minLength": low, "maxLength": high}, ["x" * count for count in edges])
    array = {"type": "array", "items": NULL, "minItems": low, "maxItems": high}
    check_agreement(driver, array, [[None] * count for count in edges if count < 300])


def test_numbers(driver):
    rng = random.Random(1)
    edges = [0, 1, -1, 9, 10, 99, 100, -100, 255, 1200, 0.5, -0.25, 0.07, 0.001, 19.99, -12.5, 2**63 - 1]
    near = {
        Decimal(str(edge)) + Decimal(step) for edge in edges[:-1] for step in ("-1", "-0.01", 0, "0.01", 1)
    }
    values = [int(value) if value == int(value) else float(value) for value in sorted(near)] + [
        2**63 - 1,
        2**63,
    ]
    for _ in range(120):
        schema = {"type": rng.choice(["integer", "number"])}
        for keyword in rng.sample(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], rng.randint(1, 3)
        ):
            schema[keyword] = rng.choice(edges)
        if rng.random() < 0.5:
            schema["multipleOf"] = rng.choice([1, 2, 7, 10, 300, 0.5, 0.01, 0.25, 1.5])
        if "error" in (answer := driver.ask(["json_value", schema])):
            assert "no value satisfies" in answer["error"]
            assert not any(map(validator(schema).is_valid, values)), schema
        else:
            check_walks(driver, schema)
            check_agreement(driver, schema, values)


@pytest.mark.parametrize(
    "limits",
    [
        {"exclusiveMinimum": 0.9999999999999, "exclusiveMaximum": 1},
        {"exclusiveMinimum": 0, "maximum": 1e-30},
        {"minimum": 1e30},
        {"minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308},
        {"multipleOf": 86400},
        {"multipleOf": 10**9, "minimum": 1},
    ],
)
def test_extreme_numbers(driver, limits):
    check_walks(driver, {"type": "number"} | limits)


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(
            ["a", "b", ".", '"', "é", r"\d", r"\W", r"\\", "[ab]", "[^a]", r"[\x61-\u00e9]", "^", "$"]
        )
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    repeated = f"(?:{first}){rng.choice(['*', '+', '?', '{2}', '{1,2}', '{2,}', '*?'])}"
    return rng.choice([first + second, first + second, f"({first}|{second})", f"({first}|)", repeated])


def test_patterns(driver):
    rng = random.Random(2)
    texts = ["".join(word) for length in range(4) for word in itertools.product('ab1"é', repeat=length)]
    for _ in range(100):
        start = rng.choice(["", "^", "^", f"^(?{rng.choice('=!')}{random_pattern(rng, 1)})"])
        pattern = start + random_pattern(rng, 3) + rng.choice(["", "$"])
        schema = STRING | {"pattern": pattern}
        if "error" in (answer := driver.ask(["json_value", schema])):
            assert "no value satisfies" in answer["error"]
            assert not any(re.search(pattern, text, re.ASCII) for text in texts), pattern
            continue
        check_agreement(driver, schema, texts)
        # The length brings a walk to its end. Python's `$` would also match before a last newline.
        for text in driver.walks(["json_value", schema | {"maxLength": 20}], 5):
            assert re.search(pattern.replace("$", r"\Z"), parse(text), re.ASCII), (pattern, text)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{Lu}\p{L}+\P{L}$", ["Éa語1"], ["éa1", "Éaa"]),
        (r"^\s\S$", ["\u3000a", "\tb"], ["a ", "  "]),
        (r"^(?<face>\ud83d\ude00|\u{1F601})[\w-]{x}\/$", ["😀-{x}/", "😁_{x}/"], ["😂-{x}/"]),
    ],
)
def test_syntax_that_python_lacks(driver, pattern, good, bad):
    texts = [dumps(text) for text in good + bad]
    assert driver.matched(["json_value", STRING | {"pattern": pattern}], texts) == texts[: len(good)]


FORMAT_EXAMPLES = {
    "date": [
        f"{year}-{day}" for year in ("0000", 1900, 2000, 2023, 2024) for day in ("02-29", "04-31", "12-31")
    ],
    "time": ["23:59:59.25+05:30", "00:00:00Z", "24:00:00Z", "12:00:00"],
    "date-time": ["2024-02-29T12:00:00Z", "2024-02-30T12:00:00Z"],
    "duration": ["P1Y2M3DT4H5M6S", "PT15M", "P2W", "P", "P1DT"],
    "email": ["first.last@example.co.uk", "example.org"],
    "hostname": ["a-1.example.org", "localhost", "-a.org", "a..org"],
    "ipv4": ["192.0.2.255", "192.0.2.256", "01.2.3.4"],
    "ipv6": ["::", "::1", "2001:db8::8:1", "1:2:3:4:5:6:7:8", "::ffff:192.0.2.1", "1::2::3", "1:2:3:4:5:6:7"],
    "uuid": [str(uuid.UUID(int=2**127 + 11)), "0" * 32],
    "uuid4": [str(uuid.UUID(int=11, version=4)), str(uuid.UUID(int=11))],
    "uuid1": [str(uuid.UUID(int=11, version=1)), str(uuid.UUID(int=11, version=4))],
    "ipvanyaddress": ["192.0.2.255", "::1", "localhost"],
    "base64": ["", "YQ==", "+/8=", "YWJj", "YQ", "-_8="],
    "base64url": ["YQ==", "-_8=", "+/8="],
    "uri": ["https://example.org:8080/a%20b?c=d#e", "example"],
}


@pytest.mark.parametrize("name", FORMAT_EXAMPLES)
def test_formats(driver, name):
    check_walks(driver, STRING | {"format": name}, 100)
    assert check_agreement(driver, STRING | {"format": name}, FORMAT_EXAMPLES[name])


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(9, ge=1, le=9, description="left")


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=20, pattern="^[A-Z]")
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(max_length=3)
    born: datetime.date | None
    key: uuid.UUID
    place: tuple[float, float]
    scores: dict[Colour, pydantic.PositiveFloat]
    favourite: Colour = Colour.RED
    codes: dict[Annotated[str, pydantic.Field(pattern="^[a-z]{2}$")], int] = {}
    photo: pydantic.Base64Bytes = b""


def test_pydantic(driver):
    schema = Owner.model_json_schema()
    for text in check_walks(driver, schema, 60):
        Owner.model_validate_json(text)
    pets = [Cat(kind="cat"), Dog(kind="dog", friend=Dog(kind="dog"))]
    owner = Owner(
        name="Zoë", pets=pets, born=None, key=uuid.UUID(int=5), place=(1.5, -2), scores={"red": 0.1}
    )
    texts = [owner.model_dump_json(), owner.model_dump_json(indent=2, exclude_defaults=True)]
    assert driver.matched(["json_value", schema], texts) == texts


def test_text_before_a_marker(driver):
    texts = ["".join(word) for length in range(9) for word in itertools.product("ab", repeat=length)]
    grammar = ["sequence", ["text_before", "aba"], ["text", "aba"]]
    assert driver.matched(grammar, texts) == [t for t in texts if "aba" in t and t.index("aba") == len(t) - 3]


def test_reasoning_and_then_calls(driver):
    call = [
        "sequence",
        ["markup", "<|user|>f"],
        ["json_object", {"properties": {"a": NULL}, "required": ["a"]}],
    ]
    breaks = ["repeat", ["text", "\n"], 0, 2]
    thought = ["optional", ["sequence", ["text_before", "</think>"], ["markup", "</think>"], breaks]]
    grammar = ["sequence", thought, ["repeat", ["choice", call, ["text", "<s>"]], 1, 2]]
    one = r'(<\|user\|>f\{\s*"a": ?null\s*\}|<s>)'
    for ids in driver.walk_ids(grammar, 50):
        assert re.fullmatch(rf"\s*{one}{one}?", text_of(ids).split("</think>", 1)[-1])
        assert [SPECIAL[id] for id in ids if id < len(SPECIAL)] == ["<|user|>"] * text_of(ids).count(
            "<|user|>"
        )


def test_tags(driver):
    tags = ['<｜DSML｜p name="', '" string="true">', '" string="false">', "</｜DSML｜p>", "\n"]
    properties = {
        "command": STRING,
        "mode": {"enum": ['a"b', 1]},
        "code": {"type": ["string", "null"], "pattern": "^[a-c\n]+$"},
        "note": STRING | {"maxLength": 5},
        "list": {"type": "array", "items": {"$ref": "#/properties/mode"}},
    }
    schema = {"properties": properties, "required": ["mode"], "additionalProperties": INTEGER}
    grammar = ["tagged_object", schema, *tags]
    element = re.compile('<｜DSML｜p name="([^"]*)" string="(true|false)">(.*?)</｜DSML｜p>', re.DOTALL)
    for text in driver.walks(grammar, 60):
        assert "\n".join(match[0] for match in element.finditer(text)) == text
        found = element.findall(text)
        validator(schema).validate(
            {name: body if raw == "true" else parse(body) for name, raw, body in found}
        )

    text = f'{tags[0]}command{tags[1]}ls "a" 2>&1\n</p>{tags[3]}\n{tags[0]}mode{tags[2]}1{tags[3]}'
    assert driver.matched(grammar, [text, ""]) == [text]
    assert driver.matched(["tagged_object", record(), *tags], [text, ""]) == [""]


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        ({"type": "array", "uniqueItems": True}, "`uniqueItems` at #/properties/a is not supported"),
        ({"not": STRING}, "`not` at #/properties/a is not supported"),
        ({"items": {"if": {}}}, "`if` at #/properties/a/items is not supported"),
        ({"patternProperties": {r"\b": {}}}, "`patternProperties` at #/properties/a cannot be enforced"),
        ({"format": "iri"}, '`format` at #/properties/a is "iri", which is not supported'),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "`oneOf` at #/properties/a is supported only where"),
        ({"oneOf": [{"properties": {"k": {"const": k}}, "required": ["k"]} for k in "ab"]}, "`oneOf` at"),
        ({"type": "text"}, "`type` at #/properties/a must be null, boolean"),
        ({"type": {"b": "string"}}, "`type` at #/properties/a must be"),
        ({"minimum": "1"}, "`minimum` at #/properties/a must be a number"),
        ({"multipleOf": 0}, "`multipleOf` at #/properties/a must be a number above 0"),
        ({"maxItems": -1}, "`maxItems` at #/properties/a must be a whole number"),
        ({"required": "b"}, "`required` at #/properties/a must be a list of names"),
        ({"anyOf": {}}, "`anyOf` at #/properties/a must be a list of schemas"),
        (5, "the schema at #/properties/a must be an object or a boolean"),
        ({"$ref": "other.json"}, "`$ref` at #/properties/a must be a pointer into this schema"),
        ({"$ref": "#/$defs/b"}, "points to #/$defs/b, which does not exist"),
        ({"anyOf": [{"$ref": "#/properties/a"}, NULL]}, "refers to itself"),
        ({"$ref": "#"}, "no value satisfies the schema"),
        ({"enum": []}, "no value satisfies the schema"),
        (STRING | {"minLength": 2, "maxLength": 1}, "no value satisfies the schema; see #/properties/a"),
        (STRING | {"pattern": r"^\ud800$"}, "no value satisfies the schema; see #/properties/a"),
        ({"pattern": r"(a)\1"}, "`pattern` at #/properties/a cannot be enforced: it has the escape `\\1`"),
        *(
            ({"pattern": bad}, "`pattern` at")
            for bad in ["(", ")", "[a", "*", "a{2,1}", "[b-a]", "\\", r"\b", r"\xZ1"]
        ),
        *(
            ({"pattern": bad}, "supported")
            for bad in ["(?i)a", "(?<=a)b", "a(?=b)", "^(?=a)b|c", "[[:alpha:]]"]
        ),
    ],
)
def test_refusals(driver, inner, message):
    error = driver.ask(["json_value", record(a=inner)])["error"]
    assert error.startswith("schema: ")
    assert message in error


def chain(length, link):
    definitions = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$defs": definitions | {str(length): NULL}, "$ref": "#/$defs/0"}


HOSTILE = {
    "exponential automaton": STRING | {"pattern": "a[ab]{40}$"},
    "nested counts": STRING | {"pattern": "(((){999}){999}){999}"},
    "nested groups": STRING | {"pattern": "(" * 100_000},
    "large divisor": INTEGER | {"multipleOf": 999_983},
    "long references": chain(3000, lambda inner: inner),
    "exponential choices": chain(
        28, lambda inner: {"anyOf": [inner | {"minimum": 1}, inner | {"maximum": 1}]}
    ),
    "many choices": {"allOf": [{"anyOf": [{}, {}]}] * 3000},
    "overlapping patterns": {"patternProperties": {letter: {} for letter in "abcdefghijklmnopqrstuvwxyz"}},
    "long constant": {"const": "a" * 600_000},
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_schemas_are_refused(driver, name):
    assert re.search("too |more than", driver.ask(["json_value", HOSTILE[name]])["error"])


def test_large_schemas_work(driver):
    rng = random.Random(3)
    words = ["".join(rng.choices("abcdefgh", k=15)) for _ in range(1000)]
    assert check_agreement(driver, {"type": "array", "items": {"enum": words}}, [words[::5], ["a"]])
    optional = {"type": "object", "properties": {f"p{i}": INTEGER for i in range(5000)}}
    assert check_agreement(driver, optional, [{f"p{i}": i for i in range(0, 5000, 100)}])
    check_walks(driver, chain(2000, lambda inner: {"type": "array", "items": inner, "maxItems": 1}), 3)


def test_ambiguity_is_not_exponential(driver):
    schema = {"anyOf": [INTEGER, *(record(left={"$ref": "#"}, op={"const": op}) for op in "+-*/")]}
    value = 1
    for depth in range(100):
        value = {"left": value, "op": "+-*/"[depth % 4]}
    texts = [dumps(value), dumps({"left": value, "op": "%"})]  # jsonschema itself would take 4 ** 100 steps
    assert driver.matched(["json_value", schema], texts) == texts[:1]
