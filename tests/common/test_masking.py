import shlex

import pytest

from gpuco.common.masking import Secrets, describe_command

# Put together here, so that no scanner takes this file for a leak
BODY = "Zq8xW3vLp0TnR7yKd2Hs"
SHAPED = [prefix + BODY for prefix in ("hf_", "sk-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-", "xoxb-", "AIza")]
SHAPED += ["hf_" + "abcdefghij" * 3, "AKIA" + BODY.upper()[:16], f"eyJ{BODY}.eyJ{BODY}.{BODY}"]

WITH_A_SECRET = [
    "HF_TOKEN={} python train.py",
    "A=1 WANDB_API_KEY='{}' python train.py",
    'export OPENAI_KEY="{}"; python train.py',
    "cd x && PGPASSWORD={} psql",
    "env MYSQL_PWD={} DB_PASS={} AWS_SECRET_ACCESS_KEY={} HF_TOKEN_WRITE={} run",
    "python train.py --api-key {} --lr 0.1",
    "python train.py --api_key={}",
    "python train.py --apiKey {} --apikey {} --hub_token {} --token={} --client-secret {} --password '{} and more'",
    "python train.py wandb.key={} +logger.comet.api_key={} ++db.password={}",
    "docker run -e HF_TOKEN={} --env=NGC_API_KEY={} --env 'PASSWORD=a b,{}' -eHF_TOKEN={} image",
    "curl -H 'Authorization: Bearer {}' -H 'X-Api-Key: {}' -H \"PRIVATE-TOKEN:{}\" --header='Cookie: a=1; b={}' host",
    "curl -u ada:{} -sSu ada:{} -uada:{} --user=ada:{} host",
    "wget --http-password={} host",
    "git clone https://ada:{}@host/repo.git",
    "git clone https://oauth2:a@{}@host/repo.git",
    "MODEL_URL=s3://id:a/{}@bucket/model serve",
    "serve --db postgresql://:{}@host:5432/db --proxy ada:{}@host:3128",
    "wget 'https://host/model.bin?download=1&token={}&x=1' 'https://host/?key={}' 'https://host/a?sv=1&sig={}'",
    "lm_eval --model_args pretrained=gpt2,token={},dtype=half",
    "sbatch --export=ALL,HF_TOKEN={} job.sh",
    """serve --config '{{"port": 80, "api_key": "{}"}}' --more '{{"a":1,"password":"x,{}"}}'""",
    """python -c 'import os; login(token="{}"); os.environ["HF_TOKEN"] = "{}"; run(["x", "--token", "{}"])'""",
    """ssh host "bash -c 'cd x; python train.py --token {}'" """,
    "python train.py \\\n  --token \\\n  {}",
    "cat <<EOF | tool\nit's\npassword: {}\nEOF",
    "docker login -u ada -p {} nvcr.io",
    "sshpass -p {} ssh host; mysql -uada -p{}; redis-cli -a {}; unzip -P {} data.zip",
    "echo {} | docker login -u ada --password-stdin; docker login --password-stdin <<< {}",
    "set -gx HF_TOKEN {} ; setenv API_KEY {} ; git config user.password {} ; ngrok config add-authtoken {}",
    "curl -H 'Authorization:Bearer {}' https://ada@lab.org:{}@host/a",
    "aws configure set aws_secret_access_key {}",
    'T={} ; python train.py --token "$T"',
    "export A={} ; b=$A ; HF_TOKEN=${{b}} python train.py",
    """env T={} P={} sh -c 'curl -H "Authorization: Bearer $T" https://ada:$P@host'""",
]
ORDINARY = [
    "python train.py --max-tokens 512 --tokenizer gpt2 --key-dim 64 --sort-key loss --max_new_tokens=100000",
    "python train.py --pad-token '<pad>' --eos_token '</s>' --mask-token [M] --instance_token sks --token-mixer mlp2",
    "python train.py --sort-key top1_acc --key val_loss --text-key caption2 --metric_key=f1 --keys a,b --passes 2",
    "python train.py --pass 2 --two-pass --token-file tokens.txt --api-key-env OPENAI --credentials ~/creds.json",
    "python train.py --use-auth-token data/c4 --no-password run1 --use_auth_token=True --author ada --keyframes 8",
    "python run.py hf_Longformer hf_GPT2_large sk-learn-baseline --task-name mask-rcnn-r50-fpn-1x --signal USR1",
    'HF_TOKEN=$(cat token) KEY="$MY_KEY" python train.py --token "${HF_TOKEN}" wandb.key=\'${oc.env:KEY}\'',
    'curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASSWORD" https://host:8080/a@b ssh://git@host/repo.git',
    "docker run -u 1000:1000 -p 8080:80 -e HF_TOKEN image:tag@sha256:9f8e7d6c5b4a39281706",
    "set -euo pipefail ; python get_token.py data ; echo done | tee log",
    "K=accuracy ; N=runs2 ; F=~/t.txt ; python train.py --key $K --name $N --token $F",
    "encode --two-pass clip.mp4 --batch-token 131072",
    "docker login nvcr.io && docker run -p 127.0.0.1:8080:80 image",
    "TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 python -u train.py -p high --commit 9f8e7d6c5b4a39281706",
    "python generate.py --prompt 'the secret of the bearer of the key is a token gesture'",
]


