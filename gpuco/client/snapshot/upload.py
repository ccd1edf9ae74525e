"""Sends a snapshot to the cluster's head, and fetches one from there."""

from __future__ import annotations

from gpuco.client.connection import call
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot import transfer
from gpuco.common.errors import GpucoError
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from gpuco.common.paths import Home
    from gpuco.protocol.replies.jobs import JobId


def send_to_head(cluster: Home, store: str, packs: Sequence[str]) -> None:
    """Send the packs that the head lacks. It keeps them for long enough to get the jobs that need them."""
    try:
        sizes = transfer.sizes_of(store, packs)
        for _ in range(transfer.TRIES):
            if not (wanted := call_or_start(cluster, requests.OFFER_PACKS, {"packs": packs, "sizes": sizes})):
                return
            for spans in transfer.messages(sizes, wanted):
                call_or_start(cluster, requests.WRITE_PACKS, {"spans": spans, "pieces": transfer.read(store, spans)})
    except OSError as error:
        raise GpucoError(f"Cannot send the code: {error}. Delete {store}/scans, and try again.") from None
    raise GpucoError("The cluster's head does not keep the code that it is sent. See `gpuco cluster status`.")


def fetch(cluster: Home, store: str, job: JobId, packs: Sequence[str]) -> None:
    """Copy a job's snapshot into the store: from the head, or from the node that `cluster` leads to."""
    if cluster.is_lab and cluster.via:
        raise GpucoError(f"The code of job {job} is on {cluster.via}. Run this command there.")
    head = cluster.through("")
    whose: dict[str, Any] = {"job": str(job)} if cluster.is_lab else {"node": cluster.via or None}
    which: dict[str, Any] = whose if cluster.is_lab else whose | {"packs": packs}
    sizes = call(head, requests.PACK_SIZES, **which)
    with transfer.locked(store):
        for spans in transfer.messages(sizes, transfer.accept(store, sizes)):
            transfer.write(store, spans, call(head, requests.READ_PACKS, spans=spans, **whose))
        transfer.accept(store, sizes)
