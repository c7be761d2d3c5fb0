"""Darknet prints its step and its loss with no names."""

from __future__ import annotations

from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        rf"^ *(?P<step>\d+): (?P<loss>{NUMBER}), {NUMBER} avg(?: loss)?, (?P<lr>{NUMBER}) .*",
        "12: 641.2, 650.1 avg loss, 0.001000 rate, 3.1 seconds, 768 images",
    ),
    # These are of one layer and one part of a batch.
    printed(
        r"^(?:v\d \(\w+ loss, .*)?Region (?:\d+ )?Avg .*",
        "Region 82 Avg IOU: 0.790321, Class: 0.5, Obj: 0.4, count: 4",
        "v3 (mse loss, Normalizer: (iou: 0.75) Region 94 Avg (IOU: 0.79), total_loss = 0.627539",
    ),
    # This repeats the step's loss with fewer digits.
    printed(
        r"^ *\d+/\d+: loss=\S+ (?:map=.*)?hours left=.*",
        "2534/7000: loss=1.4 hours left=9.9",
    ),
    # It repeats the last score at every step.
    printed(r"^ *Last accuracy mAP@.*", " Last accuracy mAP@0.50 = 80.75 %, best = 80.75 %"),
    printed(r"^ *class_id = \d+, name = .*", "class_id = 3, name = cat, ap = 83.89%"),
    printed(
        rf"^ *mean average precision \(mAP@[\d.]+\) = (?P<val_mAP>{NUMBER}).*"
        r"|^ *mean_average_precision \(mAP@.*",
        " mean average precision (mAP@0.50) = 0.807477, or 80.75 %",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
