# The tests link this as a rustup toolchain.
micromamba create -qy -p "$1/toolchain" -c conda-forge rust=1.96.0
# conda-forge has no rustup, so take an installed one before a repackaged one.
if rustup=$(command -v rustup); then
    install -D "$rustup" "$1/bin/rustup"
else
    python3 -m venv "$1" && "$1/bin/pip" install -q rustup==1.29.0.1
fi
