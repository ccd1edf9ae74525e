"""Finds the loops that Python code leaves when its time is up."""

from __future__ import annotations

import ast
import re
import warnings

from gpuco.client.programs.own_modules import CLOCKS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

CONVERSIONS = ("int", "float", "round", "max", "min", "total_seconds")
LONGEST_WAIT_LINES = 20  # of a loop that sleeps until something happens
ROUNDS = 3  # of assignments through which a time is followed

_OF_A_WAIT_OR_A_PERIOD = re.compile(r"timeout|interval|every|period|freq|last_|_last|warm|wait|retry|ttl", re.I)
_STOPS = re.compile(r"stop|done|finish|exit|quit|is_over|times?_up|out_of_time|last_step|budget|cap", re.I)


def stops_by_clock(code: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(code)
        times = _Times(module)
        return any(_is_a_stop(statement, times) for statement in _working_statements(module))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


class _Times:
    """Knows which of a module's expressions grow with the clock."""

    def __init__(self, module: ast.Module) -> None:
        self._names: set[str] = set()
        assignments = [
            (_name_of(target), node.value)
            for node in _statements(module)
            if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        ]
        for _ in range(ROUNDS):
            self._names |= {name for name, value in assignments if name and self._is_time(value)}

    def are_compared_in(self, test: ast.expr) -> bool:
        comparisons = (node for node in ast.walk(test) if isinstance(node, ast.Compare))
        return any(
            isinstance(each.ops[0], (ast.Gt, ast.GtE, ast.Lt, ast.LtE))
            and (self._is_time(each.left) or self._is_time(each.comparators[0]))
            and not _OF_A_WAIT_OR_A_PERIOD.search(ast.unparse(each))
            for each in comparisons
        )

    def _is_time(self, node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):  # work divided by a time is a rate
            return self._is_time(node.left) or (not isinstance(node.op, ast.Div) and self._is_time(node.right))
        if isinstance(node, ast.Call):
            name, inner = _name_of(node.func), [*node.args[:2], getattr(node.func, "value", node.func)]
            return name in CLOCKS or (name in CONVERSIONS and any(map(self._is_time, inner)))
        return _name_of(node) in self._names


def _is_a_stop(statement: ast.stmt, times: _Times) -> bool:
    if isinstance(statement, ast.While):
        return times.are_compared_in(statement.test)
    if isinstance(statement, ast.If):
        return any(map(_leaves, statement.body)) and times.are_compared_in(statement.test)
    return isinstance(statement, ast.Assign) and _sets_a_stop(statement) and times.are_compared_in(statement.value)


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return _name_of(statement.value.func) in ("exit", "_exit", "quit", "stop")
    if isinstance(statement, ast.Assign):
        return _sets_a_stop(statement) and getattr(statement.value, "value", None) is True
    return isinstance(statement, (ast.Break, ast.Return))


def _sets_a_stop(assignment: ast.Assign) -> bool:
    return bool(_STOPS.search(_name_of(assignment.targets[0])))


def _working_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements, without the loops that only wait."""
    for child in _blocks_of(node):
        if not (isinstance(child, (ast.While, ast.For)) and _only_waits(child)):
            yield from [child] if isinstance(child, ast.stmt) else ()
            yield from _working_statements(child)


def _only_waits(loop: ast.While | ast.For) -> bool:
    is_short = (loop.end_lineno or 0) - loop.lineno < LONGEST_WAIT_LINES
    calls = (_name_of(node.func) for node in ast.walk(loop) if isinstance(node, ast.Call))
    return is_short and (names := set(calls)) >= {"sleep"} and not any(re.search("train|step", name) for name in names)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in _blocks_of(node):
        yield child
        yield from _statements(child)


def _blocks_of(node: ast.AST) -> list[ast.AST]:
    return [each for part in ("body", "orelse", "handlers", "finalbody", "cases") for each in getattr(node, part, ())]


def _name_of(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
