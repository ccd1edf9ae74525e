import pytest

from gpuco.client.command import plain_words, split_script
from gpuco.learn.arguments import name_arguments, subcommand_of
from gpuco.learn.command_kind import identify, identify_again
from gpuco.model.job import Kind

RANDOM = "Zq8xW3vLp0TnR7yKd2Hs"


def parts_of(line):
    words = plain_words(["sh", "-c", line])
    script, arguments = split_script(words)
    return Kind("ada", "/work", words[0], script), arguments


def identified(line):
    return identify(*parts_of(line))


LINES = {
    "HF_TOKEN=hush python -u train.py --lr 0.1": ("python", "train.py", "train.py"),
    "A=hush B=2 make train": ("make", "train", "make train"),
    "URL=https://ada:hush@host/a/hush serve": ("serve", "", "serve"),
    "A=hush ./run.sh fast": ("run.sh", "run.sh", "run.sh"),
    "A=hush; python -m trainer": ("python", "trainer", "trainer"),
    "A=$(echo hush) B=`echo hush` make all": ("make", "all", "make all"),
    "A=hush": ("sh", "", "sh"),
    "export A=hush && make": ("export", "", "export"),
    f"upload {RANDOM}": ("upload", "", "upload"),
    f"upload model {RANDOM} {RANDOM}=": ("upload", "model", "upload model"),
    "uv run https://ada:hush@host/train.py": ("uv", "https:/***@host/train.py", "train.py"),
    "curl -su ada:hush -H 'A: b' -H 'Authorization: Bearer hush' host": ("curl", "", "curl"),
    "docker run -e A=1 -e HF_TOKEN=hush image --api-key hush --flag": ("docker", "run image", "docker run image"),
    "A=1 docker run --rm image": ("docker", "run image", "docker run image"),
    "tool run --api-key hush": ("tool", "run", "tool run"),
}


@pytest.mark.parametrize("line", LINES)
def test_no_kind_name_or_argument_holds_an_assignment_or_a_secret(line):
    kind, name, arguments = found = identified(line)
    assert (kind.program, kind.script, name) == LINES[line]
    assert "hush" not in str(found)
    assert RANDOM not in str(found)
    assert identify_again(kind, arguments) == found


@pytest.mark.parametrize("line", [line for line in LINES if not line.startswith(("URL", "uv"))])
def test_a_run_that_was_stored_as_typed_is_matched_with_its_command(line):
    kind, words = parts_of(line)
    as_typed = Kind(kind.user, kind.directory, kind.program, kind.script or subcommand_of(words))
    assert identify_again(as_typed, name_arguments(words)) == identified(line)


def test_a_new_token_changes_nothing_that_is_learned():
    line = "HF_TOKEN={0} python train.py --api-key {0} --model https://ada:{0}@host/gpt2"
    assert identified(line.format("hush")) == identified(line.format(RANDOM))


def test_ordinary_arguments_are_learned_as_typed():
    line = "BATCH=64 python train.py --max-tokens 512 --tokenizer gpt2 --key-dim 64 --sort-key loss org/Llama-2-7b-hf"
    assert identified(line).arguments == {
        "BATCH": "64",
        "--max-tokens": "512",
        "--tokenizer": "gpt2",
        "--key-dim": "64",
        "--sort-key": "loss",
        "#1": "org/Llama-2-7b-hf",
    }


@pytest.mark.parametrize("line", ["ARCH={} python train.py", "python train.py --revision {}9f8e7d6c5b4a"])
def test_values_that_are_kept_as_digests_still_tell_runs_apart(line):
    small, again, large = (identified(line.format(value)) for value in ("small", "small", "large"))
    assert small == again
    assert (small.kind, small.arguments.keys()) == (large.kind, large.arguments.keys())
    assert small.arguments != large.arguments
    assert "small" not in str(small)