def masked(words, environment=None, parameters=None):
    environment = environment or {}
    return Secrets.of_environment(environment).with_those_of(words, parameters or {}, environment).mask_words(words)


def ways_to_give(line):
    yield ["bash", "-c", line]
    if "\n" not in line and "$(" not in line:
        yield shlex.split(line)


@pytest.mark.parametrize("line", WITH_A_SECRET)
def test_a_secret_is_masked_by_its_place(line):
    for secret in ("hunter2", "hush", BODY):
        for words in ways_to_give(line.format(*[secret] * 9)):
            once = Secrets().mask_words(words)  # which cannot mask one place by what it found in another
            assert secret not in " ".join(once)
            assert Secrets().mask_words(once) == once


@pytest.mark.parametrize("line", ORDINARY)
def test_an_ordinary_command_stays_as_it_is(line):
    for words in ways_to_give(line):
        assert masked(words, {"PWD": "train.py", "OPENAI_API_KEY": "EMPTY", "HF_TOKEN_PATH": "tokens.txt"}) == words


def test_a_token_is_masked_by_its_shape():
    for token in SHAPED:
        assert masked(["tool", token, f"--x={token}", f"a/{token}/b"]) == ["tool", "***", "--x=***", "a/***/b"]
        assert Secrets().mask_text(f"401: {token} is not valid") == "401: *** is not valid"
    assert masked(["wandb", "login", "9f8e7d6c5b4a39281706"]) == ["wandb", "login", "***"]
    assert masked(["curl", f"https://hooks.slack.com/services/T1/B2/{BODY}"]) == ["curl", "https://hooks.slack.com/***"]


def test_only_the_secret_is_masked():
    line = "HF_TOKEN='a b' python train.py --url https://ada:pw@host/m?key=abc\\&n=1 --lr 0.1 | tee log"
    expected = "HF_TOKEN='***' python train.py --url 'https://***@host/m?key=***&n=1' --lr 0.1 | tee log"
    assert Secrets().mask_line(line) == expected


def test_a_known_secret_is_masked_wherever_it_stands():
    environment = {"MY_TOKEN": "hunter2", "DB": "postgres://ada:opensesame@host/db", "T": "swordfish"}
    words = ["tool", "hunter2", "--x=hunter2", "preopensesamepost", "hunter22"]
    assert masked(words, environment) == ["tool", "***", "--x=***", "pre***post", "hunter22"]
    assert masked(["tool", "--token", "$T", "swordfish"], environment) == ["tool", "--token", "$T", "***"]
    assert masked(["tool", "letmein"], parameters={"password": "letmein"}) == ["tool", "***"]


def test_a_common_word_is_not_masked_everywhere_for_being_a_password():
    words = ["train", "--password", "train", "train.py", "--train", "data/train", "--split", "test", "--seed", "1234"]
    assert masked(words, {"API_KEY": "test", "PIN_SECRET": "1234"}) == [*words[:2], "***", *words[3:]]


def test_a_process_is_described_without_what_looks_random():
    words = ["/usr/bin/python", "serve.py", BODY, "--key", "hunter2", "hush", "--port", "8000"]
    assert describe_command(words, {"TOKEN": "hush"}) == "python serve.py *** --key *** *** --port 8000"
    assert describe_command([], {}) == ""


@pytest.mark.parametrize("piece", ["token=", "--a=", "'", '"', "\\", "://", "a:", "@", "sk-", "key ", '"key":', "eyJ"])
def test_a_long_and_odd_word_is_read(piece):
    for word in ("--token=hush ", "x --token=hush ", "a,token=hush,"):
        assert "hush" not in masked([word + piece * (3000 // len(piece))])[0]


def test_every_key_of_an_option_that_takes_several_is_masked():
    keys = [BODY, BODY[::-1], BODY.swapcase() + "=="]
    for option in ("--api-key", "--api-keys"):
        line = f"vllm serve {option} {' '.join(keys)} --revision 9f8e7d6c5b4a39281706"
        expected = f"vllm serve {option} *** *** *** --revision 9f8e7d6c5b4a39281706"
        assert masked(line.split()) == expected.split()
        assert Secrets().mask_line(line) == expected
    for ordinary in ("llama3-8b", "runs/9f8e7d6c5b4a39281706", "9f8e7d6c5b4a39281706.csv", "id=9f8e7d6c5b4a39281706"):
        assert masked(["tool", "--api-key", BODY, ordinary]) == ["tool", "--api-key", "***", ordinary]
