# Git LFS, another filter, the hook managers and a recent gpg. They are used with the system's git.
micromamba create -qy -p "$1" -c conda-forge \
    git-lfs=3.7.1 lefthook=2.1.4 pre-commit=4.7.0 nbstripout=0.9.1
micromamba create -qy -p "$1/gnupg" -c conda-forge gnupg=2.5.18
npm install --prefix "$1/npm" --no-audit --no-fund --ignore-scripts husky@9.1.7
