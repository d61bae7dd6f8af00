"""The published Codex with its search, its images and a routed workspace."""

import base64

import pytest

from tests.agents import conftest
from tests.agents.clients import CODEX
from tests.agents.models import DONE, FOUND, PIXEL
from tests.agents.test_clients import KEY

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
