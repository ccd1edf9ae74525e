"""Tells which parts of a script run when it is imported, and which stand under `if __name__ == "__main__"`.

It reads the compiled code, since the file may have been edited since the script started.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_ALWAYS_LEAVE = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE")
_NAME_LOADS = ("LOAD_NAME", "LOAD_GLOBAL")


def is_under_guard(frame: FrameType) -> bool:
    """Whether the frame is at a place that it could not reach under another name than `__main__`."""
    began = [each.offset for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    return any(each.offset in began[-1:] for each in split(frame.f_code)[1])


@functools.lru_cache(maxsize=64)
def split(code: CodeType) -> tuple[list[dis.Instruction], list[dis.Instruction]]:
    """Return the instructions that can run on import, and those that only the main program can reach."""
    instructions = list(dis.get_instructions(code))
    on_import = _reachable(code, instructions, _jumps_on_import(instructions))
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end)}
    steps = [(lines.get(each.offset), each.opname) for each in instructions]
    shared = {steps[at] for at in on_import}  # the compiler may give each branch its own copy of what follows both
    guarded = {at for at in _reachable(code, instructions, {}) if steps[at] not in shared}
    return [instructions[at] for at in sorted(on_import)], [instructions[at] for at in sorted(guarded)]


def _jumps_on_import(instructions: list[dis.Instruction]) -> dict[int, bool]:
    """Return, by offset, whether each jump that depends on `__name__ == "__main__"` is taken on import."""
    steps = [each for each in instructions if each.opname != "EXTENDED_ARG"]
    taken = {}
    for left, right, comparison, jump in zip(steps, steps[1:], steps[2:], steps[3:], strict=False):
        if comparison.opname != "COMPARE_OP" or comparison.argval not in ("==", "!="):
            continue
        names = [each.argval for each in (left, right) if each.opname in _NAME_LOADS]
        constants = [each.argval for each in (left, right) if each.opname == "LOAD_CONST"]
        if names == ["__name__"] and constants == ["__main__"] and jump.opname.endswith(("_IF_TRUE", "_IF_FALSE")):
            taken[jump.offset] = (comparison.argval == "!=") == jump.opname.endswith("_IF_TRUE")
    return taken


def _reachable(code: CodeType, instructions: list[dis.Instruction], taken: dict[int, bool]) -> set[int]:
    positions = {each.offset: at for at, each in enumerate(instructions)}
    handlers = {  # before Python 3.11, a jump leads to each handler
        offset: entry.target
        for entry in getattr(dis.Bytecode(code), "exception_entries", ())
        for offset in range(entry.start, entry.end)
    }
    reached, waiting = set(), [0]
    while waiting:
        if (at := waiting.pop()) in reached or at == len(instructions):
            continue
        reached.add(at)
        each = instructions[at]
        if each.opcode in _JUMPS and taken.get(each.offset, True):
            waiting.append(positions[each.argval])
        if not each.opname.startswith(_ALWAYS_LEAVE) and not taken.get(each.offset, False):
            waiting.append(at + 1)
        if each.offset in handlers:
            waiting.append(positions[handlers[each.offset]])
    return reached
