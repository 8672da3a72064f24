"""The template language, held to jinja2."""

from random import Random

import pytest
from chat_template_generators import VARIABLES, TemplateGenerator, expression
from chat_template_harness import REFUSED, driver_fixture, render_reference  # noqa: F401
from marks import slow

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7 // -2, -7 % 3, 7.5 // 2, -7.5 % 2, +true, 1_000
1.0, 1e15, 1e16, 0.0001, 0.00001, 1 / 3, -0.0, 1.5e300, 18446744073709551615, 2 ** 100
'a' 'b' "c", '\x41\101\u00e9\U0001F642\q\'', "it's", '"\'', '\x7f\xa0\u200b\U000e0001'
[], (), (1,), [1, 2,], {}, {'a': {'b': (1, 2)}}, {1: 'a', 1.0: 'b', none: 0, (1, 2): 3}, [absent]
{2**53 + 1: 'a', 2.0**53: 'b', 2**53: 'c', true: 1, 1.0: 2, -0.0: 3, 0: 4, (): 5, ((),): 6, '': 7, none: 8}
[[1, 2], none] < [[1, 3], none], [[none], 1] < [[none], 2], [[1]] <= [[1]], ([1],) > ([1, 0],), [{}] < [{}, 1]
1 < 2 < 3, 3 > 2 > 2, [1] == (1,), 1 == true, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, absent == absent
not 1 in [1], 1 not in [2], 'name' in user, 1 in absent, 0 or 'x', '' and 1, 1 if 0 else 2 if 0 else 3
'=' * 3, 2 * [1], 'a' * -1, [1] + [2], 1 ~ none ~ absent, 'a' + 'b' | upper, -n | abs
word[1], word[-2], word[99], word[::-2], word[3:-99:-1], numbers[1:-1], [[1, 2]].0.1, none.x, numbers['x']
{'items': 1}['items'], {'items': 1}.items is callable, user['keys'] is defined, {'pop': 1}.pop is defined
user.items(), user.keys(), user.values() | list, user.get('x'), user.get('x', 1), user.copy()
numbers.index(2), numbers.count(3), numbers[:2].copy(), 'a'.__class__ is defined
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')
'aaa'.rsplit('aa')
'a b  c '.split(maxsplit=1), 'éab'.removeprefix('é'), 'ab'.removesuffix('b'), 'ab'.replace('', '-')
word.index('字'), word.rindex('Ο'), word.find('Ο', 9), word.find('Ο', -7, -1), word.startswith('S', 1)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'é1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), 'A'.isupper()
'ßﬁİǆ'.upper(), 'İΣ ΑΣ'.lower(), "they're ǆ ß".title(), "they're (a-b)" | title, 'hELLO'.capitalize()
'%s %d%% %05.2f %x %+d %e' % ('a', 2.7, 1.5, 255, 1, 10), '%(name)s' % user, '%s' % numbers
'%s-%s' | format(1, 2), '%(a)s' | format(a=1), '{}{{{!r}}}{x}{:03d}{:.1f}'.format(1, 'a', 7, 0.25, x=2)
user | tojson, user | tojson(indent=2, sort_keys=true), [[], {}] | tojson(indent='\t'), '<&>' | tojson
word | tojson(ensure_ascii=true), lines | tojson, user | tojson(separators=(',', ':')), {1: 2} | tojson
'12' | int, ' -1.9 ' | int, 'x' | int(5), none | int, '1e3' | float, 'x' | float, true | int, '+3' | int
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 2.19 | round(1, 'floor'), 3 | round
absent | d('x'), '' | default('x', true), none | default('x'), absent | length, absent | items | list
'a\n\nb' | indent, 'a\n\nb\n' | indent('> ', first=true, blank=true), 'xax' | trim('x')
11 | replace(1, 2, 1)
'<a>' | e, '<' | e | e, "'" + '<' | safe + '"', '<' ~ '<' | safe
'' | safe is escaped, '<' | safe | string + '<'
people | map(attribute='pet', default='-') | join, people | join(',', 'name'), people | sum('age', 1)
people | selectattr('pet', 'defined') | list, people | rejectattr('age') | list, none | select | list
words | select('in', ['a', 'b']) | map('replace', 'a', 'z') | list, [[1, 2]] | map(attribute='1') | first
people | sort(attribute='age,name'), words | sort(case_sensitive=true)
people | unique(attribute='age') | list
{'b': 1, 'A': 2} | dictsort, {'b': 1, 'A': 2} | dictsort(by='value', reverse=true), user | items | first
words | min, words | max, people | max(attribute='age'), [] | min, [] | first, word | last, user | count
'yes' if [] | select else 'no', numbers | select | reverse, 'ab' | list
4 is even, 4 is odd, 9 is divisibleby 3, 1 is in [1], 1 is eq 1, 1 is ne(1), 1 is lt 2, 2 is gt 2, 1 is le 1
none is sameas none, 0 is sameas false, 'a' is lower, 'a' is upper
'trim' is filter, 'x' is test, x is undefined
range(3) | list, range(5, 0, -2) | list, range(9)[2], dict(a=1), dict([(1, 2)], b=3), dict(user, **{'age': 8})
range(*[1, 3]) | list, strftime_now('%Y') | length, strftime_now('')
strftime_now is defined, tools, documents
""".strip().splitlines()

TEMPLATES = [
    "",
    "a\r\nb\rc\n\n",
    "{{ 'a\r\nb\\\nc' }} { } }} %} #}",
    "  {% if 1 %}\n  a\n  {% endif %}\n  {{ 1 }}\n  {# c #}\n  {%+ if 1 +%}\n{% endif -%}\n b",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb",
    "{% if 1: %}{{ {'a': {'b': '}}'}}.a.b }}{% endif %}",
    "{% set é = 1 %}{% set a, (b, c) = é, 'xy' %}{{ c, b, a }}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = 5 %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if 1 %}{% set x = 1 %}{% endif %}{{ x }}{% set n = n + 1 %}{{ n }}",
    "{% for k, v in user.items() if v %}{{ loop.index0, loop.length, loop.revindex, k }}{% endfor %}",
    "{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{{ loop.depth }}{{ loop['first'] }}{% endfor %}",
    "{% for a in 'ab' %}{% for b in 'xy' if loop.first %}{{ b }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set ns = namespace({'on': 1}) %}{% for x in 'abc' if ns.on %}{{ x }}{% set ns.on = 0 %}{% endfor %}",
    "{% set ns = namespace() %}{% set ns.text | trim | upper %} a {% endset %}{{ ns.text }}{{ ns.other }}",
    "{% set odd = numbers | select('odd') %}{{ odd | first }}{{ odd | list }}{{ odd | list }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=3) }}{{ f(b=0) }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(100) | length }}",
    "{% macro f() %}{{ g() }}{{ x }}{% endmacro %}{% macro g() %}g{% endmacro %}{% set x = 1 %}{{ f() }}",
    "{% macro f() %}[{{ i }}]{% endmacro %}{% for i in [1] %}{{ f() }}{% endfor %}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, b=3) }}",
    "{% macro f() %}<{{ caller(1) }}>{% endmacro %}{% call(x) f() %}{{ x + n }}{% endcall %}",
    "{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ n }}",
    "{% generation %}{% set x = 1 %}a{{ x }}{% endgeneration %}{{ x }}",
    "{% set strip = word.strip %}{{ strip() }}",
    "{% if false %}{{ 1 | unheard_of }}{% endif %}{{ 1 if true else 1 is unheard_of }}",
    "{{ " + " + ".join(["'a'"] * 80) + " }}",
]

# Each with a part of our message.
FAULTS = {
    "{{ 1 | unheard_of }}": "filter 'unheard_of'",
    "{% if 1 %}{{ 1 | unheard_of }}{% endif %}": "filter 'unheard_of'",
    "{{ [1] | select('unheard_of') | list }}": "test 'unheard_of'",
    "{{ 1 is unheard_of }}": "test 'unheard_of'",
    "{% do 1 %}": "tag 'do'",
    "{% include 'other' %}": "tag 'include'",
    "{% if 1 %}{% endfor %}": "'endfor' is out of place",
    "\n{% for x in y %}\n\n": "line 2: 'endfor' is missing",
    "{% break %}": "outside a loop",
    "{% for x in y %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}": "outside a loop",
    "{% macro f(1) %}{% endmacro %}": "parameter",
    "{% raw %}a": "endraw",
    "{# a": "comment",
    "{{ 'a }}": "string",
    "{{ '\\x4' }}": "escape",
    "{{ 1 ": "'}}' is missing",
    "{{ (1 }}": "expected ')'",
    "{{ 1 ? 2 }}": "'?'",
    "{{ }}": "expected an expression",
    "a\r\n\r\n{{ raise_exception('Roles must alternate') }}": "line 3: Roles must alternate",
    "{{ absent.x }}": "'absent' is undefined",
    "{{ absent() }}": "'absent' is undefined",
    "{{ 'a' + user.nickname }}": "nickname",
    "{{ 'a' + none }}": "str and None",
    "{{ 'a' < 1 }}": "str and int",
    "{{ 'a' in none }}": "None",
    "{{ 1 // 0 }}": "zero",
    "{{ numbers.append(1) }}": "'append' is not allowed",
    "{{ numbers | select | length }}": "generator",
    "{{ absent | tojson }}": "'absent' is undefined",
    "{{ user | tojson(colour=1) }}": "colour",
    "{{ {[]: 1} }}": "key",
    "{{ '%s %s' % 1 }}": "too few",
    "{{ range(100001) }}": "range",
    "{% set user.name = 1 %}": "namespace",
    "{% set a, b = [1] %}": "unpack",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}": "'f' takes at most 1",
}


@pytest.mark.parametrize("source", [f"{{{{ {line} }}}}" for line in EXPRESSIONS] + TEMPLATES)
def test_renders_as_jinja2_does(driver, source):
    assert driver.ask_source(source, variables=VARIABLES) == {"prompt": render_reference(source, **VARIABLES)}


@pytest.mark.parametrize(("source", "cause"), FAULTS.items())
def test_refuses_what_jinja2_refuses(driver, source, cause):
    assert render_reference(source, **VARIABLES) == REFUSED
    assert cause in driver.ask_source(source, variables=VARIABLES)["error"]


def check_against_jinja2(driver, sources):
    rendered = 0
    for source in sources:
        expected = render_reference(source, **VARIABLES)
        assert driver.render(source, **VARIABLES) == expected, source
        rendered += expected != REFUSED
    assert rendered > 0.7 * len(sources)


@pytest.mark.parametrize("seeds", [range(500), slow(range(500, 2000))], ids=str)
def test_generated_expressions(driver, seeds):
    check_against_jinja2(driver, [f"{{{{ [{expression(Random(seed))}] }}}}" for seed in seeds])


def test_generated_templates(driver):
    check_against_jinja2(driver, [TemplateGenerator(Random(seed)).template() for seed in range(200)])


def test_every_prefix_of_a_template_renders_or_is_refused(driver):
    source = (
        "{% raw -%}{% endraw %}{#- c #}{% for k, v in {'\\u00e9\\7': 1.5e3}.items() %}{{ k[:1] }}{% endfor %}"
    )
    for end in range(len(source) + 1):
        answer = driver.ask_source(source[:end])
        assert (
            "line 1: " in answer["error"]
            if "error" in answer
            else answer["prompt"] == render_reference(source[:end])
        )
