"""Reads a command line as the manual describes it."""

import re

SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def options_of(words):
    """Return the values that each flag was given. One without a value has True."""
    words = words[: words.index("--")] if "--" in words else words
    options = {}
    for word, following in zip(words, [*words[1:], "--"], strict=True):
        if word.startswith("--") or word == "-g":
            flag, has_value, value = word.replace("-g", "--gpus", word == "-g").partition("=")
            options.setdefault(flag, []).append(value if has_value else following.startswith("--") or following)
    return options


def seconds(text):
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(r"([\d.]+)([smhd]?)", text))


def indices(text):
    spans = [part.split("-") for part in text.split(",")]
    return sorted(index for span in spans for index in range(int(span[0]), int(span[-1]) + 1))
