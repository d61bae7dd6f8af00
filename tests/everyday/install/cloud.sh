# AWS's own client. Its copy of botocore also checks the gateway's signatures.
micromamba create -qy -p "$1" -c conda-forge python=3.12 awscli=2.36.47
