import subprocess
from html.parser import HTMLParser

from enforcer.journal import store
from enforcer.text import printable
from enforcer.user.cli import journal_report
from tests.journal import sample


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def in_chromium(path, workspace):
    """The document once it has loaded, and the console."""
    flags = "--headless --no-sandbox --disable-gpu --enable-logging=stderr --dump-dom"
    browser = subprocess.run(
        ["chromium", *flags.split(), f"--user-data-dir={workspace}/browser", path.as_uri()],
        env={"HOME": str(workspace), "TMPDIR": str(workspace), "PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
        check=True,
    )
    return browser.stdout, [line for line in browser.stderr.splitlines() if ":CONSOLE" in line]


def test_in_a_browser_hostile_names_are_text_and_nothing_runs(finished, reader, workspace):
    assert reader.enforcer("journal", "report", "last", "-o", "run.html").returncode == 0
    path = reader.project / "run.html"
    assert path.stat().st_mode & 0o077 == 0
    html, console = in_chromium(path, workspace)
    page = Page(html)
    assert console == []  # so the policy accepted the page's own style
    assert f"<title>enforcer run {finished.run}</title>" in html
    assert not page.tags & {"script", "img", "link", "iframe"}
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= anchors
    for part in (printable(sample.HOSTILE), sample.REPORT_HASH, "Journal: intact", "42 refused"):
        assert part in page.text

    # Had the escaping failed, the policy alone would stop a script.
    script = "<script>document.title='owned'</script>"
    path.write_text(path.read_text().replace("<header>", script + "<header>"))
    html, console = in_chromium(path, workspace)
    assert f"<title>enforcer run {finished.run}</title>" in html
    assert "Content Security Policy" in console[0]


def test_approvals_workflows_and_selected_fields_are_on_the_page(state, reader):
    sample.steered(state, reader.uid).close(status=0)
    page = Page(reader.enforcer("journal", "report").stdout)
    assert ("id", "approvals") in page.attributes
    assert not page.tags & {"script", "img"}
    for part in ("held to the workflow", "held by delegate d1", "equals a result of o1, record 10"):
        assert part in page.text


def test_a_changed_journal_is_reported_as_such(finished, reader):
    path = finished.directory / store.JOURNAL
    path.write_bytes(path.read_bytes().replace(b"evil.", b"good."))
    made = reader.enforcer("journal", "report", "last")
    assert made.returncode == 1
    assert "Journal: tampered \u2013 record 21 was edited" in Page(made.stdout).text


def test_a_long_run_says_what_is_left_out_and_keeps_a_late_refusal(state, reader):
    journal = sample.start(state, reader.uid)
    fields = {"path": sample.users("/a", "write /a")}
    for number in range(journal_report.MAX_ROWS // 2):
        sample.use(journal, f"l{number}", "g1", "write", fields)
    sample.deny(journal, "connect", "endpoint", "late.example:443", None)
    journal.close(status=0)
    text = Page(reader.enforcer("journal", "report").stdout).text
    assert "late.example:443" in text
    assert "3 later records are left out" in text
    assert "500 later leases are left out" in text
