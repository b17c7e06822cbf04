"""Keep passwords, tokens and private paths out of files and messages."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote

TOKEN_VARIABLE = "PPDET_LITE_TOKEN"  # for our servers and their clients

_HIDDEN = "***"
# In these schemes, a lone word before `@` is an account, a container or a model, not a token.
_ACCOUNT_SCHEMES = {"abfs", "abfss", "az", "hdfs", "hf", "sftp", "smb", "ssh", "wasb", "wasbs"}
_HARMLESS_QUERY = re.compile(r"(?:download|dl|raw)=(?:1|true)")
# `Path` collapses `://` to `:/`. A one-letter scheme is a Windows drive, so it is excluded.
_COLLAPSED_SCHEME = re.compile(r"\b\w{2,20}:/(?!/)")
_WORD = re.compile(r"\w+")
_PUNCTUATION = "\\\"'`.,:;)]}>"

# No pattern reads past the next `://` unless it matches, which keeps the time linear.
_PORT = rf"""\d+(?:[/?#]|[{re.escape(_PUNCTUATION)}]*(?:\s|$)|["'][,:>])"""
_CREDENTIALS = re.compile(
    rf"""(?P<scheme>\w{{1,20}})://[^\s/:?\#\["<]*
    (?P<password>
        :(?!\s|{_PORT}) (?:(?!://)[^@\n])*         # up to its first @, it may hold anything
        (?:@(?:(?!://|["'][,:>]|\?[\w.-]+=)\S)*)?
    )?@""",
    re.VERBOSE,
)
# In `me:1234/abc@host`, what looks like a port starts a password. `@1.0` and `@v2` are versions.
_PASSWORD_LIKE_PORT = re.compile(
    r"""://(?!localhost:)[\w-]+:\d+[/#](?:(?!://)[^\s@?"'])*@(?!v?\d+(?:\.\d+){0,2}\b(?!\.\d))"""
)
_QUERY = re.compile(
    r"""(?P<address>://(?:(?!://|["'][,:>]|\s[?\#])[^?\#\n])*[?\#])
    (?P<query>
        (?:(?!["'][,:>])[^\s<])+
        (?:(?:(?!://)[^\n&]){1,200}&[\w.-]+=(?:(?!["'][,:>])[^\s<])*)*  # a value with a space
    )""",
    re.VERBOSE,
)
# Some cameras take their login in the path.
_SECRET_IN_PATH = re.compile(
    r"""(://(?:(?!://)[^\s"'])*?(?:passw(?:or)?d|pwd|secret|token)=)[^\s/"'\\<]+(?<![.,:;)\]}])""",
    re.IGNORECASE,
)


def redacted(text: str) -> str:
    """Replace the credentials and the query of every URL in `text` with `***`."""
    if ":/" not in text:
        return text
    restored = _COLLAPSED_SCHEME.sub(r"\g<0>/", text)
    hidden = _PASSWORD_LIKE_PORT.sub(f"://{_HIDDEN}@", restored)
    hidden = _QUERY.sub(_hide_query, _CREDENTIALS.sub(_hide_credentials, hidden))
    hidden = _SECRET_IN_PATH.sub(rf"\1{_HIDDEN}", hidden)
    return text if hidden == restored else hidden


def redact_url_secrets(url: str, text: str) -> str:
    """Redact a client's or a server's message about `url`, which may quote parts of its secrets."""
    secrets = {*_WORD.findall(f"{url} {unquote(url)}")} - {*_WORD.findall(unquote(redacted(url)))}
    return _WORD.sub(lambda word: _HIDDEN if word[0] in secrets else word[0], redacted(text))


def is_redacted(url: str) -> bool:
    """Whether `redacted` has removed part of this URL, which makes it unusable."""
    return re.search(rf"(?:://|[?#=]){re.escape(_HIDDEN)}", url) is not None


def shareable_path(path: str | os.PathLike[str]) -> str:
    """The path relative to the working folder, or `.../NAME` if outside. A URL is redacted."""
    text = redacted(os.fspath(path).removeprefix("file://"))
    if re.match(r"[\w+:]+://", text):
        return text
    cwd, home = Path.cwd(), Path.home().resolve()
    full = Path(os.path.normpath(cwd / os.path.expanduser(text)))  # noqa: PTH111
    resolved = Path(os.path.realpath(full))
    reveals_home = cwd in home.parents and resolved.is_relative_to(home)
    for one in (full, resolved):
        if one.is_relative_to(cwd) and not reveals_home:
            return one.relative_to(cwd).as_posix()
    return "..." if resolved == home else f".../{full.name}"


def _hide_credentials(match: re.Match[str]) -> str:
    if not match["password"] and match["scheme"].lower() in _ACCOUNT_SCHEMES:
        return match[0]
    return f"{match['scheme']}://{_HIDDEN}@"


def _hide_query(match: re.Match[str]) -> str:
    query = match["query"].rstrip(_PUNCTUATION)
    address = match["address"]
    # A `#`, or a `?` after a space, may be part of a name or of the sentence around the URL.
    is_query = address.endswith("?") and " " not in address
    if not query or _HARMLESS_QUERY.fullmatch(query) or not (is_query or {*query} & {*"=@"}):
        return match[0]
    return address + _HIDDEN + match["query"][len(query) :]
