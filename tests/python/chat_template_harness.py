"""Cleave's chat templates through their driver, and jinja2 set up as transformers sets it up."""

import json
import subprocess
import warnings
from datetime import datetime

import jinja2
import jinja2.ext
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

REFUSED = "<refused>"


class GenerationTag(jinja2.ext.Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_body"), [], [], body)

    def _body(self, caller):
        return caller()


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def raise_exception(message):
    raise jinja2.TemplateError(message)


def compile_reference(source):
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    with warnings.catch_warnings(action="ignore"):  # Python warns of escapes that it keeps as they are.
        return environment.from_string(source)


def render_reference(template, **variables):
    """What jinja2 makes of a source or a compiled template, or REFUSED."""
    defaults = {"messages": [], "tools": None, "documents": None, "add_generation_prompt": True}
    try:
        compiled = compile_reference(template) if isinstance(template, str) else template
        return compiled.render(defaults | variables)
    except Exception:
        return REFUSED


class Driver:
    def __init__(self, process, scratch):
        self.process = process
        self.scratch = scratch

    def ask(self, folder, messages=(), variables=None, **options):
        """The driver's whole answer for a model folder."""
        request = {"folder": folder, "messages": messages, "variables": variables or {}, **options}
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"the driver ended with status {self.process.wait()}"
        return json.loads(answer)

    def ask_source(self, source, messages=(), variables=None, **options):
        (self.scratch / "chat_template.jinja").write_bytes(source.encode())
        return self.ask(self.scratch, messages, variables, **options)

    def render(self, source, **variables):
        return self.ask_source(source, variables=variables).get("prompt", REFUSED)


@pytest.fixture(name="driver")
def driver_fixture(build_dir, tmp_path_factory):
    command = [build_dir / "chat_template_driver"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        yield Driver(process, tmp_path_factory.mktemp("template"))
