"""What `scontrol show` prints of a job, a node, the partition and the configuration. Each is a list of lines."""

from __future__ import annotations

from gpuco.cli.jobs.slurm import states
from gpuco.cli.jobs.slurm.main import SLURM_VERSION
from gpuco.cli.jobs.slurm.nodes import Node
from gpuco.cli.jobs.slurm.row import CLUSTER, PARTITION, Row, duration, memory, moment
from gpuco.cli.jobs.slurm.squeue import SHOWS_ENDED_FOR_S, end_at
from gpuco.common.limits import MAX_SWEEP_JOBS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gpuco.protocol.replies.node import AgentView


def of_job(row: Row) -> list[str]:
    job, request = row.job, row.request
    array = {"ArrayJobId": row.label(row.array_number), "ArrayTaskId": row.tasks} if row.indices else {}
    return _lines(
        {"JobId": row.label(row.number), **array, "JobName": job["name"]},
        {"UserId": f"{job['user']}({row.uid})"},
        {"Priority": job["priority"], "Nice": -job["priority"], "Account": row.account, "QOS": "normal"},
        {"JobState": row.state, "Reason": states.reason_of(job), "Dependency": row.dependency},
        {
            "Requeue": int(request["may_requeue"]),
            "Restarts": row.restarts,
            "BatchFlag": int(not request["attached"]),
            "ExitCode": "{}:{}".format(*states.exit_of(job)),
        },
        {"RunTime": duration(job["run_s"] or 0.0), "TimeLimit": duration(request["time_limit_s"])},
        {"SubmitTime": moment(job["submitted_at"])},
        {"StartTime": moment(job["started_at"] or job["expected_start_at"]), "EndTime": moment(end_at(row))},
        {"Partition": row.partition},
        {"NodeList": row.hosts or None},
        {"BatchHost": row.hosts.partition(",")[0]} if row.hosts else {},
        {"NumNodes": row.nodes, "NumCPUs": row.cpus},
        {"TRES": row.resources},
        {"MinMemoryNode": memory(request["ram_mib"]) if request["ram_mib"] else 0},
        {"Command": row.command},
        {"WorkDir": job["directory"]},
        {"Comment": row.comment} if row.comment else {},
        {"StdErr": row.file(is_error=True)},
        {"StdOut": row.file(is_error=False)},
        {"TresPerNode": f"gres:gpu:{request['gpus']}"} if row.gpus else {},
    )


def of_own_job(variables: Mapping[str, str]) -> list[str]:
    """Return what a job knows of itself without an agent."""
    return _lines(
        {"JobId": variables["SLURM_JOB_ID"], "JobName": variables.get("SLURM_JOB_NAME")},
        {"JobState": "RUNNING", "Restarts": variables.get("SLURM_RESTART_COUNT", 0)},
        {"NodeList": variables.get("SLURM_JOB_NODELIST")},
        {"Command": variables.get("GPUCO_SLURM_SCRIPT")},
    )


def of_node(node: Node) -> list[str]:
    return _lines(
        {"NodeName": node.name},
        {"CPUAlloc": node.used_cpus, "CPUTot": node.cpus} if node.cpus else {},
        {"Gres": node.gres},
        {"GresUsed": f"gpu:{node.used_gpus}"},
        {"NodeAddr": node.name, "NodeHostName": node.name},
        {"RealMemory": node.ram_mib} if node.ram_mib else {},
        {"State": {"drained": "IDLE+DRAIN", "draining": "MIXED+DRAIN"}.get(node.state, node.state.upper())},
        {"Partitions": PARTITION},
        {"Reason": node.reason} if node.reason else {},
    )


def of_partition(name: str, nodes: list[Node], agent: AgentView) -> list[str]:
    cpus = {"TotalCPUs": sum(node.cpus or 0 for node in nodes)} if all(node.cpus for node in nodes) else {}
    return _lines(
        {"PartitionName": name},
        {"Default": "YES" if name == PARTITION else "NO"},
        {"DefaultTime": duration(agent["default_time_s"]) if agent["default_time_s"] else "NONE"},
        {"MaxNodes": "UNLIMITED", "MaxTime": duration(agent["max_time_s"])},
        {"Nodes": ",".join(node.name for node in nodes)},
        {"State": "UP", **cpus, "TotalNodes": len(nodes)},
        {"TRES": f"node={len(nodes)},gres/gpu={sum(node.gpus for node in nodes)}"},
    )


def of_config() -> list[str]:
    settings = {"ClusterName": CLUSTER, "GresTypes": "gpu", "MaxArraySize": MAX_SWEEP_JOBS}
    settings |= {"MinJobAge": f"{SHOWS_ENDED_FOR_S} sec", "SLURM_VERSION": SLURM_VERSION}
    return [f"{name:<23} = {value}" for name, value in settings.items()]


def _lines(*lines: Mapping[str, object]) -> list[str]:
    return [" ".join(f"{key}={'(null)' if v is None else v}" for key, v in line.items()) for line in lines if line]
