"""Reads `evaluations.npz`, in which Stable-Baselines3 keeps the return of each test episode."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np

from trainwatch._formats.fields import tabulate
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import IncompleteError, NotALogError, Reader, Sample
from trainwatch._model.log import Log
from trainwatch._model.series import Floats
from trainwatch._model.traits import Traits

_LARGEST_ARRAY = 64 * 1024 * 1024
_NOT_ITS_ARRAYS = "does not hold the steps and the returns of evaluations"


class EvaluationsReader(Reader):
    """`EvalCallback` writes the whole file again after each evaluation."""

    format = "npz"
    label = "Stable-Baselines3 evaluations"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return sample.path.name == "evaluations.npz"

    def read(self, content: Content) -> Sequence[Log]:
        try:
            with zipfile.ZipFile(io.BytesIO(content.whole())) as archive:
                steps, returns = (_numbers(archive, name) for name in ("timesteps", "results"))
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise IncompleteError("is not a whole archive") from error
        if steps.ndim != 1 or returns.ndim != 2 or len(steps) != len(returns) or not returns.size:
            raise NotALogError(_NOT_ITS_ARRAYS)
        means = zip(steps.tolist(), returns.mean(axis=1).tolist(), strict=True)
        ingest = Ingest(self.dialects.of_a_known_trainer())
        ingest.add(tabulate([{"step": step, "eval/mean_reward": mean} for step, mean in means]))
        return [ingest.log(Traits(is_side_log=True))]


def _numbers(archive: zipfile.ZipFile, name: str) -> Floats:
    """Loads one array. One of Python objects is a pickle, and is refused."""
    try:
        if archive.getinfo(f"{name}.npy").file_size > _LARGEST_ARRAY:
            raise NotALogError(_NOT_ITS_ARRAYS)
        with archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False).astype(np.float64)
    except (KeyError, ValueError, TypeError, MemoryError, RuntimeError) as error:
        raise NotALogError(_NOT_ITS_ARRAYS) from error
