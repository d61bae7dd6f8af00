"""The user's application default credentials for Google Cloud.

A user's login and a service account's key are read as data, and the gateway trades them for a
token. Every other kind is left to the user's `gcloud`.
"""

import base64
import contextlib
import glob
import json
import time
from typing import Any

from enforcer.errors import EnforcerError
from enforcer.integrations.claude import settings
from enforcer.integrations.common.accounts import AgentHost
from enforcer.protocol.issued import NEVER, IssuedCredential, TokenRequest
from enforcer.text import quoted

FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
TOKEN_URL = "https://oauth2.googleapis.com/token"  # never the one that a file names
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_PRINT_TOKEN = "gcloud auth application-default print-access-token"
_GCLOUD_FILES = ("active_config", "virtenv/bin/activate")  # it sources the second
_REFRESH = "gcpAuthRefresh"
_PRINTED_SECONDS = 240  # gcloud does not say how long its token is good
_ASSERTION_SECONDS = 3600


class GoogleCredentials:
    def __init__(self, host: AgentHost) -> None:
        self._host = host
        directory = host.path(settings.variable(host, "CLOUDSDK_CONFIG") or "~/.config/gcloud")
        self._named = settings.variable(host, FILE_VARIABLE, FILE_VARIABLE.lower())
        self._path = host.path(self._named or f"{directory}/application_default_credentials.json")
        self._directory = directory

    def files(self) -> list[str]:
        """Those that hold the credentials, or the token that a federated login starts from."""
        return [self._path, self._directory, *self._source_files()]

    def commands(self) -> list[str]:
        """What gcloud starts for a federated login."""
        return _texts(self._source(), "executable", "command")

    def project(self) -> str:
        document = self._document()
        variables = settings.variable(self._host, "GCLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT")
        return document.get("project_id") or self._quota_project(document) or variables

    def issue(self) -> IssuedCredential:
        document, headers = self._document(), settings.custom_headers(self._host)
        if quota_project := self._quota_project(document):
            headers["x-goog-user-project"] = quota_project
        login = "`gcloud auth application-default login`"
        login = f"your {_REFRESH}" if settings.command(self._host, _REFRESH) else login
        if document.get("type") == "authorized_user":
            names = "client_id", "client_secret", "refresh_token"
            form = {"grant_type": "refresh_token"} | {key: document.get(key, "") for key in names}
            secret, remedy = form["refresh_token"], f"run {login}"
        elif document.get("type") == "service_account":
            secret, remedy = self._assertion(document), f"replace the key in {quoted(self._path)}"
            form = {
                "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
                "assertion": secret,
            }
        else:
            headers["authorization"] = f"Bearer {self._printed_token(login)}"
            expiry = time.time() + _PRINTED_SECONDS
            return IssuedCredential(headers, settings.secrets_in(headers), expiry)
        secrets = [secret, *settings.secrets_in(headers)]
        expiry = time.time() + _ASSERTION_SECONDS / 2 if "assertion" in form else NEVER
        return IssuedCredential(
            headers, secrets, expiry, None, TokenRequest(TOKEN_URL, form, remedy)
        )

    def _content(self) -> bytes | None:
        return self._host.read(self._path, may_be_the_projects=bool(self._named))

    def _source(self) -> object:
        """Where a federated login gets its first token, also behind an impersonated account."""
        with contextlib.suppress(EnforcerError, ValueError, LookupError, TypeError, RecursionError):
            login = json.loads(self._content() or b"{}")
            while "source_credentials" in login:
                login = login["source_credentials"]
            return login["credential_source"]
        return None

    def _source_files(self) -> list[str]:
        source = self._source()
        paths = [*_texts(source, "file"), *_texts(source, "executable", "output_file")]
        return [*map(self._host.path, paths)]

    def _document(self) -> dict[str, str]:
        """Its members that are text."""
        content = self._content()
        if content is None and self._named:
            raise EnforcerError(f"{FILE_VARIABLE} names no file; correct it")
        try:
            members = json.loads(content or b"{}").items()
        except (ValueError, AttributeError, RecursionError):
            raise EnforcerError(f"{quoted(self._path)} is not valid JSON; correct it") from None
        return {key: value for key, value in members if isinstance(value, str)}

    def _quota_project(self, document: dict[str, str]) -> str:
        named = settings.variable(self._host, "GOOGLE_CLOUD_QUOTA_PROJECT")
        return named or document.get("quota_project_id", "")

    def _printed_token(self, login: str) -> str:
        if not self._host.has_program("gcloud"):
            raise EnforcerError(
                f"{quoted(self._path)} holds no user's login or service account's key, and there "
                "is no `gcloud` on PATH to get a token; install the Google Cloud CLI"
            )
        files = [self._path, *self._source_files()]
        files += (f"{self._directory}/{name}" for name in _GCLOUD_FILES)
        files += glob.glob(f"{glob.escape(self._directory)}/configurations/*")
        try:
            return self._host.run(f"`{_PRINT_TOKEN}`", _PRINT_TOKEN, files, self.commands()).strip()
        except EnforcerError as error:
            raise EnforcerError(f"{error}; if your login has expired, run {login}") from None

    def _assertion(self, document: dict[str, str]) -> str:
        """A JWT, as in RFC 7523. The private key thus never reaches the gateway."""
        # Here, since every command loads the integrations.
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

        try:
            key = serialization.load_pem_private_key(document["private_key"].encode(), None)
        except (LookupError, ValueError, TypeError):
            key = None
        if not isinstance(key, rsa.RSAPrivateKey):
            raise EnforcerError(f"{quoted(self._path)} holds no RSA key in PEM; replace it")
        now = int(time.time())
        claims: dict[str, Any] = {"iss": document.get("client_email"), "scope": _SCOPE}
        claims |= {"aud": TOKEN_URL, "iat": now, "exp": now + _ASSERTION_SECONDS}
        parts = {"alg": "RS256", "typ": "JWT"}, claims
        signed = b".".join(_base64url(json.dumps(part).encode()) for part in parts)
        signature = key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
        return (signed + b"." + _base64url(signature)).decode()


def _texts(document: object, *keys: str) -> list[str]:
    """The text below those keys, if there is one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return [document] if isinstance(document, str) and document else []


def _base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
