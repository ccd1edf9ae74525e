"""The requests that every queue answers, on a node and in a cluster alike."""

from __future__ import annotations

from gpuco.protocol import requests
from gpuco.queue.handlers import changes, code, curves, edit, jobs, live, pipeline, profiles, retry, runs, submit, wait
from gpuco.queue.handlers.like import job_to_copy
from gpuco.queue.handlers.named_jobs import named_jobs
from gpuco.queue.handlers.repositories import place_directories
from gpuco.queue.handlers.router import route

QUEUE_ROUTES = [
    route(requests.SUBMIT, submit.submit),
    route(requests.PIPELINE, pipeline.pipeline),
    route(requests.ORDER_NOTICE_GIVEN, submit.order_notice_given),
    route(requests.PLACE_DIRECTORIES, place_directories),
    route(requests.CANCEL, changes.cancel),
    route(requests.HOLD, changes.hold),
    route(requests.RELEASE, changes.release),
    route(requests.RETRY, retry.retry),
    route(requests.JOBS_CODE, retry.jobs_code),
    route(requests.JOB_TO_COPY, job_to_copy),
    route(requests.OPEN_CODE_STORE, code.open_code_store),
    route(requests.CLEAN, changes.clean),
    route(requests.EDIT, edit.edit),
    route(requests.WAIT, wait.wait),
    route(requests.LAST_SUBMISSION, wait.last_submission),
    route(requests.QUEUE, jobs.queue),
    route(requests.HISTORY, jobs.history),
    route(requests.RUNS, runs.runs),
    route(requests.CURVES, curves.curves),
    route(requests.NAMED_JOBS, named_jobs),
    route(requests.GROUP_STATES, jobs.group_states),
    route(requests.CANDIDATES, jobs.candidates),
    route(requests.OVERVIEW, live.overview),
    route(requests.DECISIONS, live.decisions),
    route(requests.EVENTS, live.events),
    route(requests.PROFILES, profiles.list_all),
]
