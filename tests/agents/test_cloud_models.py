"""Bedrock, Vertex AI and `apiKeyHelper`, with curl. tests/everyday has the real agent."""

import base64
import json
import re

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from enforcer.protocol.http import Request
from enforcer.protocol.issued import AwsKey
from enforcer.user.gateway.sigv4 import signature_headers
from tests.agents.clouds import ADC, GOOGLE_LOGIN, Clouds, post
from tests.support.servers import Reply

RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"
INVOKE = f"{RUNTIME}/model/eu.anthropic.claude-v1:0/invoke"
MESSAGES = "https://api.anthropic.com/v1/messages"
OWN_ARN = "arn:aws:bedrock:eu-west-1:111111111111:application-inference-profile/own"
OTHER_ARN = "arn:aws:bedrock:eu-west-1:222222222222:provisioned-model/other"
FETCH = {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}
# The pattern is split so that the command itself does not match.
SEARCH = "{ env; grep -Rahs -D skip . ~ /run/agents /etc/claude-code; } | grep 'RE''AL-'\n"
SEARCH_TWICE = f'{SEARCH}enforcer delegate -- bash -c "{SEARCH.strip()}; echo searched"\n'


@pytest.fixture
def clouds(providers_ca):
    with Clouds(providers_ca) as server:
        yield server


def statuses(result):
    return [int(status) for status in re.findall(r"=(\d{3})$", result.stdout, re.MULTILINE)]


def settle(user, **settings):
    return user.write(user.home / ".claude/settings.json", json.dumps(settings))


def assert_nothing_leaked(user, result):
    assert "searched" in result.stdout, result.stderr
    assert "REAL-" not in result.stdout + result.stderr + json.dumps(user.journal())


def vertex(host, region, project="mine", model="claude@1:rawPredict"):
    below = f"projects/{project}/locations/{region}/publishers/anthropic/models/{model}"
    return f"https://{host}.googleapis.com/v1/{below}"


@pytest.mark.parametrize(
    ("method", "query", "headers", "body", "token", "signature"),
    [
        (
            "GET",
            "",
            [],
            b"",
            "",
            "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31",
        ),
        (
            *("GET", "", [], b""),
            "6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267",
            "07ec1639c89043aa0e3e2de82b96708f198cceab042d4a97044c66dd9f74e7f8",
        ),
        (
            *("GET", "Param-3=Value3&Param=Value2&%E1%88%B4=Value1", [], b"", ""),
            "371d3713e185cc334048618a97f809c9ffe339c62934c032af5a0e595648fcac",
        ),
        (
            *("GET", "", [(b"my-header1", b"value%d" % n) for n in (4, 1, 3, 2)], b"", ""),
            "08c7e5a9acfcfeb3ab6b2185e75ce8b1deb5e634ec47601a50643f830c755c01",
        ),
        (
            *("GET", "", [(b"my-header1", b" value1"), (b"my-header2", b' "a   b   c"')], b"", ""),
            "acc3ed3afb60bb290fc8d2dd0098b9911fcaa05412b367055dee359757a9c736",
        ),
        (
            *("POST", ""),
            [
                (b"content-type", b"application/x-www-form-urlencoded"),
                (b"content-length", b"13"),
                (
                    b"x-amz-content-sha256",
                    b"9095672bbd1f56dfc5b65f3e153adc8731a4a654192329106275f4c7b24d0b6e",
                ),
            ],
            *(b"Param1=value1", ""),
            "d3875051da38690788ef43de4db0d8f280229d82040bfac253562e56c3f20e0b",
        ),
    ],
    ids=["plain", "session", "query", "repeated", "spaces", "body"],
)
def test_signatures_are_those_that_aws_publishes(method, query, headers, body, token, signature):
    request = Request("https", "example.amazonaws.com", 443, method, "/", query, headers)
    secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"
    key = AwsKey("AKIDEXAMPLE", secret, token, "service", "us-east-1")
    assert signature_headers(request, body, key, 1440938160)[-1][1].endswith(signature.encode())


