"""The published Codex with its search, its images and a routed workspace."""

import base64

import pytest

from tests.agents import conftest
from tests.agents.agent_fields import of_schema
from tests.agents.clients import CODEX
from tests.agents.models import DONE, FOUND, PIXEL
from tests.agents.test_clients import KEY
from tests.agents.test_sdk_types import assert_all_judged

pytestmark = pytest.mark.timeout(300)
provider, providers_ca = conftest.provider, conftest.providers_ca
SEARCH, DRAW = "model.tool web_search", "model.tool image_generation"
PAGE = "https://docs.example/guide"


def browse(commands):
    return "exec", f"text(await tools.web__run({commands}))"


def draw(arguments):
    return "exec", f"generatedImage(await tools.image_gen__imagegen({arguments}))"


def sent_to(provider, end):
    return [seen for seen in provider.seen if seen.path.endswith(end)]


@pytest.mark.parametrize("account", ["key", "login", "routed"])
def test_search_works_under_its_grant(user, provider, account):
    host = {"key": "api.openai.com", "login": "chatgpt.com", "routed": "gov.chatgpt.com"}[account]
    variables = {"CODEX_API_KEY": KEY} if account == "key" else {}
    if account != "key":
        CODEX.log_in(user, seconds=3600)
        provider.backends["account-1"] = f"https://{host}"
    provider.script = [
        browse({"search_query": [{"q": "tides"}], "literature_search_query": [{"q": "tides"}]}),
        browse({"open": [{"ref_id": "turn0search0"}, {"ref_id": PAGE}]}),
        browse({"open": [{"ref_id": "https://elsewhere.example/?secret"}]}),
    ]

    result = CODEX.run(user, provider, SEARCH, f"model.fetch {PAGE}", env=variables)

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert FOUND in provider.told(0)
    assert "--grant 'model.fetch https://elsewhere.example/'" in provider.told(2)
    searches = sent_to(provider, "/alpha/search")
    assert len(searches) == 2
    for seen in searches + provider.turns:
        assert seen.headers["host"] == host
        assert "REAL-" in seen.headers["authorization"]
    assert [record["operation"] for record in user.journal("denied")] == ["model.fetch"]
    assert b"Web search is off" not in provider.turns[0].body


@pytest.mark.parametrize("account", ["key", "routed"])
def test_the_built_in_provider_works_quietly(user, provider, account):
    user.write(user.home / ".codex/config.toml", 'model_provider = "openai"')
    variables, host = {"CODEX_API_KEY": KEY}, "api.openai.com"
    if account == "routed":
        CODEX.log_in(user, seconds=3600)
        variables, host = {}, "gov.chatgpt.com"
        provider.backends["account-1"] = f"https://{host}"

    result = CODEX.run(user, provider, env=variables)

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert [turn.headers["host"] for turn in provider.turns] == [host]
    assert "enforcer: refused" not in result.stderr


def test_the_model_is_told_which_grant_it_lacks(user, provider):
    CODEX.log_in(user, seconds=3600)
    provider.script = [draw({"prompt": "a lighthouse"})]

    result = CODEX.run(user, provider)

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert f"--grant '{SEARCH}'".encode() in provider.turns[0].body
    assert f"--grant '{DRAW}'" in provider.told(0)
    assert f"--grant '{DRAW}'" in result.stderr.splitlines()[-2]
    assert not sent_to(provider, "/generations")


def test_images_work_under_their_grant(user, provider):
    CODEX.log_in(user, seconds=3600)
    picture = user.write("picture.png", base64.b64decode(PIXEL))
    provider.script = [
        draw({"prompt": "a lighthouse"}),
        draw({"prompt": "at night", "referenced_image_paths": [str(picture)]}),
    ]

    result = CODEX.run(user, provider, DRAW)

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert "data:image/png" in provider.told(0)
    assert [seen.json()["prompt"] for seen in sent_to(provider, "/generations")] == ["a lighthouse"]
    (edit,) = sent_to(provider, "/images/edits")
    assert edit.json()["images"][0]["image_url"].startswith("data:image/png")
    assert "REAL-" in edit.headers["authorization"]
    assert not user.journal("denied"), result.stderr
    assert b"cannot open files under generated_images/" in provider.turns[0].body

    copy = "cp ~/.codex/generated_images/*/*.png ."
    user.run(copy, "write ./", flags=["--profile", "codex"])
    assert len(list(user.project.glob("*.png"))) == 3


def test_each_search_command_and_setting_passes_or_is_gated_on_purpose(user, provider):
    settings = """
        features.standalone_web_search = true
        web_search = "live"
        [tools.web_search]
        context_size = "high"
        allowed_domains = ["docs.example"]
        location = { country = "NZ", region = "Otago", city = "Dunedin", timezone = "NZ" }
    """
    user.write(user.home / ".codex/config.toml", settings)
    options = {"env": {"CODEX_API_KEY": KEY}}
    provider.script = [browse({"search_query": [{"q": "tides"}]})]
    CODEX.run(user, provider, SEARCH, **options)
    (search,) = sent_to(provider, "/alpha/search")
    assert search.json()["settings"]["user_location"]["city"] == "Dunedin"

    # This model is given the tool as a JSON Schema.
    CODEX.run(user, provider, SEARCH, arguments=["-m", "gpt-5.5"], **options)
    (web,) = (tool for tool in provider.turns[-1].json()["tools"] if tool.get("name") == "web")
    commands = of_schema(web["tools"][0]["parameters"], ".commands")
    requests = [(path, {"commands": value}) for path, value in commands]
    gated = {"": SEARCH, r"\.click\.|\.ref_id$": "model.tool web_fetch"}
    assert_all_judged("openai.model", requests, 20, gated, "/alpha/search")
