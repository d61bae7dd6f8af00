# Programs that open files with openat2. Debian's are those of its unstable suite, with their own C
# library, from this machine's mirror. That suite keeps no old versions, so they cannot be pinned.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
mkdir -p "$1/apt/lists/partial" "$1/debian" && cd "$1/apt"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" > sources.list
unstable() {
    apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" "$@"
}
unstable update
unstable download tar acl libacl1 libc6 libselinux1 libpcre2-8-0
for package in *.deb; do dpkg-deb -x "$package" ../debian; done
cd .. && rm -r apt
# Its WASI calls go through cap-std.
/usr/bin/python3 -m venv python && python/bin/pip install -q wasmtime==50.0.1
