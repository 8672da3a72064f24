"""What the tests of the hub share: a small model, and a driver kept apart from the user's settings."""

import json
import os
import random
import subprocess
from pathlib import Path

REPO = "acme/tiny"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SMALL_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"{}",
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b'{"eos_token": "x"}',
    "special_tokens_map.json": b"{}",  # It shares its blob with generation_config.json.
    "chat_template.jinja": b"",
}
MODEL = SMALL_FILES | {WEIGHTS: random.Random(0).randbytes(2 << 20)}


def sharded_model(*shards):
    index = json.dumps({"weight_map": {f"tensor.{i}": shard for i, shard in enumerate(shards * 2)}})
    return SMALL_FILES | {INDEX: index.encode()} | {str(shard): str(shard).encode() * 99 for shard in shards}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class HubClient:
    """Runs hub_driver in `home`, against `endpoint`. Keyword arguments are environment variables."""

    def __init__(self, driver, home, endpoint):
        self.driver = driver
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--acme--tiny"
        sanitizer_options = {
            name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")
        }
        self.environment = sanitizer_options | {"HOME": str(home), "HF_ENDPOINT": endpoint}

    def start(self, *arguments, stderr=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [self.driver, *arguments],
            cwd=self.home,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def finish(self, process, status=0):
        """Leaves what the process printed in `name` and `log`, and returns the model's folder."""
        try:
            output, self.log = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.log
        self.name, _, folder = output.rstrip("\n").partition("\n")
        return Path(folder)

    def locate(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def error(self, *arguments, **variables):
        self.finish(self.start(*arguments, **variables), status=1)
        assert self.log.count("error: ") == 1, self.log
        return self.log.partition("error: ")[2]
