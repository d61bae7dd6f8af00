# Each client gets a prefix of its own, since two versions of one share a command's name.
install() { npm install --silent --no-audit --prefix "$1" "$2"; }
install "$1/pnpm9" pnpm@9.15.9
install "$1/pnpm12" pnpm@12.31.0
install "$1/yarn1" yarn@1.22.22
install "$1/yarn4" @yarnpkg/cli-dist@4.19.0
install "$1/bun" bun@1.5.0
