"""Finds the named numbers on one line, whatever they mean."""

from __future__ import annotations

import json
import re
import string

from gpuco.supervisor.metrics.budget import NameBudget
from gpuco.supervisor.metrics.labels import MAX_LABEL, SPACED, Label, is_vague, label_of, split_of
from gpuco.supervisor.metrics.plain import NUMBER, plain, without_other_times
from gpuco.supervisor.metrics.vocabulary import BOOKKEEPING, COUNTER, HELD_OUT, RATE, RESULT, UNKNOWN, kind_of, split_in

MAX_NUMBERS = 100  # of one line

# Any run of digits that is no part of a name, such as a date. "Top 1" and "mAP@0.5:0.95" are names.
_NUMBERS = re.compile(
    r"((?=[-+.\dnNiI])(?<![\w.@])(?<![\w][-+/])(?<![Tt][oO][pP] )(?<!\d:)"
    r"(?:[-+]?\.?\d+(?:[.,:/_-]\d+|\.?[eE][-+]?\d+)*|[-+]?(?ai:nan|inf(?:inity)?)\b))"
)
_VALUE = re.compile(r"[-+]?(?:(?:\d+|\d{1,3}(?:,\d{3})+(?=\.))\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?[A-Za-z]+", re.ASCII)
_GOES_ON = re.compile(r"(?!dB|[cm]m\b)\w|[/*^]\S|-[A-Za-z]|\.[A-Za-z]")  # so it is no number: "3x3", "0.5s", "2/it"
_UNIT = re.compile(
    r"(?: ?± ?[\d.]+)? (?:[mµun]?s|secs?|seconds?|min|minutes|h|hours|[KMGT]i?B|[KMB]|million|\w+/s\w*)\b(?! ?[:=])"
)
_SPLIT_AFTER = re.compile(
    r"(?i)%? ?(?:[(\[]|on (?:the )?)(train|val|valid|validation|test|eval|dev)(?:[)\]]| set| data|$)"
)
_SPLIT_FIELD = re.compile(r'"(?:split|phase|mode|stage)": ?"(\w+)"')
_OF_COUNT = re.compile(r" ?[(=] ?$")  # in "Accuracy: 9712/10000 (97%)"
_IN_SENTENCE = re.compile(r"(?i)(?:acc|accuracy|loss|error) (?:of|on|at|after|for|in|over) [a-z #]*$")
_SEVERAL = re.compile(rf"{NUMBER}%?(?: ?/ ?{NUMBER}%?)+(?![\w.]\w|\w)")
_BARE_COUNT = re.compile(r"\d+:\t|\[\d+\]\t")  # as CatBoost and XGBoost begin a line
_COCO = re.compile(
    r" Average (?:Precision|Recall) +\((A[PR])\) @\[ IoU=([\d.:]+) *\| area= *(\w+) \| maxDets= *(\d+) \]"
)


class Pair:
    __slots__ = ("has_unit", "is_whole", "kind", "label", "name", "split", "text", "value")

    def __init__(self, name: str, text: str, label: Label, split: str | None = None) -> None:
        self.name, self.text, self.value = name, text, float(text.replace(",", ""))
        self.label = label
        self.split = split  # that the line has spoken of by then
        self.is_whole = text.lstrip("-+").isdecimal()
        self.kind = kind_of(name, self.is_whole)
        self.has_unit = False

    @property
    def is_round(self) -> bool:
        """Whether a person may have typed it. A measured number mostly has more digits."""
        mantissa = self.text.lower().partition("e")[0]
        return self.is_whole or (len(mantissa.replace(".", "").strip("-+0")) <= 2 and mantissa[-1].isdigit())


class Line:
    __slots__ = ("counted", "counts", "pairs", "split", "tag")

    def __init__(self, pairs: list[Pair], counts: bool = False, split: str | None = None) -> None:
        self.pairs = pairs
        self.counts = counts  # it gives an epoch or a step
        self.split = split  # the last that it speaks of
        self.counted: list[tuple[str, str]] = []  # the names and numbers of its epoch and its step
        self.tag = ""  # another model that it begins with, as in "Test (EMA):"

    def note(self, label: Label, number: str) -> None:
        """Take what the text before a number says of the line."""
        self.split = label.split or self.split
        if label.counts:
            self.counts = True
            self.counted.append((label.name.lower(), number))
        if label.tag and not any(pair.kind == RESULT for pair in self.pairs):
            self.tag = label.tag
        if label.counted_split and (label.counts or "/" in number):  # "Val Epoch 3", or "Test: [10/50]"
            self.split = label.counted_split


def pair_of_key(name: str, text: str, split: str | None = None) -> Pair:
    """Return the pair of a name that needs no reading, such as a key of JSON."""
    return Pair(name, text, label_of("key="), split)


def is_value(text: str) -> bool:
    return bool(_VALUE.fullmatch(text)) and (not text[-1].isalpha() or text.lower().lstrip("-+") in ("nan", "inf"))


