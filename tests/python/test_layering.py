"""A folder under src/ includes only itself and the rows above its own, and uses our own maths."""

import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "src"
ROWS = [
    "base",
    "gguf",
    "engine tensor text transport",
    "cache checkpoint cpu cuda placement sampling speculation",
    "exchange layers",
    "models scheduler",
    "protocol",
    "ranks",
    "planning",
    "control",
    "host",
    "bench server worker",
    "cli",
]
# The same rule among a folder's own layers. "." is the files at its top.
INNER_ROWS = {
    "text": ["jinja reply tokenizer", "chat grammar"],
    "server": ["http", "monitor", "core", "anthropic openai responses", "."],
    "cli": ["compat", "."],
}
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)


def is_below(used, user, rows):
    row_of = {folder: row for row, folders in enumerate(rows) for folder in folders.split()}
    return used == user or row_of[used] < row_of[user]


def inner_folder(path):
    return path.parts[1] if len(path.parts) > 2 else "."


def forbidden_includes(file, source):
    def is_allowed(opening, header):
        used, user = header.parts[0], file.parts[0]
        if ".." in header.parts or not (SOURCES / used).is_dir():
            # Our own headers are named from src/, so that this test can see their folder.
            return opening == "<"
        if used == user and user in INNER_ROWS:
            return is_below(inner_folder(header), inner_folder(file), INNER_ROWS[user])
        return is_below(used, user, ROWS)

    return [header for opening, header in INCLUDE.findall(source) if not is_allowed(opening, Path(header))]


def test_every_folder_has_a_row():
    assert {path.name for path in SOURCES.iterdir() if path.is_dir()} == set(" ".join(ROWS).split())


def test_includes_point_upwards():
    files = [path for path in SOURCES.glob("*/**/*") if path.suffix in {".cpp", ".hpp", ".cu", ".cuh"}]
    assert files
    breaches = [
        f"{path.relative_to(SOURCES)} includes {header}"
        for path in files
        for header in forbidden_includes(path.relative_to(SOURCES), path.read_text("utf-8"))
    ]
    assert breaches == []


def test_no_result_depends_on_the_c_librarys_rounding():
    inexact = re.compile(r"(std::|__builtin_)(exp|exp2|expm1|log|log2|log1p|pow|sin|cos|tanh|erf)f?\(")
    folders = ["checkpoint", "cpu", "exchange", "layers", "models", "ranks", "sampling", "tensor"]
    files = [path for folder in folders for path in SOURCES.glob(f"{folder}/**/*.?pp")]
    assert files
    assert [path.name for path in files if inexact.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("text/chat/a.cpp", '"text/jinja/value.hpp"', True),
        ("control/a.cpp", '"engine/generation.hpp"', True),
        ("base/a.cpp", "<sys/stat.h>", True),
        ("ranks/a.cpp", '"control/coordinator.hpp"', False),
        ("server/core/a.cpp", '"server/openai/api.hpp"', False),
        ("server/openai/a.cpp", '"server/routes.hpp"', False),
        ("cpu/a.cpp", '"checkpoint/hub/locate.hpp"', False),
        ("base/a.cpp", "<server/api_server.hpp>", False),
        ("cpu/a.cpp", '"base/../models/model.hpp"', False),
        ("cpu/a.cpp", '"sibling.hpp"', False),
    ],
)
def test_the_rule_itself(file, header, allowed):
    assert (not forbidden_includes(Path(file), f"#pragma once\n#include {header}\n")) == allowed
