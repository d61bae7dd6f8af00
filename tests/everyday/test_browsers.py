"""Real browsers trust the gateway, and still check the certificates of other servers."""

import shlex

import pytest

from tests.everyday.programs import installed
from tests.support.servers import CertificateAuthority, HttpServer, Reply

GRANTS = ("write ./", "http https://site.example/ uses=any", "connect forged.example:443 uses=any")
VISIT = """
(async () => {
  const [library, executablePath] = process.argv.slice(1);
  const browser = await require(library).chromium.launch({ executablePath });
  for (const host of ["site", "forged"]) {
    const page = await browser.newPage();
    await page.goto(`https://${host}.example/`).then(
      async () => console.log(await page.innerText("body")),
      (error) => console.log(error.message.match(/ERR_\\w+/)[0]),
    );
  }
  await browser.close();
})();
"""


@pytest.fixture
def web(workspace):
    """site.example, and forged.example, whose authority nobody trusts."""

    def page(seen):
        return Reply(
            body=b'<p>hello</p><img src="https://forged.example/">',
            headers={"Content-Type": "text/html"},
        )

    public, unknown = (CertificateAuthority(workspace, name) for name in ("public", "unknown"))
    with (
        HttpServer(page, tls=public.context("site.example")) as site,
        HttpServer(page, tls=unknown.context("forged.example")) as forged,
    ):
        site.flags = [*site.standing_for("site.example:443"), "--upstream-ca", public.path]
        site.flags += forged.standing_for("forged.example:443")
        yield site
        assert forged.connections
        assert forged.seen == []


@pytest.mark.parametrize(
    ("program", "more"),
    [("chromium", ()), ("chromium-headless-shell", ()), ("chromium", ("read ~/",))],
)
def test_chromium(user, web, program, more):
    library = installed("browsers") / "node_modules/playwright-core"
    own = user.write(user.home / ".pki/nssdb/cert9.db", "the user's own")
    visit = shlex.join(["node", "-e", VISIT, str(library), f"/usr/bin/{program}"])
    # The second finds the database as the first has left it.
    result = user.run(f"{visit}; {visit}", *GRANTS, *more, f"read {library}", flags=web.flags)
    assert result.stdout.split() == ["hello", "ERR_CERT_AUTHORITY_INVALID"] * 2, result.stderr
    assert own.read_text() == "the user's own"


def test_firefox(user, web):
    installed("browsers")
    script = "firefox-esr --headless --screenshot $PWD/site.png https://site.example/"
    result = user.run(script, *GRANTS, flags=web.flags)
    assert "/" in [seen.path for seen in web.seen], result.stderr
    assert (user.project / "site.png").exists()
