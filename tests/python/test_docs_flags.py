"""The manual's flags and variables are the program's, and the reference is up to date."""

import collections
import functools
import re
import subprocess
import sys

import pytest
from manual import PAGES, ROOT, commands_of, for_each, prose_of, read, spans_of
from serving import DEADLINE_S

sys.path.append(str(ROOT / "tools"))
import flag_reference

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
VARIABLE = re.compile(r"\bCLEAVE_[A-Z_]*[A-Z]")
SCRIPT = re.compile(r"bench/\w+\.py|tools/[\w.-]+|\./test")
EVERYWHERE = {"--help", "--version"}
OF_OTHER_PROGRAMS = {"--cap-add", "--prefix"}  # that stand alone in the prose
ANY_VALUE = ()  # in place of a flag's choices


@pytest.fixture(scope="module")
def groups(build_dir):
    return flag_reference.read_groups(build_dir / "cleave")


@pytest.fixture(scope="module")
def program(groups):
    """For each command, such as "bench model", the choices of each flag."""
    commands = collections.defaultdict(dict)
    for (command, _), flags in groups.items():
        for flag in flags:
            choices = flag.value.split("|") if "|" in flag.value else ANY_VALUE
            commands[command] |= dict.fromkeys(flag.names, choices)
    return commands


@pytest.fixture(scope="module")
def ignored_flags():
    """vLLM's, which --help hides."""
    return set(re.findall(r'\{"(--[a-z-]+)", \w+\}', read("src/cli/compat/vllm_flags.cpp")))


def test_the_reference_is_up_to_date(build_dir, groups):
    page = read("docs/commands.md")
    advice = f"run tools/flag_reference.py --program {build_dir / 'cleave'}"
    assert page == flag_reference.with_tables(page, groups), advice


def test_a_group_of_flags_cannot_be_left_out(groups):
    page = read("docs/commands.md").replace("<!-- flags: Planning -->", "")
    with pytest.raises(ValueError, match="Planning"):
        flag_reference.with_tables(page, groups)


def test_the_hidden_flags_are_listed(ignored_flags):
    assert ignored_flags
    assert ignored_flags - set(FLAG.findall(read("docs/afd-plugin.md"))) == set()


@functools.cache
def flags_of_script(path):
    """A shell script is not asked, as some begin by installing packages."""
    if path.endswith(".py"):
        text = subprocess.check_output([sys.executable, ROOT / path, "-h"], text=True, timeout=DEADLINE_S)
    else:
        text = read(path)
    return dict.fromkeys(FLAG.findall(text), ANY_VALUE)


def mistakes_in(mentions, program, ignored_flags):
    """A flag after a command must be that command's. One that stands alone may be any of the page's."""
    lines = [re.sub(r"^(sudo |\w+=\S+ )*", "", mention).replace("./run", "cleave") for mention in mentions]
    owners = {f"cleave {command}": flags for command, flags in program.items()}
    for command in ("cleave serve", "cleave plan"):
        owners[command] = dict.fromkeys(ignored_flags, ANY_VALUE) | owners[command]
    owners |= {"cleave ": {}, "recipes/": owners["cleave serve"]}
    owners |= {script[0]: flags_of_script(script[0]) for script in map(SCRIPT.match, lines) if script}
    owners["--"] = collections.ChainMap(*owners.values(), dict.fromkeys(OF_OTHER_PROGRAMS, ANY_VALUE))

    for line in lines:
        if not (owner := max(filter(line.startswith, owners), key=len, default=None)):
            continue
        for name, value in re.findall(rf"({FLAG.pattern})(?:[ =]([a-z]\w*))?", line):
            choices = ANY_VALUE if name in EVERYWHERE else owners[owner].get(name)
            if choices is None or (value and choices and value not in choices):
                yield f"{name} in `{line}`"


@for_each(PAGES)
def test_the_flags_that_a_page_names(program, ignored_flags, page):
    assert list(mistakes_in([*spans_of(prose_of(page)), *commands_of(page)], program, ignored_flags)) == []


@pytest.mark.parametrize(
    ("mention", "is_right"),
    [
        ("A=1 cleave serve --dtype float32 --block-size 16", True),
        ("sudo journalctl --follow", True),
        ("tools/lint --fix", True),
        ("--prompt TEXT", True),
        ("sudo cleave serve --prompt TEXT", False),
        ("./run serve --dtype=float64", False),
        ("cleave sreve --port 1", False),
        ("recipes/mpi/launch.sh MODEL --prompt TEXT", False),
        ("tools/lint --port 1", False),
        ("--prot 1", False),
    ],
)
def test_that_check_itself(program, ignored_flags, mention, is_right):
    assert (not list(mistakes_in([mention], program, ignored_flags))) == is_right


def variables_in_tables(page):
    return set(VARIABLE.findall(" ".join(re.findall(r"^\| `[^|]*", read(page), re.MULTILINE))))


def variables_read_in(*patterns):
    source = "\n".join(read(path) for pattern in patterns for path in ROOT.glob(pattern))
    return set(re.findall(r'(?:getenv\("|environ\.get\("|\$\{)(CLEAVE_\w+)', source))


def test_the_programs_variables():
    assert (
        variables_in_tables("docs/commands.md")
        == variables_read_in("src/**/*.?pp", "tools/setup.sh")
        != set()
    )


def test_the_tests_variables():
    of_tests = variables_read_in("tests/**/*.?pp", "tests/**/*.py", "tools/oracle")
    assert variables_in_tables("docs/contributing.md") == of_tests - variables_in_tables("docs/commands.md")


def test_no_page_names_another_variable():
    known = variables_in_tables("docs/commands.md") | variables_in_tables("docs/contributing.md")
    assert {name for page in PAGES for name in VARIABLE.findall(read(page))} == known
