"""Reads what each field of a class means: the string that follows it in the source. Python does not load those."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import sys
from types import ModuleType


class IncompleteError(Exception):
    """The code lacks something that the reference needs."""


def meaning_of(cls: type, name: str) -> str:
    if meaning := _meanings(cls).get(name):
        return meaning
    raise IncompleteError(f"{cls.__module__}.{cls.__name__}.{name} has no meaning. Add a docstring after the field.")


@functools.cache
def _meanings(cls: type) -> dict[str, str]:
    module = sys.modules[cls.__module__]
    for node, after in _pairs(_statements(module)):
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
            return _inherited(module, node) | _own(node)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == cls.__name__:
            # A key such as `class` cannot be a field, so it has a TypedDict to itself.
            return dict.fromkeys(cls.__annotations__, _text(after))
    return {}


def _inherited(module: ModuleType, node: ast.ClassDef) -> dict[str, str]:
    # A TypedDict forgets its bases, so they are taken from the source too.
    bases = [getattr(module, ast.unparse(base)) for base in node.bases if ast.unparse(base) != "TypedDict"]
    return {name: meaning for base in bases for name, meaning in _meanings(base).items()}


def _own(node: ast.ClassDef) -> dict[str, str]:
    fields = _pairs(node.body)
    return {ast.unparse(field.target): _text(after) for field, after in fields if isinstance(field, ast.AnnAssign)}


@functools.cache
def _statements(module: ModuleType) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(module)).body


def _pairs(body: list[ast.stmt]) -> list[tuple[ast.stmt, ast.stmt]]:
    return list(itertools.pairwise([*body, ast.Pass()]))


def _text(node: ast.stmt) -> str:
    match node:
        case ast.Expr(ast.Constant(str(text))):
            return " ".join(text.split())
    return ""
