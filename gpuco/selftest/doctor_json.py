"""The JSON of `gpuco doctor`. The test reads the findings, and its result is added to them."""

from __future__ import annotations

from typing import TypedDict

from gpuco.devices.checkup import Finding
from gpuco.model.config import Backend
from gpuco.protocol.replies.node import AgentView
from gpuco.selftest.results import Result


class CardTest(TypedDict):
    gpu: int
    """The index of the card that was tested."""
    is_simulated: bool
    """That card is the mock's."""
    is_interrupted: bool
    """Ctrl-C ended the test. The checks that were left are `skipped`."""
    checks: list[Result]
    """The checks, in the order in which they ran."""
    agent_mib: int | None
    """The RAM that the test's agent and its launcher used."""
    sample_ms: float
    """The median time that one sample of the idle card took."""


class CheckedCard(TypedDict):
    index: int
    """The card's index."""
    uuid: str
    """Its UUID."""
    name: str
    """Its model."""
    problem: str | None
    """Why it cannot be used."""
    sensors: list[Finding]
    """Its sensors. Empty if it has a `problem`."""


class _Tested(TypedDict, total=False):
    test: CardTest | None
    """With `--test`: the test's result. Null if nothing could be checked, and `problems` then says why."""


class Checkup(_Tested):
    config: str
    """The path of `config.toml`."""
    state: str
    """The folder in which the agent keeps its state."""
    agent: AgentView | None
    """The agent. Null if none answers."""
    backend: Backend
    """Where the cards that were checked come from."""
    driver: str | None
    """The driver's version."""
    cuda: str | None
    """`works`, or else in words why CUDA does not work or was not tried. Null if the cards cannot be read."""
    gpus: list[CheckedCard]
    """The cards."""
    warnings: list[str]
    """What you should know, in words."""
    problems: list[str]
    """What must be put right, in words. With any, the exit status is 1."""
