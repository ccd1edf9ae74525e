"""Every request, with the type of its reply. mypy checks both the handler and the caller against that type.

A request's arguments are its handler's parameters.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generic, TypeVar

    from gpuco.protocol.replies import cards, jobs, lab, like, live, node, profiles, runs, selection

    Reply = TypeVar("Reply")

    class Request(str, Generic[Reply]):
        """The name of a request."""

else:
    Request = str  # importing `typing` would slow every command

# Changing jobs
SUBMIT: Request[jobs.Submitted] = Request("submit")
PIPELINE: Request[jobs.PipelineSubmitted] = Request("pipeline")
OPEN_CODE_STORE: Request[jobs.CodeStore] = Request("open_code_store")
JOBS_CODE: Request[list[jobs.StoredBatch]] = Request("jobs_code")
JOB_TO_COPY: Request[like.JobToCopy] = Request("job_to_copy")
ORDER_NOTICE_GIVEN: Request[None] = Request("order_notice_given")
PLACE_DIRECTORIES: Request[None] = Request("place_directories")
CANCEL: Request[list[jobs.Change]] = Request("cancel")
HOLD: Request[list[jobs.Change]] = Request("hold")
RELEASE: Request[list[jobs.Change]] = Request("release")
RETRY: Request[list[jobs.Change]] = Request("retry")
EDIT: Request[list[jobs.Change]] = Request("edit")
CLEAN: Request[jobs.Cleaned] = Request("clean")
ATTEND: Request[str | None] = Request("attend")

# Looking at jobs
SHOW: Request[jobs.JobView] = Request("show")
QUEUE: Request[list[jobs.JobView]] = Request("queue")
HISTORY: Request[list[jobs.JobView]] = Request("history")
WAIT: Request[list[jobs.JobView]] = Request("wait")
WHY: Request[jobs.Explanation] = Request("why")
PLAN: Request[jobs.Plan] = Request("plan")
READ_LOG: Request[jobs.LogBlock] = Request("read_log")
CURVES: Request[list[jobs.JobCurves]] = Request("curves")
RUNS: Request[list[runs.PackedRun]] = Request("runs")
STATUS: Request[list[runs.StatusPart]] = Request("status")
LAST_SUBMISSION: Request[str] = Request("last_submission")
NAMED_JOBS: Request[list[selection.NamedJob]] = Request("named_jobs")
GROUP_STATES: Request[dict[str, jobs.GroupState]] = Request("group_states")
CANDIDATES: Request[jobs.Candidates] = Request("candidates")
DECISIONS: Request[list[jobs.Decision]] = Request("decisions")
EVENTS: Request[list[jobs.Decision]] = Request("events")
OVERVIEW: Request[live.Overview] = Request("overview")
MAKE_WAY: Request[int | None] = Request("make_way")
WATCH: Request[list[live.Frame]] = Request("watch")

# The agent and its cards
PING: Request[node.AgentView] = Request("ping")
SHUTDOWN: Request[node.Shutdown] = Request("shutdown")
RELOAD: Request[list[str]] = Request("reload")
REPLACE_LAUNCHER: Request[list[str]] = Request("replace_launcher")
LOGOUT: Request[node.LogoutFacts] = Request("logout")
POLICY: Request[node.Policies] = Request("policy")
DRAIN: Request[node.Drained] = Request("drain")
METRICS: Request[str] = Request("metrics")
STATS: Request[node.Stats] = Request("stats")
RESERVE: Request[node.Reserved] = Request("reserve")
RESERVATIONS: Request[list[jobs.ReservationView]] = Request("reservations")
GPUS: Request[list[cards.CardView]] = Request("gpus")
SAMPLES: Request[list[cards.CardSample]] = Request("samples")
TELEMETRY: Request[list[cards.CardHistory]] = Request("telemetry")
PAST_WORK: Request[profiles.PastWork] = Request("past_work")

# What has been learned
PROFILES: Request[list[profiles.ProfileView]] = Request("profiles")
NODE_PROFILE: Request[profiles.NodeProfile] = Request("node_profile")
EXPORT_PROFILES: Request[profiles.Exported] = Request("export_profiles")
IMPORT_PROFILES: Request[list[str]] = Request("import_profiles")
REMEMBER_COUNTERS: Request[list[str]] = Request("remember_counters")
FORGET_PROFILES: Request[list[str]] = Request("forget_profiles")

# From a cluster to one of its nodes
BIDS: Request[list[cards.Plain]] = Request("bids")  # each is a Bid
ACCOUNTS: Request[node.AccountsReport] = Request("accounts")
REPORT: Request[node.NodeReport] = Request("report")
JOB_OF_ORIGIN: Request[int | None] = Request("job_of_origin")
WITHDRAW: Request[bool] = Request("withdraw")
DIRECT_PART: Request[node.PartReport | None] = Request("direct_part")
ERRORS: Request[list[runs.JobError]] = Request("errors")
SNAPSHOT: Request[live.NodeFrame] = Request("snapshot")

# From a lab's head to a node's root agent. That takes no `submit`, `edit` or `read_log` from it.
SYNC_LAB: Request[lab.NodeInLab] = Request("sync_lab")
RELEASE_NODE: Request[None] = Request("release_node")
LACKS: Request[list[str | None]] = Request("lacks")
HAND_OVER: Request[lab.HandedOver] = Request("hand_over")
WRITE_SEALED_PACKS: Request[None] = Request("write_sealed_packs")
PASS_EDIT_ON: Request[list[jobs.Change]] = Request("pass_edit_on")
REMOVE_COPIES: Request[None] = Request("remove_copies")
SEND_NOTICE: Request[lab.NoticeSent] = Request("send_notice")
OPEN_TICKET: Request[str] = Request("open_ticket")  # the reply is sealed

# From a node's root agent to a lab's head
SEALS: Request[list[lab.SealedBatch]] = Request("seals")
LOG_PLACE: Request[lab.LogPlace] = Request("log_place")
CARRY_TICKET: Request[str] = Request("carry_ticket")

# From root to the agent of a lab's node
LEAVE_LAB: Request[list[str]] = Request("leave_lab")  # the lab's jobs that are still here
WORK_ALONE: Request[None] = Request("work_alone")

# To a cluster
HELLO: Request[None] = Request("hello")
NODES: Request[list[node.NodeView]] = Request("nodes")
MEASURE_LINKS: Request[list[node.LinkView]] = Request("measure_links")
OFFER_PACKS: Request[dict[str, int]] = Request("offer_packs")
WRITE_PACKS: Request[None] = Request("write_packs")
PACK_SIZES: Request[dict[str, int]] = Request("pack_sizes")
READ_PACKS: Request[list[str]] = Request("read_packs")
FORGET_NODE: Request[None] = Request("forget_node")
ON_NODE: Request[Any] = Request("on_node")  # the reply is that of the request which it forwards
