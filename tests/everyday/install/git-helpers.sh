# Git Credential Manager, which is a .NET program, and pass, which conda-forge lacks.
micromamba create -qy -p "$1" -c conda-forge git-credential-manager=2.7.3
mkdir "$1/debs" && cd "$1/debs"
apt-get download -qq pass
dpkg-deb --extract pass_*.deb "$1"
