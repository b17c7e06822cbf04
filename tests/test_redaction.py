import json
import shlex
from pathlib import Path

import pytest
import yaml

from ppdet_lite.redaction import is_redacted, redacted, shareable_path

ODD = ["p@ss", "a/b+c=", "a#b", "a?b", "a:b", "it's", 'a"b', "a b", "a\\b", "密码", "12!x", "@a/b"]
SECRET = [
    *((f"ftp://me:{word}@host:21/run", "ftp://***@host:21/run") for word in ODD),
    ("ftp://me:1234/abc@host/run", "ftp://***@host/run"),
    ("https://me:12/a/b+c@10.0.0.1:80/w?sig=a", "https://***@10.0.0.1:80/w?***"),
    ("https://me:1234#abc@host/w", "https://***@host/w"),
    ("https://host/w?rscd=attachment; filename=w&sig=a", "https://host/w?***"),
    ("ftp://me@firm.com:word@host/run", "ftp://***@host/run"),
    ("https://TOKEN@host/w.pdparams", "https://***@host/w.pdparams"),
    ("https://:TOKEN@[::1]:80/w", "https://***@[::1]:80/w"),
    ("sftp://me:word@host/run", "sftp://***@host/run"),
    ("https://host/w?X-Amz-Signature=a%2F&b=c", "https://host/w?***"),
    ("https://host/w?TOKEN", "https://host/w?***"),
    ("https://host/w#access_token=a", "https://host/w#***"),
    ("https://host/my file?sig=a", "https://host/my file?***"),
    ("https://host/w?name=UTF-8''w&sig=a", "https://host/w?***"),
    ("https://me:word@host/w?to=a@b.c&sig=a", "https://***@host/w?***"),
    ("https://host:80/w?next=https://other/&sig=a", "https://host:80/w?***"),
    ("simplecache::ftp://me:word@host/run", "simplecache::ftp://***@host/run"),
    ("zip://run::ftp://me:word@host/a.zip", "zip://run::ftp://***@host/a.zip"),
    ("rtsp://host/user=me&password=word", "rtsp://host/user=me&password=***"),
]
PUBLIC = [
    "hf://timm/resnet18.a1_in1k@main",
    "hf://owner/name@refs/pr/1",
    "s3://bucket/runs/a@b[1]#2",
    "sftp://me@host/run",
    "abfs://container@account.dfs.core.windows.net/run",
    "https://host:8080/package@1.0/w.pdparams",
    "ftp://firm.com:21/runs/me@firm.com",
    "https://host/w.pdparams?download=true",
    "Is it http://host:80? Ask me@firm.com.",
    "s3://bucket: denied to me@firm.com",
    "mirror: s3://bucket/run  #a=b",
    '{"a":"http://host:80","b":"me@firm.com","c":"why?a=b"}',
    "/data/why?a=b",
    "C:/me@firm.com/why?a=b",
    "server:/data/a.json",
]


@pytest.mark.parametrize(("url", "shown"), SECRET)
def test_a_secret_is_hidden_and_the_text_around_it_is_kept(url, shown):
    assert redacted(url) == redacted(shown) == shown
    assert is_redacted(shown) and not is_redacted(url)
    assert redacted(f"Got {url}. Then ({url}), too") == f"Got {shown}. Then ({shown}), too"
    before, after = ({"a": one, "b": [one, "me@firm.com"]} for one in (url, shown))
    assert json.loads(redacted(json.dumps(before, separators=",:"))) == after
    for style in (None, "'", '"'):
        assert yaml.safe_load(redacted(yaml.safe_dump(before, default_style=style))) == after
    line = shlex.join(["-o", f"mirror={url}", "-r", "auto"])
    assert shlex.split(redacted(line)) == ["-o", f"mirror={shown}", "-r", "auto"]


def test_a_url_that_was_taken_for_a_path_is_recognised():
    path = Path("https://me:word@host/a.yml?sig=a")
    assert redacted(f"/data/{path} is missing") == "/data/https://***@host/a.yml?*** is missing"
    assert shareable_path(path) == "https://***@host/a.yml?***"
    assert shareable_path("/elsewhere" / path) == ".../a.yml?***"


@pytest.mark.parametrize("text", PUBLIC)
def test_text_without_a_secret_is_unchanged(text):
    assert redacted(text) == text


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece",
    ["a", "a://", "ab:/", "a://b:", "a://b:1/", "\\", "a:", "@", "1", "'", "?", " ", "?a &"],
)
def test_a_long_text_is_handled(piece):
    """A pattern that backtracks would run into the suite's timeout."""
    assert redacted("a://b:" + piece * 200_000 + "\nftp://a:b@c").endswith("\nftp://***@c")


def test_a_shareable_path_names_nothing_above_the_working_folder(tmp_path, monkeypatch):
    home = tmp_path / "alice"
    (home / "work").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "work")
    assert (
        shareable_path(home / "work/data/a.json") == shareable_path("data/a.json") == "data/a.json"
    )
    assert shareable_path("~/data/a.json") == shareable_path("../../alice/a.json") == ".../a.json"
    assert shareable_path(f"file://{home}/run") == ".../run"
    assert shareable_path(home) == "..."
    assert shareable_path("https://host/w?sig=a") == "https://host/w?***"
    monkeypatch.chdir(tmp_path)
    assert shareable_path(home / "work/a.json") == ".../a.json"
