"""The user's AWS credentials, in the order in which Claude Code looks for them.

Keys in variables and files are read as data. Logins, roles and a machine's own identity are left to
the user's `aws` program.
"""

import configparser
import contextlib
import datetime
import glob
import json
import shlex
import time
from collections.abc import Iterable, Mapping
from typing import Any

from enforcer.config.agents import Layer
from enforcer.errors import EnforcerError
from enforcer.integrations.claude import settings
from enforcer.integrations.common.accounts import AgentHost, FoundAccount
from enforcer.protocol.issued import NEVER, AwsKey, IssuedCredential, renewal_time
from enforcer.text import quoted

BEARER_TOKEN = "AWS_BEARER_TOKEN_BEDROCK"
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_TOKEN_FILES = ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
_EXPORT, _REFRESH = "awsCredentialExport", "awsAuthRefresh"
_USUAL_REGION = "us-east-1"
_FILE_SECONDS = 60  # login tools rewrite the files
_UNDATED_SECONDS = 3600


class AwsCredentials:
    def __init__(self, host: AgentHost) -> None:
        self._host = host
        self._named_profile = settings.variable(host, "AWS_PROFILE")
        self._files = [
            host.path(settings.variable(host, "AWS_CONFIG_FILE") or "~/.aws/config"),
            host.path(
                settings.variable(host, "AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"
            ),
        ]
        region = settings.variable(host, "AWS_REGION", "AWS_DEFAULT_REGION")
        region = region or self._profile().get("region") or _USUAL_REGION
        self.region = settings.checked_region(region, "AWS_REGION, or your AWS profile's region,")

    def account(self, layer: Layer) -> FoundAccount:
        host = self._host
        files, commands = [*self._files, host.path("~/.aws")], [settings.command(host, _EXPORT)]
        token_files = [settings.variable(host, name) for name in _TOKEN_FILES]
        with contextlib.suppress(EnforcerError):  # `issue` reports it, if the profile is needed
            commands += self._in_chain("credential_process")
            token_files += self._in_chain("web_identity_token_file")
        files += map(host.path, filter(None, token_files))
        secrets = [settings.variable(host, name) for name in (BEARER_TOKEN, *_KEY_VARIABLES[1:])]
        headers = settings.account_headers(host)
        return FoundAccount(self.issue, layer, files, commands, secrets, headers)

    def issue(self) -> IssuedCredential:
        host = self._host
        headers = settings.custom_headers(host)
        if token := settings.variable(host, BEARER_TOKEN):
            headers["authorization"] = f"Bearer {token}"
            return IssuedCredential(headers, settings.secrets_in(headers), NEVER)
        key, expiry = self._find_key()
        secrets = [key.secret, key.session_token, *settings.secrets_in(headers)]
        return IssuedCredential(headers, secrets, expiry, aws_key=key)

    def _find_key(self) -> tuple[AwsKey, float]:
        host = self._host
        if line := settings.command(host, _EXPORT):
            return self._from_command(f"your {_EXPORT}", line)
        in_variables = [settings.variable(host, name) for name in _KEY_VARIABLES]
        if all(in_variables[:2]) and not self._named_profile:
            return self._key(in_variables), NEVER
        profile = self._profile()
        if "role_arn" not in profile:
            in_files = [profile.get(name.lower(), "") for name in _KEY_VARIABLES]
            if all(in_files[:2]):
                return self._key(in_files), time.time() + _FILE_SECONDS
            if line := profile.get("credential_process", ""):
                return self._from_command("your AWS profile's credential_process", line)
        if not host.has_program("aws"):
            raise EnforcerError(
                "found no AWS key in your variables or files, and no `aws` on PATH to get one; "
                f"install version 2 of the AWS CLI, or set {BEARER_TOKEN}"
            )
        line = f"aws configure export-credentials{self._profile_flag()}"
        # The CLI would take that variable's profile, which Claude Code does not.
        command = f"unset AWS_DEFAULT_PROFILE; {line}"
        return self._from_command(f"`{line}`", command, self._in_chain("credential_process"))

    def _from_command(
        self, label: str, line: str, starts: Iterable[str] = ()
    ) -> tuple[AwsKey, float]:
        caches = glob.glob(glob.escape(self._host.path("~/.aws")) + "/*/cache/*")
        try:
            output = self._host.run(label, line, [*self._files, *caches], starts)
        except EnforcerError as error:
            # A login needs a browser and a terminal, so a run must not be able to start one.
            login = f"`aws sso login{self._profile_flag()}`"
            login = f"your {_REFRESH}" if settings.command(self._host, _REFRESH) else login
            raise EnforcerError(f"{error}; if your login has expired, run {login}") from None
        try:
            document = json.loads(output)
            given = document.get("Credentials", document)
            parts = [
                given["AccessKeyId"],
                given["SecretAccessKey"],
                given.get("SessionToken") or "",
            ]
            if all(isinstance(part, str) for part in parts) and all(parts[:2]):
                return self._key(parts), _renewal_time(given)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        raise EnforcerError(f"{label} did not print AWS credentials in JSON; correct it")

    def _key(self, parts: list[str]) -> AwsKey:
        key_id, secret, session_token = parts
        return AwsKey(key_id, secret, session_token, "bedrock", self.region)

    def _profile_flag(self) -> str:
        return f" --profile {shlex.quote(self._named_profile)}" if self._named_profile else ""

    def _in_chain(self, key: str) -> list[str]:
        """Its values in the profile, and in each one that a role takes its key from."""
        chain: dict[str, dict[str, str]] = {}
        name = self._named_profile or "default"
        while name not in chain:
            chain[name] = self._profile(name)
            name = chain[name].get("source_profile") or name
        return [profile[key] for profile in chain.values() if key in profile]

    def _profile(self, name: str = "") -> dict[str, str]:
        name = name or self._named_profile or "default"
        config, credentials = map(self._sections, self._files)
        unnamed = config.get("default", {}) if name == "default" else {}
        return unnamed | config.get(f"profile {name}", {}) | credentials.get(name, {})

    def _sections(self, path: str) -> dict[str, dict[str, str]]:
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string((self._host.read(path) or b"").decode("utf-8-sig", "replace"))
        except configparser.Error:  # its message may quote a secret
            raise EnforcerError(f"{quoted(path)} is not valid INI; correct it") from None
        return {
            " ".join(name.replace('"', " ").split()): dict(parser[name])
            for name in parser.sections()
        }


def _renewal_time(given: Mapping[str, Any]) -> float:
    now = time.time()
    if not (expiration := given.get("Expiration")):
        return now + _UNDATED_SECONDS
    moment = datetime.datetime.fromisoformat(expiration)
    left = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() - now
    return renewal_time(now, left)
