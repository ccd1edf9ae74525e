"""Reads the text that stands before a number: the name that it gives that number, and what else it says."""

from __future__ import annotations

import functools
import re

from gpuco.supervisor.metrics import vocabulary
from gpuco.supervisor.metrics.vocabulary import (
    CACHED_NAMES,
    COUNTERS,
    HELD_OUT,
    OTHERS,
    STATISTICS,
    TRAINING,
    words,
)

MAX_LABEL = 120  # characters before a number that are looked at
MAX_WORDS = 4  # of a name
MAX_LEAD_WORDS = 2  # before `wins=3`, as in "all done: wins=3". More are a sentence about something else.

# How a name is joined to its number
ASSIGNED, STATED, SPACED = "=", ":", " "

_JOINT = re.compile(
    r"""(?P<quote>['"]?)(?P<sign> *(?::=|=>|->|[=:：≈]) *| +(?:is|was|of|[│|┃]) +| *(?=[(\[])| +)['"]?"""
    r"(?P<opening>(?:[\w.]*(?:[Tt]ensor|[Aa]rray|float\d*))?\(\[?|\[)? *$"
)
_UNIT_NOTE = re.compile(r" ?[(\[](?P<note>[^()\[\]]{1,12})[)\]]$")
_WORD = r"[^\W\d][\w/.@+-]*(?:(?<=\d):[\d.]+)?|(?<=[Tt]op )\d+|(?<=TOP )\d+|@ ?[\d.:]+"
_PHRASE = re.compile(rf"(?<![\w/.@+-])(?:(?:{_WORD}) )*(?:{_WORD})$")
_SPLIT = re.compile(
    r"(?i)(?<![\w/.-])(?:(train|val|valid|validation|test|eval|dev)(?:ing|uating|uation|ating)?(?![\w/-]|\.\w)"
    r"|(train|val|valid|validation|test|eval|dev)_\w+['\"]? ?[=:] ?\{)"
)
_TOPIC = re.compile(r"(?<![\w/@.-])(?!INFO|DEBUG)([^\W\d][\w/@-]*(?: [^\W\d][\w/@-]*)?) *(?:=>|->|[:=—–]| -)[ {('\"]*$")
_LINKS = words("""
    a an the of on in at to for from with without by is was are were be has have and or but because after before so
    this that our its it over across during than too far now got get gets using use info debug warning saved saving
    reached achieved achieves improved decreased increased found
""")
_ANY_DATA = words("network net model set data dataset split images samples examples all whole")
_SHORT_SPLITS = {"tr": "train", "va": "val", "vld": "val", "te": "test", "tst": "test"}  # at the start of a line
_FILLERS = words("new updated current")
_SPLITS = TRAINING | HELD_OUT
_QUALIFIERS = _SPLITS | words("best final avg mean")  # all that a name in code takes from the words before it
_PROSE_QUALIFIERS = _QUALIFIERS | words("average total learning top grad")
_NEUTRAL = _LINKS | _FILLERS | _ANY_DATA | words("done end finished complete completed result results")
_TAG = re.compile(rf"(?<![\w/.=-])(?:best|{'|'.join(sorted(OTHERS))})(?![\w/.=-])")


class Label:
    """What one stretch of text says. It is shared by every line that has this text."""

    def __init__(self) -> None:
        self.name = ""  # empty if the text gives the number none
        self.sign = SPACED
        self.closing = ""  # the bracket that must follow the number, or else it is the first of several
        self.split: str | None = None  # that the text speaks of, outside the name
        self.names_split: str | None = None  # as a word of the name, as in "Val Loss", and not as in `val_loss`
        self.counted_split: str | None = None  # anywhere in the phrase, for a number that turns out to be a count
        self.topic = ""  # what stands before the name, as in "Rewards => Avg:"
        self.lead = ""  # the words of its phrase that the name leaves out, as in "teacher acc="
        self.tag = ""  # another model that is named apart from the phrase, as in "[EMA] acc="
        self.names: list[str] = []  # of several numbers, as in "train/val loss: 0.3/0.4"
        self.is_alone = False  # it is no part of a sentence
        self.is_prose = False  # the name is several plain words
        self.counts = False  # the number is an epoch or a step


@functools.lru_cache(maxsize=CACHED_NAMES)
def label_of(text: str) -> Label:
    label, text = Label(), text.replace("'s ", " ")
    joint = _JOINT.search(text, max(0, len(text.rstrip()) - 40))
    head = text[: joint.start()].rstrip(" ") if joint else ""
    note = _UNIT_NOTE.search(head)
    phrase = _PHRASE.search(head[: note.start()] if note else head)
    if not (joint and phrase):
        label.split, label.tag = split_of(text), _tag_of(text)
        return label
    sign = joint["sign"].strip()
    label.closing = "]" if "[" in (joint["opening"] or "") else ")" if joint["opening"] == "(" else ""
    if joint["sign"] == "=" or joint["quote"]:
        label.sign = ASSIGNED
    elif sign.strip("│|┃") and not sign.isalpha():
        label.sign = STATED
    all_words = phrase[0].split(" ")
    label.counts = vocabulary.kind_of(all_words[-1], is_whole=True) == vocabulary.COUNTER
    label.counted_split = split_of(head[phrase.start() :])
    named = _words_of_name(all_words, joint["sign"])
    label.lead = _lead_of(all_words[head.endswith("=", 0, phrase.start()) :], named)
    if all_words[0] == "was" and head.endswith("(", 0, phrase.start()):
        label.lead = "previous"
    label.names = _names_of_several([*named, note["note"]] if note else named)
    if note and re.search(r"[^\W\d]", note["note"]):
        named = [*named, re.sub(r"\W+", "_", note["note"])]
    label.name = "_".join(named).lower() if len(named) > 1 else "".join(named).rstrip(".-")
    label.names_split = next((word for word in map(str.lower, named) if word in _SPLITS), None)
    label.is_prose, before = len(named) > 1 and not label.names_split, text[: phrase.start()]
    label.split = split_of(before + " ".join(word for word in all_words if word not in named))
    label.tag = _tag_of(text if label.counts or is_vague(phrase[0]) or label.closing else before)
    label.topic = topic[1] if (topic := _TOPIC.search(before)) else ""
    others = len(all_words) - len(named) + sum(word != word.upper() for word in before.split())
    label.is_alone = others <= (MAX_LEAD_WORDS if joint["sign"] == "=" else 0)
    return label