def parse(text: str, budget: NameBudget) -> Line:
    if text.startswith('{"') and (named := _from_json(text)):
        pairs = [pair_of_key(*each) for each in named[: budget.affordable([name for name, _ in named])]]
        split = split_of(" ".join(_SPLIT_FIELD.findall(text)))
        for pair in pairs:
            pair.split = split
        return Line(pairs, any(pair.kind == COUNTER for pair in pairs), split)
    if coco := _COCO.match(text):
        return _from_coco(coco)
    line = _from_text(text := plain(text), budget)
    if line.split in HELD_OUT and (of_now := without_other_times(text)) != text:
        return _from_text(of_now, budget)
    return line


def _from_text(text: str, budget: NameBudget) -> Line:
    parts = _NUMBERS.split(text, MAX_NUMBERS)
    line, topic, carried = Line([], "\t" in text and bool(_BARE_COUNT.match(text))), "", ""
    for at in range(1, 2 * budget.affordable(parts[:-1:2]), 2):
        before, number, after = carried + parts[at - 1], parts[at], parts[at + 1]
        if at > 1 and not carried:
            before = before.lstrip(string.ascii_letters)  # the unit of the number before
        label, carried = label_of(before[-MAX_LABEL:]), ""
        topic = label.topic or topic
        line.note(label, number)
        if number.isdecimal() and _IN_SENTENCE.search(before[-MAX_LABEL:]):  # "Loss after epoch 3: 0.5"
            carried = re.sub(r"(?i) (?:epoch|step|iter|iteration|batch) #?$", " ", before).rstrip()
        elif not label.name:
            continue
        elif label.names and (several := _SEVERAL.match("".join(parts[at : at + 2 * len(label.names) + 2]))):
            line.pairs += _pairs_of_several(label, several[0], line.split)
        elif "/" in number and _OF_COUNT.match(after) and parts[at + 3 : at + 4] and parts[at + 3].startswith("%"):
            carried = before.rstrip()
            parts[at + 1] = " "
        elif _VALUE.fullmatch(number) and _stands_alone(number, label, after):
            pair = _pair_of(label, number, after, topic, line.split)
            if label.sign != SPACED or _may_be_spaced(pair, after):
                line.pairs.append(pair)
    if len(parts) > 3 and not line.counts and all(pair.kind != RESULT for pair in line.pairs):
        line.pairs = [pair for pair in line.pairs if pair.label.sign != SPACED or _names_a_split(pair, line)]
    return line


def _pair_of(label: Label, number: str, after: str, topic: str, split: str | None) -> Pair:
    name, later_split = label.name, _SPLIT_AFTER.match(after)
    if topic and is_vague(name) and kind_of(topic) != COUNTER:
        name = f"{topic} {name}".lower().replace(" ", "_")
    pair = Pair(name, number, label, later_split[1].lower() if later_split else split)
    if _GOES_ON.match(after) or (pair.kind == UNKNOWN and _UNIT.match(after)):
        pair.kind = BOOKKEEPING
    pair.has_unit = pair.kind == BOOKKEEPING and (after[:1].isalpha() or bool(_UNIT.match(after)))
    return pair


def _pairs_of_several(label: Label, text: str, split: str | None) -> list[Pair]:
    numbers = [number.strip(" %") for number in text.split("/")]
    if len(numbers) != len(label.names) or all(map(str.isdecimal, numbers)):  # "acc/top1: 912/1000"
        return []
    return [Pair(name, number, label, split) for name, number in zip(label.names, numbers, strict=True)]


def _stands_alone(number: str, label: Label, after: str) -> bool:
    """Whether the number is no element of a list, a shape or a range. A list of one fraction counts as that."""
    return not label.closing or (after.lstrip(".%").startswith(label.closing) and not number.isdecimal())


def _names_a_split(pair: Pair, line: Line) -> bool:
    """Whether it is as in "train 0.7 | valid 0.8", and not in a table of things and their numbers."""
    return pair.kind != UNKNOWN or sum(split_in(each.name) is not None for each in line.pairs[:4]) >= 2


def _may_be_spaced(pair: Pair, after: str) -> bool:
    """Whether words and then a number are a pair. "loss 0.5" is, and "loss 5 times" is prose."""
    if pair.kind in (RESULT, RATE):
        return not pair.is_whole or after[:1] == "%" or pair.kind == RATE or after.lstrip()[:1] in ("", "|", ",")
    return not pair.is_whole and pair.label.is_alone and not pair.label.is_prose


def _from_coco(summary: re.Match[str]) -> Line:
    """Return the main figures of pycocotools' summary, whose thresholds look like results."""
    measure, overlap, area, most = summary.groups()
    number = summary.string[summary.end() :].strip(" =")
    name = measure + ("" if ":" in overlap else overlap[2:])
    return Line([pair_of_key(name, number)] if area == "all" and int(most) >= 20 and is_value(number) else [])


def _from_json(text: str) -> list[tuple[str, str]]:
    try:
        return _numbers_in(json.loads(text, parse_int=str, parse_float=str, parse_constant=_constant), "")[:MAX_NUMBERS]
    except (ValueError, RecursionError):
        return []


def _constant(name: str) -> str:
    return str(float(name))


def _numbers_in(value: object, name: str) -> list[tuple[str, str]]:
    if isinstance(value, dict):
        return [pair for key, item in value.items() for pair in _numbers_in(item, f"{name}.{key}" if name else key)]
    return [(name, value)] if name and isinstance(value, str) and is_value(value) else []
