"""The fitness by which Ultralytics chooses `best.pt`. It logs the parts, and not the sum."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trainwatch._model.series import Series

NAME = "metrics/fitness"
_HEADS = "BMP"  # boxes, masks and poses
# Since 8.3.198 mAP50 has no weight. This setting came two releases before.
_SETTING_OF_NEWER = "compile"


def _weights(config: Mapping[str, object]) -> dict[str, float]:
    loose = 0.0 if _SETTING_OF_NEWER in config or not config else 0.1
    return {
        **{f"metrics/mAP50({head})": loose for head in _HEADS},
        **{f"metrics/mAP50-95({head})": 1 - loose for head in _HEADS},
        "metrics/accuracy_top1": 0.5,
        "metrics/accuracy_top5": 0.5,
        # YOLOv5
        "metrics/mAP_0.5": 0.1,
        "metrics/mAP_0.5:0.95": 0.9,
    }


def fitness(series: Mapping[str, Series], config: Mapping[str, object]) -> Series | None:
    parts = [(series[name], weight) for name, weight in _weights(config).items() if name in series]
    if len(parts) < 2 or not all(np.array_equal(p.steps, parts[0][0].steps) for p, _ in parts):
        return None
    with np.errstate(all="ignore"):
        values = np.sum([weight * part.values for part, weight in parts], axis=0)
    values.flags.writeable = False
    return Series(NAME, parts[0][0].steps, values, tuple((p.lineage, w) for p, w in parts))