def split_of(text: str) -> str | None:
    """Return the last split that the text speaks of."""
    if found := _SPLIT.findall(text):
        return "".join(found[-1]).lower()
    return _SHORT_SPLITS.get(text.lstrip("[").partition(" ")[0].rstrip(":]"))


def _tag_of(text: str) -> str:
    return tag[0] if (tag := _TAG.search(text.lower())) else ""


def _lead_of(phrase: list[str], named: list[str]) -> str:
    """Return the words that may make the number another's. Splits, units and a logger's level do not."""
    unnamed = [word.lower() for word in phrase if word not in named]
    if not unnamed or "best" in named:
        return ""
    if unnamed[-1] in OTHERS or (len(unnamed) == 2 and unnamed[0] in OTHERS):  # "teacher model"
        return unnamed[-1] if unnamed[-1] in OTHERS else unnamed[0]
    telling = [
        word
        for word in unnamed
        if word not in _NEUTRAL and vocabulary.kind_of(word) == vocabulary.UNKNOWN and not split_of(word)
    ]
    return " ".join(unnamed if len(unnamed) > MAX_LEAD_WORDS else telling) if telling else ""


def _names_of_several(named: list[str]) -> list[str]:
    """Return a name for each part of a word such as `train/val` or `loss/acc`. `train/loss` is one name."""
    for at, word in enumerate(named):
        parts = word.split("/")
        if len(parts) > 1 and all(parts):
            if all(map(is_vague, parts)):
                return ["_".join([part, *named[:at], *named[at + 1 :]]).lower() for part in parts]
            if all(vocabulary.kind_of(part) == vocabulary.RESULT for part in parts):
                return ["_".join([*named[:at], part, *named[at + 1 :]]).lower() for part in parts]
    return []


def _words_of_name(phrase: list[str], sign: str) -> list[str]:
    """Return those words of a phrase that name its number: of "best model with test loss", "best test loss"."""
    lower, is_code = [word.lower() for word in phrase], sign == "="
    ends = [at for at, word in enumerate(lower) if word in _LINKS and len(word) > 1 and (at or not is_code)]
    parts = [phrase[start + 1 : end] for start, end in zip([-1, *ends], [*ends, len(phrase)], strict=True)]
    named = parts[-1]
    is_sentence = not is_code and bool(sign.strip())  # and not "val_loss improved from 0.5"
    if is_sentence and vocabulary.kind_of(" ".join(named)) not in (vocabulary.RESULT, vocabulary.RATE):
        named = _result_in_sentence(parts, {lower[at] for at in ends}) or named
    if not named:
        return []
    if re.search(r"\w[_/]\w", named[-1]):
        named = _qualified(named, _QUALIFIERS)
    elif is_code:
        named = _qualified(named, _PROSE_QUALIFIERS)
    named = [word for word in named[:-1] if word.lower() not in _FILLERS and "." not in word] + named[-1:]
    named = named[-MAX_WORDS:]
    is_best = "best" in lower and not any("best" in word.lower() for word in named)
    return ["best", *named] if is_best and not is_code else named


def _qualified(phrase: list[str], qualifiers: frozenset[str]) -> list[str]:
    """Return the last word, and the qualifiers before it. Another word may differ from run to run: "resnet acc=0.9"."""
    stems = [word.lower().rstrip("0123456789-") for word in phrase[:-1]]
    return phrase[max((at + 1 for at, stem in enumerate(stems) if stem and stem not in qualifiers), default=0) :]


def _result_in_sentence(parts: list[list[str]], links: set[str]) -> list[str]:
    """Return the result that a sentence is about: of "Accuracy on the test set", "test Accuracy"."""
    for at, part in enumerate(parts[:-1]):
        if part and vocabulary.kind_of(part[-1]) == vocabulary.RESULT:
            rest = [word for later in parts[at + 1 :] for word in later]
            if rest and (rest[-1].lower() in COUNTERS or "class" in rest):
                return []
            subject = [word for word in rest if word.lower() not in _SPLITS | _ANY_DATA and links & {"of", "on", "for"}]
            return [word for word in rest if word.lower() in _SPLITS][:1] + part + subject[:2]
    return []


def is_vague(name: str) -> bool:
    """Whether the name says only which statistic or which split it is, and not of what."""
    return all(word in STATISTICS or word in _SPLITS for word in vocabulary.words_of(name))
