# usage: run.sh DIRECTORY PYTHON...
# Runs a short set of tests on each Python: a version of conda-forge's, or an interpreter's path.
top=$1; shift
umask 022

conda_python() {
    [ -x "$top/$1/bin/python" ] || micromamba create -qy -p "$top/$1" -c conda-forge "$2" >&2
    echo "$top/$1/bin/python"
}

# Between them they start every kind of process, and use each filter.
TESTS="
    tests/kernel/test_smoke.py
    tests/daemon/test_privilege.py
    tests/gateway/test_confinement.py::test_threads_start_and_are_confined_but_processes_do_not
    tests/gateway/test_confinement.py::test_what_is_loaded_on_first_use_needs_no_file
    tests/gateway/test_tls.py
    tests/gateway/readers/test_git.py
    tests/files/test_grant_expiry.py
    tests/mcp_gateway/test_pins.py
    tests/rootless/test_both_modes.py
    tests/rootless/test_doctor.py
    tests/pythons/test_https.py
    tests/pythons/installs.py"
ROOTLESS="tests/kernel/test_smoke.py tests/gateway/readers/test_git.py tests/mcp_gateway/test_pins.py"

OLD_BUILD=$(conda_python old python=3.11.0)
FREE_THREADED=$(conda_python free-threaded python-freethreading=3.14)
export OLD_BUILD FREE_THREADED

failed=
for wanted; do
    case $wanted in
        */*) python=$wanted ;;
        *) python=$(conda_python "$wanted" "python=$wanted") ;;
    esac
    venv=$top/venv-$(echo "$python $PWD" | sha256sum | cut -c -12)
    if ! cat pyproject.toml requirements.txt | cmp -s - "$venv/made-from"; then
        "$python" -m venv "$venv"
        "$venv/bin/pip" install -q --require-hashes -r requirements.txt
        "$venv/bin/pip" install -q -e '.[test]'
        cat pyproject.toml requirements.txt > "$venv/made-from"
    fi
    "$venv/bin/python" -VV
    "$venv/bin/python" -m compileall -q enforcer
    pytest() { "$venv/bin/pytest" -q --timeout 300 "$@"; }
    pytest $TESTS && pytest --rootless $ROOTLESS || failed="$failed $wanted"
done
[ -z "$failed" ] || { echo "failed on:$failed"; exit 1; }
