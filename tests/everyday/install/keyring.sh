# GNOME's keyring, which conda-forge lacks. It is unpacked here, so that no session starts it.
mkdir -p "$1/debs" && cd "$1/debs"
apt-get download -qq gnome-keyring libgck-1-0 libgcr-base-3-1 libsecret-1-0 libsecret-tools
for package in *.deb; do dpkg-deb --extract "$package" "$1"; done
