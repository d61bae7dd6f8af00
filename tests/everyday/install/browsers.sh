# The headless shell is the kind of Chromium that Playwright brings, which reads no policy.
apt-get install -qy chromium chromium-headless-shell firefox-esr
npm install --silent --no-audit --no-fund --prefix "$1" playwright-core@1.66.1
