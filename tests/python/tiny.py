"""Any tiny model, by its name."""

from pathlib import Path
from typing import Any

import tiny_deepseek
import tiny_hybrids
import tiny_models
from tiny_deepseek_configs import DSPARK


def build(name: str, folder: Path, **options: Any) -> Path:
    """`_dspark` may follow a V4's name."""
    if name.endswith("_dspark"):
        return tiny_deepseek.build(name.removesuffix("_dspark"), folder, overrides=DSPARK)
    if name in tiny_hybrids.MODELS:
        return tiny_hybrids.build(name, folder, **options)
    if name in tiny_deepseek.MODELS:
        return tiny_deepseek.build(name, folder, **options)
    return tiny_models.build(name, folder, **options)
