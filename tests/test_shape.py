"""Rules of the source's shape that the import layers of pyproject.toml cannot state."""

import ast
import re
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from typing import get_args

import pytest

from skmeans_node.spec.fields import Mode, Privacy, Split
from tests.support import ROOT

MAY_TELL_METHODS_APART = tuple(f"skmeans_node.{name}." for name in ("spec", "methods", "privacy", "analyses"))
CHOICES = {"privacy": get_args(Privacy), "mode": get_args(Mode), "split": get_args(Split)}
OWN_PARTS = ("sealed", "guarantee")  # of a model; each is there under one method only


@pytest.fixture(scope="module")
def modules():
    paths = sorted((ROOT / "skmeans_node").rglob("*.py"))
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths)
    return {name: ast.parse(path.read_text()) for name, path in zip(names, paths, strict=True)}


def import_cycle(modules):
    """Imports inside functions and for annotations count too."""

    def imported(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    yield name if (name := f"{node.module}.{alias.name}") in modules else node.module

    try:
        TopologicalSorter({name: set(imported(tree)) for name, tree in modules.items()}).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def repeated_classes(modules):
    places = defaultdict(list)
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(name)
    return {name: found for name, found in places.items() if found[1:]}


def asks_which_method(node):
    if isinstance(node, ast.Attribute):
        return node.attr in OWN_PARTS and bool(re.search("model|details|shown", ast.unparse(node.value)))
    if isinstance(node, ast.Compare):
        parts = list(ast.walk(node))
    elif isinstance(node, ast.Match):
        parts = [part for each in (node.subject, *(case.pattern for case in node.cases)) for part in ast.walk(each)]
    else:
        return False
    words = {getattr(part, field, None) for part in parts for field in ("id", "attr")}
    words |= {part.value for part in parts if isinstance(part, ast.Constant)}
    return any(words & {option, f"{option}s"} and words & set(values) for option, values in CHOICES.items())


def method_branches(modules):
    return [
        f"{name}:{node.lineno}"
        for name, tree in modules.items()
        if not name.startswith(MAY_TELL_METHODS_APART)
        for node in ast.walk(tree)
        if asks_which_method(node)
    ]


def test_no_modules_import_each_other(modules):
    assert import_cycle(modules) == []


def test_no_class_name_is_used_twice(modules):
    assert repeated_classes(modules) == {}


def test_only_the_methods_know_which_one_runs(modules):
    assert method_branches(modules) == []


def test_no_test_imports_a_benchmark():
    for path in (ROOT / "tests").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            assert not (isinstance(node, ast.Import | ast.ImportFrom) and " benchmarks" in ast.unparse(node)), path


@pytest.mark.parametrize(
    ("check", "first", "second"),
    [
        (import_cycle, "import p.b", "def late():\n    from p import a"),
        (repeated_classes, "class Link: ...", "class _Link: ..."),
        (method_branches, "", "x = 1 if spec.privacy != 'dp' else 2"),
        (method_branches, "", "x = view['mode'] in ('sealed',)"),
        (method_branches, "", "match spec.split:\n    case 'rows': ..."),
        (method_branches, "", "if model.sealed: ..."),
    ],
)
def test_each_check_finds_its_fault(check, first, second):
    assert check({"p.a": ast.parse(first), "p.b": ast.parse(second)})


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in (ROOT / "skmeans_node").rglob("*.py"))
    assert max(counts.values()) <= 20, counts.most_common(1)


def test_a_transcript_knows_every_query_whatever_else_was_imported(modules):
    program = f"""
from skmeans_node.report.transcript import query_kinds
print(sorted(query_kinds()))
import {", ".join(name for name in modules if not name.endswith("__main__"))}
print(sorted(query_kinds()))
"""
    alone, with_all = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert alone == with_all and "'lloyd'" in alone
