"""Drives text/grammar, and judges what it writes with json and jsonschema."""

import base64
import datetime
import ipaddress
import json
import re
import subprocess
import urllib.parse
import uuid
from fractions import Fraction

import jsonschema
import tiny_tokenizer

BYTES = tiny_tokenizer.byte_tokens()
SPECIAL = [*tiny_tokenizer.SPECIAL_TOKENS, "｜DSML｜"]
STOP = SPECIAL.index(tiny_tokenizer.EOS)
# Tokens that straddle the parts of a document, cut a character, or are very long.
PUNCTUATION = r'{" ": ", "} "] "}, ":" "," [] {} }} ]] [{ \" \\ \n \u'
WORDS = 'd83d true false null 00 10 25 999 -0 .5 e+ </ </think> think> a"b é 😀 ｜ 語語語'
AWKWARD = [text.encode() for text in PUNCTUATION.split() + WORDS.split()]
AWKWARD += [b",\n", b"\n\n", b"\n" + b" " * 32, b' "', b"x" * 32, b"y" * 33, b'\x9e"', b"\xed\xa0"]
MERGED = sorted(
    {token[:end] for token in AWKWARD for end in range(2, len(token) + 1)}, key=lambda t: (len(t), t)
)
TOKENS = [text.encode() for text in SPECIAL] + [bytes([byte]) for byte in range(256)] + MERGED
PADDING = 3


def tokenizer_json():
    def spell(token):
        return "".join(BYTES[byte] for byte in token)

    document = tiny_tokenizer.tokenizer_json(261)
    document["added_tokens"].append(document["added_tokens"][0] | {"id": 5, "content": SPECIAL[5]})
    document["pre_tokenizer"] = document["pre_tokenizer"] | {"use_regex": False}
    names = SPECIAL + [spell(token) for token in TOKENS[len(SPECIAL) :]]
    document["model"]["vocab"] = {name: index for index, name in enumerate(names)}
    document["model"]["merges"] = [(spell(token[:-1]), spell(token[-1:])) for token in MERGED]
    return document


class Driver:
    def __init__(self, build_dir, folder):
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer_json()))
        command = [build_dir / "grammar_driver", folder, str(len(TOKENS) + PADDING)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, grammar, texts=(), walks=0, seed=0):
        call = {"grammar": grammar, "texts": list(texts), "walks": walks, "seed": seed, "stop": STOP}
        print(json.dumps(call), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def matched(self, grammar, texts):
        answer = self.ask(grammar, texts)
        assert "error" not in answer, answer
        return [text for text, matches in zip(texts, answer["matched"], strict=True) if matches]

    def walk_ids(self, grammar, walks=20, seed=0):
        answer = self.ask(grammar, walks=walks, seed=seed)
        assert "error" not in answer, (answer, grammar)
        finished = [ids[:-1] for ids in answer["walks"] if ids[-1] == STOP]
        assert len(finished) > walks / 2, grammar
        return finished

    def walks(self, grammar, walks=20, seed=0):
        return [text_of(ids) for ids in self.walk_ids(grammar, walks, seed)]


def text_of(ids):
    return b"".join(TOKENS[id] for id in ids).decode()


FORMATS = jsonschema.FormatChecker(["email"])
LABEL = r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)"
DURATION = r"P(?=.)(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?)"
for name, check in {
    "date": datetime.date.fromisoformat,
    "time": lambda text: datetime.time.fromisoformat(text).tzinfo,
    "date-time": lambda text: datetime.datetime.fromisoformat(text).tzinfo,
    "duration": lambda text: re.fullmatch(DURATION, text),
    "hostname": lambda text: len(text) <= 253 and re.fullmatch(rf"{LABEL}(\.{LABEL})*", text),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": lambda text: str(uuid.UUID(text)) == text.lower(),
    "uuid4": lambda text: uuid.UUID(text).version == 4,
    "uuid1": lambda text: uuid.UUID(text).version == 1,
    "ipvanyaddress": ipaddress.ip_address,
    "base64": lambda text: base64.b64encode(base64.b64decode(text)).decode() == text,
    "base64url": lambda text: base64.urlsafe_b64encode(base64.urlsafe_b64decode(text)).decode() == text,
    "uri": lambda text: urllib.parse.urlsplit(text).hostname,
}.items():
    FORMATS.checks(name, ValueError)(lambda value, check=check: not isinstance(value, str) or check(value))


def ascii_pattern(_validator, pattern, value, _schema):
    """In JSON Schema's dialect, digits and word characters are ASCII."""
    if isinstance(value, str) and not re.search(pattern, value, re.ASCII):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern}")


def decimal_multiple(validator, divisor, value, _schema):
    """jsonschema divides doubles, by which 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{value} is no multiple of {divisor}")


Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"pattern": ascii_pattern, "multipleOf": decimal_multiple}
)


def validator(schema):
    return Validator(schema, format_checker=FORMATS)


def parse(text):
    value = json.loads(text)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # no infinity, and no lone surrogate
    return value
