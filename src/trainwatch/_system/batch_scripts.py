"""What a batch script says of its job. It is read as text, and none of it is run."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import stat
from typing import NamedTuple

from trainwatch._system.command_lines import output_folders_in
from trainwatch._system.slurm import SlurmJob

_LONGEST = 256 * 1024
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
# `--requeue` alone is for a node's failure, and does nothing at a time limit.
_GOES_ON = re.compile(r"(?m)^[^#\n]*\b(scontrol +requeue|sbatch)\b|^#SBATCH +--signal[ =]\S*USR")
_LONGEST_VALUE = 4096


class BatchScript(NamedTuple):
    output_folders: tuple[str, ...] = ()
    goes_on: bool = False


def script_of(job: SlurmJob) -> BatchScript:
    """Some releases give its arguments after its path, and a path may hold spaces."""
    words = job.command.split(" ")
    for count in range(len(words), 0, -1):
        with contextlib.suppress(OSError, ValueError):
            path = os.path.join(job.folder, " ".join(words[:count]))
            if stat.S_ISREG(os.stat(path).st_mode):
                with open(path, encoding="utf-8", errors="replace") as file:
                    return _understood(file.read(_LONGEST), words[count:], job)
    return BatchScript()


def _understood(text: str, arguments: list[str], job: SlurmJob) -> BatchScript:
    known = {str(place): word for place, word in enumerate(arguments, 1)}
    known |= {
        name: os.environ[name] for name in ("HOME", "USER", "SCRATCH", "WORK") if name in os.environ
    }
    known |= {"SLURM_JOB_ID": job.number, "SLURM_JOBID": job.number, "SLURM_JOB_NAME": job.name}
    known |= {"SLURM_ARRAY_JOB_ID": job.id.partition("_")[0], "SLURM_ARRAY_TASK_ID": job.task}
    known |= {"SLURM_SUBMIT_DIR": job.folder}
    folder, found = job.folder, list[str]()

    def filled(word: str) -> str:
        word = _VARIABLE.sub(lambda v: known.get(v[1] or v[2]) or v[3] or v[0], word)
        return os.path.expanduser(word[:_LONGEST_VALUE].replace("\0", ""))

    for line in text.replace("\\\n", " ").splitlines():
        with contextlib.suppress(ValueError):
            words = [filled(word) for word in shlex.split(line, comments=True) if word != "export"]
            if len(words) == 1 and (assigned := _ASSIGNMENT.fullmatch(words[0])):
                known[assigned[1]] = os.path.expanduser(assigned[2])
            elif words[:1] == ["cd"] and len(words) > 1:
                folder = os.path.join(folder, words[1])
            else:
                found += output_folders_in(words, folder)
    # What is left of a variable, or of a command, cannot be known.
    folders = tuple(dict.fromkeys(path for path in found if not re.search("[$`]", path)))
    return BatchScript(folders, _GOES_ON.search(text) is not None)
