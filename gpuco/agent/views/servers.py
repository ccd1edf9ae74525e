"""Builds the JSON for outside servers."""

from __future__ import annotations

from gpuco.agent.servers.loan import BACK_SHARE, Loan
from gpuco.agent.servers.loans import Loans
from gpuco.common.units import counted, duration_text, memory_text, ranges_text
from gpuco.protocol.replies.node import ServerView
from gpuco.schedule.loans import held_mib, spared_s
from gpuco.schedule.state.node import Node
from gpuco.schedule.state.occupancy import LEFT_BY_SERVER


def server_views(node: Node, loans: Loans) -> list[ServerView]:
    """Return a view of each server that gpuco may borrow from, or still owes its cards."""
    names = sorted(loans.allowed.keys() | loans.open.keys())
    return [_of_loan(node, loans, loans.open[name]) if name in loans.open else _of_server(node, name) for name in names]


def _of_server(node: Node, name: str) -> ServerView:
    by_card = held_mib(node, name)
    gpus, mib = sorted(node.cards[uuid].info.index for uuid in by_card), sum(by_card.values())
    idle = duration_text(node.config.servers[name].idle_s)
    holds = f"holds {memory_text(mib)} of GPU {ranges_text(gpus)}, which jobs may borrow once it has idled for {idle}"
    if left_s := spared_s(node, name, node.now):
        holds += f", but not for another {duration_text(left_s)}: its last loan failed or was of no use"
    text = holds if gpus else "has no process on a card"
    return {
        "name": name,
        "state": "present" if gpus else "absent",
        "gpus": gpus,
        "jobs": [],
        "text": text,
        "problem": None,
    }


def _of_loan(node: Node, loans: Loans, loan: Loan) -> ServerView:
    gpus = sorted(node.cards[uuid].info.index for uuid in loan.record.gpus if uuid in node.cards)
    jobs, cards = sorted(loan.borrowers), f"GPU {ranges_text(gpus)}"
    borrowers = f" to {f'job {jobs[0]}' if len(jobs) == 1 else counted(len(jobs), 'job')}" if jobs else ""
    text = {
        "freeing": f"is freeing {cards} for a job",
        "lent": f"has lent {cards}{borrowers}, for {duration_text(node.now - loan.record.began_at)} so far",
    }.get(loan.phase, f"is being brought back to {cards}")
    if loan.phase == "lent" and jobs and (back_mib := _back_mib(node, loan)):  # they started once it had let go
        text += f". It is already back on the card, and holds {memory_text(back_mib)}, so a job may run out of memory"
    problem = loans.problem_of(loan)
    text += f", but {problem}" if problem else ""
    return {"name": loan.name, "state": loan.phase, "gpus": gpus, "jobs": jobs, "text": text, "problem": problem}


def _back_mib(node: Node, loan: Loan) -> int:
    """Return the memory that the server holds on its lent cards, or 0 if that is only what it keeps while asleep."""
    by_card = {uuid: mib for uuid, mib in held_mib(node, loan.name).items() if uuid in loan.record.gpus}
    capacity_mib, mib = sum(node.cards[uuid].info.capacity_mib or 0 for uuid in by_card), sum(by_card.values())
    return mib if mib >= min(BACK_SHARE * loan.record.held_mib, LEFT_BY_SERVER * capacity_mib) else 0
