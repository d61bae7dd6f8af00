"""Bedrock, Vertex AI and key helpers, with the real Claude Code and in rarer set-ups."""

import datetime
import hashlib
import json
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from tests.agents.clients import CLAUDE
from tests.agents.clouds import ADC, GOOGLE_LOGIN, NO_METADATA, Clouds, post
from tests.agents.models import DONE
from tests.agents.test_clients import SEARCH
from tests.agents.test_cloud_models import INVOKE, MESSAGES, SEARCH_TWICE, settle, statuses, vertex
from tests.distributions.layouts import writable
from tests.everyday.programs import installed
from tests.support.servers import CertificateAuthority, HttpServer, Reply

pytestmark = pytest.mark.timeout(300)

ARN = "arn:aws:bedrock:eu-west-1:111111111111:application-inference-profile/own"
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
AWS_KEY = {"AWS_ACCESS_KEY_ID": "AKID", "AWS_SECRET_ACCESS_KEY": "REAL-aws-secret"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "mine"}
# Prints the signature that AWS's own library gives each request.
SIGN = """
import json, sys
import awscli
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

for method, url, headers, body, region in json.load(sys.stdin):
    request = AWSRequest(method, url, headers, body.encode())
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKID", "REAL-aws-secret"), "bedrock", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    print(signer.signature(text, request))
"""


@pytest.fixture
def clouds(session_workspace):
    with Clouds(CertificateAuthority(session_workspace, "clouds")) as server:
        yield server


def claude(user, clouds, env, *arguments):
    command = [CLAUDE.path, *CLAUDE.arguments, *(arguments or ["Follow the script."])]
    return clouds.run(user, command, env=env)


def assert_works_with_no_secret(user, clouds, env, *arguments):
    clouds.script = [CLAUDE.shell(SEARCH)]
    result = claude(user, clouds, env, *arguments)
    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert "searched" in clouds.told(0) and "REAL-" not in clouds.told(0)
    assert "refused" not in result.stderr
    assert "REAL-" not in json.dumps(user.journal())


def assert_signed(calls):
    requests = []
    for seen in calls:
        names = seen.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        host, headers = seen.headers["host"], {name: seen.headers[name] for name in names}
        url = f"https://{host}{seen.target}"
        requests.append([seen.method, url, headers, seen.body.decode(), host.split(".")[1]])
    command = [installed("cloud") / "bin/python", "-c", SIGN]
    options = {"env": NO_METADATA, "text": True, "input": json.dumps(requests)}
    signatures = subprocess.check_output(command, **options).split()
    assert calls and signatures == [seen.headers["authorization"][-64:] for seen in calls]


def test_bedrock_with_a_key_and_a_model_named_by_its_arn(user, clouds):
    env = {**BEDROCK, **AWS_KEY, "AWS_SESSION_TOKEN": "REAL-aws-session"}
    env["ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"] = "us-east-1"
    env["ANTHROPIC_BEDROCK_SERVICE_TIER"] = "flex"

    assert_works_with_no_secret(user, clouds, env, "Follow the script.", "--model", ARN)
    counted = claude(user, clouds, env, "/context")

    assert "refused" not in counted.stderr
    assert "application-inference-profile" in clouds.turns[0].path
    assert clouds.turns[0].headers["x-amzn-bedrock-service-tier"] == "flex"
    ends = {seen.path.rpartition("/")[2] for seen in clouds.calls}
    assert {"inference-profiles", "invoke", "count-tokens"} <= ends
    assert any("us-east-1" in seen.headers["host"] for seen in clouds.calls)
    assert_signed(clouds.calls)


def test_bedrock_with_a_bearer_token_in_the_settings(user, clouds):
    settings = {"env": {**BEDROCK, "AWS_BEARER_TOKEN_BEDROCK": "REAL-bearer"}}
    user.write(user.home / ".claude/settings.json", json.dumps(settings))
    assert_works_with_no_secret(user, clouds, {"ANTHROPIC_API_KEY": "REAL-other-key"})
    assert {seen.headers["authorization"] for seen in clouds.calls} == {"Bearer REAL-bearer"}
    assert not any("x-api-key" in seen.headers for seen in clouds.calls)


def test_a_turn_outlasts_the_expiry_of_an_exported_aws_key(user, clouds):
    key = json.dumps({"Credentials": {"AccessKeyId": "AKID", "SecretAccessKey": "REAL-aws-secret"}})
    export = f'echo \'{key}\' | sed "s/}}/, \\"SessionToken\\": \\"$(cat ~/session)\\"}}/"'
    session = user.write(user.home / "session", "REAL-session-1")
    user.write(user.home / ".claude/settings.json", json.dumps({"awsCredentialExport": export}))

    def expire(seen):
        if clouds.turns and seen.headers["x-amz-security-token"] == "REAL-session-1":
            session.write_text("REAL-session-2")
            body = {"message": "The security token included in the request is expired"}
            return Reply(403, body, {"x-amzn-ErrorType": "ExpiredTokenException"})
        return None

    clouds.refuse = expire
    assert_works_with_no_secret(user, clouds, BEDROCK)
    tokens = [turn.headers["x-amz-security-token"] for turn in clouds.turns]
    assert tokens == ["REAL-session-1", "REAL-session-2"]