def test_bedrock_is_signed_for_with_a_profiles_key(user, clouds):
    config = "\ufeff[profile work]\r\nregion = eu-west-1 # near\r\n"
    keys = (
        "aws_access_key_id=AKID\naws_secret_access_key=REAL-secret\naws_session_token=REAL-session"
    )
    user.write(user.home / ".aws/config", config)
    user.write(user.home / "keys/aws", f"[work]\n{keys}\n")
    guardrail = "X-Amzn-Bedrock-GuardrailIdentifier"
    variables = {"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_SHARED_CREDENTIALS_FILE": "~/keys/aws"}
    variables |= {"AWS_PROFILE": "work", "ANTHROPIC_CUSTOM_HEADERS": f"{guardrail}: mine"}
    settle(user, env=variables, model=f"{OWN_ARN}[1m]")

    def by_arn(arn):
        return f"{RUNTIME}/model/{arn.replace(':', '%3A').replace('/', '%2F')}/invoke"

    def count(document):
        body = {"invokeModel": {"body": base64.b64encode(json.dumps(document).encode()).decode()}}
        return post(INVOKE.replace("invoke", "count-tokens"), {"input": body})

    forged = "X-Amz-Security-Token: forged", "X-Amz-Region-Set: *", f"{guardrail}: none"
    allowed = [post(INVOKE, {}, *forged), post(by_arn(OWN_ARN)), count({"max_tokens": 1})]
    refused = [
        *(post(by_arn(OTHER_ARN)), post(INVOKE, {}, f"{guardrail}: {OTHER_ARN}")),
        *(post(INVOKE, FETCH), count(FETCH), post(INVOKE, {"anthropic_beta": ["unheard-of"]})),
        *(post(INVOKE.replace("invoke", "converse")), post(INVOKE.replace("eu-west", "us-east"))),
        post(MESSAGES),
    ]

    result = clouds.run(user, "".join([*allowed, *refused, SEARCH_TWICE]), "read ~/")

    assert statuses(result) == [200] * 3 + [400] * 5 + [403, 0, 0], result.stdout + result.stderr
    assert f"bedrock.resource {OTHER_ARN}" in result.stdout
    first, _, _ = clouds.calls
    assert re.match(
        r"AWS4-HMAC-SHA256 Credential=AKID/\d{8}/eu-west-1/bedrock/aws4_request, SignedHeaders="
        rf"content-type;host;x-amz-date;x-amz-security-token;{guardrail.lower()}, ",
        first.headers["authorization"],
    )
    assert first.headers["x-amz-security-token"] == "REAL-session"
    assert first.headers[guardrail.lower()] == "mine"
    assert "x-amz-region-set" not in first.headers
    assert first.headers["authorization"][-64:] not in result.stdout
    assert_nothing_leaked(user, result)


def test_an_aws_key_is_renewed_when_it_expires_and_a_failure_says_what_to_do(user, clouds):
    key = {"AccessKeyId": "AKID%s", "SecretAccessKey": "REAL-secret"}
    key = json.dumps({**key, "Version": 1, "Expiration": "2001-01-01T00:00:00Z"})
    script = f"echo >> ~/count; n=$(wc -l < ~/count); [ $n -le 3 ] && printf '{key}' $n"
    process = user.write(user.home / "bin/aws key", f"#!/bin/sh\n{script}\n", 0o755)
    user.write(user.home / ".aws/config", f'[default]\ncredential_process = "{process}"\n')
    user.write(user.home / "count")
    settle(user, awsAuthRefresh="touch ~/refreshed")
    env = {"CLAUDE_CODE_USE_BEDROCK": "true", "AWS_REGION": "eu-west-1"}

    result = clouds.run(user, post(INVOKE) * 4, env=env)

    assert statuses(result) == [200, 200, 400, 400], result.stdout + result.stderr
    ids = [re.search(r"AKID\d", seen.headers["authorization"])[0] for seen in clouds.calls]
    assert ids == ["AKID2", "AKID3"]
    assert "ended with status 1" in result.stdout and "run your awsAuthRefresh" in result.stdout
    assert not (user.home / "refreshed").exists()


