# AWS's own client, and its library, which checks the gateway's signatures.
micromamba create -qy -p "$1" -c conda-forge python=3.12 awscli=2.36.47