def test_a_single_sign_on_goes_through_the_users_own_aws(user, clouds):
    start = "https://login.example/start"
    profile = f"sso_start_url={start}\nsso_region=eu-west-1\nsso_account_id=1\nsso_role_name=r"
    user.write(user.home / ".aws/config", f"[profile work]\n{profile}\n")
    later = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    role = {
        "accessKeyId": "AKID",
        "secretAccessKey": "REAL-aws-secret",
        "sessionToken": "REAL-role",
    }
    role["expiration"] = int(later.timestamp() * 1000)
    script = post("https://bedrock-runtime.eu-west-1.amazonaws.com/model/claude:0/invoke")
    with HttpServer(lambda seen: Reply(body={"roleCredentials": role})) as portal:
        env = {**BEDROCK, "AWS_PROFILE": "work", "AWS_ENDPOINT_URL": f"http://{portal.endpoint}"}
        env["PATH"] = f"{installed('cloud')}/bin:{user.environment['PATH']}"
        before = clouds.run(user, script, env=env)
        login = {"accessToken": "REAL-sso", "expiresAt": later.strftime("%Y-%m-%dT%H:%M:%SZ")}
        name = hashlib.sha1(start.encode()).hexdigest()
        user.write(user.home / f".aws/sso/cache/{name}.json", json.dumps(login))
        after = clouds.run(user, script, env=env)

    assert "run `aws sso login --profile work`" in before.stderr
    assert after.stdout.endswith("=200\n"), after.stdout + after.stderr
    assert portal.seen[0].headers["x-amz-sso_bearer_token"] == "REAL-sso"
    assert_signed(clouds.calls)


def test_vertex_falls_back_on_a_model_that_the_project_has(user, clouds):
    user.write(user.home / ADC, json.dumps(GOOGLE_LOGIN))
    clouds.refuse = lambda seen: "opus" in seen.path and Reply(404, {})

    assert_works_with_no_secret(user, clouds, {**VERTEX, "CLOUD_ML_REGION": "eu"})
    counted = claude(user, clouds, VERTEX, "/context")

    assert "refused" not in counted.stderr
    assert "sonnet" in clouds.turns[0].path
    assert any("count-tokens" in seen.path for seen in clouds.calls)
    assert len(clouds.refreshes) == 2
    assert {seen.headers["x-goog-user-project"] for seen in clouds.calls} == {"quota"}


def test_a_proxy_in_front_of_a_cloud_gets_the_users_own_token(user, clouds):
    env = {**VERTEX, "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": "REAL-proxy"}
    env["ANTHROPIC_VERTEX_BASE_URL"] = "https://proxy.example/vertex/"
    assert_works_with_no_secret(user, clouds, env)
    sent = {(seen.headers["host"], seen.headers["authorization"]) for seen in clouds.seen}
    assert sent == {("proxy.example", "Bearer REAL-proxy")}


def test_a_turn_outlasts_the_revoking_of_a_helpers_key(user, clouds):
    key = user.write(user.home / "key", "REAL-key-1\n")
    user.write(user.home / ".claude/settings.json", json.dumps({"apiKeyHelper": "cat ~/key"}))

    def revoke(seen):
        if clouds.turns and seen.headers["x-api-key"] == "REAL-key-1":
            key.write_text("REAL-key-2\n")
            return Reply(401, {"type": "error", "error": {"type": "authentication_error"}})
        return None

    clouds.refuse = revoke
    custom = "X-Team-Token: REAL-team\nanthropic-beta: context-1m-2025-08-07"
    assert_works_with_no_secret(user, clouds, {"ANTHROPIC_CUSTOM_HEADERS": custom})
    assert clouds.turns[0].headers["x-team-token"] == "REAL-team"
    assert "claude-code" in clouds.turns[0].headers["anthropic-beta"]
    assert [turn.headers["x-api-key"] for turn in clouds.turns] == ["REAL-key-1", "REAL-key-2"]


def test_an_administrators_helper_and_address_overrule_the_users(user, clouds, workspace):
    settle(user, apiKeyHelper="echo users-key")
    base = {"apiKeyHelper": "echo REAL-overruled", "cleanupPeriodDays": 77}
    later = {
        "apiKeyHelper": "echo REAL-managed",
        "env": {"ANTHROPIC_BASE_URL": "https://proxy.example"},
    }
    with writable("/etc", workspace):
        (directory := Path("/etc/claude-code/managed-settings.d")).mkdir(
            parents=True, exist_ok=True
        )
        directory.with_suffix(".json").write_text(json.dumps(base))
        (directory / "team.json").symlink_to("../team")
        (directory.parent / "team").write_text(json.dumps(later))
        assert_works_with_no_secret(user, clouds, {})
        script = f"cat /etc/claude-code/managed-settings.json\n{SEARCH_TWICE}"
        shown = clouds.run(user, script, "read /etc/claude-code/").stdout
        (directory / "broken.json").write_text('{"env": {"ANTHROPIC_API_KEY": "REAL-key",}}')
        refused = clouds.run(user, f"cat {directory}/broken.json")
        (directory / "broken.json").chmod(0o600)
        assert clouds.run(user, "true").returncode == 0

    sent = {(seen.headers["host"], seen.headers["x-api-key"]) for seen in clouds.seen}
    assert sent == {("proxy.example", "REAL-managed")}
    assert "77" in shown and "searched" in shown and "REAL-" not in shown
    assert refused.returncode == 125 and "broken.json' is not a table of valid" in refused.stderr


