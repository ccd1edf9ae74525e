"""Finds the cards that a Python script is sure to pick by itself."""

from __future__ import annotations

import ast
import functools
import warnings

from gpuco.client.programs.variables import VISIBLE


@functools.lru_cache(maxsize=16)  # each job of a sweep runs the same
def assigned_cards(text: str) -> tuple[str, int] | None:
    """Return the text that the script always assigns to the variable, and the line. None if there is any doubt."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    uses = sorted(node.lineno for node in ast.walk(module) if isinstance(node, ast.Constant) and node.value == VISIBLE)
    assignments = [node for node in ast.walk(module) if _assigns_it(node)]
    always = [each for statement in module.body for each in _unguarded(statement)]
    match assignments:
        case [ast.Assign(value=ast.Constant(value=str(cards))) as only] if only in always and only.lineno == uses[0]:
            return cards, only.lineno
    return None


def _assigns_it(node: ast.AST) -> bool:
    targets = node.targets if isinstance(node, ast.Assign) else []
    return any(ast.unparse(each).removeprefix("os.") == f"environ[{VISIBLE!r}]" for each in targets)


def _unguarded(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
        return statement.body
    return [statement]
