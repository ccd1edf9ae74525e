"""The JSON of `gpuco profiles`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.model.policy import Policy
from gpuco.model.profile import GpuProfile, WorkloadProfile
from gpuco.protocol.replies.profiles import NodeProfile, ProfileView


class ProfileList(TypedDict):
    jobs: list[ProfileView] | None
    """What gpuco has learned about each of your kinds of job. Null if no agent runs."""
    node: NodeProfile | None
    """What it has learned about the node. Null in the same case."""
    policies: dict[str, Policy]
    """The policies, by name."""
    workloads: dict[str, WorkloadProfile]
    """The workloads of `mock-job` and `simulate`, by name."""
    gpus: dict[str, GpuProfile]
    """The GPU profiles, by name."""
