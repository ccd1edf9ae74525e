"""Finds the secrets in a command and its environment, and replaces them by a mask wherever they stand."""

from __future__ import annotations

import functools
import re

from gpuco.common import secret_signs as signs
from gpuco.common.secret_signs import MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

# A shorter secret is masked only where it was given, since a mask on a common word would give it away.
SHORTEST_AS_WORD, SHORTEST_IN_WORD = 4, 8
PLACEHOLDERS = ("test", "dummy", "fake", "local", "default", "unused")  # what people give a server that checks no key
DEEPEST_QUOTING = 6
LONGEST_CACHED = 1000  # the jobs of a sweep have nearly the same words, and each is looked at several times

# By program, or subcommand: its short options that take a password. The group is one that is joined to its option.
_PASSWORD_OPTIONS = {
    "curl": r"-[a-tv-zA-Z]{0,6}u(.*)|-[Ub]|--(?:proxy-)?user(?:=(.*))?",
    **dict.fromkeys(("http", "https", "redis-cli"), r"-a(.*)"),
    **dict.fromkeys(("login", "sshpass", "mongo", "mongosh"), r"-p(.*)"),
    **dict.fromkeys(("mysql", "mysqldump", "mariadb", "7z", "unrar"), r"-p(.+)"),
    **dict.fromkeys(("zip", "unzip"), r"-P(.*)"),
    "lftp": r"-u(.*)",
    **dict.fromkeys(("set", "setenv"), r"(?!)"),  # these have none, but take a name and then its value
}
_HINT = rf"{signs.HINT}|\b(?:{'|'.join(_PASSWORD_OPTIONS)})(?!\S)"
_SHELL_WORD = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s;&|()<>])+|<<<|[;&|\n]"""
_QUOTING = r""""((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)"""
_NAME = r"(?<![\w.-])([\w.-]{2,80})"
# An option, or as in `aws configure set aws_secret_access_key KEY` and `--opts WANDB.KEY KEY`
_NAME_OF_NEXT_WORD = (
    r"--?[\w.-]+|[a-z_]+_(?:key|token)|[\w.]+\.(?i:\w*(?:key|token|password|secret))|(?:add-)?authtoken"
)
_BEFORE_QUOTED = _NAME + r"""(?:["']?\]?\s{0,4}[=:]|(?<=[\w])["'],)\s{0,4}(?=["'])"""
_QUOTED = r""""((?:[^"\\]|\\.)*)"|'([^']*)'"""
_BEFORE_BARE = _NAME + r"""["']?(?:=| = |: ?)(?!//)"""
_BARE = r"""(?:(?i:bearer|basic|token) )?(\$\{[^}]*\}|[^\s,;&"')}\]]+)"""
_SCHEME = r"(?i)^(?:bearer|basic|token) (?=.)"
_USER_INFO = (
    r"""(?<=://)([^\s/:"']{0,256}:(?:[^\s/"]{0,256}|(?!\d+/)[^\s"]{0,256}?))@(?!sha256:)"""
    r"""|(?<=://)([^\s/@:"']{1,256})@"""
    r"""|(?<![^\s="'])([\w.-]{1,64}:[^\s/:"']{1,256})@(?!sha256:)(?=\w)"""
)


