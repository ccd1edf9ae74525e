"""Takes the snapshots of many submissions that are sent in one request."""

from __future__ import annotations

from gpuco.client.snapshot import scope
from gpuco.client.snapshot.capture import Snapshot, take_snapshot
from gpuco.client.snapshot.inputs import note_inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.client.submission import Submission
    from gpuco.common.paths import Home


class Snapshots:
    """Submissions share a snapshot where it has all their files, so that a repository is scanned once."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._taken: dict[object, list[Snapshot]] = {}

    def __enter__(self) -> Snapshots:
        return self

    def __exit__(self, *_: object) -> None:
        for snapshots in self._taken.values():
            for snapshot in snapshots:
                snapshot.close()

    def take(self, submission: Submission, options: Mapping[str, Any]) -> Snapshot:
        named = note_inputs(submission)
        choices = (*(bool(options.get(name)) for name in ("snapshot", "live_code", "service")), bool(named))
        places = (submission.directory, *scope.roots_of(submission, named))
        alike = self._taken.setdefault((choices, places, scope.is_interactive(submission, False)), [])
        if not (alike and alike[-1].covers(named)):
            alike.append(take_snapshot(self._home, submission, options))
        return alike[-1]
