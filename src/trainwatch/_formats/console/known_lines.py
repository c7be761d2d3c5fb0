"""Lists the lines that the general grammar cannot read, because they name too little."""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar.layout import NUMBER
from trainwatch._formats.dialects import LineDialect

LINES = (
    LineDialect(
        re.compile(rf"^s:(?P<step>\d+) (?:trl:(?P<loss>{NUMBER})|tel:(?P<val_loss>{NUMBER}))"),
        samples=("s:0 trl:10.965596", "s:128 tel:6.034447"),  # llm.c's log file
    ),
    LineDialect(
        re.compile(r"(?P<epoch>\d+)epoch(?::train:\d+-(?P<step>\d+)batch:| results:)"),
        samples=("3epoch:train:1-293batch: loss=5.3", "3epoch results: [train] loss=5.1"),  # ESPnet
    ),
    LineDialect(
        re.compile(r"^(?P<epoch>\d+)\|(?P<global_step>\d+)\|(?=Loss)"),
        samples=("1|12|Loss: 1.83",),  # torchtune
    ),
    LineDialect(
        re.compile(
            rf"^(?P<step>\d+):\s+learn: (?P<learn_loss>{NUMBER})"
            rf"(?:\s+test: (?P<test_loss>{NUMBER}))?"
            r"(?:\s+best: \S+ \(\d+\))?"
        ),
        samples=("7:\tlearn: 0.68\ttest: 0.69\tbest: 0.69 (7)\ttotal: 5ms",),  # CatBoost
    ),
    LineDialect(
        re.compile(
            rf"^ *(?P<step>\d+): (?P<loss>{NUMBER}), {NUMBER} avg(?: loss)?, (?P<lr>{NUMBER}) .*"
        ),
        samples=("12: 641.2, 650.1 avg loss, 0.001000 rate, 3.1 seconds, 768 images",),  # Darknet
    ),
    LineDialect(
        # Each line repeats the last validation.
        re.compile(rf"loss train: (?P<loss>{NUMBER}), val: (?:{NUMBER}|n/a)"),
        samples=(
            "Epoch 1 | iter 4 step 2 | loss train: 1.823, val: n/a | iter time: 3 ms",
        ),  # LitGPT
    ),
    LineDialect(
        re.compile(rf"^ +(?P<step>\d+) +val (?P<val_loss>{NUMBER}) .*"),
        samples=("    50    val 1.628    1.22s",),  # MLX-LM, within its table
    ),
    LineDialect(
        # Of pycocotools's twelve lines, the first is the one that people quote.
        re.compile(
            r"Average (?:Precision +\(AP\) @\[ IoU=0.00:0.00 \| area= +all .*= "
            rf"(?P<val_mAP>{NUMBER})|\w+ +\(A[PR]\) @\[.*)"
        ),
        samples=(" Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.2",),
    ),
)
