# A real forge, for git and Git LFS.
micromamba create -qy -p "$1" -c conda-forge gitea=1.25.5
