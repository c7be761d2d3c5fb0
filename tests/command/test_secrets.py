import json

import pytest

import trainwatch
from trainwatch._hook.masking import mask, mask_text

from support.runs import NOW, command, console, history, write, write_state
from support.screen import opened

SECRET = "Zq7hunter"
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
    "python -u train.py --lr 1e-4",
]


@pytest.mark.parametrize("line", LINES)
def test_a_secret_in_a_line(line):
    assert SECRET not in mask_text(line)
    assert mask_text(line)[:5] == line[:5]


@pytest.mark.parametrize("line", HARMLESS)
def test_what_is_no_secret_stays(line):
    assert mask_text(line) == line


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
    async with opened(run, size=(500, 80)) as screen:
        text = await screen.press("7")
        assert "wandb login ********" in text and "openai_key" in text
        assert SECRET[:4] not in text
