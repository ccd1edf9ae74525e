import datetime
import os
from pathlib import Path

import pytest

from gpuco.cli.jobs import submit
from gpuco.cli.main import main
from gpuco.client.snapshot import upload
from gpuco.integrations.slurm import formats, resources, translation

CARDS = ["NVIDIA A100-SXM4-80GB", "NVIDIA GeForce RTX 2080 Ti", "NVIDIA A100-SXM4-80GB"]


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Submits a script with these directives, and returns the request that an agent would get."""
    monkeypatch.chdir(tmp_path)
    sent = []
    cards = [{"index": index, "name": name, "state": "idle"} for index, name in enumerate(CARDS)]
    monkeypatch.setattr(translation, "call_or_start", lambda *_: cards)
    reply = {"ids": [1], "group": None, "skipped": {}}
    monkeypatch.setattr(submit, "call_or_start", lambda _, __, request, **___: sent.append(request) or reply)
    monkeypatch.setattr(upload, "send_to_head", lambda *_: None)
    monkeypatch.setattr(submit, "note_submission", lambda *_: None)
    monkeypatch.setattr(submit, "inherited_environment", lambda: dict(os.environb))

    def run(*lines, flags=(), command=("job.sbatch",), data=None, status=0):
        text = "\n".join(("#!/bin/bash", *(line if line[:1] in "# " else f"#SBATCH {line}" for line in lines), "true"))
        Path("job.sbatch").write_bytes(data or text.encode())
        assert main(["submit", *flags, *command]) == status
        return sent[-1] | sent[-1]["resources"] | sent[-1]["options"] if status == 0 else None

    return run


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        ("--gres=gpu", 1),
        ("--gres gpu:2", 2),
        ("--gres=gpu:v100:3", 3),
        ("--gres=gpu:v100", 1),
        ("--gres=gpu:2080:2,nvme:400", 2),
        ("--gres=gpu:0", 0),
        ("--gres=gpu:1g.5gb:2", 2),
        ("-G2", 2),
        ("-G v100:2,p100:1", 3),
        ("--gpus-per-node=4 -N 1-2", 4),
        ("--gpus-per-task=2 -n 2", 4),
        ("--gpus-per-task=1 --tasks-per-node=3", 3),
        ("--ntasks-per-gpu=2 --ntasks=4", 2),
        ("--tres-per-task=gres/gpu=1,cpu=2 -n2", 2),
        ("--gpus=4 --gpus=2 # the last counts", 2),
    ],
)
def test_gpus_in_all_their_spellings(submitted, line, gpus):
    assert submitted(line)["gpus"] == gpus


def test_without_gpus_it_gets_one_and_is_told_and_a_whole_node_has_them_all(submitted, capsys):
    assert "gpus" not in submitted("-J x")
    assert "--gpus 0" in capsys.readouterr().err
    assert submitted("--exclusive")["all_gpus"]


@pytest.mark.parametrize(
    ("kind", "on"), [("a100", [0, 2]), ("a100_80gb", [0, 2]), ("a100-80g", [0, 2]), ("rtx2080ti", [1]), ("a10", None)]
)
def test_a_type_picks_the_cards_that_have_it(submitted, capsys, kind, on):
    assert submitted(f"--gres=gpu:{kind}:1").get("on") == on
    assert ("GPU type" in capsys.readouterr().err) == (on is None)
    assert resources.is_of_type("NVIDIA A10", "a10")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("10:30", 630), ("48:00:00", 172_800), ("1-12", 129_600), ("0-1:30", 5400), ("2-00:00:05", 172_805)],
)
def test_times(submitted, text, seconds):
    assert submitted(f"-t {text}")["time_limit_s"] == seconds


@pytest.mark.parametrize("line", ["--time=0", "--time=UNLIMITED --mem=0"])
def test_zero_is_no_limit(submitted, line):
    assert not {"time_limit_s", "ram_mib"} & submitted(line).keys()


@pytest.mark.parametrize(
    ("line", "cpus", "ram_mib"),
    [
        ("--mem=100", None, 100),
        ("--mem 16gb -c 4", 4, 16384),
        ("-n 2 -c 3 --mem-per-cpu=1G", 6, 6144),
        ("-G 2 --cpus-per-gpu=4 --mem-per-gpu=2048000K", 8, 4000),
    ],
)
def test_cpus_and_memory(submitted, line, cpus, ram_mib):
    request = submitted(line)
    assert (request.get("cpus"), request["ram_mib"]) == (cpus, ram_mib)


@pytest.mark.parametrize(
    ("text", "at"),
    [
        ("now+90", "2031-03-01 12:01:30"),
        ("now+2hours", "2031-03-01 14:00:00"),
        ("16:00", "2031-03-01 16:00:00"),
        ("9:30AM", "2031-03-02 09:30:00"),
        ("midnight", "2031-03-02 00:00:00"),
        ("tomorrow", "2031-03-02 00:00:00"),
        ("2031-04-01T08:15", "2031-04-01 08:15:00"),
        ("04/02/31", "2031-04-02 00:00:00"),
    ],
)
def test_begin(text, at):
    assert str(formats.begin_at(text, datetime.datetime(2031, 3, 1, 12))) == at


def test_order_and_requeue(submitted):
    request = submitted("-d afterok:3:4,afterany:5 -H --nice=7 --begin=now+1hour --requeue")
    assert (request["after"], request["after_any"], request["hold"], request["priority"]) == (
        ["3", "4"],
        ["5"],
        True,
        -7,
    )
    assert (request["delay_s"], request["requeue_at_reboot"]) == (3600, True)
    assert submitted("--requeue", "--no-requeue")["may_requeue"] is False


def test_the_command_line_wins_over_gpuco_lines_which_win_over_sbatch_lines(submitted):
    request = submitted("-G 4 -t 5 -J theirs --mem=1G", "#gpuco --time 2h --name ours", flags=("--name", "mine"))
    assert (request["gpus"], request["time_limit_s"], request["jobs"][0]["name"]) == (4, 7200, "mine")
    ignoring = submitted("-G 4", flags=("--no-directives",), command=("bash", "job.sbatch"))
    assert not {"gpus", "slurm"} & ignoring.keys()


def test_a_shell_may_have_options_and_the_script_arguments(submitted):
    request = submitted("-G 2", command=("--", "bash", "-euo", "pipefail", "job.sbatch", "--lr", "1"))
    assert (request["gpus"], request["slurm"]["script_position"], request["jobs"][0]["script"]) == (2, 3, "job.sbatch")


def test_what_means_nothing_here_gets_one_line(submitted, capsys):
    submitted("-G 1 -p gpu -A lab", "--qos=long --mail-type=END --mail-user=a@example.org")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(
        "--partition, --qos, --mail-type, --mail-user. For a message at its end, use gpuco's --notify."
    )


def test_lines_that_sbatch_would_not_see_are_ignored_and_named(submitted, capsys):
    request = submitted("-G 1", "##SBATCH -G 2", "# SBATCH -G 3", "  #SBATCH -G 4", " set -e", "-G 5")
    assert request["gpus"] == 1
    assert "(5, 7) ignored" in capsys.readouterr().err


def test_directives_that_cannot_apply_are_not_ignored_silently(submitted, capsys):
    assert "slurm" not in submitted("-G 2", flags=("--shell",), command=("./job.sbatch",))
    assert "#SBATCH lines are ignored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("--time=2h", "days-hours"),
        ("--mem=lots", "16G"),
        ("--gres=gpu:$N", "do not expand variables"),
        ("--gres=gpu:a100:x", "such as 2"),
        ("--gres=2", "gpu:2"),
        ("--tiem=1", "Did you mean --time?"),
        ("--cpus=4", "--cpus-per-gpu, --cpus-per-task"),
        ("-mem=4G", "two dashes"),
        ("--job-name my job", "quotes"),
        ("--time = 10", "no spaces around ="),
        ('-J "open', "Close it"),
        ("--output", "needs a value"),
        ("--array=5-1", "1-5"),
        ("--array=0-99999999", "in parts"),
        ("--nodes=2 --gpus=3", "a multiple of 2"),
        ("-n 7 --ntasks-per-node=4", "a multiple of 2"),
        ("-d afterburstbuffer:3", "afterok, afterany, afternotok"),
        ("-d afterok:3?afterok:4", "all of its dependencies"),
        ("-d after:3+10", "no delay"),
        ("--signal=USR9", "USR1@90"),
        ("--begin=soon", "now+1hour"),
        ("--chdir=/no/such/folder", "--cwd"),
        ("-o .", "It is a folder"),
        ("--container-image=x", "Start the container"),
        ("--container=x", "Start the container"),
        ("hetjob", "a job of its own"),
    ],
)
def test_a_broken_directive_gets_its_file_line_and_remedy(submitted, capsys, line, remedy):
    submitted("-J x", line, status=2)
    error = capsys.readouterr().err
    assert "job.sbatch, line 3: " in error
    assert remedy in error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_is_the_same_job(submitted, encoding):
    text = "#!/bin/bash\n#SBATCH –gpus=2 -J “café au lait”\necho é\n"
    request = submitted(data=text.replace("\n", "\r\n").encode(encoding))
    assert (request["gpus"], request["jobs"][0]["name"], request["slurm"]["script_text"]) == (2, "café au lait", text)
    assert request["jobs"][0]["argv"] == ["/bin/bash", "job.sbatch"]


@pytest.mark.parametrize("line", ["#SBATCH –gpus=2", "#SBATCH -J café", "#gpuco –gpus 2", "#gpuco\xa0--gpus 2"])
def test_a_directive_in_a_windows_code_page_is_refused(submitted, capsys, line):
    submitted(data=f"#!/bin/bash\r\n#SBATCH -t 5\r\n{line}\r\n".encode("cp1252"), status=2)
    assert "line 3: it has a character that is not UTF-8. Save the script as UTF-8" in capsys.readouterr().err


def test_comments_and_commands_in_a_windows_code_page_keep_their_bytes(submitted):
    data = "#SBATCH -G 2  # 83 °C\n#gpuco --name fit  # 83 °C\necho é\n".encode("cp1252")
    request = submitted(data=data.replace(b"\n", b"\r\n"))
    assert (request["gpus"], request["slurm"]["script_text"].encode(errors="surrogateescape")) == (2, data)


def test_export(submitted, monkeypatch):
    monkeypatch.setenv("KEPT", "mine")
    monkeypatch.setenv("OTHER", "mine")

    def exported(value):
        environment = submitted(f"--export={value}")["context"]["environment"]
        return [environment.get(name) for name in ("KEPT", "OTHER", "NEW")]

    assert exported("NONE") == [None, None, None]
    assert exported("KEPT,NEW=1") == ["mine", None, "1"]
    assert exported("ALL,NEW=1,KEPT=2") == ["2", "mine", "1"]


def test_file_names():
    job = {"SLURM_JOB_ID": "12", "SLURMD_NODENAME": "box", "SLURM_PROCID": "0", "SLURM_JOB_USER": "ada"}
    job |= {"SLURM_JOB_NAME": "fit", "SLURM_ARRAY_JOB_ID": "10", "SLURM_ARRAY_TASK_ID": "2"}
    assert formats.file_name("%x/%A_%3a.%j.%4N.%u.%%j.%q", job) == "fit/10_002.12.box.ada.%j.%q"
    assert formats.file_name(r"\%j", job) == "%j"


def test_the_bytes_of_a_unix_script_are_kept(submitted):
    data = b"#SBATCH -G 1\ncat caf\xe9\n"
    assert submitted(data=data)["slurm"]["script_text"].encode(errors="surrogateescape") == data


def test_arrays_with_repeats_or_with_parameters(submitted):
    assert len(submitted("-a 1,1,2%2")["jobs"]) == 2
    assert submitted("-a 1-2", flags=("--param", "lr=1,2"))["slurm"]["output"] == "slurm-%j.out"
    assert submitted("-a 1-2 -o %a.out", flags=("--param", "lr=1,2"))["slurm"]["appends"]


def test_a_missing_module_command_and_a_hidden_slurm_are_named(submitted, capsys, tmp_path, monkeypatch):
    (tmp_path / "sbatch").touch(0o755)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}")
    submitted("--gres=none --begin=0001-01-01", " module load cuda", " [ -e done ] || sbatch $0")
    assert ["line 3" in (error := capsys.readouterr().err), "line 4" in error] == [True, True]
    assert "export -f module" in error


def test_an_exported_function_counts_as_the_module_command(submitted, capsys, monkeypatch):
    monkeypatch.setenv("BASH_FUNC_module%%", "() { :; }")
    submitted("-G 1", " module load cuda")
    assert "`module`" not in capsys.readouterr().err
    submitted("--export=NONE", " module load cuda")
    assert "Remove the line. " in capsys.readouterr().err


@pytest.mark.parametrize(
    "line", ["-N 2 --gres=gpu:4 --ntasks-per-node=4", "-N 2-3 -G 8 -n 8", "-n 8 --ntasks-per-node=4 --gpus-per-task=1"]
)
def test_totals_are_divided_among_the_nodes(submitted, line):
    request = submitted(line, "--mem-per-cpu=1G")
    assert (request["resources"]["nodes"], request["gpus"], request["resources"]["ram_mib"]) == (2, 4, 4096)
    assert request["options"]["slurm"]["variables"]["SLURM_NTASKS"] == "8"
