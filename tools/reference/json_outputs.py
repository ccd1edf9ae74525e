"""What each command prints with `--json`."""

from __future__ import annotations

from typing import NamedTuple

from gpuco.protocol.replies import cards, jobs, node, profiles, results, status


class Output(NamedTuple):
    commands: tuple[str, ...]
    text: str  # with {0}, {1} and so on for links to its objects
    objects: tuple[type, ...] = ()


OUTPUTS = (
    Output(
        ("submit",),
        "`ids`, the ids of the new jobs. Where they apply, also `group`; `skipped`, the number of jobs that were not "
        "queued again, by state; and `is_repeat`, if the `--key` was used before. `--wait` adds `jobs`, a list of {0}. "
        "With `--dry-run`, `ids` is empty, and each of `jobs` has `command`, `name` and `parameters`.",
        (jobs.JobView,),
    ),
    Output(("show",), "One {0}", (jobs.JobView,)),
    Output(("queue", "history", "wait"), "A list of {0}", (jobs.JobView,)),
    Output(("cancel", "hold", "release", "retry", "edit"), "A list of {0}", (jobs.Change,)),
    Output(("clean",), "One {0}", (jobs.Cleaned,)),
    Output(("status",), "One {0}", (status.Status,)),
    Output(("results",), "A list of {0}. With `--mean-over`, a list of {1}.", (results.Result, results.Mean)),
    Output(("why",), "One {0}. Without a job, a list of the latest {1} objects.", (jobs.Explanation, jobs.Decision)),
    Output(("plan",), "One {0}", (jobs.Plan,)),
    Output(("gpus",), "A list of {0}", (cards.CardView,)),
    Output(("stats",), "One {0}. With `--by`, it has only that key.", (node.Stats,)),
    Output(
        ("reserve",),
        "A list of {0}. For a new reservation, just that one, with `running`: the ids of other users' jobs on its "
        "cards that may not have ended by then.",
        (jobs.ReservationView,),
    ),
    Output(("drain", "resume"), "One {0}", (node.Drained,)),
    Output(("policy",), "One {0}", (node.Policies,)),
    Output(("ping",), "One {0}", (node.AgentView,)),
    Output(
        ("profiles",),
        "`jobs`, a list of {0}; `node`, one {1}; and by name the `policies`, `workloads` and `gpus`, each with the "
        "keys of its file. `import` and `forget` print a list of the profiles that they changed.",
        (profiles.ProfileView, profiles.NodeProfile),
    ),
    Output(
        ("cluster",),
        "For `status`: `nodes`, a list of {0}; any `problem`; and facts about this node. For `measure`: a list of {1}.",
        (node.NodeView, node.LinkView),
    ),
    Output(("config",), "The keys of the [config](config.md), or with `--policy` those of the [policy](policy.md)"),
)

# These build their JSON without a declared type, so their keys cannot be listed. Each has the page that describes it.
UNTYPED = {
    "pipeline": "../pipelines.md",
    "profile": "../recordings.md",
    "report": "../recordings.md",
    "analyze": "../recordings.md",
    "replay": "../recordings.md",
    "calibrate": "../recordings.md",
    "classify": "../recordings.md",
    "simulate": "../simulation.md",
    "doctor": "../machines.md",
    "service": "../administration.md",
    "demo": "../simulation.md",
}

# Only `top` and `web` get these keys, and no command prints them.
NOT_PRINTED: dict[type, tuple[str, ...]] = {cards.CardView: ("tenants", "processes")}

# For the objects whose class's name would not tell a reader what they are
TITLES = {
    jobs.CodedText: "Warning",
    jobs.CodeView: "Snapshot",
    jobs.SlurmView: "Slurm job",
    jobs.PartView: "Part of a job",
    jobs.Cleaned: "Clean-up",
    node.Drained: "Drain",
    node.Period: "Node totals",
    node.Policies: "Policy list",
    results.LeftOut: "Left-out run",
    status.Finished: "Finished job",
    status.Running: "Running job",
    status.Waiting: "Waiting jobs",
}
