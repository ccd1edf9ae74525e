"""Reads a `docker run` or `podman run` command, and narrows the container's GPUs to those of its job."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuco.devices.environment import IN_CONTAINERS, VISIBLE

ENGINES = ("docker", "podman", "nerdctl")
PREFIX = re.compile(r"(?:.*/)?(?:sudo|env)|\w+=.*", re.DOTALL)
CDI_DEVICE = "nvidia.com/gpu="
SWITCH_LETTERS = "ditPqD"
# The options that take no value, of the engines and of their `run`
SWITCHES = re.compile(
    r"--(?:detach|interactive|tty|rmi?|init|privileged|read-only(?:-tmpfs)?|sig-proxy|no-(?:healthcheck|hosts|hostname)"
    r"|oom-kill-disable|publish-all|quiet|disable-content-trust|use-api-socket|rootfs|replace|env-host|http-proxy|passwd"
    r"|tls(?:-?verify)?|unsetenv-all|debug|remote|syslog|noout|transient-store|help)"
)
_ALL_GPUS = re.compile(
    r"\b(?:docker|podman|nerdctl)\b.*\brun\b.*(?:--gpus|nvidia\.com/gpu|--runtime[= ]nvidia)", re.DOTALL
)


@dataclass(frozen=True)
class Option:
    name: str
    value: str | None
    words: tuple[str, ...]  # as it was typed


@dataclass(frozen=True)
class ContainerRun:
    engine: tuple[str, ...]  # the words before `run`
    options: tuple[Option, ...]
    rest: tuple[str, ...]  # the image, and its command

    @staticmethod
    def parse(argv: Sequence[str]) -> ContainerRun | None:
        """Return None for any other command."""
        at = sum(1 for _ in itertools.takewhile(PREFIX.fullmatch, argv))
        if not argv[at:] or argv[at].rpartition("/")[2] not in ENGINES:
            return None
        at += 1 + sum(len(option.words) for option in _options(argv[at + 1 :]))
        at += list(argv[at : at + 1]) == ["container"]
        if list(argv[at : at + 1]) != ["run"]:
            return None
        options = tuple(_options(argv[at + 1 :]))
        return ContainerRun(tuple(argv[:at]), options, tuple(argv[at + 1 + sum(len(each.words) for each in options) :]))

    @property
    def is_detached(self) -> bool:
        return any(each.name in ("-d", "--detach") and each.value != "false" for each in self.options)

    @property
    def asks_for_gpus(self) -> bool:
        return any(
            _selects_gpus(each) or each.name == "--runtime" or _exposes_every_card(each) for each in self.options
        )

    def value_of(self, name: str) -> str | None:
        return next((each.value for each in reversed(self.options) if each.name == name), None)

    def narrowed(self, uuids: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the options that stay, and those that take the place of the ones that select cards."""
        kept = [word for each in self.options if not _selects_gpus(each) for word in each.words]
        listed, is_podman = ",".join(uuids), any(word.endswith("podman") for word in self.engine if "=" not in word)
        by_cdi = any(_is_cdi(each) or (is_podman and each.name == "--gpus") for each in self.options)
        if by_cdi:
            added = [f"--device={CDI_DEVICE}{uuid}" for uuid in uuids]
        elif (gpus := self.value_of("--gpus")) is not None and uuids:
            capabilities = re.findall(r'"capabilities=[^"]*"|capabilities=\w+', gpus)
            added = ["--gpus", ",".join((f'"device={listed}"', *capabilities))]
        else:  # NVIDIA's images set it to all, which counts where NVIDIA's runtime is the default
            added = [f"--env={IN_CONTAINERS}={listed or 'void'}"]
        if any(_exposes_every_card(each) or _sets(each, VISIBLE) for each in self.options):
            added.append(f"--env={VISIBLE}={listed}")
        return kept, added


def hides_a_container(argv: Sequence[str]) -> bool:
    """Whether a command that `ContainerRun` does not read starts a container with GPUs of its own choice."""
    line = " ".join(argv)
    return "GPUCO_GPU_UUIDS" not in line and bool(_ALL_GPUS.search(line[:10_000]))


def _options(words: Sequence[str]) -> Iterator[Option]:
    """Yield the leading options. In a group such as -it, each switch but the last has no words of its own."""
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at].strip("-"):
        word = words[at]
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            is_switch = bool(SWITCHES.fullmatch(name))
        else:
            letters = word[1:]
            while len(letters) > 1 and letters[0] in SWITCH_LETTERS and letters[1] != "=":
                yield Option(f"-{letters[0]}", None, ())
                letters = letters[1:]
            name, has_value, value = f"-{letters[0]}", letters[1:], letters[1:].removeprefix("=")
            is_switch = letters[0] in SWITCH_LETTERS
        taken = tuple(words[at : at + (1 if has_value or is_switch else 2)])
        yield Option(name, value if has_value else taken[1] if taken[1:] else None, taken)
        at += len(taken)


def _selects_gpus(option: Option) -> bool:
    return option.name == "--gpus" or _is_cdi(option) or _sets(option, IN_CONTAINERS) or _sets(option, VISIBLE)


def _is_cdi(option: Option) -> bool:
    return option.name == "--device" and (option.value or "").startswith(CDI_DEVICE)


def _sets(option: Option, variable: str) -> bool:
    is_alone = option.words[:1] != () and option.words[0].startswith(option.name)  # and not the end of a group
    return is_alone and option.name in ("-e", "--env") and (option.value or "").partition("=")[0] == variable


def _exposes_every_card(option: Option) -> bool:
    is_raw = option.name == "--device" and (option.value or "").startswith("/dev/nvidia")
    return is_raw or option.name in ("--privileged", "--env-host", "--env-file")
