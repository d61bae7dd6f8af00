# Git LFS, another filter and the hook managers. They are used with the system's git, gpg and ssh.
micromamba create -qy -p "$1" -c conda-forge \
    git-lfs=3.7.1 lefthook=2.1.4 pre-commit=4.7.0 nbstripout=0.9.1
npm install --prefix "$1/npm" --no-audit --no-fund --ignore-scripts husky@9.1.7
