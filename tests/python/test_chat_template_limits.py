"""A template without bounds ends in an error, and a long conversation does not."""

import pytest
from chat_template_harness import driver_fixture  # noqa: F401
from marks import slow


def repeatedly(start, step):
    return (
        f"{{% set ns = namespace(x={start}) %}}"
        f"{{% for _ in range(100000) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    )


RUNAWAYS = {
    "brackets": ("{{ " + "([" * 50_000 + " }}", "nests too deeply"),
    "signs": ("{{ " + "- " * 50_000 + "1 }}", "nests too deeply"),
    "negations": ("{{ " + "not " * 50_000 + "1 }}", "nests too deeply"),
    "attributes": ("{{ a" + ".b" * 50_000 + " }}", "nests too deeply"),
    "filters": ("{{ a" + "|trim" * 50_000 + " }}", "nests too deeply"),
    "conditionals": ("{{ 1" + " if 1 else 1" * 50_000 + " }}", "nests too deeply"),
    "targets": ("{% set " + "(" * 50_000 + " %}", "nests too deeply"),
    "tags": ("{% if 1 %}" * 50_000, "nests too deeply"),
    "macro": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurse"),
    "default": ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "recurse"),
    "map": ("{{ 'a' | map(*['map'] * 2000) | list }}", "recurse"),
    "nested list": (repeatedly("[]", "[ns.x]"), "nests more than"),
    "shared list": (repeatedly("[]", "[ns.x, ns.x]"), "grows beyond"),
    "long list": (repeatedly("[1]", "ns.x + ns.x"), "grows beyond"),
    "long string": (repeatedly("'a'", "ns.x ~ ns.x"), "grows beyond"),
    "large integer": (repeatedly("2", "ns.x * ns.x"), "out of the range"),
    "many strings": (repeatedly("0", "namespace(rest=ns.x, text='a' * 10**7)"), "needs more than"),
    "repeated string": ("{{ 'a' * 10**15 }}", "grows beyond"),
    "repeated list": ("{{ [1] * 10**15 }}", "grows beyond"),
    "replace": ("{{ ('a' * 10**6).replace('a', 'b' * 10**6) }}", "grows beyond"),
    "join": ("{{ range(10**5) | join('a' * 10**6) }}", "grows beyond"),
    "indent": ("{{ range(10**5) | list | tojson(indent=10**6) }}", "grows beyond"),
    "output": ("{% for _ in range(10**5) %}{{ 'a' * 10**6 }}{% endfor %}", "grows beyond"),
    "time": (
        "{% for _ in range(10**5) %}{% for _ in range(10**5) %}{% endfor %}{% endfor %}",
        "takes more than",
    ),
    "cycle": ("{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}", "cannot print"),
    "source": ("{{ 1 }}" * 200_000, "longer than 1 MiB"),
    "arguments of each map": ("{{ 'a' | map(*['map'] * 10**6) | list }}", "more than 2048 arguments"),
    "spread characters": ("{{ ''.format(" + "*'a' * 2000, " * 1000 + ") }}", "more than 2048 arguments"),
    "escapes in deep lists": (
        "{{ " + "[" * 90 + r"'\U000e0001' * 10**6" + "] * 30" + "]" * 89 + " }}",
        "grows beyond",
    ),
    "characters": ("{{ ('a ' * 6 * 10**7) | title | length }}", "grows beyond"),
    "scopes that macros keep": (
        f"{{% macro f({'a' * 500_000}) %}}{{% macro g() %}}{{% endmacro %}}{{% endmacro %}}"
        + repeatedly("0", "f()"),
        "needs more than",
    ),
    "keys heavier than their items": (
        "{{ ([namespace(x='a' * 10**8)] * 10**4) | sort(attribute='x', case_sensitive=true) | length }}",
        "takes more than",
    ),
}
SLOW_RUNAWAYS = {"escapes in deep lists", "keys heavier than their items"}


@pytest.mark.parametrize("name", [slow(name) if name in SLOW_RUNAWAYS else name for name in RUNAWAYS])
def test_runaway_is_stopped(driver, name):
    source, cause = RUNAWAYS[name]
    assert cause in driver.ask_source(source)["error"]


def test_long_chain_of_namespaces_is_freed_without_recursion(driver):
    assert driver.render(repeatedly("0", "namespace(rest=ns.x)") + "done") == "done"


def test_memory_that_was_freed_does_not_count(driver):
    source = (
        "{% set ns = namespace(text='') %}"
        "{% for message in messages %}{% set ns.text = ns.text + message.content %}{% endfor %}{{ ns.text }}"
    )
    messages = [{"role": "user", "content": "a" * 500}] * 2000
    assert driver.ask_source(source, messages) == {"prompt": "a" * 1_000_000}


def test_keys_that_share_their_nearest_float_are_told_apart_quickly(driver):
    assert driver.render("{{ range(2**100, 2**100 + 10**5) | unique | list | length }}") == "100000"


def test_a_refusal_is_short(driver):
    assert len(driver.ask_source("{{ raise_exception('a' * 10**6) }}")["error"]) < 3000


def test_a_large_object_keeps_its_order(driver):
    """In quadratic time, reading it would take minutes."""
    table = {str(key): key for key in range(300_000, 0, -1)}
    assert driver.render("{{ table | first, table | last, table['7'] }}", table=table) == "('300000', '1', 7)"
