micromamba create -qy -p "$1" -c conda-forge go-nocgo=1.26.3