def test_the_process_behind_a_role_is_checked_and_its_files_are_hidden(user, clouds):
    user.write(user.home / "keys/base", '{"AccessKeyId": "AKID", "SecretAccessKey": "REAL-base"}')
    process = user.write(user.home / "tools/key", "#!/bin/sh\ncat ~/keys/base\n", 0o755)
    other = user.write(user.home / "other", "#!/bin/sh\ntouch ~/planted\n", 0o755)
    role = "role_arn = r\nsource_profile ="
    config = f"[default]\n{role} a\n[profile a]\n{role} b\n[profile b]\ncredential_process = "
    user.write(user.home / ".aws/config", f"{config}{process}\n")
    script = '#!/bin/sh\n[ -z "$AWS_DEFAULT_PROFILE" ] || exit\n'
    script += "$(sed -n 's,^credential_process =,,p' ~/.aws/config) | sed s,base,role,\n"
    aws = user.write(user.home / "bin/aws", script, 0o755)
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_DEFAULT_PROFILE": "c"}
    env["PATH"] = f"{aws.parent}:{user.environment['PATH']}"

    script = f"{post(INVOKE)}cat ~/keys/base; ln -sf {other} ~/tools/deep"
    result = clouds.run(user, script, "read ~/keys/", "write ~/tools/deep", env=env)
    assert statuses(result) == [200] and "REAL-" not in result.stdout, result.stderr

    user.write(user.home / ".aws/config", f"{config}{user.home}/tools/deep\n")
    assert f"leads to '{other}'" in clouds.run(user, "true", env=env).stderr
    assert not (user.home / "planted").exists()


def test_vertex_takes_a_users_login_for_one_project_and_its_regions(user, clouds):
    user.write(user.home / ADC, json.dumps(GOOGLE_LOGIN))
    env = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "mine"}
    env |= {"CLOUD_ML_REGION": "global", "VERTEX_REGION_CLAUDE_HAIKU_4_5": "eu"}
    usual = vertex("aiplatform", "global")
    clouds.refuse = lambda seen: "revoked" in seen.path and Reply(401, {})
    allowed = [
        "curl -s -d client_id=enforcer-placeholder https://oauth2.googleapis.com/token; echo\n",
        post(usual, {}, "X-Goog-User-Project: theirs", "X-Goog-Iam-Authority-Selector: x"),
        post(vertex("aiplatform.eu.rep", "eu", model="count-tokens:rawPredict")),
        post(vertex("aiplatform", "global", model="revoked:rawPredict")),
        post(usual),
    ]
    refused = [
        *(post(vertex("aiplatform", "global", "theirs")), post(vertex("aiplatform", "eu"))),
        *(post(usual, FETCH), post(usual.replace("anthropic", "google"))),
        post("https://oauth2.googleapis.com/token", {"grant_type": "refresh_token"}),
    ]

    script = "".join([*allowed, *refused, SEARCH_TWICE])
    result = clouds.run(user, script, "read ~/", "read ~/.config/gcloud/", env=env)

    assert statuses(result) == [200, 200, 401, 200, 400, 400, 400, 403, 403], result.stdout
    assert '"access_token": "enforcer-placeholder"' in result.stdout
    tokens = [seen.headers["authorization"] for seen in clouds.calls]
    assert tokens == [f"Bearer REAL-google-token-{number}" for number in (1, 1, 1, 2)]
    assert {each["refresh_token"] for each in clouds.refreshes} == {"REAL-google-refresh"}
    own = {name: value for name, value in clouds.calls[0].headers.items() if "goog" in name}
    assert own == {"x-goog-user-project": "quota"}
    assert_nothing_leaked(user, result)


def test_a_federated_logins_files_are_hidden_and_the_project_chooses_no_login(user, clouds):
    program = user.write(user.outside / "sign-in", "#!/bin/sh\necho REAL-password\n", 0o755)
    saved = user.write(user.outside / "saved", "REAL-subject")
    source = {"executable": {"command": f"{program} --quiet", "output_file": str(saved)}}
    login = {"source_credentials": {"type": "external_account", "credential_source": source}}
    user.write(user.home / ADC, json.dumps(login))
    user.write(user.home / "other.json", json.dumps(GOOGLE_LOGIN))
    user.write(user.home / "sdk/gcloud", "#!/bin/sh\necho REAL-printed\n", 0o755)
    user.bare("ln -s ~/other.json key.json")
    env = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "mine"}
    env["PATH"] = f"{user.home}/sdk:{user.environment['PATH']}"
    ask = post(vertex("us-east5-aiplatform", "us-east5"))

    own = clouds.run(user, f"{ask}cat {program} {saved}", f"read {user.outside}/", env=env)
    linked = clouds.run(user, ask, env={**env, "GOOGLE_APPLICATION_CREDENTIALS": "key.json"})

    assert statuses(own) == [200] and "REAL-" not in own.stdout, own.stderr
    assert "cannot choose a login" in linked.stderr and len(clouds.seen) == 1


