"""Runs one tokenizer.json in Cleave and in the `tokenizers` package."""

import json
import subprocess

import tokenizers


def save(folder, document, name="tokenizer.json"):
    (folder / name).write_text(json.dumps(document))
    return folder


def load_reference(folder):
    reference = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return reference.compile() if hasattr(reference, "compile") else reference  # Version 1 has this step.


class Driver:
    def __init__(self, build_dir, folder):
        self.command = [build_dir / "tokenizer_driver", folder]

    def run(self, calls):
        lines = "".join(json.dumps(call) + "\n" for call in calls)
        return subprocess.run(self.command, input=lines.encode(), capture_output=True, timeout=120)

    def ask(self, calls):
        result = self.run(calls)
        assert result.returncode == 0, result.stderr.decode()
        return [json.loads(line) for line in result.stdout.splitlines()]

    def map(self, name, inputs, *options):
        return self.ask([name, value, *options] for value in inputs)

    def refusal(self, calls=()):
        result = self.run(calls)
        assert result.returncode == 1, result.stderr
        return result.stderr.decode()


def assert_same_ids(driver, reference, texts, add_special_tokens=True):
    for text, ids in zip(texts, driver.map("encode", texts, add_special_tokens), strict=True):
        expected = reference.encode(text, add_special_tokens=add_special_tokens).ids
        assert ids == expected, ascii(text[:200])


def assert_same_text(driver, reference, sequences):
    for skip in (False, True):
        whole, streamed = driver.map("decode", sequences, skip), driver.map("stream", sequences, skip, [])
        for ids, text, pieces in zip(sequences, whole, streamed, strict=True):
            assert text == "".join(pieces) == reference.decode(ids, skip_special_tokens=skip), ids
