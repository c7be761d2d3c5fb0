import json

import pytest
from tensorboardX import SummaryWriter

import trainwatch
from trainwatch._hook.masking import mask, mask_text

from support.runs import (
    NOW,
    command,
    console,
    history,
    jsonl,
    read,
    write,
    write_events,
    write_state,
)
from support.screen import opened
from support.trackers import mlflow_folder

SECRET = "Zq7hunter"
LONG = f"{SECRET}0123456789abcdef"
SETTINGS = {
    "hub_token": SECRET,
    "wandb": {"api_key": SECRET},
    "openai_key": SECRET,
    "db_pass": SECRET,
    "vendor_key": SECRET,
    "api_keys": {"vendor": SECRET},
    "cache": f"redis://:{SECRET}@host:6379/0",
    "repository": f"https://{SECRET}@host/org/model.git",
    "database": f"postgres://user:a/{SECRET}@b{SECRET}@host/name",
    "argv": ["train.py", "--hub_token", SECRET, "--lr", "1e-4"],
    "before": ["wandb", "login", SECRET],
    "env": [{"name": "HF_TOKEN", "value": SECRET}],
    "data": f"https://bucket.example/a.tar?X-Amz-Expires=60&X-Amz-Signature={SECRET}&x=1",
    "blob": f"https://account.example/a.tar?sv=1&sig={SECRET}",
    "tell": f"https://hooks.slack.com/services/T0/B0/{SECRET}",
    "api_key_openai": SECRET,
    "token_hf": SECRET,
    "password_db": SECRET,
    "hf_tokens": [SECRET],
    "api_token_v2": SECRET,
    "AccountKey": SECRET,
    "jwt": SECRET,
    "output_hub_token": SECRET,
    "id_token": SECRET,
    "hfpat": SECRET,
    "apiKeys": {"vendors": {"first": SECRET}},
    "wandb_api": LONG,
    "dbpassword": SECRET,
    "hftoken": SECRET,
    "email_pass": SECRET,
    "secret_for_uploads": SECRET,
    "OpenAIKey": SECRET,
    "tokens": {"hub": SECRET},
    "comet": str({"project": "a", "key": SECRET}),
    "logger": str({"wandb": {"entity": "a", "key": SECRET}}),
    "pem": f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    "also": f"https://discord.com/api/webhooks/1/{SECRET}",
}
LINES = [
    f"+ wandb login {SECRET}",
    f"wandb login --relogin {SECRET}",
    f"api_key   : {SECRET}",
    f"  hub_token ....................... {SECRET}",
    f"| hub_token | {SECRET} |",
    f"│ api_key   │ '{SECRET}' │",
    f"hub_token      {SECRET}",
    f"Authorization: Basic {SECRET}==",
    f"headers={{'Authorization': 'Bearer {SECRET}'}}",
    f"curl -u user:{SECRET} https://host/",
    f"Namespace(lr=1,password='two {SECRET} words',seed=2)",
    f"export DB_PASSWORD=a,{SECRET})",
    f"['train.py', '--hub_token', '{SECRET}']",
    f"API key: {SECRET}",
    f"Using API key {SECRET}",
    f"hub_token: [{SECRET}]",
    f"['python','--hub_token','{SECRET}']",
    f"curl -su me:{SECRET} host",
    f"HF_TOKEN_WRITE={SECRET} OPENAI_API_KEY_2={SECRET}",
    json.dumps(json.dumps({"api_key": SECRET})),
    f"os.environ['WANDB_API_KEY'] = '{SECRET}'",
    f'os.environ.setdefault("HF_TOKEN", "{SECRET}")',
    f"wandb.login(anonymous='never', key='{SECRET}')",
    f"login('{LONG}', add_to_git_credential=True)",
    f'api_key: str = "{SECRET}"',
    f'api_key: Optional[str] = "{SECRET}"',
    f"token = os.getenv('HF_TOKEN', '{SECRET}')",
    f"token = os.environ.get(NAME) or '{LONG}'",
    f'parser.add_argument("--hub_token", type=str, default="{LONG}")',
    f"+ aws configure set aws_secret_access_key ab/{LONG}",
    f"+ : ${{HF_TOKEN:={LONG}}}",
    f"+ mysql -u me -p{SECRET} runs",
    f"AccountName=me;AccountKey=ab/{SECRET}==;",
    f"first \x1b[32m'hub_token'\x1b[0m: \x1b[32m'{SECRET}'\x1b[0m",
    f"AuthenticationError: Incorrect API key provided: {LONG}",
    f"export WANDBKEY={SECRET} DBPASS={SECRET}",
    f"server.login('me@host', '{SECRET}')",
    f"requests.get(url, auth=('me', '{SECRET}'))",
    f"os.environ.get('DB_PASSWORD') or '{SECRET}'",
    f"add_argument('--db-password', type=str, default='{SECRET}')",
    f'PASSWORD = """{SECRET}"""',
    f"+ echo {SECRET} | docker login -u me --password-stdin",
    f"python train.py wandb.key={SECRET}",
    f"{'x' * 380} https://user:{SECRET}{'y' * 40}@host",
]
HARMLESS = [
    "max_new_tokens=64 eos_token=</s> hub_token=None use_auth_token=True prompt_key=question",
    "loss per token: 3.2, forward_pass: 12ms",
    "KeyError: 'input_ids'",
    "Use `wandb login --relogin` to force relogin",
    "git+https://host/org/repo@main ssh://git@host/org",
    "The token has not been saved to the git credentials helper.",
    'File "/env/site-packages/mmengine/hooks/logger_hook.py", line 1',
    "val_key=answer ground_truth_key: label2 s3_key=data/2024a/x.tar eval_pass: 12 PWD=/home/me",
    "http://localhost:8000/v1/llama@main abfss://container@account/x",
    "me@login:~$ sbatch -p gpu; wandb login failed",
    "max_tokens=512 tokenizer=bert4rec tokens_per_second=812 num_tokens: 4096 openai_max_tokens=9",
    "tokenizer_name=Qwen2ForCausalLM token_type_ids: [0, 1] password_min_length=8",
    "api_key_file=/home/me/.keys/a1 secret_size: 100 sorted(rows, key=len) key='layer12a'",
    "token = os.environ['HF_TOKEN']",
    "HF_TOKEN is set; loading /hub/snapshots/0123456789abcdef0123456789abcdef01234567/config.json",
    "commit 0123456789abcdef0123456789abcdef01234567 changed the tokenizer",
    "\x1b[32mloss\x1b[0m 0.5",
    "ms/token: 12, time per token: 23ms, EOS token = <|im_end|> sos_token=x monkey=a1b2c3d4",
    "pwd: /home/me; docker run -u 1000:1000 image",
    "python -u train.py --lr 1e-4",
]