def test_another_kind_of_google_login_is_left_to_gcloud(user, clouds):
    source = {"file": str(user.write(user.outside / "subject", "REAL-subject"))}
    login = {"type": "external_account", "credential_source": source}
    user.write(user.home / ADC, json.dumps(login))
    script = post(vertex("us-east5-aiplatform", "us-east5")) + f"cat {source['file']}"
    env = {**VERTEX, "PATH": f"{user.home}/sdk:{user.environment['PATH']}"}

    user.write(user.home / "sdk/gcloud", "#!/bin/sh\necho REAL-error >&2; exit 1\n", 0o755)
    expired = clouds.run(user, script, f"read {user.outside}/", env=env)
    user.write(user.home / "sdk/gcloud", '#!/bin/sh\necho "REAL-$3"\n', 0o755)
    clouds.run(user, script, env=env)

    assert statuses(expired) == [400] and "REAL-" not in expired.stdout + expired.stderr
    assert "run `gcloud auth application-default login`" in expired.stdout
    assert [seen.headers["authorization"] for seen in clouds.seen] == [
        "Bearer REAL-print-access-token"
    ]


def test_a_counted_grant_for_one_model_takes_a_token_from_a_flag(user, clouds):
    grant = "bedrock.model https://bedrock-runtime.eu-west-1.amazonaws.com model=eu.* uses=1"
    script = post(INVOKE.replace("/eu.", "/us.")) + post(INVOKE) * 2
    env = {**BEDROCK, **AWS_KEY, "AWS_REGION": "us-east-1", "TOKEN": "REAL-flag"}

    signed = clouds.run(user, script, grant, env=env)
    flagged = clouds.run(user, script, grant, env=env, flags=["--credential", "bedrock=env:TOKEN"])

    assert statuses(signed) == statuses(flagged) == [400, 200, 400]
    assert_signed(clouds.calls[:1])
    assert [seen.headers["authorization"] for seen in clouds.calls[1:]] == ["Bearer REAL-flag"]


def test_a_profile_that_describes_vertex_itself_works_as_it_did(user, clouds):
    profile = """
        grants = ["vertex.model https://proxy.example"]
        [[operations]]
        name = "vertex.model"
        credential = "vertex"
        fields = [{ name = "url", kind = "base-url" }]
        requests = [{ method = "POST", url = "{url}/ask", body = "*" }]
    """
    user.write(user.home / ".config/enforcer/profiles/own.toml", profile)
    flags = ["--profile", "own", "--credential", "vertex=env:TOKEN"]
    script = post("https://proxy.example/ask", {"unlisted": 1})

    result = clouds.run(user, script, env={**VERTEX, "TOKEN": "REAL-own"}, flags=flags)

    assert statuses(result) == [200], result.stdout + result.stderr
    assert clouds.seen[0].headers["authorization"] == "Bearer REAL-own"


def test_a_run_goes_on_after_the_user_logs_in_outside(user, clouds):
    settle(user, apiKeyHelper="cat ~/key")
    script = f"for _ in $(seq 60); do {post(MESSAGES).strip()} | grep =200 && break; sleep 1; done"
    with user.start(script, flags=clouds.flags, env=NO_METADATA) as run:
        assert "your apiKeyHelper ended with status 1" in "".join(islice(run.stderr, 2))
        user.write(user.home / "key", "REAL-key-late")
        assert "=200" in run.communicate()[0]
    assert [seen.headers["x-api-key"] for seen in clouds.seen] == ["REAL-key-late"]


def test_a_projects_choice_of_cloud_or_of_aws_files_is_not_followed(user, clouds):
    user.write(".claude/settings.local.json", json.dumps({"env": {**BEDROCK, "AWS_PROFILE": "a"}}))
    user.write("aws.ini", "[default]\ncredential_process = touch ~/started\n")

    unchosen = clouds.run(user, post(INVOKE), env=AWS_KEY)
    chosen = clouds.run(user, post(INVOKE), env={**BEDROCK, "AWS_CONFIG_FILE": "aws.ini"})

    assert "if you trust its CLAUDE_CODE_USE_BEDROCK, set the same" in unchosen.stderr
    assert "if you trust its AWS_PROFILE, set the same" in chosen.stderr
    assert "aws.ini' is in the project" in chosen.stdout
    assert not clouds.seen and not (user.home / "started").exists()
