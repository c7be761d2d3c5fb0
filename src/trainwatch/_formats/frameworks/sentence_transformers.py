"""Sentence Transformers prints the same two scores for each of four measures of similarity."""

from __future__ import annotations

from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        r"\w+: (?P<validation>Evaluating) the model on .{1,80}? dataset "
        r"(?:in|after) epoch (?P<epoch>\d+)(?: after (?P<step>\d+) steps)?:",
        "EmbeddingSimilarityEvaluator: Evaluating the model on sts dataset after epoch 0:",
    ),
    printed(
        r"(?P<name>Cosine|Manhattan|Euclidean|Dot)-[\w-]+ ?:\s+"
        rf"Pearson: (?P<val_Pearson_NAME>{NUMBER})\s+Spearman: (?P<val_Spearman_NAME>{NUMBER})",
        "Cosine-Similarity :\tPearson: 0.5301\tSpearman: 0.5443",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
