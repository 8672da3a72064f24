import os
from pathlib import Path

import huggingface_hub
import pytest


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("CLEAVE_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()


@pytest.fixture(scope="session")
def hub_files():
    """Downloads files of a hub repository and returns their folder, or skips the test."""

    def download(repo, *names):
        try:
            paths = [huggingface_hub.hf_hub_download(repo, name) for name in names]
        except Exception as error:
            pytest.skip(f"{repo} is out of reach: {error}")
        return Path(paths[0]).parent

    return download
