# Programs that people report as failing in sandboxes.
micromamba create -qy -p "$1" -c conda-forge fnm=1.38.1 ccache=4.14 sccache=0.11.0 ruby=3.4.2 postgresql=18.6 \
    redis-server=8.8.0 zsh=5.9 ripgrep=15.2.0 shellcheck=0.11.0 ruff=0.16.9 python=3.12 pip=26.2.1 huggingface_hub=1.32.0
