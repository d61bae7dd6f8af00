import shutil

import pytest

from tests.everyday.programs import installed
from tests.everyday.used_home import SECRET, assert_no_secret_inside, assert_same_inside, outside

SCRIPT = """
require("playwright-core").chromium.launch({ channel: "chromium" }).then(async (browser) => {
    const page = await browser.newPage();
    await page.setContent("<title>hello</title>");
    console.log(await page.title());
    await browser.close();
});
"""


@pytest.mark.parametrize("place", [None, "browsers"], ids=["default", "moved"])
def test_playwright_finds_its_browser(user, place):
    user.environment["NODE_PATH"] = str(installed("playwright") / "node_modules")
    if place:
        user.environment["PLAYWRIGHT_BROWSERS_PATH"] = str(user.home / place)
    where = outside(user, """node -p 'require("playwright-core").chromium.executablePath()'""")
    user.write(where.strip(), f'#!/bin/sh\nexec {shutil.which("chromium")} "$@"\n', mode=0o755)
    user.write(user.home / (place or ".cache/ms-playwright") / "mcp-chrome/Cookies", SECRET)
    user.write("title.js", SCRIPT)
    assert outside(user, "node title.js") == "hello\n"

    assert_same_inside(user, "node title.js", "hello\n")
    assert_no_secret_inside(user)
