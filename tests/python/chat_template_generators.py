"""Seeded generators of templates and conversations."""

import re

VARIABLES = {
    "n": 3,
    "word": " Straße ΟΔΟΣ 漢字🙂\u3000",
    "lines": 'a,b\r\n\n it\'s "c",\u2028d\x00',
    "numbers": [3, -1, 2, 3],
    "words": ["b", "A", "", "é", "a"],
    "user": {"name": "Zoë", "age": 7, "tags": ["x"], "ratio": 0.1, "boss": None},
    "people": [{"name": "b", "age": 2}, {"name": "A", "age": 2}, {"name": "c", "age": 0, "pet": "cat"}],
}

# Each <rule> in a choice is expanded in turn. The choices before a "" end the recursion.
GRAMMAR = {
    "int": ["0", "1", "2", "7", "(-1)", "(-3)", "n", "user.age", "true", "",
            "(<int> + <int> * <int>)", "(<int> - <int> - <int>)", "(<int> // <int>)", "(<int> % <int>)",
            "(-<int> ** 2)", "<str>|length", "<list>|length", "<str>.find(<str>)", "<str>.rfind(<str>)",
            "<str>.count(<str>)", "<float>|int", "<int>|abs", "<ints>|sum"],
    "float": ["0.5", "2.675", "1e-5", "1e16", "user.ratio", "",
              "(<int> / <int>)", "(<float> * <int>)", "(<float> + <float>)", "(<float> % <int>)",
              "(<float> - <int>)", "<float>|round(2)", "<int>|float"],
    "str": ["word", "lines", "user.name", "''", "','", "'a'", "' '", "'字'", "'ab-c d'", "",
            "(<str> + <str>)", "(<any> ~ <any>)", "(<str> * 2)", "(<str>)[<slice>]", "(<str>).strip()",
            "(<str>).lstrip(<str>)", "(<str>).rstrip(<str>)", "(<str>).title()", "(<str>).upper()",
            "(<str>).replace(<str>, <str>, <int>)", "(<any>|string)", "(<any>|trim)", "(<str>|lower)",
            "(<str>|title)", "(<str>|capitalize)", "(<str>|reverse)", "(<str>|indent(<int>, <bool>, <bool>))",
            "(<any>|tojson)", "(<any>|tojson(<bool>, <int>, none, <bool>))", "(<list>|join(<str>))",
            "(<str>).join(<strs>)", "('%s=%r' % (<any>, <any>))", "'{1}{0}'.format(<any>, <any>)"],
    "bool": ["true", "false", "",
             "(<any> == <any>)", "(<int> < <float> <= <int>)", "(<str> >= <str>)", "(<ints> < <ints>)",
             "(<str> in <str>)", "(<any> not in <list>)", "(not <any>)", "((<any>) is <test>)",
             "((<any>) is not <test>)", "<str>.startswith(<str>)", "<str>.endswith((<str>, <str>))"],
    "ints": ["numbers", "[]", "",
             "[<int>, <int>]", "(<ints> + <ints>)", "(<ints>)[<slice>]", "(range(<int>, <int>, <int>)|list)",
             "(<ints>|sort(reverse=<bool>))", "(<ints>|select('odd')|list)",
             "(<ints>|reject('>', <int>)|list)", "(<strs>|map('length')|list)"],
    "strs": ["words", "(user|list)", "",
             "<str>.split()", "<str>.split(<str>, <int>)", "<str>.rsplit(<str>, <int>)",
             "<str>.rsplit(none, <int>)", "<str>.splitlines(<bool>)", "(<str>|list)", "(<strs>|sort)",
             "(<strs>|unique|list)", "(<strs>|select|list)", "(<strs>|reverse|list)",
             "(people|selectattr('age', 'ge', <int>)|map(attribute='name')|list)"],
    "list": ["<ints>", "<strs>", "people", "", "[<any>, <any>]", "(<any>,)", "(user|dictsort)"],
    "any": ["<int>", "<float>", "<str>", "<bool>", "<list>", "none", "user", "absent", "",
            "(<any> or <any>)", "(<any> and <any>)", "(<any> if <any> else <any>)", "(<any> if <any>)",
            "(<list>)[<int>]", "(<str>)[<int>]", "(<any>|default(<any>, <bool>))", "user.get(<str>, <any>)",
            "{<str>: <any>, 'k': <any>}", "<mistyped>"],
    "mistyped": ["(<any>).name", "(<any>|first)", "(<any>|last)", "(<list>|max)", "(<any> + <any>)",
                 "(<any> in <any>)", ""],
    "slice": [":", "::-1", "1:", ":-1", "", "<int>:<int>", "<int>:<int>:<int>", "<int>::<int>",
              ":<int>:<int>"],
    "test": ["defined", "none", "string", "number", "integer", "float", "boolean", "mapping", "iterable",
             "sequence", "true", "false", ""],
}  # fmt: skip


def expression(random, rule="any", depth=4):
    choices = GRAMMAR[rule]
    if depth <= 0:
        choices = choices[: choices.index("")]
    choice = random.choice([choice for choice in choices if choice])
    return re.sub(r"<(\w+)>", lambda match: expression(random, match[1], depth - 1), choice)