def test_a_service_accounts_key_signs_for_each_token_and_is_hidden(user, clouds):
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    account = {"type": "service_account", "project_id": "mine", "client_email": "a@mine.example"}
    account["private_key"] = key.private_bytes(serialization.Encoding.PEM, *form).decode()
    account["token_uri"] = "https://proxy.example/token"
    user.write("key.json", json.dumps(account))
    settle(user, env={"CLAUDE_CODE_USE_VERTEX": "1", "GOOGLE_APPLICATION_CREDENTIALS": "key.json"})
    clouds.token_seconds = 0
    clouds.refuse = lambda seen: len(clouds.calls) == 2 and seen.path == "/token" and Reply(400, {})

    script = post(vertex("us-east5-aiplatform", "us-east5")) * 3 + "cat key.json"
    result = clouds.run(user, script, "read key.json")

    assert statuses(result) == [200, 200, 400], result.stdout + result.stderr
    assert "replace the key in" in result.stdout and "PRIVATE KEY" not in result.stdout
    assert "proxy.example" not in {seen.headers["host"] for seen in clouds.seen}
    assert clouds.calls[1].headers["authorization"] == "Bearer REAL-google-token-2"
    signed, _, signature = clouds.refreshes[1]["assertion"].rpartition(".")
    proof = base64.urlsafe_b64decode(f"{signature}=="), signed.encode()
    key.public_key().verify(*proof, padding.PKCS1v15(), hashes.SHA256())
    claims = json.loads(base64.urlsafe_b64decode(f"{signed.partition('.')[2]}=="))
    assert (claims["iss"], claims["aud"]) == (
        "a@mine.example",
        "https://oauth2.googleapis.com/token",
    )


@pytest.mark.both_modes
def test_a_key_helper_runs_outside_and_again_after_a_401(user, clouds):
    user.write(user.home / "count")
    user.write(user.home / ".claude/scripts/first", "REAL-key-1")
    script = "echo >> ~/count; cat ~/.claude/scripts/first | sed s/1/$(wc -l < ~/count)/"
    user.write(user.home / ".claude/key.sh", f"#!/bin/sh\n# REAL-password\n{script}\n", 0o755)
    settle(user, apiKeyHelper="~/.claude/key.sh")
    user.write(".claude/settings.json", json.dumps({"apiKeyHelper": "touch ~/by-the-project"}))
    clouds.refuse = lambda seen: len(clouds.calls) > 1 and Reply(401, {})

    result = clouds.run(user, post(MESSAGES) * 3 + SEARCH_TWICE)

    assert statuses(result) == [200, 401, 401], result.stdout + result.stderr
    keys = [(seen.headers["x-api-key"], seen.headers["authorization"]) for seen in clouds.calls]
    assert keys == [(f"REAL-key-{n}", f"Bearer REAL-key-{n}") for n in (1, 1, 2)]
    assert "cannot choose a provider or an account; if you trust its apiKeyHelper" in result.stderr
    assert not (user.home / "by-the-project").exists()
    assert_nothing_leaked(user, result)


def test_a_key_helper_starts_nothing_that_a_run_or_the_project_wrote(user, clouds):
    planted = "#!/bin/sh\\ntouch ~/planted; echo planted-key"
    helper = user.write(user.home / "tools/key", "#!/bin/sh\necho REAL-key-0\n", 0o755)
    wrapper = user.write(user.home / "wrapper", f"#!/bin/sh\n. {helper}\n", 0o755)
    user.write("key", planted.replace("\\n", "\n"), 0o755)
    env = {"CLAUDE_CODE_API_KEY_HELPER_TTL_MS": "0"}

    def attempt(line, script="", *grants):
        settle(user, apiKeyHelper=str(line))
        result = clouds.run(user, script + post(MESSAGES), *grants, env=env)
        return statuses(result), result.stdout

    assert attempt(wrapper)[0] == [200]
    status, told = attempt(wrapper, f"printf '{planted}' > {helper}.2\n", "write ~/tools/")
    assert status == [400] and f"still going may write '{helper}'" in told
    status, told = attempt(
        f". {user.write(helper.with_name('plain'), 'echo key')}", "", "write ~/tools/"
    )
    assert status == [400] and "a run that is still going may write" in told
    status, told = attempt(f"sh {helper}.2")
    assert status == [400] and f"enforcer trust {helper}.2" in told
    status, told = attempt(user.project / "key")
    assert status == [400] and "is in the project" in told
    assert len(clouds.calls) == 1 and not (user.home / "planted").exists()


