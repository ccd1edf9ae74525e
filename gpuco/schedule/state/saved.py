"""The scheduling state that must survive a restart. The fields are plain values, so that they can be stored."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.schedule.state.line import Shape
from gpuco.schedule.state.node import Node


@dataclass(frozen=True)
class SavedOvertakes:
    user: str
    gpus: int
    on: tuple[str, ...]
    by_ids: tuple[int, ...]


@dataclass(frozen=True)
class SavedSchedule:
    overtakes: tuple[SavedOvertakes, ...] = ()

    @staticmethod
    def of(node: Node) -> SavedSchedule:
        return SavedSchedule(
            tuple(SavedOvertakes(*shape, ids) for shape, ids in node.backlog.line.overtakers.items()),
        )

    def restore(self, node: Node) -> None:
        node.backlog.line.overtakers |= {Shape(each.user, each.gpus, each.on): each.by_ids for each in self.overtakes}
