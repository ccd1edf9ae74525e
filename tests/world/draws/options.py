"""What a seed can give to `submit`. A new option needs one entry in OPTIONS."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from tests.world.fakes import programs
from tests.world.oracle.secrets import SECRET

CONTAINERS = ("docker run image", "sudo docker run -it image", "env A=1 docker run --gpus all image")
SWEEPS = ("--param", "--array", "--csv", "--commands")


class Option(NamedTuple):
    share: float  # of the submissions that have it
    value: Callable  # of a `Draft`: its value, True for a flag, or None where it makes no sense


def _one_of(*values):
    return lambda draft: draft.dice.pick(*values)


def _flag(draft):
    return True


def _in_cluster(value):
    return lambda draft: value(draft) if draft.is_for_cluster else None


def _in_sweep(value):
    return lambda draft: value(draft) if draft.has(*SWEEPS, "--group") else None


def _with_program(value, **behaviour):
    """Have the program behave so, most of the time."""

    def draw(draft):
        draft.program |= behaviour if draft.dice.chance(0.85) else {}
        return value(draft)

    return draw


def _new_sweep(value):
    return lambda draft: None if draft.has(*SWEEPS) else value(draft)


def _vram(draft):
    need_mib = draft.program["vram"] + draft.program.get("grows", 0) + draft.program.get("creeps", 0)
    return draft.on_cards(f"{need_mib if draft.dice.chance(0.85) else need_mib // 3}M")


def _requeue_at_limit(draft):
    draft.options.setdefault("--time", draft.dice.pick("30s", "45s"))
    draft.program["saves"] = "TERM,USR1"
    return True


def _commands(draft):
    return draft.file("commands.txt", "".join(f"{shlex.join(draft.command)} line={n}\n" for n in range(2)))


def _like(draft):
    """It is drawn after the other options, of which a few stay. The oracle cannot know which code would carry over."""
    if draft.has("--commands") or not (job := draft.earlier_job(or_group=False)):
        return None
    for flag in [flag for flag in draft.options if flag not in ("--cluster", "--snapshot", "--live-code")]:
        if draft.dice.chance(0.6):
            del draft.options[flag]
    if draft.has("--wait"):  # or it could wait for ever
        draft.options.setdefault("--timeout", "0")
    if not draft.has("--live-code"):
        draft.options["--snapshot"] = True
    return job


def _unset(draft):
    """The oracle knows of the first four only from the command line, so they must not carry over."""
    flags = ["--checkpoint", "--move-after", "--stop-if", "--stop-early"]
    flags.append(draft.dice.pick("--time", "--retries", "--vram", "--gpus", "--output", "--env"))
    return ",".join(flag[2:] for flag in flags) if draft.has("--like") else None


def _stop_early(draft):
    if draft.has("--param"):  # enough runs for one to be hopeless
        draft.options["--param"], draft.program["work"] = "seed=1..7", 10
    return "loss:min"


def _service(draft):
    draft.program["listens"] = draft.dice.pick(0, 0, 5, 30, "inf")
    if draft.dice.chance(0.4):
        draft.program |= {"load": "light", "idles": draft.dice.pick(25, 60)}
    return True


def _after_ready(draft):
    """Now and then it names a job that is no service, which is refused."""
    return draft.earlier_job(only_services=not draft.dice.chance(0.03))


def _mps(draft):
    draft.options["--gpus"] = 0.5
    return True


def _nodelist(d):
    if d.has("--node"):
        return None
    return d.dice.pick("ws1", "ws2", "ws[1-2]") if d.has("--nodes") else d.dice.pick("ws1", "ws2")


def _excluded(d):
    return None if d.has("--node", "--nodes", "--nodelist") else d.dice.pick("ws1", "ws2")


OPTIONS = {
    "--cluster": Option(1.0, _in_cluster(_flag)),
    "--gpus": Option(0.2, _one_of(0, 0, 2, 2, 0.3, 0.5, "all", 1)),
    "--nodes": Option(0.5, _in_cluster(_one_of(2))),
    "--servers": Option(0.15, _in_cluster(_one_of(1))),
    "--node": Option(0.15, _in_cluster(lambda d: None if d.has("--nodes", "--servers") else d.dice.pick("ws1", "ws2"))),
    "--nodelist": Option(0.15, _in_cluster(_nodelist)),
    "--exclude": Option(0.1, _in_cluster(_excluded)),
    "--traffic": Option(0.3, lambda d: "300M" if d.has("--nodes") else None),
    "--move-after": Option(
        0.3, _in_cluster(lambda d: None if d.has("--nodes", "--servers") else d.dice.pick("5s", "30s"))
    ),
    "--on": Option(0.08, lambda d: None if d.has("--gpus", "--cluster") else d.dice.pick("0", "1", "0,1")),
    "--vram": Option(0.45, _vram),
    "--cpus": Option(0.08, _one_of(1, 3)),
    "--mem": Option(0.08, _one_of("1G", "10G")),
    "--class": Option(0.1, _one_of("compute", "memory", "light")),
    "--exclusive": Option(0.08, _flag),
    "--name": Option(0.1, _one_of("baseline", "ablation")),
    "--project": Option(0.4, lambda d: "vision" if d.config.get("projects") else None),
    "--priority": Option(0.35, lambda d: d.dice.pick(-2, -1, *[1, 5] * d.is_admin)),
    "--time": Option(0.3, _one_of("20s", "45s", "70s", "100s")),
    "--estimate": Option(0.3, lambda d: d.dice.pick(f"{d.program['work']}s", "5s", "1h")),
    "--after": Option(0.08, lambda d: d.earlier_job()),
    "--after-any": Option(0.05, lambda d: d.earlier_job()),
    "--after-failure": Option(0.03, lambda d: d.earlier_job()),
    "--after-start": Option(0.03, lambda d: None if d.is_for_cluster else d.earlier_job()),
    "--after-ready": Option(0.4, _after_ready),
    "--at": Option(0.05, _one_of("+20s", "+1m")),
    "--retries": Option(0.2, _with_program(_one_of(1, 2), fails=1)),
    "--hold": Option(0.05, _flag),
    "--param": Option(0.05, _new_sweep(_one_of("seed=1,2", "seed=1..4"))),
    "--array": Option(0.03, _new_sweep(_one_of("1-2", "1-3%2"))),
    "--csv": Option(0.02, _new_sweep(lambda d: d.file("rows.csv", "seed\n1\n2\n"))),
    "--commands": Option(0.02, _new_sweep(_commands)),
    "--group": Option(0.1, _one_of("study", "ablations")),
    "--after-each": Option(0.3, _in_sweep(lambda d: d.earlier_job())),
    "--max-running": Option(0.4, _in_sweep(lambda d: None if d.has("--array") else d.dice.pick(1, 2))),
    "--max-gpu-hours": Option(0.3, _in_sweep(_one_of(0.002, 0.01, 0.05))),
    "--wait": Option(0.04, _flag),
    "--timeout": Option(1.0, lambda d: d.dice.pick("0", "3s") if d.has("--wait") else None),
    "--key": Option(0.05, _one_of("first", "second", "third")),
    "--skip-done": Option(0.04, _flag),
    "--keep-going": Option(0.3, _in_sweep(_flag)),
    "--stop-early": Option(0.3, _in_sweep(_stop_early)),
    "--dry-run": Option(0.02, _flag),
    "--shell": Option(0.1, lambda d: None if d.has("--commands") else True),
    "--snapshot": Option(0.08, _flag),
    "--live-code": Option(0.08, lambda d: None if d.has("--snapshot") else True),
    "--output": Option(0.12, _one_of("out/{id}.log", "out/all.log", "out/all.log")),
    "--env": Option(0.05, _one_of("BATCH=32", "MODEL=large")),
    "--cwd": Option(0.05, _one_of(".", "..")),
    "--service": Option(0.06, _with_program(_service, work="inf", load="idle")),
    "--requeue-at-limit": Option(0.12, _requeue_at_limit),
    "--notify": Option(0.08, _one_of("tell-me", "tell-me", f"json://127.0.0.1/{SECRET}")),
    "--stop-if": Option(0.1, _one_of("stalled", "not_finite", "stalled,not_finite")),
    "--progress": Option(0.04, _one_of(r"Epoch (\d+)/(\d+)")),
    "--until-loss": Option(0.04, _one_of(0.05)),
    "--preemptible": Option(0.2, lambda d: d.for_long()),
    "--suspendable": Option(0.25, lambda d: None if d.has("--gpus", "--on") else d.for_long()),
    "--checkpoint": Option(0.2, _with_program(lambda d: d.for_long() and "USR1", saves="TERM,USR1")),
    "--no-requeue": Option(0.1, _flag),
    "--mps": Option(0.02, _mps),
    "--no-directives": Option(0.03, _flag),
    "--like": Option(0.06, _like),
    "--unset": Option(1.0, _unset),
}
BEHAVIOURS = {  # of the program, each with its share and its values
    "load": (0.5, ("memory", "light", "light", "idle")),
    "grows": (0.1, (3000, 6000)),
    "creeps": (0.1, (500, 3000)),
    "uses": (0.1, (1,)),
    "ram": (0.2, (3000, 12_000)),
    "cores": (0.1, (3,)),
    "setup": (0.1, (0, 12)),
    "exit": (0.1, (1, 3)),
    "fails": (0.05, (1, 2)),
    "saves": (0.15, ("TERM",)),
    "save": (0.3, (8, 30)),
    "writes": (0.4, (50,)),
    "detaches": (0.1, ("cpu", "card")),
    "finishes": (0.4, (20, 100)),
    "catches": (0.1, (1,)),
    "ignores": (0.2, ("TERM",)),
    "prints": (0.3, (0,)),
    "hangs": (0.06, ("idle", "spinning", "traceback")),
    "diverges": (0.06, (1,)),
    "children": (0.15, (1, 2)),
    "driver": (0.2, ("is-missing", "refuses", "ruins", "cannot-restore", "managed-memory", "hangs-in-restore")),
    "move": (0.5, (0.5, 6)),
}


class Draft:
    """A submission while it is drawn."""

    def __init__(self, dice, world, user, is_admin, is_for_cluster):
        self.dice, self.user, self.is_admin, self.is_for_cluster = dice, user, is_admin, is_for_cluster
        self.config, self.options, self._world = world.node.config_at(world.now), {}, world
        self.name = dice.pick(*programs.NAMES)
        self.program = {"work": dice.pick(5, 10, 20, 30, 60), "vram": dice.pick(1000, 2000, 4000, 5000, 8000)}
        for key, (share, values) in BEHAVIOURS.items():
            if dice.chance(share * dice.taste(key)):
                self.program[key] = dice.pick(*values)
        # A process that a script has left, and that hangs before it was seen on a card, cannot be told from a monitor.
        if "detaches" in self.program and (self.program.get("load") == "idle" or self.program["work"] < 30):
            self.program.pop("hangs", None)

    @property
    def command(self):
        return [self.name, *(f"{key}={value}" for key, value in self.program.items())]

    def draw(self, forced=None):
        """Return the words of the command line."""
        for flag, option in OPTIONS.items():
            share = option.share if option.share == 1 else min(0.8, option.share * self.dice.taste(flag))
            if (flag == forced or self.dice.chance(share)) and (value := option.value(self)) is not None:
                self.options[flag] = value
        words = [word for flag, value in self.options.items() for word in ([flag] if value is True else [flag, value])]
        if self.has("--commands"):
            return ["submit", *words]
        values = ["seed={seed}"] * self.has("--param", "--csv") + ["seed={i}"] * self.has("--array")
        if self.has("--like"):
            added = [*values, *self.dice.pick([], ["work=5"])]
            return ["submit", *words, *["--"] * bool(added), *added]
        is_contained = not self.has("--shell") and self.dice.chance(0.06 * self.dice.taste("docker"))
        prefix = self.dice.pick(*CONTAINERS).split() if is_contained else []
        if not (prefix or self.has("--shell")) and self.dice.chance(0.04 * self.dice.taste("own cards")):
            prefix = ["env", "CUDA_VISIBLE_DEVICES=0"]
        return ["submit", *words, "--", *prefix, *self.command, *values]

    def has(self, *flags):
        return any(flag in self.options for flag in flags)

    def on_cards(self, value):
        return None if self.options.get("--gpus") == 0 else value

    def for_long(self):
        """Make it a job that is worth pre-empting."""
        if self.program["work"] != "inf":
            self.program["work"] = self.dice.pick(50, 90)
        if self.dice.chance(0.6):  # its progress would show that it is short
            self.options["--estimate"], self.program["prints"] = "1h", 0
        return True

    def earlier_job(self, or_group=True, only_services=False):
        queue = None if self.is_for_cluster else self._world.node
        jobs = [job for job in self._world.oracle.told.jobs.values() if job.machine is queue and job.view]
        jobs = [job for job in jobs if job.view["request"]["service"] or not only_services]
        or_group &= not only_services
        own = [(or_group and job.view["group"]) or job.view["id"] for job in jobs if job.view["user"] == self.user]
        return self.dice.choice(own) if own else None

    def file(self, name, text):
        (self._world.folder / "work" / name).write_text(text)
        return name