class Secrets:
    """The secrets that are known by value. Its methods also mask those that only their place or shape gives away."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = frozenset(filter(_can_be_searched_for, values))
        self._longest_first = sorted(self.values, key=lambda value: (-len(value), value))
        self._latest: tuple[list[str], Secrets | None] = [], None  # the next job of a sweep will add the same

    @staticmethod
    def of_environment(environment: Mapping[str, str]) -> Secrets:
        scan = _Scan()
        for name, value in environment.items():
            if signs.may_name_a_secret(name) or "://" in value:
                scan.named(name, value)
        return Secrets(scan.found)

    def with_those_of(
        self, words: Sequence[str], parameters: Mapping[str, str], environment: Mapping[str, str]
    ) -> Secrets:
        """Add the secrets of a command. A variable that it passes as one, as in `--token $T`, is one too."""
        scan = _Scan()
        scan.words(words)
        for name, value in parameters.items():
            scan.named(name, value)
        for name in dict(scan.references):
            scan.found.append(parameters.get(name.removeprefix("GPUCO_PARAM_")) or environment.get(name, ""))
        if scan.found and scan.found != self._latest[0]:
            self._latest = scan.found, Secrets((*self.values, *scan.found))
        return (scan.found and self._latest[1]) or self

    def mask_words(self, words: Sequence[str]) -> list[str]:
        """Mask a command. There are as many words as before, and the first is taken to be its program."""
        masked = _Scan().words(words)
        if not self._are_in("\0".join(masked)):
            return masked
        return [self._mask_values(word, SHORTEST_AS_WORD if at else SHORTEST_IN_WORD) for at, word in enumerate(masked)]

    def mask_line(self, line: str) -> str:
        """Mask a line of shell."""
        return self.mask_words(["sh", "-c", line])[2]

    def mask_named(self, name: str, value: str) -> str:
        """Mask the value of a variable or of a parameter."""
        is_suspect = signs.may_name_a_secret(name) or _has_hint(value)
        return self._mask_values(_Scan().named(name, value) if is_suspect else value, SHORTEST_AS_WORD)

    def mask_text(self, text: str) -> str:
        """Mask prose, such as an error, in which a word like "token" says nothing of the next one."""
        return _Scan().shapes(self._mask_values(text, SHORTEST_AS_WORD))

    def _are_in(self, text: str) -> bool:
        return any(map(text.__contains__, self._longest_first))

    def _mask_values(self, text: str, shortest: int) -> str:
        for value in self._longest_first:
            if len(value) >= shortest and value in text:
                if len(value) >= SHORTEST_IN_WORD:
                    text = text.replace(value, MASK)
                elif value.isalpha():  # not where it is part of a path, or the name of an option
                    text = re.sub(rf"(?<![\w./-]){re.escape(value)}(?![\w./=-])", MASK, text)
                else:
                    text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", MASK, text)
        return text


def describe_command(words: Sequence[str], environment: Mapping[str, str]) -> str:
    """Return the command of any process as a line to show. It need not be exact, so whatever looks random goes too."""
    words = [words[0].rpartition("/")[2], *words[1:]] if words and " " not in words[0] else words
    secrets = Secrets.of_environment(environment).with_those_of(words, {}, environment)
    return mask_random(" ".join(secrets.mask_words(words)))


def mask_random(text: str) -> str:
    """Mask each word that looks random, or of a path each such part. The name of a file that has an ending stays."""
    return re.sub(
        r"(?<![\w+-])[\w+-]{12,}(?![\w+-]|\.\w)", lambda run: MASK if signs.looks_random(run[0]) else run[0], text
    )


def _can_be_searched_for(value: str) -> bool:
    is_short_number = value.isdigit() and len(value) < 6
    return len(value) >= SHORTEST_AS_WORD and not (is_short_number or value in PLACEHOLDERS or signs.is_inert(value))


def _is_another_key(word: str) -> bool:
    """Whether a word that follows a secret is one too, and no option, path or assignment."""
    return bool(re.fullmatch(r"\w[\w+-]*=*", word)) and signs.looks_random(word)


def _has_hint(text: str) -> bool:
    """Whether the text is worth a closer look."""
    return _search_hint(text) if len(text) > LONGEST_CACHED else _search_hint_in_short(text)


def _search_hint(text: str) -> bool:
    return not text.isdigit() and bool(re.search(_HINT, text.lower()))


_search_hint_in_short = functools.lru_cache(maxsize=256)(_search_hint)


def _unquote(word: str) -> str:
    return re.sub(_QUOTING, lambda m: re.sub(r'\\([\\"$`])', r"\1", m[1]) if m[1] else m[2] or m[3] or "", word)


class _Scan:
    """Masks what its place or its shape shows to be a secret, and notes the values."""

    def __init__(self, depth: int = 0) -> None:
        self.found: list[str] = []
        self.references: list[
            tuple[str, str]
        ] = []  # each variable that stands where a secret would, and under what name
        self._depth = depth  # of quoting

    def words(self, words: Sequence[str]) -> list[str]:
        hints = list(map(_search_hint_in_short if sum(map(len, words)) <= LONGEST_CACHED else _has_hint, words))
        if not any(hints):
            return list(words)
        masked, program, before, takes_password = list(words), "", "", False
        for at, word in enumerate(words):
            if program or hints[at] or (at and hints[at - 1]):
                scan_word = _scan_word if len(word) + len(before) > LONGEST_CACHED else _scan_short_word
                masked[at], scan, program, takes_password = scan_word(
                    word, before, program, takes_password, self._depth
                )
                self.found += scan.found
                self.references += scan.references
            if at and masked[at - 1] == MASK != before and _is_another_key(word):  # as in `--api-key A B`
                masked[at] = self._take(word)
            before = word
        if "login" in words:
            self._mask_input_of_login(masked)
        if self.references:
            self._mask_referenced_variables(masked)
        return masked

    def word_after(self, word: str, before: str, program: str, takes_password: bool) -> tuple[str, str, bool]:
        """Return the word masked, the program whose options follow, and whether the next word is its password."""
        option = re.fullmatch(_PASSWORD_OPTIONS[program], word, re.DOTALL) if program else None
        joined = option and option.lastindex and option[option.lastindex]
        if word and not word.strip(";&|()<>\n"):
            return word, "", False
        if joined:
            masked = word.removesuffix(joined) + self._password(joined)
        elif takes_password:
            masked = self._password(word)
        elif self._follows_its_name(before, word, program):
            masked = self._take(word)
        else:
            masked = self._line(word) if re.fullmatch(r"-[a-z]{0,4}c", before) else self._word(word)
        name = word.rpartition("/")[2]
        return masked, name if name in _PASSWORD_OPTIONS else program, bool(option and not joined)

    def named(self, name: str, value: str) -> str:
        return self._take(value) if self._is_secret(name, value) else self._word(value)

    def shapes(self, text: str) -> str:
        if not _has_hint(text):
            return text
        text = re.sub(_USER_INFO, self._user_info, text) if "@" in text else text
        text = re.sub(r"(?<=[?&])([\w.-]{2,80})=([^\s&#\"']+)", self._query_field, text)
        text = re.sub(signs.CERTAIN_TOKEN, lambda token: self._take(token[0]), text)
        return re.sub(signs.PREFIXED_TOKEN, lambda m: self._take(m[0]) if signs.is_token_body(m[1]) else m[0], text)

    def _follows_its_name(self, before: str, word: str, program: str) -> bool:
        if word.startswith("-") and not signs.looks_random(word.partition("=")[0]):
            return False
        is_login = program == "login" and (before == "login" or signs.looks_random(word))  # as in `wandb login KEY`
        if is_login and not re.search(r"[./:=]", word):
            return self._is_secret("key", word)
        is_name = re.fullmatch(_NAME_OF_NEXT_WORD, before) or (program in ("set", "setenv") and before.isidentifier())
        return bool(is_name) and self._is_secret(before, word)

    def _mask_input_of_login(self, words: list[str]) -> None:
        """Mask as in `echo KEY | docker login --password-stdin`."""
        for at in range(1, len(words)):
            is_piped = words[at + 1 : at + 2] == ["|"] and not {"echo", "printf"}.isdisjoint(words[max(0, at - 2) : at])
            if (is_piped or words[at - 1] == "<<<") and self._is_secret("token", words[at]):
                words[at] = self._take(words[at])

    def _mask_referenced_variables(self, words: list[str]) -> None:
        """Mask as in `T=KEY; tool --token $T`. It goes backwards, since one variable may be set from another."""
        names = dict(self.references)
        for at in reversed(range(len(words))):
            variable, _, value = words[at].partition("=")
            if variable in names and re.fullmatch(r"\S+", value):  # with blanks, it may be a whole line of shell
                known = len(self.references)
                if self._is_secret(names[variable], value):
                    words[at] = f"{variable}={self._take(value)}"
                names.update(self.references[known:])

    def _word(self, word: str) -> str:
        if not _has_hint(word):
            return word
        if pair := re.fullmatch(r"([-+]{0,2}[\w.-]+)(=|: ?)(.+)", word, re.DOTALL):
            if self._is_secret(pair[1], pair[3]):
                return pair[1] + pair[2] + self._take(pair[3])
            if pair[2] == "=" and pair[1].startswith("-") and self._depth < DEEPEST_QUOTING:  # as in --env=TOKEN=a,b
                self._depth += 1
                value = self._word(pair[3])
                self._depth -= 1
                return f"{pair[1]}={value}"
        return self._line(word) if re.search(r"\s", word) else self._fields(self.shapes(self._quoted_fields(word)))

    def _line(self, line: str) -> str:
        if self._depth >= DEEPEST_QUOTING:
            return MASK
        line = self._quoted_fields(re.sub(signs.CERTAIN_TOKEN, lambda token: self._take(token[0]), line))
        typed = list(re.finditer(_SHELL_WORD, line.replace("\\\n", "  "), re.DOTALL))
        words, pieces, end = [_unquote(each[0]) for each in typed], [], 0
        self._depth += 1
        for each, word, masked in zip(typed, words, self.words(words) if words != [line] else words, strict=True):
            if masked != word:
                pieces += [line[end : each.start()], f"'{masked}'" if re.search(r"[\s&;|]", masked) else masked]
                end = each.end()
        self._depth -= 1
        return self._fields(self.shapes("".join(pieces) + line[end:]))

    def _quoted_fields(self, text: str) -> str:
        """Mask as in {"api_key": "KEY"} and login(token='KEY')."""
        return self._values_after(_BEFORE_QUOTED, _QUOTED, text)

    def _fields(self, text: str) -> str:
        """Mask as in model=gpt2,token=KEY."""
        return self._values_after(_BEFORE_BARE, _BARE, text)

    def _values_after(self, name_pattern: str, value_pattern: str, text: str) -> str:
        pieces, end = [], 0
        for name in re.finditer(name_pattern, text):
            if name.start() < end or not signs.may_name_a_secret(name[1]):
                continue
            if name[0].rstrip().endswith(",") and not name[1].startswith("-"):  # in a list, only an option has a value
                continue
            value = re.compile(value_pattern).match(text, name.end(), name.end() + 8192)
            if value and value.lastindex and self._is_secret(name[1], value[value.lastindex]):
                pieces += [text[end : value.start(value.lastindex)], self._take(value[value.lastindex])]
                end = value.end(value.lastindex)
        return "".join(pieces) + text[end:]

    def _user_info(self, found: re.Match[str]) -> str:
        info = found[found.lastindex or 0]
        user, has_password, password = info.partition(":")
        self._note_reference("password", password)
        if signs.is_inert(password if has_password and password else user) or signs.is_plain_words(info):
            return found[0]
        self.found += [password, user] if signs.looks_random(user) or not password else [password]
        return f"{MASK}@"

    def _query_field(self, field: re.Match[str]) -> str:
        grants = field[1].lower() in ("key", "sig", "signature", "x-amz-signature") and not signs.is_inert(field[2])
        return f"{field[1]}={self._take(field[2])}" if grants or self._is_secret(field[1], field[2]) else field[0]

    def _password(self, word: str) -> str:
        """Mask a password, or a user's name with one."""
        password = word.partition(":")[2] or word
        if not self._is_secret("token", password):
            return word
        self.found.append(password)
        return self._take(word)

    def _is_secret(self, name: str, value: str) -> bool:
        credential = re.sub(_SCHEME, "", value)
        self._note_reference(name, credential)
        return signs.is_secret(name, credential)

    def _note_reference(self, name: str, value: str) -> None:
        if "$" in value and (variable := re.fullmatch(r"\$\{?(\w+)\}?", value)) and signs.is_secret(name, "a-b-c"):
            self.references.append((variable[1], name))

    def _take(self, secret: str) -> str:
        credential = re.sub(_SCHEME, "", secret)
        self.found += [credential, *filter(signs.looks_random, re.split(r"[\s,;]+", credential)[:8])]
        return secret.removesuffix(credential) + MASK


def _scan_word(word: str, before: str, program: str, takes_password: bool, depth: int) -> tuple[str, _Scan, str, bool]:
    masked, program, takes_password = (scan := _Scan(depth)).word_after(word, before, program, takes_password)
    return masked, scan, program, takes_password


_scan_short_word = functools.lru_cache(maxsize=256)(_scan_word)
