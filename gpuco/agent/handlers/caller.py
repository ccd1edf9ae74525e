"""The first parameter of each of these handlers."""

from gpuco.agent.service import Agent
from gpuco.agent.views.jobs import NodeViews
from gpuco.queue.handlers.caller import CallerAt

NodeCaller = CallerAt[Agent]


def views_for(caller: NodeCaller) -> NodeViews:
    return caller.queue.views(caller.viewer)
