"""Made-up samples of a diffusion model: landscapes that come out of noise as it trains."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

_SIZE = 128
_STEPS_TO_CLEAR = 450
# The top of the sky, the horizon, the sun and the hills.
_PROMPTS = {
    "sunset": ((50, 30, 110), (255, 140, 60), (255, 235, 170), (40, 20, 60)),
    "alpine-noon": ((30, 110, 220), (190, 225, 255), (255, 255, 235), (20, 90, 60)),
}


def write_samples(folder: Path, step: int) -> None:
    from PIL import Image

    folder.mkdir(exist_ok=True)
    y, x = np.mgrid[0 : 1 : _SIZE * 1j, 0 : 1 : _SIZE * 1j][..., None]
    noisy = math.exp(-((step / _STEPS_TO_CLEAR) ** 2))
    for seed, (prompt, colours) in enumerate(_PROMPTS.items()):
        top, horizon, sun, hills = np.array(colours, float)
        scene = top + (horizon - top) * np.minimum(y / 0.65, 1)
        scene = np.where(np.hypot(x - 0.65 + seed / 3, y - 0.45 + seed / 5) < 0.12, sun, scene)
        for ridge in (1, 2, 3):
            line = 0.45 + ridge / 8 + np.sin(x * (11 - 2 * ridge) + ridge * (2 + seed)) / 14
            scene = np.where(y > line, horizon + (hills - horizon) * (0.4 + ridge / 5), scene)
        noise = np.random.default_rng(step).uniform(0, 255, (_SIZE // 4, _SIZE // 4, 3))
        pixels = scene * (1 - noisy) + noise.repeat(4, 0).repeat(4, 1) * noisy
        Image.fromarray(pixels.astype(np.uint8)).save(
            folder / f"step_{step}_{prompt}.png", compress_level=1
        )
