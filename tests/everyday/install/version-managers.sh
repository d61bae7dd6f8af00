micromamba create -qy -p "$1" -c conda-forge mise=2026.4.3 direnv=2.37.1
