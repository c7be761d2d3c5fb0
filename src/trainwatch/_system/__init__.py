"""This package observes this machine's processes, tmux panes, Slurm jobs, GPUs and disks."""