@pytest.mark.parametrize("line", LINES)
def test_a_secret_in_a_line(line):
    assert SECRET not in mask_text(line)
    assert mask_text(line)[:5] == line[:5]


@pytest.mark.parametrize("line", HARMLESS)
def test_what_is_no_secret_stays(line):
    assert mask_text(line) == line


def test_a_password_of_digits_or_in_brackets_is_still_one():
    assert mask("", {"db_password": 123, "secret_size": 100}) == {
        "db_password": "********",
        "secret_size": 100,
    }
    assert mask_text("curl -u me:123456 host") == "curl -u me:******** host"
    assert SECRET not in mask_text(f"password: <{SECRET}>")


def test_what_stands_beside_a_secret_stays():
    masked = mask("", SETTINGS)
    assert masked["argv"] == ["train.py", "--hub_token", "********", "--lr", "1e-4"]
    assert masked["database"] == "postgres://********@host/name"
    assert masked["data"].endswith("X-Amz-Expires=60&X-Amz-Signature=********&x=1")


@pytest.fixture
def run(tmp_path):
    crash = f"Traceback (most recent call last):\nConnectionError: {SETTINGS['cache']}\n"
    write_state(tmp_path / "run", history(50), at=NOW - 9)
    write(tmp_path / "run" / "args.json", json.dumps(SETTINGS))
    text = "\n".join([console(history(50), 1000), *LINES, crash])
    return write(tmp_path / "run" / "train.log", text, at=NOW).parent


def test_none_reaches_a_report_a_notification_or_the_api(run, tmp_path):
    sent = tmp_path / "sent"
    outputs = [command(run, mode).stdout for mode in ("--json", "--once")]
    outputs += [command(run, "--follow", "--on-alert", f"cat >> {sent}").stdout, sent.read_text()]
    outputs.append(repr(trainwatch.load(run)[0].config))
    assert all("redis://********@host" in output for output in outputs)
    assert not any(SECRET in output for output in outputs)


async def test_none_reaches_the_screen(run):
    async with opened(run, size=(500, 130)) as screen:
        text = await screen.press("7")
        assert "wandb.key=********" in text and "openai_key" in text
        assert SECRET[:4] not in text


def test_a_runs_name_and_label_are_masked_and_still_tell_runs_apart(tmp_path):
    labels = [f"https://me:{SECRET}{n}@hub.invalid/model" for n in (1, 2)]
    rows = (f"{s},{label},{2 / s + n}\n" for n, label in enumerate(labels) for s in range(1, 9))
    write(tmp_path / "table" / "metrics.csv", "step,model,loss\n" + "".join(rows))
    tracked = mlflow_folder(tmp_path / "tracked")
    meta = (tracked / "meta.yaml").read_text()
    write(tracked / "meta.yaml", meta.replace("tried", f"train.py --hf_token {SECRET}"))
    write(tracked / "metrics" / "loss", "1700000000000 0.9 1\n1700000001000 0.8 2\n")
    runs = read(tmp_path).runs
    assert len({run.name for run in runs}) == 3
    assert not any(SECRET in f"{run.key} {run.title} {run.tracking}" for run in runs)
    for flags in (["--json"], ["--once"], ["--export", "-"]):
        output = command(tmp_path, *flags).stdout
        assert "********" in output and SECRET not in output


def test_text_samples_are_masked_by_their_fields_and_their_text(tmp_path):
    record = {
        "completion": f"To log in, set os.environ['HF_TOKEN'] = '{LONG}' first.\nIt is easy.",
        "prompt": {"text": "How do I log in to the hub?", "api_key": SECRET},
    }
    write(tmp_path / "log.jsonl", jsonl({"step": s, "loss": 1 / s, **record} for s in (1, 2)))
    write_events(tmp_path, history(10), arguments={"api_key_openai": SECRET})
    with SummaryWriter(str(tmp_path)) as writer:
        writer.add_text("hub_token", SECRET, 5)
        writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n|wandb_key|ab/{LONG}|", 5)
    tracks = [track for run in read(tmp_path).runs for track in run.samples]
    shown = repr([place.load() for track in tracks for place in track.places[: track.length]])
    assert "It is easy." in shown and "|wandb_key|********" in shown
    assert LONG not in repr([run.config for run in read(tmp_path).runs])
    assert SECRET not in shown
