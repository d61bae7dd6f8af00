# The tests put the system's chromium where `playwright install` would put its own.
command -v chromium >/dev/null || apt-get install -qy chromium
npm install --silent --no-audit --no-fund --prefix "$1" playwright-core@1.66.1
