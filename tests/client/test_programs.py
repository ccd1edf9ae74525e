"""Which commands are seen to pick their own cards, or to start a container."""

import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuco.client.programs.files import Files
from gpuco.client.programs.findings import findings_of
from gpuco.client.programs.inspector import Inspector

V = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def find(tmp_path):
    def find(argv, files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        environment = {os.fsencode(k): os.fsencode(v) for k, v in ({"HOME": str(tmp_path)} | variables).items()}
        argv = shlex.split(argv) if isinstance(argv, str) else argv
        return Inspector(str(tmp_path), environment).fields(argv).get("findings", {})

    return find


def picked(findings):
    choices = [each["choice"] for each in findings.get("choices", ())]
    return " ".join(",".join(choice.get("cards", ())) or f"first {choice['count']}" for choice in choices)


PICKING = [
    (f"{V}=0 python a.py", "0"),
    (f"A=1 {V}='2, 3' nohup python a.py > log 2>&1 &", "2,3"),
    (f'export A=1 {V}="1"; python a.py', "1"),
    (f"{V}=1\npython a.py", "1"),
    (f"declare -x {V}=GPU-12ab", "GPU-12ab"),
    (f"cd x && time env -i {V}=1 python a.py", "1"),
    (f"sudo -E -u ada {V}=1 python a.py", "1"),
    (f"(timeout -k 5 1h env {V}=1 python a.py) | tee log", "1"),
    (f"out=$({V}=1 python a.py)", "1"),
    (f"out=`{V}=1 python a.py`", "1"),
    (f"if true; then {V}=1 python a.py; fi", "1"),
    (f"train() {{ {V}=$1 python a.py; }}; train 1", "all"),
    (f"case $1 in a) {V}=1 python a.py;; esac", "1"),
    (f"for g in 0 1; do {V}=$g python a.py & done", "0,1"),
    (f"for g in {{0..3}}; do {V}=$g python a.py & done", "all"),
    (f"for ((i = 0; i < 4; i++)); do {V}=$((i % 2)) python a.py; done", "all"),
    (f"GPU=${{GPU:-3}}; {V}=${{GPU}} python a.py", "3"),
    (f'echo "had ${V}"; {V}=$(freest-card) python a.py', "all"),
    (f"cmd='{V}=1 python a.py'; eval $cmd", "1"),
    (f"bash -ec '{V}=1 python a.py'", "1"),
    (f"bash <<END\n{V}=1 python a.py\nEND", "1"),
    (f"ls | xargs -P 2 -I X sh -c '{V}=1 python a.py X'", "1"),
    (f"parallel -j 2 '{V}={{%}} python a.py' ::: 1 2", "all"),
    (f"make {V}=1 train", "1"),
    (f"on() {{ {V}=$1 python a.py; }}; echo ${V}; on 1", "all"),
    (f"on() {{ {V}=1 python a.py $1; }}; on ${V}", "1"),
    (f"srun --export=ALL,{V}=0,1 python a.py", "0,1"),
    (f"apptainer exec --nv --env {V}=1 a.sif python a.py", "1"),
    (f"unset {V}; python a.py", "all"),
    (f"env -u {V} python a.py", "all"),
    (f"cat <<END\nit's\nEND\n{V}=1 python a.py", "1"),
    (f"if ) odd; fi\n{V}=1 python a.py", "1"),
    ("deepspeed --include localhost:2,3 a.py", "2,3"),
    ("conda run -n x deepspeed --master_port 1 -i localhost a.py", "all"),
    ("python -u -m deepspeed.launcher.runner --exclude=localhost:0 a.py", "all"),
    ("deepspeed --num_gpu 2 a.py", "first 2"),
    ("accelerate launch --multi_gpu --gpu-ids 0,1 a.py", "0,1"),
    ('run="accelerate launch --gpu_ids=1"; $run a.py', "1"),
    ("docker run --rm --gpus all image", "all"),
    (f"flock lock -c '{V}=1 python a.py'", "1"),
    ("docker start -a $(docker create --gpus all image)", "all"),
    ("sudo docker run --gpus=1 image", "all"),
    ("""docker run --gpus '"device=0,1"' image""", "0,1"),
    ('options=(--rm\n  --gpus all); docker run "${options[@]}" image', "all"),
    ("docker run --runtime=nvidia image", "all"),
    ("docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=1 image", "1"),
    ("docker run --privileged --gpus device=$GPUCO_GPU_UUIDS image", "all"),
    ("podman run --device nvidia.com/gpu=all image", "all"),
    ("echo $GPUCO_GPU_UUIDS; docker run \\\n  --gpus all image", "all"),
]
HARMLESS = [
    f"on() {{ {V}=$1 python a.py; }}; on ${{{V}%%,*}}",
    f"function on {{\n local g=$1\n {V}=$g python a.py\n}}\nfor g in ${{{V}//,/ }}; do on $g & done",
    f"{V}= python a.py",
    f'export {V}=""',
    f"{V}=-1 python a.py",
    f"{V}=${V} python a.py",
    f'export {V}="${{{V}:-0}}"',
    f": ${{{V}:=0}}",
    f"{V}=$GPUCO_GPU_UUIDS python a.py",
    f"{V}=${{{V}%%,*}} python a.py",
    f"{V}=$(echo ${V} | cut -d, -f1) python a.py",
    f'IFS=, read -ra cards <<< "${V}"; {V}=${{cards[0]}} python a.py',
    f"for g in ${{{V}//,/ }}; do {V}=$g python a.py & done",
    f"echo ${V} | tr , '\\n' | while read g; do {V}=$g python a.py; done",
    f"while read g; do {V}=$g python a.py; done < <(tr , '\\n' <<< ${V})",
    f"mine=${V}; unset {V}; ray start; export {V}=$mine",
    f'if [ -z "${V}" ]; then export {V}=0; fi',
    f'[[ -n "${{{V}:-}}" ]] || export {V}=0',
    f'if [ -z "$GPUCO_JOB_ID" ]; then {V}=0; fi',
    f"# {V}=0 python a.py\npython a.py # {V}=1",
    f"echo {V}=0; echo 'export {V}=0' >> notes; printf '%s' \"a; {V}=0 b\"",
    f"cat > notes <<'END'\n{V}=0 python a.py\nEND",
    f"grep {V}=0 log; python a.py --note {V}=0",
    f"ssh other {V}=0 python a.py",
    f"{V}=1 gpuco submit -- python a.py",
    f"MY_{V}=0 python a.py",
    f"export {V}",
    f"python a.py; unset {V}; echo done",
    "deepspeed a.py --num_gpus 8 --include x",
    "deepspeed --module a -i x",
    "ds -e pattern notes",
    f"deepspeed --include localhost:${V} a.py",
    "deepspeed --hostfile=None a.py",
    "conda run -n deepspeed python a.py --include x",
    "pip install deepspeed -i https://example.org",
    "accelerate launch --gpu_ids all a.py --gpu_ids 0",
    f"accelerate launch --gpu_ids ${V} a.py",
    "accelerate config --gpu_ids 0",
    'docker run --gpus "\\"device=$GPUCO_GPU_UUIDS\\"" image --gpus all',
    f"docker run --gpus device=$GPUCO_GPU_UUIDS -e {V}=0 image",
    f"docker run --gpus all -e {V} image",
    "podman run --device nvidia.com/gpu=$GPUCO_GPU_UUIDS image",
    f"docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=${V} image",
    "docker run --privileged -d redis; python a.py",
    "echo docker run --gpus all image",
]


@pytest.mark.parametrize(("code", "cards"), [*PICKING, *((code, "") for code in HARMLESS)])
def test_the_cards_that_shell_code_picks_in_a_line_and_in_a_script(find, code, cards):
    assert picked(find(["bash", "-c", code])) == cards
    assert picked(find("nice ./run", {"run": f"#!/usr/bin/env bash\nset -eu\n{code}\n"})) == cards


@pytest.mark.parametrize(
    ("command", "cards"),
    [
        (f"env {V}=1 python a.py", "1"),
        (f"env {V}= python a.py", ""),
        (f"echo {V}=1", ""),
        ("uv run --with deepspeed deepspeed --include=localhost:1 a.py", "1"),
        ("/opt/bin/deepspeed --num_gpus=2 a.py", "first 2"),
        ("apptainer exec --nv a.sif deepspeed --num_gpus=2 a.py", "0,1"),
        ("sudo docker run --gpus all image", ""),
    ],
)
def test_the_cards_that_a_plain_command_picks(find, command, cards):
    assert picked(find(command)) == cards


@pytest.mark.parametrize(
    ("script", "cards"),
    [
        ("#!/bin/sh\ndeepspeed --num_gpus 2 a.py", "first 2"),
        ("#!/bin/bash\nconda activate x\ndeepspeed --num_gpus 2 a.py", "first 2"),
        ("#!/bin/bash\nconda activate x\nnohup deepspeed --num_gpus 2 a.py", "0,1"),
        ("#!/bin/sh\n. venv/bin/activate\ndeepspeed --num_gpus 2 a.py", "0,1"),
        ("#!/bin/bash\nvenv/bin/deepspeed --num_gpus 2 a.py", "0,1"),
    ],
)
def test_num_gpus_means_the_first_cards_of_the_node_where_gpuco_cannot_stand_before_deepspeed(find, script, cards):
    assert picked(find("./run", {"run": script})) == cards


def test_a_sweep_is_read_again_where_its_number_chooses_the_script(tmp_path):
    (tmp_path / "runs (old)").mkdir()
    for number, text in enumerate(("true", "true", f"{V}=1 true")):
        (tmp_path / f"runs (old)/{number}.sh").write_text(text)
    inspector = Inspector(str(tmp_path), {})
    assert [bool(inspector.fields(["sh", f"runs (old)/{number}.sh"])) for number in range(3)] == [False, False, True]


def test_scripts_are_followed_with_their_arguments_and_the_error_names_the_line(find):
    files = {
        "run.sh": 'source ~/.bashrc\ncd jobs\nbash one.sh "$@"\nbash ../run.sh',
        "jobs/one.sh": 'shift\n. "$(dirname "$0")/cards.sh"',
        "jobs/cards.sh": f"\ufeff# Cards\r\n\r\nexport {V}=${{1:-$GPU}}\r\n",
        ".bashrc": f"export {V}=7",
    }
    found = find("bash -eo pipefail run.sh fast 3", files)
    assert picked(found) == "3"
    assert found["choices"][0]["problem"].startswith(f"`{V}=3` (line 3 of cards.sh) picks cards by itself")
    assert picked(find("sh run.sh", GPU="5")) == "5"
    assert picked(find("sh run.sh", GPU="")) == ""


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        ("gpu_ids: 0,1\n", "0,1"),
        ("\ufeffgpu_ids: '2'  # mine\r\nnum_processes: 1\r\n", "2"),
        ('{\n  "gpu_ids": "1,2",\n  "debug": false\n}', "1,2"),
        ("gpu_ids: all\n", ""),
        ("gpu_ids: null\n", ""),
        ("# gpu_ids: 0\n", ""),
    ],
)
def test_accelerates_config(find, tmp_path, text, cards):
    assert picked(find("accelerate launch --config_file my.yaml a.py", {"my.yaml": text})) == cards
    assert picked(find("accelerate launch a.py", {".cache/huggingface/accelerate/default_config.yaml": text})) == cards
    assert picked(find("accelerate launch --gpu_ids all a.py")) == ""
    assert picked(find("accelerate launch a.py", HF_HOME=str(tmp_path / "other"))) == ""


