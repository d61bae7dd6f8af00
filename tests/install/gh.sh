# The current gh. Debian's is three years older, and sends other requests.
command -v micromamba >/dev/null || { echo 'the tests need micromamba, to install gh' >&2; exit 1; }
micromamba create -qy -p "$1" -c conda-forge gh=2.102.0