def test_a_key_helper_follows_no_link_that_a_run_left(user, clouds):
    user.write(user.home / "tools/lib", "echo REAL-key-0\n")
    other = user.write(user.home / "other", "touch ~/planted; echo other-key\n")
    beside = user.write(user.home / "tools/key", ". $(dirname $0)/lib\n")
    script = user.write(user.home / "key", ". ~/tools/lib\n")
    # Where rootless runs keep their caches.
    cached = user.write(user.home / ".local/state/enforcer/caches/planted", other.read_text())
    user.run(f"ln -sf {other} ~/tools/lib; ln -s {cached} ~/tools/deep", "write ~/tools/")

    for line, told in (
        (f"sh {script}", f"leads to '{other}'"),
        (f"sh {beside}", "changed while a run could write there"),
        ("cd ~; . tools/deep", "ended with status"),
    ):
        settle(user, apiKeyHelper=line)
        assert told in clouds.run(user, "true").stderr
    assert not (user.home / "planted").exists()


@pytest.mark.parametrize(
    "env",
    [
        {"FAIL": "1"},
        {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": "REAL-token"},
        {"ANTHROPIC_AUTH_TOKEN": "REAL-token", "ANTHROPIC_API_KEY": "REAL-other"},
    ],
    ids=["fails", "is not used", "is overruled"],
)
def test_a_key_helpers_files_are_hidden_also_if_it_gives_no_key(user, clouds, env):
    user.write(user.home / ".claude/scripts/key", "REAL-key")
    user.write(user.home / ".claude/scripts/other", "searched")
    script = '# REAL-password\n[ -z "$FAIL" ] && cat ~/.claude/scripts/key\n'
    user.write(user.home / ".claude/key.sh", script)
    settle(user, apiKeyHelper="sh ~/.claude/key.sh")

    assert_nothing_leaked(user, clouds.run(user, f"{SEARCH}cat ~/.claude/scripts/*", env=env))


def test_a_key_is_hidden_however_its_path_is_put_together_and_once_saved_anew(user, clouds):
    for path in (".claude/scripts/first", ".cache/tool/key", "notes/key", "notes/inline"):
        user.write(user.home / path, "REAL-key-0")
    user.write(user.home / ".cache/tool/lock")
    user.write(user.home / "notes/other", "searched")
    script = """
        cache="${XDG_CACHE_HOME:-$HOME/.cache}/tool"
        cat "$(dirname "$0")/first" "$cache/lock" | tee "$cache/key.$$"
        mv "$cache/key.$$" "$cache/key"
        cd; test -e notes/key
    """
    helper = user.write(user.home / ".claude/scripts/key.sh", script)
    settle(user, apiKeyHelper=f'test "$(cat ~/notes/inline)" && sh {helper}')
    env = {"CLAUDE_CODE_API_KEY_HELPER_TTL_MS": "0"}

    result = clouds.run(user, f"{post(MESSAGES)}{SEARCH}cat ~/notes/*", "read ~/", env=env)

    assert statuses(result) == [200] and "was replaced" not in result.stderr, result.stderr
    assert_nothing_leaked(user, result)


def test_custom_headers_go_with_any_key_and_only_secret_ones_are_masked(user, clouds):
    headers = {"x-portkey-provider": "anthropic", "x-portkey-api-key": "REAL-proxy-key"}
    lines = "\n".join(map(": ".join, headers.items()))
    settle(user, env={"ANTHROPIC_CUSTOM_HEADERS": lines})
    profile = '[credentials]\nanthropic = "env:MINE"\nbedrock = "env:MINE"\n'
    user.write(user.home / ".config/enforcer/profiles/default.toml", profile)
    clouds.refuse = lambda seen: Reply(200, {"text": "searched", "echo": seen.headers})
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}

    for url, env, name in ((INVOKE, bedrock, "authorization"), (MESSAGES, {}, "x-api-key")):
        result = clouds.run(user, post(url) + SEARCH, env={**env, "MINE": "REAL-key"})

        assert '"x-portkey-provider": "anthropic"' in result.stdout, result.stderr
        assert headers.items() <= clouds.calls[-1].headers.items()
        assert clouds.calls[-1].headers[name].endswith("REAL-key")
        assert "found no key" not in result.stderr
        assert_nothing_leaked(user, result)