class TemplateGenerator:
    """Nested statements that set and read a few variables, amid every kind of white space control."""

    def __init__(self, random):
        self.random = random
        self.macro_count = 0

    def template(self):
        return self.tag("set ns = namespace(total=0)") + self.body(3, in_loop=False)

    def space(self):
        return self.random.choice(["", "", " ", "\n", "\n  ", "\t\n\n", "\r\n ", "x ", "\n\u00a0", " y\n"])

    def delimit(self, opening, code, closing, closing_signs=("", "", "-", "+")):
        left, right = self.random.choice(["", "", "-", "+"]), self.random.choice(closing_signs)
        return f"{self.space()}{opening}{left} {code} {right}{closing}{self.space()}"

    def tag(self, code):
        return self.delimit("{%", code, "%}")

    def show(self, code):
        return self.delimit("{{", code, "}}", ("", "-"))

    def value(self, in_loop):
        values = ["a", "b", "a ~ 'x'", "ns.total", "ns.total % 2", "0", "n"]
        of_loop = ["index", "first", "last", "revindex0", "length", "previtem", "nextitem", "cycle(1, 2)"]
        return self.random.choice(values + [f"loop.{name}" for name in of_loop if in_loop])

    def body(self, depth, in_loop):
        return "".join(self.statement(depth, in_loop) for _ in range(self.random.randint(1, 4)))

    def statement(self, depth, in_loop):
        name, value = self.random.choice("ab"), self.value(in_loop)
        if depth > 0 and self.random.random() < 0.5:
            return self.block(depth - 1, in_loop, name, value)
        choices = [
            self.show(value),
            self.show("a ~ '/' ~ b"),
            self.tag(f"set {name} = {value}"),
            self.tag("set ns.total = ns.total + 1"),
            self.delimit("{#", "{{ note", "#}"),
        ]
        if in_loop:
            jump = self.random.choice(["break", "continue"])
            choices.append(self.tag(f"if {value}") + self.tag(jump) + self.tag("endif"))
        return self.random.choice(choices)

    def block(self, depth, in_loop, name, value):
        def arm(code, in_loop=in_loop):
            return self.tag(code) + self.body(depth, in_loop)

        match self.random.choice(["if", "if", "for", "for", "set", "with", "filter", "macro", "raw"]):
            case "if":
                return (
                    arm(f"if {value}") + arm(f"elif {self.value(in_loop)}") + arm("else") + self.tag("endif")
                )
            case "for":
                items = self.random.choice(["numbers", "[]", "'xy'", "range(4) if ns.total is even"])
                return arm(f"for {name} in {items}", True) + arm("else", False) + self.tag("endfor")
            case "set":
                return arm(f"set {name}") + self.tag("endset")
            case "with":
                return arm(f"with {name} = {value}") + self.tag("endwith")
            case "filter":
                return arm("filter upper") + self.tag("endfilter")
            case "macro":
                self.macro_count += 1
                macro = f"m{self.macro_count}"
                definition = arm(f"macro {macro}({name}=1)", False) + self.tag("endmacro")
                return definition + self.body(0, in_loop) + self.show(f"{macro}({value}) ~ {macro}()")
        return self.delimit("{%", "raw", "%}", ("", "-")) + self.show(value) + self.tag("endraw")


TOOL = {
    "type": "function",
    "function": {
        "name": "météo",
        "description": 'The weather <today> & "tomorrow"',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where", "enum": ["Zürich", "東京"]},
                "days": {"type": "array", "description": "When", "items": {"type": "number", "maximum": 1.5}},
            },
            "required": ["city"],
        },
    },
}


def text(random):
    pieces = [
        "Hello",
        " ",
        "\n",
        "\r\n",
        "\u3000",
        "naïve 漢字🙂",
        "<think>",
        "</think>",
        "{{ x }}",
        "'\"\\",
        "42",
    ]
    return "".join(random.choices(pieces, k=random.randint(0, 6)))


def assistant_turn(random, may_call):
    reply = {"role": "assistant", "content": text(random)}
    if random.random() < 0.3:
        reply["reasoning_content"] = text(random)
    if not may_call or random.random() < 0.5:
        return [reply]
    arguments = random.choice([{"city": text(random), "days": [1, 2.5]}, '{"city": "Oslo"}'])
    call = {"id": "abcdef123", "type": "function", "function": {"name": "météo", "arguments": arguments}}
    count = random.randint(1, 2)
    request = {
        "role": "assistant",
        "content": random.choice(["", None, "Let me see."]),
        "tool_calls": [call] * count,
    }
    result = {"role": "tool", "tool_call_id": call["id"], "name": "météo", "content": text(random)}
    return [request, *[result] * count, reply]


def conversation(random):
    """Messages, and the variables to go with them."""
    options = {
        "tools": [TOOL] * random.randint(1, 2),
        "documents": [{"doc_id": 1, "title": text(random), "text": text(random)}],
        "controls": {"citations": True, "length": "short"},
        "enable_thinking": random.random() < 0.5,
        "thinking": random.random() < 0.5,
    }
    variables = {name: value for name, value in options.items() if random.random() < 0.4}
    messages = [{"role": "system", "content": text(random)}] * random.randint(0, 1)
    for _ in range(random.randint(1, 3)):
        messages += [{"role": "user", "content": text(random)}, *assistant_turn(random, "tools" in variables)]
    return messages[: random.choice([-1, None])], variables
