"""`python stand_in.py` plays a coordinator that has been taken over. It runs as the lab's account, on the head.

It takes the last job from the real coordinator's database, and prints what this node's agent answers to each try.
"""

import base64
import json
import sqlite3
from pathlib import Path

from gpuco.agent.seals.cipher import Seals
from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.protocol import requests
from gpuco.queue.store import Store


def answer(request, **arguments):
    try:
        return call(Home(), request, **arguments)
    except GpucoError as error:
        return str(error)


def main():
    own = Home(Home().lab_account_dir, system=False)
    jobs = Store(sqlite3.connect(f"file:{own.own_cluster().database}?mode=ro", uri=True)).jobs
    record = jobs.get(jobs.next_id() - 1)
    stored, handover = jobs.environment(record.job.id), record.attempts[-1].handover
    seals = {name: stored[f"GPUCO_{name.upper()}_SEAL"] for name in ("context", "batch", "places")}
    seals |= {"job": record.command.seal, "code": record.command.code_seal}

    def hand_over(token, **changed):
        facts = {"token": token, "job_id": record.job.id, "batch_id": record.batch_id}
        return answer(requests.HAND_OVER, seals=seals | changed, facts=facts, resources={}, files={})

    command = {"argv": ["touch", "forged"], "arguments": [], "program": "touch", "script": "", "files": {}}
    text = json.dumps({"submission": "", "step": 0, "position": 0, "command": command}).encode()
    forged = Seals(Path(own.own_config_dir, "cluster-token").read_text()).encrypt(text, "SealedCommand")
    altered = bytearray(base64.urlsafe_b64decode(seals["context"]))
    altered[-1] ^= 1
    answers = {
        "forged": hand_over("first", job=base64.urlsafe_b64encode(forged).decode()),
        "altered": hand_over("second", context=base64.urlsafe_b64encode(altered).decode()),
        "unsigned": answer(requests.SUBMIT, jobs=[command]),
        "log": answer(requests.READ_LOG, job=str(handover.remote_id), attempt=1),
        "is_replay_the_same_job": hand_over(handover.token)["id"] == handover.remote_id,
    }
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
