"""Where the shards of a run are measured: on this machine's GPUs, or as Slurm jobs."""
