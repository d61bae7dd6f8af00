micromamba create -qy -p "$1" -c conda-forge openjdk=25.0.2 maven=3.9.16 gradle=9.3.1
