"""Turns parsed options, by their names in the table, into the fields of a request."""

from __future__ import annotations

from gpuco.client.option import FLAG
from gpuco.client.option_table import OPTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.client.option import Option


def resources(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that `submit` and `edit` share."""
    fields = {option.field: value for option, value in _given(options) if option.record == "Request"}
    request: dict[str, Any] = {"resources": fields}
    if options.get("on") is not None:
        request["on"] = options["on"]
    if (gpus := options.get("gpus")) is not None:
        fields["fraction"] = gpus if isinstance(gpus, float) else None
        request |= {"all_gpus": True} if gpus == "all" else {"gpus": 1 if fields["fraction"] else gpus}
    if fields.get("nodelist"):
        fields.setdefault("nodes", len(fields["nodelist"]))
    if options.get("checkpoint"):
        fields["preemptible"] = True
    return request


def submit_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request's `options`. Empty text counts as not given."""
    given = _given(options)
    return {option.field: value for option, value in given if option.record in ("Command", "Batch") and value != ""}


def is_for_cluster(options: Mapping[str, Any]) -> bool:
    return any(option.implies_cluster and value and value != option.default for option, value in _given(options))


def _given(options: Mapping[str, Any]) -> list[tuple[Option, Any]]:
    """Return each option that was given, with the value for its field."""
    return [
        (OPTIONS[name], not OPTIONS[name].default if OPTIONS[name].value is FLAG else value)
        for name, value in options.items()
        if value is not None and value is not False and name in OPTIONS
    ]
