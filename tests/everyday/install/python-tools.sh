# Package managers for Python, with the interpreter that they run on.
micromamba create -qy -p "$1" -c conda-forge python=3.12 pip=26.2.1 uv=0.12.21 poetry=2.5.1 pre-commit=4.7.0
