"""Translates the nodes' ids of jobs into the cluster's."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.protocol.replies.jobs import JobId


class JobLabels:
    def __init__(self, places: Iterable[tuple[str, JobId, JobId]]) -> None:
        """Each place is a node, a job's id there, and its id in the cluster."""
        self._by_node: dict[str, dict[JobId, JobId]] = {}
        for node, remote_id, label in places:
            self._by_node.setdefault(node, {})[remote_id] = label

    def of(self, node: str, remote_id: JobId, otherwise: str | None = None) -> str:
        """Return the cluster's id for a job that a node names by its own."""
        nodes_own = f"{node}:{remote_id}" if otherwise is None else otherwise
        return str(self._by_node.get(node, {}).get(remote_id, nodes_own))

    def on(self, node: str) -> list[JobId]:
        return list(dict.fromkeys(self._by_node.get(node, {}).values()))
