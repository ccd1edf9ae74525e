"""The page of the tools of `gpuco mcp`, as its server lists them."""

from __future__ import annotations

import asyncio
import json
from typing import Any

from gpuco.mcp_server.server import new_server
from gpuco.mcp_server.tools import Tools
from tools.reference.markdown import blocks, either, table
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import rules_at

TITLE = "MCP"
SUMMARY = "The tools of `gpuco mcp`, with their arguments and limits"
HEADERS = ("Argument", "Type", "Default", "Meaning")


def page() -> str:
    tools = asyncio.run(new_server(Tools(None, None, cancels_any=False)).list_tools())
    return blocks(
        f"# {TITLE}",
        "These are the tools of [`gpuco mcp`](commands.md#gpuco-mcp).",
        rules_at("mcp_server.tools:Tools"),
        rules_at("mcp_server.commands:bounded"),
        rules_at("mcp_server.commands:as_data"),
        *(_tool(tool.name, tool.description, tool.input_schema) for tool in tools),
    )


def _tool(name: str, description: str | None, schema: dict[str, Any]) -> str:
    if not description:
        raise IncompleteError(f"The tool {name} has no docstring.")
    rows = (
        (f"`{argument}`", _type(its), _default(its), its.get("description", ""))
        for argument, its in schema["properties"].items()
    )
    return blocks(f"## {name}", description, table(HEADERS, rows))


def _type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return either([_type(each) for each in schema["anyOf"] if each["type"] != "null"])
    bounds = f" from {schema['minimum']:g} to {schema['maximum']:g}" if "maximum" in schema else ""
    return f"{schema['type']}{bounds}"


def _default(schema: dict[str, Any]) -> str:
    if "default" not in schema:
        return "required"
    return "" if schema["default"] is None else f"`{json.dumps(schema['default'])}`"
