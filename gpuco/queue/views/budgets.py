"""Builds the JSON for this month's budgets."""

from __future__ import annotations

from gpuco.protocol.replies.node import Budget
from gpuco.schedule.rules import monthly_budget
from gpuco.schedule.state.node import Node


def budget_views(node: Node, *more_users: str) -> list[Budget]:
    return [
        {
            "account": each.account[0],
            "name": each.account[1],
            "monthly_gpu_hours": each.budget_h,
            "used_gpu_hours": each.used_h,
            "left_gpu_hours": each.left_h,
        }
        for each in monthly_budget.balances(node, *more_users)
    ]
