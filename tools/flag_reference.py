#!/usr/bin/env python3
"""Rewrites the tables of flags in docs/commands.md from the program's --help.

Each table stands between `<!-- flags: GROUP -->` and `<!-- end -->`, where GROUP is a heading in the help. It
is for the commands that the page's `##` heading above it names.
"""

import argparse
import functools
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/commands.md"
TABLE = re.compile(r"(<!-- flags: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# As HelpFormatter in src/cli/arguments.cpp writes it. The text starts in column 30, below a long name.
ENTRY = re.compile(r"^  (--.*\n {30}|--.{26})(.*?)(?: \[(?:default: (.*)|(required))\])?$", re.MULTILINE)


class Flag(NamedTuple):
    names: tuple[str, ...]
    value: str
    default: str
    meaning: str


# By command and group, such as ("bench model", "Ranks").
Groups = dict[tuple[str, str], tuple[Flag, ...]]


def flag_of(usage: str, meaning: str, default: str, required: str) -> Flag:
    names, _, value = usage.strip().partition(" ")
    return Flag(tuple(re.findall(r"--[\w-]+", names)), value, default or required, meaning)


def read_groups(program: Path, *command: str) -> Groups:
    text = subprocess.check_output([program, *command, "--help"], text=True)
    sections = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", text, re.MULTILINE))
    groups: Groups = {}
    if "Subcommands" in sections:
        for child in re.findall(r"^  (\w+)", sections["Subcommands"], re.MULTILINE):
            groups |= read_groups(program, *command, child)
        return groups
    for group, entries in sections.items():
        if flags := tuple(flag_of(*entry) for entry in ENTRY.findall(entries)):
            groups[" ".join(command), group] = flags
    return groups


def row_of(flag: Flag) -> str:
    usage = ", ".join(f"`{name} {flag.value}`" if flag.value else f"`{name}`" for name in flag.names)
    cells = (cell.replace("|", r"\|") for cell in (usage, flag.default, flag.meaning))
    return f"| {' | '.join(cells)} |\n"


def with_tables(page: str, groups: Groups) -> str:
    """Raises a ValueError unless the page has exactly one table for each group of each command."""
    unplaced = dict(groups)

    def fill(commands: list[str], table: re.Match[str]) -> str:
        versions = {unplaced.pop((command, table[2]), ()) for command in commands}
        if len(versions) != 1 or () in versions:
            raise ValueError(f"{commands} do not share a group {table[2]}, or it has two tables")
        rows = "".join(map(row_of, versions.pop()))
        return f"{table[1]}\n| Flag | Default | Meaning |\n|---|---|---|\n{rows}\n{table[3]}"

    filled = ""
    for section in re.split(r"^(?=## )", page, flags=re.MULTILINE):
        commands = re.findall(r"`(.+?)`", section.partition("\n")[0])
        filled += TABLE.sub(functools.partial(fill, commands), section)
    if unplaced:
        raise ValueError(f"these groups need markers for their tables: {list(unplaced)}")
    return filled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/cleave", help="a build of this tree")
    program = parser.parse_args().program
    try:
        page = with_tables(PAGE.read_text(encoding="utf-8"), read_groups(program.resolve()))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
