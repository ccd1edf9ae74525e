"""What each command prints with `--json`."""

from __future__ import annotations

from typing import NamedTuple

from gpuco.cli.admin import cluster_json, demo_json, service_json
from gpuco.cli.analysis import calibrate_json, classify_json, profile_json, profiles_json, replay_json, simulate_json
from gpuco.cli.jobs.pipeline import pipeline_json
from gpuco.cli.jobs.submit import submit_json
from gpuco.devices import checkup
from gpuco.model import policy, profile
from gpuco.protocol.replies import cards, jobs, node, results, status
from gpuco.recordings.report import analysis_json, outcomes_json
from gpuco.selftest import doctor_json
from gpuco.selftest.results import Result as CheckResult
from gpuco.sim.driver import Measures


class Output(NamedTuple):
    commands: tuple[str, ...]
    text: str  # with {0}, {1} and so on for links to its objects
    objects: tuple[type, ...] = ()


OUTPUTS = (
    Output(("submit",), "One {0}. With `--dry-run`, one {1}.", (submit_json.NewJobs, submit_json.DryRun)),
    Output(("show",), "One {0}", (jobs.JobView,)),
    Output(("queue", "history", "wait"), "A list of {0}", (jobs.JobView,)),
    Output(("cancel", "hold", "release", "retry", "edit"), "A list of {0}", (jobs.Change,)),
    Output(("clean",), "One {0}", (jobs.Cleaned,)),
    Output(("status",), "One {0}", (status.Status,)),
    Output(
        ("results",),
        "A list of {0}, by id unless you give `--sort` or `--best`. With `--mean-over`, a list of {1}.",
        (results.Result, results.Mean),
    ),
    Output(("why",), "One {0}. Without a job, a list of the latest {1} objects.", (jobs.Explanation, jobs.Decision)),
    Output(("plan",), "One {0}", (jobs.Plan,)),
    Output(("gpus",), "A list of {0}", (cards.CardView,)),
    Output(("stats",), "One {0}. With `--by`, it has only the keys that you name.", (node.Stats,)),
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
        "One {0}. For `export`, one {1}, which leaves out every key that would be null. For `import` and `forget`, "
        "a list of the names of the profiles that they changed.",
        (profiles_json.ProfileList, profile.JobProfiles),
    ),
    Output(
        ("cluster",),
        "For `status`, one {0}. On a node that is in no cluster it has only `problem` and `nodes`. "
        "For `start` and `join`, one {1}, or with `--system` one {2}. For `measure`, a list of {3}. "
        "For `stop`, one {4}. For `restart`, one {5}. For `leave`, one {6}. For `forget` and `standalone`, one {7}.",
        (
            *(cluster_json.ClusterStatus, cluster_json.Joined, cluster_json.JoinedLab, node.LinkView),
            *(cluster_json.Stopped, cluster_json.Restarted, cluster_json.Leaving, cluster_json.NamedNode),
        ),
    ),
    Output(
        ("pipeline",),
        "One {0}. For `check`, one {1}. For `run --no-wait`, one {2}.",
        (pipeline_json.PipelineView, pipeline_json.PipelineCheck, pipeline_json.QueuedPipeline),
    ),
    Output(("analyze", "report"), "One {0}", (analysis_json.Analysis,)),
    Output(("replay",), "One {0}", (replay_json.Replay,)),
    Output(("calibrate",), "One {0}", (calibrate_json.Fits,)),
    Output(("classify",), "One {0}. For several files, a list of them.", (classify_json.Classification,)),
    Output(("profile",), "One {0}. With `--pair`, one {1}.", (profile_json.Trial, profile_json.PairTrial)),
    Output(
        ("simulate",),
        "One {0}, with {1} for each policy. With `--nodes`, one {2}.",
        (simulate_json.Simulation, Measures, simulate_json.ClusterSimulation),
    ),
    Output(("demo",), "One {0}", (demo_json.Demo,)),
    Output(("doctor",), "One {0}", (doctor_json.Checkup,)),
    Output(("service",), "For `status`, one {0}. The other actions refuse `--json`.", (service_json.ServiceStatus,)),
    Output(
        ("config",),
        "The keys of the [config](config.md), or with `--policy` those of the [policy](policy.md). "
        "With `--path`, that path as a JSON string.",
    ),
)

# These have the keys of a file, which another page lists.
ON_OTHER_PAGES: dict[type, str] = {policy.Policy: "policy.md", profile.GpuProfile: "gpu-profiles.md"}

# In place of each field's own value, these have its mean over several runs.
AS_ESTIMATES: dict[type, type] = {Measures: simulate_json.Estimate}

# Only `top` and `web` get these keys, and no command prints them.
NOT_PRINTED: dict[type, tuple[str, ...]] = {cards.CardView: ("tenants", "processes")}

# For the objects whose class's name would not tell a reader what they are
TITLES: dict[type, str] = {
    analysis_json.Slowed: "Time slowed",
    analysis_json.Spell: "Busy period",
    calibrate_json.Fits: "Calibration",
    checkup.Finding: "Sensor",
    CheckResult: "Check",
    cluster_json.Joined: "Membership",
    cluster_json.JoinedLab: "Lab membership",
    cluster_json.Leaving: "Leaving node",
    cluster_json.Restarted: "Restarted node",
    cluster_json.Stopped: "Stopped node",
    doctor_json.Checkup: "Check-up",
    outcomes_json.JobWarning: "Warning of a job",
    profile.GpuProfile: "GPU profile",
    profile.JobProfile: "Exported profile",
    profile.JobProfiles: "Export",
    profile.Run: "Past run",
    profile.WorkloadProfile: "Workload",
    status.Leader: "Best run in a report",
    submit_json.DryRunJob: "Job in a dry run",
    submit_json.NewJobs: "Submission",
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
