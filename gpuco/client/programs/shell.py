"""Lists the steps of shell code in the order of its text, with what guards each. It passes over what it cannot read."""

from __future__ import annotations

import re

from gpuco.client.shell_syntax import EXPANDED, Command, Line, ShellSyntaxError, Word

MAX_ERRORS = 20


class TypedWord(str):
    """A word without its quotes, and with its expansions as they were typed. `start` is its offset in the code."""

    start: int | None = None
    end = 0
    is_quoted = False


class Step:
    """A simple command, the head of a `for`, or the redirections of a compound command."""

    def __init__(self, code: _Code, command: Command) -> None:
        self.words = [code.typed(word) for word in (*command.assignments, *command.words)]
        if variable := code.loop_variables.get(command.start):
            self.words[:0] = [TypedWord("for"), TypedWord(variable)]
        self.files = [code.text[word.start : word.end] for word in command.files]
        self.redirections = [(code.operators.get(word, ""), code.typed(word)) for word in command.files]
        self.documents = [code.typed(word) for word in command.documents]
        self.line = code.text.count("\n", 0, command.start) + 1
        self.is_piped = bool(re.compile(r"[ \t]*\|(?!\|)").match(code.text, command.end))
        self.tests = [test for test, guarded in code.guards if command.start in guarded]
        self.blocks = {keyword for keyword, span in code.blocks if command.start in span}
        self.subshells = sorted(span.start for span in code.subshells if command.start in span)


class Steps:
    def __init__(self, text: str, shell: str) -> None:
        code = _Code(text, shell)
        self.steps = [Step(code, command) for command in sorted(code.commands, key=lambda command: command.start)]
        self.has_background, self.is_understood = code.has_background, code.is_understood


class _Code(Line):
    def __init__(self, text: str, shell: str) -> None:
        self.guards: list[tuple[str, range]] = []  # the text of each test, and the places that depend on it
        self.blocks: list[tuple[str, range]] = []  # the keyword of each, such as `while`, and its places
        self.loop_variables: dict[int, str] = {}  # by the place of their `in`
        self.subshells: list[range] = []
        self.operators: dict[Word, str] = {}  # of redirections, by their files
        self.has_background, self._chain_tests = False, list[str]()
        self.is_understood = True
        try:
            super().__init__(text, shell)
        except ShellSyntaxError:
            self.is_understood = False
            self._read_on()

    def typed(self, word: Word) -> TypedWord:
        typed = TypedWord(word.text.replace(EXPANDED, "$?"))
        typed.start = word.start if word.end > word.start else None
        typed.end = word.end
        typed.is_quoted = '"' in self.text[word.start : word.end]
        return typed

    def _read_on(self) -> None:
        for _ in range(MAX_ERRORS):
            if not (after := self.text.find("\n", self._at) + 1):
                return
            self._at, self._depth, self._awaited_documents = after, 0, []
            try:
                self._commands_until()
            except ShellSyntaxError:
                continue

    def _expansion(self, is_quoted: bool, is_in_document: bool = False) -> str | None:
        start, found = self._at, super()._expansion(is_quoted, is_in_document)
        return found and self.text[start : self._at]

    def _pipe(self) -> None:
        start, tests = self._at, self._chain_tests
        self._chain_tests = []
        super()._pipe()
        text = self.text[start : self._at]
        self.has_background |= text.endswith("&")
        self.guards += ((test, range(start, self._at)) for test in tests)
        is_test = text.lstrip("! ").startswith(("[", "test "))
        self._chain_tests = [*tests, *[text] * is_test] if self._see(r"[ \t]*(?:&&|\|\|)") else []

    def _redirection(self, command: Command, operator: str) -> None:
        super()._redirection(command, operator)
        if command.files:
            self.operators.setdefault(command.files[-1], operator)

    def _subshell(self) -> None:
        start = self._at
        super()._subshell()
        self.subshells.append(range(start, self._at))

    def _function_body(self) -> None:
        start = self._at
        super()._function_body()
        self.blocks.append(("function", range(start, self._at)))

    def _after_keyword(self, keyword: str) -> None:
        start = self._at
        if keyword == "for" and (head := self._see(r"\s+(\w+)\s+(?=in\b)")):
            self.loop_variables[head.end()] = head[1]
        test = self._see(r"(?s).*?\bthen\b") if keyword == "if" else None
        super()._after_keyword(keyword)
        self.blocks.append((keyword, range(start, self._at)))
        self.guards += [(test[0], range(start, self._at))] if test else []
