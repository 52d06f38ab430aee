"""Keeping the passwords, tokens and signatures that URLs carry out of tables and messages."""

import re

# A password may hold a slash, as S3's keys do. Digits before one are a port.
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:(?!\d+/)[^\s@]*@(?:[^\s/@]*@)*")
# On the web a user with no password is a token. Elsewhere it names an account or a container.
_TOKEN_AS_USER = re.compile(r"(https?://)[^/\s?#]*@", re.I)
_PARAMETER = re.compile(r"([?&])([\w.%-]+)=([^&\s'\"]*?)(?=[&\s'\"]|:\s|:?$)")
# A name whose last word is one of these, or that ends in one of the second kind, holds a secret.
_SECRET_WORDS = {"sig", "key", "jwt", "auth", "pass", "pwd", "hmac", "sid", "session", "ticket", "bearer"}
_SECRET_ENDING = re.compile(
    r"(signature|token|secret|passw(or)?d|passphrase|credentials?|authorization|sessionid"
    r"|(access|api|auth|private|secret|sas|rl).?key(.?id)?)$",
    re.I,
)
# These come with a signature, for S3, Google, CloudFront or Azure, and change each time that it is made.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|expires|exp|googleaccessid|policy|key-pair-id|temp_url_expires|s[etpvrsi]|spr|sip|srt|sk\w+",
    re.I,
)


def redact(text: str) -> str:
    """Make text fit to be stored or shown: without the secrets that URLs in it carry, and valid UTF-8."""
    if "://" in text:
        text = _TOKEN_AS_USER.sub(r"\1", _USER_AND_PASSWORD.sub("", text))
        text = _PARAMETER.sub(lambda m: f"{m[1]}{m[2]}=..." if _is_secret(m[2]) else m[0], text)
    return text.encode(errors="backslashreplace").decode()


def public_name(url: str) -> str:
    """Name a file by its URL without whatever grants access, so that a URL signed anew has the same name."""
    address, _, query = redact(url).partition("?")
    parameters = [(pair.partition("=")[0], pair) for pair in query.split("&")]
    if "://" not in address or not any(_is_secret(name) for name, _ in parameters):
        return redact(url)
    kept = [pair for name, pair in parameters if not (_is_secret(name) or _SIGNING.fullmatch(name))]
    return f"{address}?{'&'.join(kept)}" if kept else address


def _is_secret(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(_SECRET_ENDING.search(name)) or (bool(words) and words[-1].lower() in _SECRET_WORDS)
