"""Parses a line of shell, as far as is needed to find its pipes, its commands and how each place in it is quoted.

It reads sh, bash, ksh, fish and the long forms of zsh. Nothing is expanded or run.
"""

from __future__ import annotations

import re

MARKS = range(0xF0000, 0xFFFFE)  # private characters, which a caller puts at the places that it asks about
EXPANDED = "\ufffc"  # in a word's text, for what only the shell can know

_END = r"(?=[\s;&|()<>]|\Z)"
_KEYWORD = r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|begin|switch|end|\{|\}|\[\[)"
_REDIRECTION = r"(?:\d*|\{\w+\})(<<<|<<-?|[<>]&|<>|>>?[|!?]?|<)(?!\()|&>>?"
_FISH_PIPE = r"\|(?!\|)|&\||\d?>\|"
_SUBSCRIPT = r"""\[(?:"[^"]*"|'[^']*'|[^]$`"'])*\]"""
_ASSIGNMENT = r"[A-Za-z_]\w*(?:\[.*?\])?\+?="


class ShellSyntaxError(Exception):
    pass


class Word:
    def __init__(self, start: int, end: int, text: str) -> None:
        self.start, self.end, self.text = start, end, text  # `text` is without its quotes


class Command:
    """A simple command, or a compound one, which has no words of its own."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.words: list[Word] = []  # from its program on
        self.assignments: list[Word] = []
        self.files: list[Word] = []  # of its redirections
        self.documents: list[Word] = []  # here-documents and here-strings

    @property
    def argv(self) -> list[str]:
        return [word.text for word in self.words]


class Pipe:
    def __init__(self, stages: list[Command], is_condition: bool, has_own_rule: bool) -> None:
        self.stages, self.start, self.end = stages, stages[0].start, stages[-1].end
        self.is_condition = is_condition  # of `if`, `while` or `!`
        self.has_own_rule = has_own_rule  # the line has set or unset `pipefail` by then
        self.is_in_background = False


class Line:
    """A parsed line. It raises ShellSyntaxError for one that it cannot read."""

    def __init__(self, text: str, shell: str) -> None:
        self.text, self.shell = text, shell
        self.commands: list[Command] = []
        self.pipes: list[Pipe] = []
        self.quoting: dict[str, list[str]] = {}  # by mark, from the inside out
        self.delimiters: list[str] = []  # of its here-documents
        self._at, self._is_fish = 0, shell == "fish"
        self._is_condition = self._has_own_rule = False
        self._awaited_documents: list[tuple[Command, Word, bool]] = []
        try:
            self._commands_until()
        except RecursionError:
            raise ShellSyntaxError from None
        if self._at < len(text):
            raise ShellSyntaxError

    def _see(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self._at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := self._see(pattern):
            self._at = found.end()
        return found

    def _need(self, pattern: str) -> str:
        if not (found := self._take(pattern)):
            raise ShellSyntaxError
        return found[0]

    def _note(self, start: int, quoting: str) -> None:
        """Note the quoting of the marks from there to here, around any that they have."""
        for character in self.text[start : self._at]:
            if ord(character) in MARKS:
                self.quoting.setdefault(character, []).append(quoting)

    def _skip_blanks(self, newlines: bool = False) -> None:
        while True:
            self._take(r"(?:[ \t]|\\\n)+")
            if comment := self._take(r"#.*"):
                self._note(comment.start(), "comment")
            if not (newlines and self._take(r"\n")):
                return
            awaited, self._awaited_documents = self._awaited_documents, []
            for command, delimiter, strips_tabs in awaited:
                command.documents.append(self._document(delimiter, strips_tabs))

    def _commands_until(self, closers: str = "(?!)", is_condition: bool = False) -> None:
        """Read up to a keyword among `closers`, or to whatever else cannot begin a command."""
        outer, self._is_condition = self._is_condition, is_condition
        while True:
            self._skip_blanks(newlines=True)
            if self._see(rf"\Z|\)|;[;&|]|(?:{closers}){_END}"):
                break
            if not self._take(r";|&&|\|\|"):
                self._pipe()
        self._is_condition = outer

    def _pipe(self) -> None:
        prefixes = r"!|time(?: +-p)?" if self.shell in ("bash", "zsh", "ksh") else "!"
        prefixes = r"!|not|and|or|time|else(?: +if)?" if self._is_fish else prefixes
        is_condition, has_own_rule = self._is_condition, self._has_own_rule
        while prefix := self._take(rf"(?:{prefixes}){_END}"):
            is_condition |= prefix[0].endswith(("!", "not", "if"))
            self._skip_blanks()
            if self._see(r"[;\n]|\Z"):
                return
        stages = [self._command()]
        while self._take(_FISH_PIPE if self._is_fish else r"\|&|\|(?!\|)"):
            self._skip_blanks(newlines=True)
            stages.append(self._command())
        pipe = Pipe(stages, is_condition, has_own_rule)
        pipe.is_in_background = bool(self._take(r"&(?!&)[|!]?" if self.shell == "zsh" else r"&(?!&)"))
        if len(stages) > 1:
            self.pipes.append(pipe)

    def _command(self) -> Command:
        command = Command(self._at)
        is_compound = self._fish_block() if self._is_fish else self._compound()
        command.end = self._at
        while True:
            self._skip_blanks()
            if self._see(rf"\Z|[\n;|)]|&(?!>)|{_FISH_PIPE if self._is_fish else '(?!)'}"):
                break
            if redirection := self._take(_REDIRECTION):
                self._redirection(command, redirection[1] or ">")
            elif is_compound or (self.shell == "zsh" and self._see(rf"\}}{_END}")):
                break
            elif not command.words and self._see(_ASSIGNMENT):
                if subscript := self._take(rf"\w+{_SUBSCRIPT}"):
                    self._note(subscript.start(), "name")
                command.assignments.append(self._word())
            else:
                command.words.append(self._word())
            command.end = self._at
        if command.end == command.start:
            raise ShellSyntaxError
        argv = command.argv
        if argv[:1] in (["set"], ["setopt"], ["unsetopt"]) and "pipefail" in "".join(argv).lower().replace("_", ""):
            self._has_own_rule = True
        self.commands.append(command)
        return command

    def _redirection(self, command: Command, operator: str) -> None:
        self._skip_blanks()
        word = self._word()
        if operator in ("<<", "<<-"):
            self._note(word.start, "name")
            self._awaited_documents.append((command, word, operator == "<<-"))
        else:
            (command.documents if operator == "<<<" else command.files).append(word)

    def _compound(self) -> bool:
        start = self._at
        if self._take(r"function[ \t]+[^\s(){]+(?:[ \t]*\(\))?|[\w.:-]+[ \t]*\([ \t]*\)"):
            self._note(start, "name")
            self._function_body()
        elif self.shell != "dash" and self._see(r"\(\(") and self._arithmetic(r"\(\(", r"\)\)"):
            pass
        elif self._take(r"\("):
            self._subshell()
        elif keyword := self._take(_KEYWORD + _END):
            self._after_keyword(keyword[0])
        return self._at > start

    def _function_body(self) -> None:
        self._skip_blanks(newlines=True)
        self._command()

    def _after_keyword(self, keyword: str) -> None:
        if keyword == "{":
            self._commands_until(r"\}", self._is_condition)
            self._need(r"\}")
        elif keyword == "[[":
            self._test()
        elif keyword == "if":
            while keyword != "fi":
                self._commands_until("then|elif|else|fi", is_condition=keyword in ("if", "elif"))
                keyword = self._need("then|elif|else|fi")
        elif keyword == "case":
            self._case()
        elif keyword in ("while", "until", "for", "select"):
            self._skip_blanks()
            if keyword in ("for", "select") and not self._arithmetic(r"\(\(", r"\)\)"):
                self._word()
            self._commands_until("do", is_condition=True)  # `in a b` reads as a command
            self._need("do")
            self._commands_until("done")
            self._need("done")
        else:  # a keyword of fish's alone, or one that is out of place
            self._at -= len(keyword)
            if keyword not in ("begin", "switch", "end"):
                raise ShellSyntaxError

    def _fish_block(self) -> bool:
        if not (keyword := self._take(rf"(?:begin|if|while|for|switch|function){_END}")):
            return False
        self._skip_blanks()
        if keyword[0] in ("if", "while"):
            outer, self._is_condition = self._is_condition, True
            self._pipe()
            self._is_condition = outer
        self._commands_until("end")
        self._need("end")
        return True

    def _subshell(self) -> None:
        has_own_rule = self._has_own_rule
        self._commands_until()
        self._need(r"\)")
        self._has_own_rule = has_own_rule

    def _case(self) -> None:
        self._skip_blanks()
        self._word()
        self._skip_blanks(newlines=True)
        self._need("in")
        while True:
            self._skip_blanks(newlines=True)
            if self._take("esac" + _END):
                return
            self._take(r"\([ \t]*")
            while not self._take(r"[ \t]*\)"):
                self._take(r"(?:[ \t|]|\\\n)*")
                self._word()
            self._commands_until("esac")
            self._take(r";;&|;[;&|]")

    def _test(self) -> None:
        """Read [[ ... ]], in which | is no pipe, and the operands of -eq and its like are arithmetic."""
        words: list[Word] = []
        while not self._take(rf"\s*\]\]{_END}"):
            if not self._take(r"\s+|[&|()<>]"):
                words.append(self._word())
        for at, word in enumerate(words):
            if re.fullmatch("-(eq|ne|lt|le|gt|ge)", word.text):
                for mark in self.quoting.keys() & set("".join(each.text for each in words[max(0, at - 1) : at + 2])):
                    self.quoting[mark].insert(0, "number")

    def _word(self) -> Word:
        start, pieces, open_parentheses = self._at, [], 0
        while True:
            if plain := self._take(r"""[^ \t\n;&|()<>'"\\$`]+"""):
                self._note(plain.start(), "bare")
                pieces.append(plain[0])
            elif self._take(r"\(" if self._is_fish else r"[<>]\("):
                self._subshell()
                pieces.append(EXPANDED)
            elif inner := self._take(r"[ \t\n;&|()<>]" if open_parentheses else r"\("):  # of an array or a pattern
                open_parentheses += {"(": 1, ")": -1}.get(inner[0], 0)
                pieces.append(inner[0])
            elif (piece := self._quoted_or_expanded()) is not None:
                pieces.append(piece)
            elif self._at == start or open_parentheses:
                raise ShellSyntaxError
            else:
                return Word(start, self._at, "".join(pieces))

    def _quoted_or_expanded(self) -> str | None:
        start = self._at
        if escaped := self._take(r"(?s)\\(.?)"):
            self._note(start, "plain")
            return escaped[1].strip("\n")
        if self._see("'"):
            text = self._need(r"(?s)'(?:[^'\\]|\\.)*'" if self._is_fish else "'[^']*'")[1:-1]
            self._note(start, "single")
            return re.sub(r"\\([\\'])", r"\1", text) if self._is_fish else text
        if self.shell in ("bash", "zsh", "ksh") and (ansi := self._take(r"(?s)\$'((?:[^'\\]|\\.)*)'")):
            self._note(start, "ansi")
            return EXPANDED if "\\" in ansi[1] else ansi[1]
        if self._take('"'):
            text = self._expanded_text("double", '"')
            self._need('"')
            return text
        return self._expansion(is_quoted=False)

    def _expanded_text(self, quoting: str, closer: str, end: int | None = None) -> str:
        """Read what is in double quotes or in a here-document."""
        pieces, end = [], len(self.text) if end is None else end
        while self._at < end and self.text[self._at] != closer:
            start = self._at
            if escaped := self._take(r"(?s)\\(.)"):
                self._note(start, "plain")
                pieces.append(escaped[1].strip("\n") if escaped[1] in f"$`\\\n{closer}" else escaped[0])
            elif (expansion := self._expansion(is_quoted=True, is_in_document=not closer)) is not None:
                pieces.append(expansion)
            else:
                pieces.append(self._need(r'(?s)[^\\$`"}\n]+|.'))
                self._note(start, quoting)
        return "".join(pieces)

    def _expansion(self, is_quoted: bool, is_in_document: bool = False) -> str | None:
        if self._is_fish:
            if self._take(r"\$\("):
                self._subshell()
                return EXPANDED
            return EXPANDED if self._take(r"\$\w*") else "`" if self._take("`") else None
        if self._arithmetic(r"\$\(\(", r"\)\)") or (self.shell != "dash" and self._arithmetic(r"\$\[", r"\]")):
            return EXPANDED
        if self._take(r"\$\("):
            self._subshell()
        elif self._take(r"\$\{"):
            self._parameter(is_quoted)
        elif self._see("`"):
            self._backticks(is_quoted and not is_in_document)
        elif not self._take(r"\$(?:\w+|[-?$!#*@])"):
            return "$" if self._take(r"\$") else None
        return EXPANDED

    def _arithmetic(self, opener: str, closer: str) -> bool:
        """Read it, unless it is something else, such as `((a) | b)`."""
        start, known, open_brackets = self._at, (len(self.pipes), len(self.commands)), 0
        if not self._take(opener):
            return False
        while open_brackets or not self._see(r"[])]"):
            if self._expansion(is_quoted=True) is None:
                open_brackets += {"(": 1, "[": 1, ")": -1, "]": -1}.get(self._need(r"(?s)."), 0)
        if self._take(closer):
            self._note(start, "number")
            return True
        for character in self.text[start : self._at]:
            self.quoting.pop(character, None)
        del self.pipes[known[0] :], self.commands[known[1] :]
        self._at = start
        return False

    def _parameter(self, is_quoted: bool) -> None:
        """Read the rest of ${...}."""
        start = self._at
        self._take(r"(?:\([^)]*\))?[#!]?(?:[\w\U000f0000-\U000ffffd]+|[-?$!#*@])?")
        self._take(_SUBSCRIPT)
        self._note(start, "name")
        start, is_arithmetic = self._at, self._see(r":(?![-=?+])|\[")
        while not self._see(r"\}"):
            at = self._at
            if self._take('"'):
                self._expanded_text("double in braces", '"')
                self._need('"')
            elif is_quoted and self._take(r"(?s)\\.|'[^'}\"$`]*'"):
                self._note(at, "plain")
            elif (self._expansion(is_quoted) if is_quoted else self._quoted_or_expanded()) is None:
                self._need(r"(?s).")
                self._note(at, "braces")
        if is_arithmetic:
            for mark in self.quoting.keys() & set(self.text[start : self._at]):
                self.quoting[mark] = ["number"]
        self._at += 1

    def _backticks(self, is_quoted: bool) -> None:
        start = self._at
        typed = self._need(r"(?s)`(?:[^`\\]|\\.)*`")[1:-1]
        inner = Line(re.sub(r'\\([$`\\"])' if is_quoted else r"\\([$`\\])", r"\1", typed), self.shell)
        self.quoting |= inner.quoting
        self._note(start, "backticks in double" if is_quoted else "backticks")
        # Its places are those of its own text, which differs where something was escaped.
        is_in_place = inner.text == typed
        for command in inner.commands:
            parts: list[Command | Word] = [command, *command.words, *command.assignments]
            for part in (*parts, *command.files, *command.documents):
                part.start, part.end = (part.start + start + 1, part.end + start + 1) if is_in_place else (start, start)
        self.commands += inner.commands
        if is_in_place:
            self.pipes += (Pipe(each.stages, each.is_condition, self._has_own_rule) for each in inner.pipes)

    def _document(self, delimiter: Word, strips_tabs: bool) -> Word:
        start, tabs = self._at, "\t*" if strips_tabs else ""
        last = re.compile(rf"(?m)^{tabs}{re.escape(delimiter.text)}$\n?|\Z").search(self.text, start)
        assert last is not None
        self.delimiters.append(delimiter.text)
        if self.text[delimiter.start : delimiter.end] == delimiter.text:
            text = self._expanded_text("document", "", last.start())
        else:
            text, self._at = self.text[start : last.start()], last.start()
            self._note(start, "quoted document")
        self._at = last.end()
        return Word(start, last.start(), text)
