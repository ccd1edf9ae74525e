"""Reads the options of torchrun, `accelerate launch` and DeepSpeed's launcher."""

from __future__ import annotations

import os
import re

from gpuco.client.programs.wrappers import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.client.programs.files import Files
    from gpuco.client.programs.walk import Call

PROGRAMS = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), "torchrun"),
    **dict.fromkeys(("accelerate", "accelerate.commands.accelerate_cli"), "accelerate"),
    **dict.fromkeys(("accelerate-launch", "accelerate.commands.launch"), "accelerate"),
    **dict.fromkeys(("deepspeed", "ds", "deepspeed.launcher.runner"), "deepspeed"),
}
# The options that take no value
SWITCHES = {
    "torchrun": "m module standalone no_python run_path use_env virtual_local_rank",
    "accelerate": "m module q quiet cpu multi_gpu tpu ipex no_python debug same_network enable_cpu_affinity",
    "deepspeed": "q quiet module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid elastic_training "
    "bind_cores_to_rank",
}
SHORT_NAMES = {"deepspeed": {"i": "include", "e": "exclude", "H": "hostfile", "num_accelerators": "num_gpus"}}
LOCAL_HOSTS = ("", "localhost", "127.0.0.1")


class Launcher:
    def __init__(self, name: str, words: Sequence[str], options_at: int) -> None:
        self.name, self.options_at = name, options_at
        self.options: list[tuple[str, str, range]] = []  # the name with underscores, the value, and its words' places
        at = options_at
        while at < len(words) and words[at].startswith("-") and words[at] != "--":
            option, has_value, value = words[at].partition("=")
            if not option.startswith("--") and len(option) > 2:  # as in -ilocalhost:0
                option, has_value, value = option[:2], "=", words[at][2:]
            option = option.lstrip("-").replace("-", "_")
            option = SHORT_NAMES.get(name, {}).get(option, option)
            following = words[at + 1] if at + 1 < len(words) else "--"
            is_switch = option in SWITCHES[name].split() or option.startswith("use_") or following.startswith("--")
            length = 1 if has_value or is_switch else 2
            self.options.append((option, following if length == 2 else value, range(at, at + length)))
            at += length

    @staticmethod
    def parse(words: Sequence[str]) -> Launcher | None:
        """Return None for any other command. `words` begin with the program."""
        at = 0
        if words and name_of(words[0]).startswith(("python", "$")):
            at = 1
            while at < len(words) and words[at].startswith("-") and words[at - 1] not in ("-m", "-c"):
                at += 2 if words[at] in ("-W", "-X") else 1
            if words[at - 1 : at] != ["-m"] and "/bin/" not in "".join(words[at : at + 1]):
                return None
        program = name_of("".join(words[at : at + 1]))
        if program.endswith(("accelerate", "accelerate_cli")):
            at += 1
            program = program if "".join(words[at : at + 1]) == "launch" else ""
        if program == "ds" and not any(word.endswith(".py") for word in words):  # other programs have that name too
            return None
        return Launcher(PROGRAMS[program], words, at + 1) if program in PROGRAMS else None

    def value_of(self, name: str) -> str | None:
        return next((value for option, value, _ in reversed(self.options) if _abbreviates(option, name)), None)

    def places_of(self, *names: str) -> set[int]:
        found = (places for option, _, places in self.options if any(_abbreviates(option, name) for name in names))
        return {place for places in found for place in places}

    def spans_nodes(self, directory: str) -> bool:
        """Whether its options name other machines, or may do so."""
        counts = (self.value_of(name) for name in ("nnodes", "num_nodes", "num_machines"))
        hosts = self.value_of("hostfile")
        has_hosts = bool(hosts) and os.path.isfile(os.path.join(directory, hosts or ""))
        return has_hosts or any(count not in (None, "1", "1:1", "-1") for count in counts)


def accelerate_config(launcher: Launcher, call: Call, files: Files) -> tuple[str, dict[str, str]]:
    """Return the path of the config that `accelerate launch` reads, and its keys that have a plain value."""
    values = call.variables.values | {name: value for name, value in call.settings if value}
    cache = values.get("HF_HOME") or os.path.join(values.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    default = "" if launcher.value_of("cpu") is not None else os.path.join(cache, "accelerate/default_config.yaml")
    typed = launcher.value_of("config_file") or default
    text = files.text(call.variables.path(typed, call.directory))
    if text.lstrip().startswith("{"):
        found = re.findall(r'"(\w+)"\s*:\s*("[^"]*"|[\w.]+)', text)
    else:
        found = re.findall(r"""(?:^|(?<=[\r\n]))["']?(\w+)["']?[ \t]*:([^#\r\n]*)""", text)
    plain = {key: value.strip().strip("'\"[]") for key, value in found}
    return typed, {key: value for key, value in plain.items() if value.lower() not in ("", "null", "~")}


def is_within_reach(call: Call, path_has_changed: bool) -> bool:
    """Whether gpuco can put itself before this call of DeepSpeed: in the command, on the PATH, or as a function."""
    if any(name.startswith(("sudo", "doas", "apptainer", "singularity")) for name in call.wrappers):
        return False
    if call.position:
        return True
    if call.words[0] not in ("deepspeed", "ds") or any(" " in name for name in call.wrappers):  # as with `uv run`
        return False
    return not path_has_changed or (call.is_only_in_bash and not call.wrappers)


def _abbreviates(typed: str, name: str) -> bool:
    """Whether argparse would take one for the other, as it takes --num_gpu for --num_gpus."""
    return typed == name or (len(typed) > max(4, name.rfind("_") + 1) and name.startswith(typed))
