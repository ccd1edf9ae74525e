"""The top line: which node this is, and whether what is shown can be trusted."""

from __future__ import annotations

from gpuco.display import figures
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import Line, piece

NOT_REAL = {"mock": "simulated cards", "replay": "recorded cards"}


class Status(Panel):
    hint = ""

    def is_stale(self) -> bool:
        return False

    def draw(self, width: int, height: int) -> list[Line]:
        board, agent = self.board, self.board.agent
        line = [piece("gpuco ", "bold")]
        if board.stale_since is not None:
            line += [piece(f" STALE since {figures.moment(board.stale_since, '%H:%M:%S')} ", "bold reverse red")]
        elif agent:
            speed = f"×{agent['speed']:g}" if agent["speed"] != 1 else None
            facts = (agent["node"], f"policy {agent['policy']}", NOT_REAL.get(agent["backend"]), speed)
            line += [piece(" · ".join(filter(None, facts)) + " "), piece(" DRAINED " * agent["drained"], "reverse")]
        return [
            [
                *line,
                piece(f" {board.notice or (agent and agent['problem']) or self.hint}", "bold" if self.hint else "none"),
            ]
        ]
