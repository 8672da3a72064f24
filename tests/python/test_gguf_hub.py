"""How MODEL comes to mean a GGUF file, on the disk and on the hub."""

import re

import gguf
import gguf_headers
import huggingface_hub
import numpy as np
import pytest
from hub_client import MODEL, REPO, WEIGHTS

GGUFS = "acme/tiny-GGUF"
SUPPORTED = re.compile("F32|B?F16|I32|I64|Q8_0|Q[45]_[01]|Q[2-6]_K|IQ4_NL|IQ[24]_XS|IQ[23]_(XXS|S)|MXFP4")
F32 = gguf.GGMLQuantizationType.F32


@pytest.fixture
def files(tmp_path):
    """Returns the parts of a new model by name, each with `weights` bytes after its header."""

    def make(name, parts=1, weights=1024, header=10):
        rng = np.random.default_rng(list(name.encode()))
        tensors = [(f"t{i}", rng.integers(256, size=(1, weights), dtype=np.uint8), F32) for i in range(parts)]
        keys = {"general.description": "x" * header}
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        paths = gguf_headers.write(tmp_path / name, keys, tensors, split_max_tensors=1)
        return {str(path.relative_to(tmp_path)): path.read_bytes() for path in paths}

    return make


def place(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_a_file_a_part_or_a_folder_with_one_model(client, hub, files):
    (content,) = files("m.gguf").values()
    place(client.home, files("set/m.gguf", parts=3) | {"m.gguf": content, "sha256-1f": content})
    place(client.home / "set", {"config.json": b"{}", "mmproj-F16.gguf": content, "imatrix.gguf": content})
    for name in ("m.gguf", "sha256-1f"):
        assert client.locate(name) == client.home / name
    for name in ("set", "set/m-00001-of-00003.gguf", "set/m-00003-of-00003.gguf"):
        assert client.locate(name) == client.home / "set/m-00001-of-00003.gguf"
    assert "cannot find the model 'absent.gguf'" in client.error("absent.gguf")
    assert not hub.requests


def test_a_model_in_a_subfolder_or_named_for_its_imatrix_is_found(client, files):
    place(client.home, {"repo/config.json": b"{}"} | files("repo/UD/m-imatrix-IQ2_XS.gguf", parts=2))
    place(client.home / "repo/UD", {"._m.gguf": b"", "m-imatrix.gguf": b""})
    assert client.locate("repo") == client.home / "repo/UD/m-imatrix-IQ2_XS-00001-of-00002.gguf"


def test_a_folder_with_several_models_lists_them_unless_it_has_safetensors(client, files):
    place(client.home, files("all/a.gguf") | files("all/b.gguf", parts=2))
    assert client.error("all").endswith("name one of them: a.gguf, b-00001-of-00002.gguf\n")
    place(client.home / "all", MODEL)
    assert client.locate("all") == client.home / "all"


def test_a_tag_chooses_as_in_llama_cpp(client, hub, files):
    names = ["m-BF16", "m-F16", "m-Q4_K_M", "m-Q4_K", "m-UD-Q4_K_XL", "m.Q8_0", "IQ4_XS"]
    names += ["a-mmproj-F16", "a-mtp-Q8_0"]
    repo = {name: content for stem in names for name, content in files(f"{stem}.gguf").items()}
    hub.push(GGUFS, repo | files("Q2_K/m-Q2_K.gguf", parts=2))
    chosen = {"F16": "m-F16", "bf16": "m-BF16", "Q4_K": "m-Q4_K", "UD-Q4_K_XL": "m-UD-Q4_K_XL"}
    chosen |= {
        "Q4_K_XL": "m-UD-Q4_K_XL",
        "Q8_0": "m.Q8_0",
        "IQ4_XS": "IQ4_XS",
        "Q2_K": "m-Q2_K-00001-of-00002",
    }
    for offline in (0, 1):
        for tag, stem in chosen.items():
            assert client.locate(f"{GGUFS}:{tag}", HF_HUB_OFFLINE=offline).stem == stem
            assert client.name == f"{GGUFS}:{tag}"
    assert len(hub.whole_downloads(".gguf")) == 8
    message = client.error(f"{GGUFS}:Q4")
    assert (
        "no GGUF file with the tag Q4; it has IQ4_XS.gguf, Q2_K/m-Q2_K-00001-of-00002.gguf, m-BF16" in message
    )
    assert "mmproj" not in message
    assert "lacks a GGUF file with the tag Q4_K_M" in client.error(f"{GGUFS}:Q4_K_M", HF_HUB_OFFLINE=1)
    assert "it has none at all" in client.error(f"{REPO}:Q4_0")
    assert "check the name" in client.error("acme/absent:Q4_0")
    for name in (f"{GGUFS}:", f"{GGUFS}:a/b", f"{GGUFS}:a:b"):
        assert "cannot find the model" in client.error(name)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("others", [{}, {"config.json": b"{}"}], ids=["bare", "config"])
def test_without_a_tag_the_usual_one_is_chosen(client, hub, files, others, mirror):
    hub.mirror, repo = mirror, others
    for tag in ("Q5_0", "Q8_0", "Q4_K_M"):
        repo = repo | files(f"m-{tag}.gguf")
        hub.push(GGUFS, repo)
        file = client.locate(GGUFS)
        assert file.read_bytes() == repo[f"m-{tag}.gguf"]
        assert client.locate(GGUFS, HF_HUB_OFFLINE=1) == file


def test_without_a_tag_safetensors_win(client, hub, files):
    hub.push(REPO, MODEL | files("m-Q4_K_M.gguf"))
    assert client.locate(f"{REPO}:Q4_K_M").name == "m-Q4_K_M.gguf"
    assert f"{REPO}:TAG chooses among m-Q4_K_M.gguf" in client.error(REPO, HF_HUB_OFFLINE=1)
    assert (client.locate(REPO) / WEIGHTS).exists()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_without_weights_only_the_headers_are_fetched(client, hub, files, honours_ranges):
    repo = files("m-F32.gguf", parts=2, weights=3 << 20, header=600_000)
    hub.push(GGUFS, repo, revision="refs/pr/1")
    hub.honours_ranges = honours_ranges
    hub.faults["m-F32-00002-of-00002.gguf"] = ["short"] if honours_ranges else [503]
    arguments = (f"{GGUFS}:F32", "--revision", "refs/pr/1")
    first = client.locate(*arguments, "--no-weights")
    for name, content in repo.items():
        header = first.with_name(name).read_bytes()
        assert content.startswith(header)
        assert 0 <= len(content) - (3 << 20) - len(header) < 32
    ends = [int(request.headers["Range"].split("-")[1]) for request in hub.downloads(".gguf")]
    assert max(ends) < 2 * 601_000
    assert client.locate(*arguments, "--no-weights") == first
    assert len(hub.downloads(".gguf")) == len(ends)
    assert client.locate(*arguments, "--no-weights", HF_HUB_OFFLINE=1) == first
    assert "lacks" in client.error(*arguments, HF_HUB_OFFLINE=1)
    whole = client.locate(*arguments)
    assert whole.read_bytes() == repo[first.name]
    assert client.locate(*arguments, "--no-weights") == whole


def test_each_type_has_its_size_or_is_refused_by_name_before_the_download(client, hub, tmp_path):
    repo = {}
    for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        tensor = ("t", np.zeros((32, block_bytes), np.uint8), kind)  # 32 rows, so that no padding follows
        content = gguf_headers.write(tmp_path / "m.gguf", {}, [tensor])[0].read_bytes()
        repo |= {f"whole-{kind.name}.gguf": content, f"cut-{kind.name}.gguf": content[:-1]}
    hub.push(GGUFS, repo)
    for kind in gguf.GGML_QUANT_SIZES:
        if SUPPORTED.fullmatch(kind.name):
            assert client.locate(f"{GGUFS}:whole-{kind.name}", "--no-weights").exists()
            assert f"cut-{kind.name}.gguf is cut short" in client.error(f"{GGUFS}:cut-{kind.name}")
        else:
            assert f"has the type {kind.name}, " in client.error(f"{GGUFS}:whole-{kind.name}")
    assert not hub.whole_downloads(".gguf")


def test_a_broken_set_is_refused_before_the_download(client, hub, files):
    repo = files("m-F32.gguf", parts=3)
    first, second, third = repo
    for name in repo:
        hub.push(GGUFS, {other: content for other, content in repo.items() if other != name})
        assert f"lacks its file {name}" in client.error(f"{GGUFS}:F32")
    hub.push(GGUFS, repo | {second: repo[third]})
    assert f"{second} is not from this split set" in client.error(f"{GGUFS}:F32")
    assert not hub.whole_downloads(".gguf")
    hub.push(GGUFS, repo)
    client.locate(f"{GGUFS}:F32").with_name(second).unlink()
    assert f"lacks {second}" in client.error(f"{GGUFS}:F32", HF_HUB_OFFLINE=1)
    assert client.locate(f"{GGUFS}:F32").name == first


def test_the_cached_copy_outlasts_a_bad_update_and_the_hub(client, hub, files):
    hub.push(GGUFS, files("m-F32.gguf"))
    file = client.locate(f"{GGUFS}:F32")
    hub.push(GGUFS, {"m-F32.gguf": b"not a model"})
    assert client.locate(f"{GGUFS}:F32") == file
    assert "is not a GGUF file" in client.log
    assert client.locate(f"{GGUFS}:F32", HF_HUB_OFFLINE=1) == file
    hub.close()
    assert client.locate(f"{GGUFS}:F32") == file


def test_the_cache_is_shared_with_huggingface_hub(client, hub, files):
    hub.push(GGUFS, files("m-F32.gguf") | files("m-F16.gguf"))
    theirs = huggingface_hub.hf_hub_download(GGUFS, "m-F32.gguf", cache_dir=client.cache, endpoint=hub.url)
    for offline in (1, 0):
        assert str(client.locate(f"{GGUFS}:F32", HF_HUB_OFFLINE=offline)) == theirs
    assert len(hub.downloads(".gguf")) == 1
    client.locate(f"{GGUFS}:F16")
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert ([repo.nb_files for repo in scan.repos], scan.warnings) == ([2], [])


def test_a_file_that_the_hub_does_not_serve(client, hub, files):
    hub.push(GGUFS, files("m-F32.gguf", weights=1 << 20))
    hub.forged_headers["m-F32.gguf"] = {"X-Linked-Size": 50 * 10**9 + 1}
    assert "hf download" in client.error(f"{GGUFS}:F32")
    assert client.locate(f"{GGUFS}:F32", "--no-weights").exists()
