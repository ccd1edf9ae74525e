"""Which places of a script an import cannot reach, against what importing it really does."""

import sys
import textwrap

import pytest

from gpuco.client.main_guard import is_under_guard

GUARD = 'if __name__ == "__main__":'
SCRIPTS = [
    "here()",
    f"{GUARD} here()",
    f"here()\n{GUARD}\n    here()\nhere()",
    "if '__main__' == __name__:\n    here()",
    'if __name__ == "__main__" and here:\n    here()',
    'if here and __name__ == "__main__":\n    here()',
    'if __name__ == "__main__" or here:\n    here()',
    'if __name__ != "__main__":\n    pass\nelse:\n    here()\nhere()',
    'if not __name__ == "__main__":\n    raise SystemExit\nhere()',
    'if __name__ in ("__main__", "__mp_main__"):\n    here()',
    'name = "__main__"\nif name == "__main__":\n    here()',
    f"{GUARD}\n    pass\nfor _ in range(2):\n    here()",
    f"try:\n    {GUARD}\n        here()\nfinally:\n    here()",
    f"{GUARD}\n    try:\n        1 / 0\n    except ZeroDivisionError:\n        here()\n    finally:\n        here()",
    f"try:\n    import no_such_module\nexcept ImportError:\n    here()\n{GUARD}\n    [here() for _ in 'ab']",
    f"{GUARD}\n    with memoryview(b''):\n        while True:\n            here()\n            break",
    f"{GUARD}\n" + textwrap.indent("\n".join(f"x{n} = {n}.5" for n in range(300)), "    ") + "\n    here()\nhere()",
    "\n".join(f"x{n} = {n}.5" for n in range(300)) + f"\n{GUARD}\n    here()",
]


def places(script, name):
    """Run it, and return for each line that calls `here` whether that counts as guarded."""
    found = {}

    def here():
        frame = sys._getframe(1)
        while frame.f_code.co_name != "<module>":
            frame = frame.f_back
        found[frame.f_lineno] = is_under_guard(frame)

    try:
        exec(compile(script, "script.py", "exec"), {"__name__": name, "here": here})
    except SystemExit:
        return found
    return found


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_a_place_is_guarded_if_an_import_does_not_come_to_it(script):
    as_main, on_import = places(script, "__main__"), places(script, "__mp_main__")
    assert as_main
    assert as_main == {line: line not in on_import for line in as_main}
