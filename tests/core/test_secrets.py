import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai_eval.core.secrets import Secrets
from bonsai_eval.core.text import clip

VALUE = "Vb3Kq9Zt5Wm1Xc7Ln2Rd"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("npm_config_authToken", VALUE, "#"),
        ("GH_PAT", VALUE, "#"),
        ("AWS_SECRET_ACCESS_KEY", f"/{VALUE}", "#"),
        ("DB_PASS", "hunter2", "#"),
        ("DB_PW", "hunter2", "#"),
        ("privateKey", VALUE.lower(), "#"),
        ("API_KEYS", f"{VALUE},{VALUE[::-1]}", "#"),
        ("SESSION", f"v2.{VALUE}==", "#"),
        ("TOKEN", f"{{a}}{VALUE}", "#"),
        ("CACHE", "redis://:p@ss/w0rd@cache:6379/0", "redis://:#@cache:6379/0"),
        ("SENTRY_DSN", f"https://{VALUE}@errors.invalid/4", "https://#@errors.invalid/4"),
        ("ENDPOINT", f"https://api.invalid/v1?api_key={VALUE}&v=2", "https://api.invalid/v1?api_key=#&v=2"),
        ("CHAT_WEBHOOK_URL", f"https://chat.invalid/hooks/{VALUE}", "https://chat.invalid/#"),
        ("HEADERS", f"Authorization: Bearer {VALUE}", "Authorization: Bearer #"),
        ("CONNECTION", f"Server=db;Password={VALUE};", "Server=db;Password=#;"),
        ("ANYTHING", f"ghp_{VALUE}", "#"),
    ],
)
def test_what_is_a_secret(name, value, shown):
    assert Secrets({name: value}).redact(value) == shown.replace("#", f"[redacted:{name}]")


@pytest.mark.parametrize(
    "setting",
    [
        "REGION=north-west-7",
        "PWD=/srv/project/source",
        f"CACHE=/tmp/{VALUE}",
        "MODEL=meta-llama/Llama-3.1-405B-Instruct",
        "COMMIT=3f786850e387550fdab836ed7e6dc881de23001b",
        "MAX_TOKENS=100000000",
        "TOKEN_LIMIT=4096",
        "API_KEY=none",
        "SERVICE_KEY={world_token}",
        "TOKEN_FILE=/run/secrets/token",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/service.json",
        "TOKEN_URL=https://login.invalid/oauth/token",
        "REGISTRY=http://localhost:4873/@scope/name",
    ],
)
def test_what_is_not(setting):
    assert not Secrets(dict([setting.split("=")]))


def test_a_variable_can_be_named_as_a_secret():
    assert Secrets({"REGION": "north"}, ["REGION"]).redact("in north") == "in [redacted:REGION]"


def test_a_short_password_goes_only_where_it_is_a_word():
    redacted = Secrets({"PASSWORD": "admin"}).redact(r"administer as admin\nadmin")
    assert redacted == r"administer as [redacted:PASSWORD]\n[redacted:PASSWORD]"


def test_every_line_of_a_private_key_goes():
    lines = [(VALUE[at:] + VALUE[:at]).swapcase() + VALUE[::-1] + f"{at:024}" for at in range(20)]
    secrets = Secrets({"SIGNING_KEY": "\n".join(lines)})
    assert all(secrets.redact(line).startswith("[redacted:SIGNING_KEY ") for line in lines)


def test_at_most_five_characters_survive_a_cut():
    secrets = Secrets({"TOKEN": VALUE})
    for limit in range(2, 2 * len(VALUE)):
        head, _, tail = secrets.redact(clip(f"{VALUE} {VALUE}", limit)).split("\n")
        assert {len(part) > 5 for part in (head, tail)} == {
            part.startswith("[redacted") for part in (head, tail)
        }


@given(st.text("ab\"\\/é% \n'", min_size=8, max_size=30).map(lambda text: f"x{text}y"), st.text("abxy.\\ "))
def test_escaped_values_go_and_come_back_exactly(value, filler):
    secrets = Secrets({"TOKEN": value})
    forms = [value, json.dumps(value)[1:-1], json.dumps(json.dumps(value))[3:-3], quote(value, safe="")]
    text = filler.join(forms)
    redacted = secrets.redact(text)
    assert not [form for form in forms if form in redacted]
    assert secrets.restore(redacted) == text
    assert len(secrets.blank(text.encode())) == len(text.encode())