@pytest.mark.parametrize(
    ("command", "is_container"),
    [
        ("sudo -E docker run image", True),
        ("env A=1 timeout 1h /usr/bin/podman --remote container run image", True),
        ("sh -c 'cd x && docker compose up'", True),
        ("docker exec box python a.py", True),
        ("sh -c 'docker pull image; python a.py'", False),
        ("python a.py docker run", False),
    ],
)
def test_whether_it_is_a_container(find, command, is_container):
    assert find(command).get("in_container", False) == is_container


@pytest.mark.parametrize(
    ("code", "fails"),
    [
        ("docker run --rm -ti image", True),
        ("docker run --interactive --tty image", True),
        ("docker run -t image", False),
        ("docker run -itd image; python a.py", False),
        ("podman run -it image", False),
        ("[ -t 0 ] && flags=-it; docker run $flags image", False),
        ("if [ -t 0 ]; then docker run -it image; else docker run image; fi", False),
    ],
)
def test_a_container_that_a_shell_could_not_start_without_a_terminal(find, code, fails):
    assert ("without_terminal" in find(["sh", "-c", code])) == fails


PIECES = [*" \n'\"\\$(){}`<>|&;#=-", "<<", "$(", "${", "if ", "fi", "for ", "bash -c ", "eval ", "env ", f"{V}=", "0"]
PIECES += ["docker run ", "--gpus", "deepspeed ", "accelerate launch ", "python -m", "shift ", "cd ", ". ", "set "]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_no_code_is_an_error(pieces):
    assert isinstance(findings_of(["bash", "-c", "".join(pieces)], "/nonexistent", {}, Files()), dict)


def test_an_ordinary_command_does_not_load_the_reader_of_shell_code():
    code = """import sys
from gpuco.client.programs.inspector import Inspector
assert Inspector("/", {}).fields(["nice", sys.executable, "train.py", "--seeds", "3"]) == {}
assert "gpuco.client.programs.walk" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
