micromamba create -qy -p "$1" -c conda-forge python=3.12 conda=26.7.3
