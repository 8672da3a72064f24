import os
import pty
import shutil
import ssl
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import huggingface_hub
import pytest
from hub_client import INDEX, MODEL, REPO, SMALL_FILES, WEIGHTS, contents, sharded_model
from mock_hub import MockHub
from published_models import GRANITE, REVISIONS, SMOLLM2


def test_a_folder_wins_over_the_hub(client, hub):
    (client.home / REPO).mkdir(parents=True)
    for name in (REPO, f"./{REPO}/", f"~/{REPO}", str(client.home / REPO)):
        assert client.locate(name) == client.home / REPO
        assert client.name == name
    assert not hub.requests


def test_what_cannot_be_a_hub_name_fails_without_a_request(client, hub):
    (client.home / "file").touch()
    (client.home / "link").symlink_to("gone")
    assert "is a file" in client.error("file")
    assert "link to gone" in client.error("link")
    for name in ("./a", "../a", "/a/b", "~/a", "a/", "a/b/c", "my model", "a--b", "é", "m.bin", "a/..", ""):
        assert f"cannot find the model '{name}'" in client.error(name)
    for revision in ("", "../x", "/x", "a/../../x"):
        assert "--revision" in client.error(REPO, "--revision", revision)
    assert not hub.requests


def test_a_name_that_is_nearly_right_gets_advice(client, hub):
    for page in (REPO, f"{REPO}/tree/main", f"{REPO}?library=x"):
        assert client.error(f"{hub.url}/{page}").endswith(f"name the model as {REPO}\n")
    assert client.error(hub.url).endswith("name the model as owner/name\n")
    assert "have an owner" in client.error("tiny")
    hub.refusals["models/tiny"] = (401, {})
    assert "'models/tiny' is no folder here" in client.error("models/tiny")
    client.locate(REPO)
    assert "a folder of the hub's cache" in client.error(client.repo)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("model", [MODEL, sharded_model("a.safetensors", "sub/b #é.safetensors")])
def test_only_the_needed_files_are_fetched_and_only_once(client, hub, mirror, model):
    strays = (
        "pytorch_model.bin",
        "onnx/model.onnx",
        "consolidated.safetensors",
        "original/model.safetensors",
    )
    commit = hub.push(REPO, model | dict.fromkeys(strays, b"stray"))
    hub.mirror = mirror
    assert contents(client.locate(REPO, "--no-weights")) == SMALL_FILES
    assert contents(client.locate(REPO)) == model
    assert client.locate(REPO) == client.repo / "snapshots" / commit
    assert client.log == ""
    assert len(hub.downloads()) == len(set(model.values()) - {b""})


@pytest.mark.parametrize("count", [46, 163])
def test_deepseeks_shards_and_encoding_are_fetched(client, hub, count):
    shards = [f"model-{i:05}-of-{count:06}.safetensors" for i in range(1, count + 1)]
    model = sharded_model(*shards) | {f"encoding/encoding_dsv{v}.py": b"A = %d" % v for v in (32, 4)}
    hub.push(REPO, model | dict.fromkeys(("encoding/README.md", "inference/model.py"), b"stray"))
    assert "encoding/encoding_dsv4.py" in contents(client.locate(REPO, "--no-weights"))
    assert contents(client.locate(REPO)) == contents(client.locate(REPO, HF_HUB_OFFLINE=1)) == model


@pytest.mark.parametrize("count", [1, 3])
def test_a_modelslim_checkpoint_is_fetched(client, hub, count):
    if count == 1:
        shards = ["quant_model_weights.safetensors"]
        model = SMALL_FILES | {shards[0]: b"weights"}
    else:
        shards = [f"quant_model_weights-{i:05}-of-{count:05}.safetensors" for i in range(1, count + 1)]
        model = sharded_model(*shards)
        model["quant_model_weights.safetensors.index.json"] = model.pop(INDEX)
    model["quant_model_description.json"] = b'{"version": "1.0.0"}'
    hub.push(REPO, model | {"optional/quarot.safetensors": b"stray"})
    folder = client.locate(REPO)
    assert contents(folder) == contents(client.locate(REPO, HF_HUB_OFFLINE=1)) == model
    (folder / shards[0]).unlink()
    assert f"lacks {shards[0]};" in client.error(REPO, HF_HUB_OFFLINE=1)


def test_revisions_and_renamed_repositories(client, hub):
    other = MODEL | {"config.json": b'{"v": 2}'}
    commit = hub.push(REPO, other, "refs/pr/1")
    hub.renamed["old"] = REPO
    assert contents(client.locate("old")) == MODEL
    for revision in (commit, "refs/pr/1"):
        assert contents(client.locate(REPO, "--revision", revision)) == other
        assert contents(client.locate(REPO, "--revision", revision, HF_HUB_OFFLINE=1)) == other
    assert "revision 'v9'" in client.error(REPO, "--revision", "v9")


def test_huggingface_hub_reads_our_cache(client):
    folder = client.locate(REPO)
    assert huggingface_hub.snapshot_download(REPO, cache_dir=client.cache, local_files_only=True) == str(
        folder
    )
    absent = huggingface_hub.try_to_load_from_cache(REPO, "chat_template.json", client.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert not scan.warnings
    assert [(repo.repo_id, list(repo.refs)) for repo in scan.repos] == [(REPO, ["main"])]


def test_we_read_the_cache_of_huggingface_hub(client, hub, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    for name in MODEL:
        path = huggingface_hub.hf_hub_download(
            REPO, name, cache_dir=client.cache, endpoint=hub.url, token=False
        )
    theirs = {link.name: link.readlink() for link in Path(path).parent.iterdir()}
    hub.requests.clear()
    assert client.locate(REPO, HF_HUB_OFFLINE=1) == client.locate(REPO) == Path(path).parent
    assert not hub.downloads()
    assert {link.name: link.readlink() for link in client.locate(REPO, HF_HOME="own").iterdir()} == theirs


def test_the_real_hub(build_dir, tmp_path, hub_files):
    reference = hub_files(SMOLLM2, "config.json", "tokenizer.json")
    command = [build_dir / "hub_driver", SMOLLM2, "--revision", REVISIONS[SMOLLM2], "--no-weights"]
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        pytest.skip("the hub is switched off")
    run = subprocess.run(command, env=os.environ | {"HF_HUB_CACHE": tmp_path}, capture_output=True, text=True)
    if "no answer from" in run.stderr and run.returncode == 1:
        pytest.skip(run.stderr)
    assert run.returncode == 0, run.stderr
    folder = Path(run.stdout.splitlines()[1])
    assert folder.name == reference.name
    for name in ("config.json", "tokenizer.json"):
        assert (folder / name).read_bytes() == (reference / name).read_bytes()


def test_the_cache_variables_in_rising_precedence(client):
    variables = {"HF_HUB_CACHE": ""}
    for name, value, cache in [
        ("XDG_CACHE_HOME", client.home / "a", "a/huggingface/hub"),
        ("HF_HOME", "~/b", "b/hub"),
        ("HUGGINGFACE_HUB_CACHE", "c", "c"),
        ("HF_HUB_CACHE", client.home / "d", "d"),
    ]:
        variables[name] = value
        assert client.locate(REPO, **variables).parents[2] == client.home / cache


@pytest.mark.parametrize(
    ("value", "cache"), [("$HOME/${PART}s/$PART", "disks/disk"), ("$UNSET/${PART/$", "$UNSET/${PART/$")]
)
def test_variables_in_the_caches_path_are_expanded_if_set(client, value, cache):
    assert client.locate(REPO, HF_HUB_CACHE=value, PART="disk").parents[2] == client.home / cache


def test_bad_settings_are_named(client):
    (client.home / "file").touch()
    assert "HF_HUB_CACHE" in client.error(REPO, HF_HUB_CACHE="file/hub")
    assert "HF_ENDPOINT" in client.error(REPO, HF_ENDPOINT="file:///")
    for timeout in ("soon", "-1", "nan"):
        assert "HF_HUB_ETAG_TIMEOUT" in client.error(REPO, HF_HUB_ETAG_TIMEOUT=timeout)
    assert (
        contents(client.locate(REPO, HF_HUB_ETAG_TIMEOUT=1500000000, HF_HUB_DOWNLOAD_TIMEOUT=10**30)) == MODEL
    )


@pytest.mark.parametrize(("variables", "token"), [({}, "stored"), ({"HF_TOKEN": " given\r\n"}, "given")])
def test_the_token_goes_to_the_hub_alone(client, hub, variables, token):
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("stored\n")
    client.locate(REPO, **variables)
    seen = {(request.server, request.headers.get("Authorization")) for request in hub.requests}
    assert seen == {("hub", f"Bearer {token}"), ("storage", None)}


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used(client, hub, variable):
    hub.mirror = True
    with closing(MockHub()) as empty:
        assert contents(client.locate(REPO, HF_ENDPOINT=empty.url, **{variable: hub.url})) == MODEL
        assert not empty.requests
        assert (
            contents(client.locate(REPO, HF_HOME="b", no_proxy="127.0.0.1", **{variable: empty.url})) == MODEL
        )
        assert not empty.requests


def test_a_private_certificate_is_trusted_only_when_named(client, tmp_path):
    key, folder = tmp_path / "key", tmp_path / "certificates"
    folder.mkdir()
    certificate = folder / "hub.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", folder], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with closing(MockHub(tls)) as hub:
        hub.push(REPO, MODEL)
        assert "SSL_CERT_FILE" in client.error(REPO, HF_ENDPOINT=hub.url)
        names = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), certificate)
        for name, value in (names | {"SSL_CERT_DIR": folder}).items():
            assert contents(client.locate(REPO, HF_ENDPOINT=hub.url, HF_HOME=name, **{name: value})) == MODEL


def test_a_model_too_large_for_the_disk_is_not_begun(client, hub):
    size = 32 << 30
    shards = [f"{i}.safetensors" for i in range(shutil.disk_usage(client.home).total // size + 2)]
    hub.push(REPO, sharded_model(*shards))
    hub.forged_headers = {shard: {"X-Linked-Size": size} for shard in shards[1:]}
    assert "the download needs" in client.error(REPO)
    assert not hub.downloads(".safetensors")


@pytest.mark.parametrize("shard", ["../../../../x", "a/../../x", "{home}/x", "a\0b", "a//b", "", 7])
def test_a_shard_name_cannot_leave_the_cache(client, hub, shard):
    hub.push(REPO, sharded_model(shard.format(home=client.home) if isinstance(shard, str) else shard))
    assert "not a file inside the model" in client.error(REPO)
    assert not list(client.home.rglob("x"))
    hub.push(REPO, MODEL)
    assert contents(client.locate(REPO)) == contents(client.locate(REPO, HF_HUB_OFFLINE=1)) == MODEL


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Repo-Commit": "../../../x"}, "no valid commit"),
        ({"X-Linked-Etag": '"../../../x"'}, "no valid checksum"),
        ({"X-Linked-Size": -1}, "no valid size"),
        ({"Location": "file:///x"}, "other than a web address"),
        ({"Location": "config.json"}, "redirects more than"),
    ],
)
def test_a_header_cannot_lead_astray(client, hub, headers, cause):
    hub.forged_headers["config.json"] = headers
    assert cause in client.error(REPO)
    assert not list(client.home.iterdir())


def test_what_the_hub_lacks_or_refuses_is_explained(client, hub):
    assert "'acme/other' is no folder here, and the hub has no such model" in client.error("acme/other")
    hub.push(REPO, SMALL_FILES | {"pytorch_model.bin": b"x"})
    assert f"neither {WEIGHTS} nor {INDEX}" in client.error(REPO)
    files = sharded_model("a.safetensors", "b.safetensors")
    del files["b.safetensors"]
    hub.push(REPO, files)
    assert "lacks its file b.safetensors" in client.error(REPO)
    hub.refusals[REPO] = (401, {})
    assert "set HF_TOKEN" in client.error(REPO)
    hub.refusals[REPO] = (403, {"X-Error-Code": "GatedRepo"})
    assert "accept its terms" in client.error(REPO, HF_TOKEN="secret")
    assert "secret" not in client.log


@pytest.mark.parametrize("switch", [{"HF_HUB_OFFLINE": "1"}, {"TRANSFORMERS_OFFLINE": "True"}])
def test_offline_runs_use_the_cache_or_say_what_it_lacks(client, hub, switch):
    hub.push(REPO, sharded_model("a.safetensors", "b.safetensors", "c.safetensors"))
    assert "not in the cache" in client.error(REPO, **switch)
    folder = client.locate(REPO)
    hub.requests.clear()
    assert client.locate(REPO, **switch) == folder
    (folder / "a.safetensors").unlink()
    (folder / "c.safetensors").unlink()
    assert "lacks a.safetensors, c.safetensors;" in client.error(REPO, **switch)
    assert client.locate(REPO, "--no-weights", **switch) == folder
    assert not hub.requests


def test_a_hub_that_is_down_leaves_the_cache(client, hub):
    folder = client.locate(REPO)
    hub.refusals[REPO] = (503, {})
    assert client.locate(REPO) == folder
    assert "using the cached copy" in client.log
    (folder / WEIGHTS).unlink()
    message = client.error(REPO)
    assert f"lacks {WEIGHTS}" in message
    assert "HTTP 503" in message


def test_an_unfinished_update_keeps_the_old_version_usable(client, hub):
    old = client.locate(REPO)
    newer = MODEL | {WEIGHTS: b"newer"}
    hub.push(REPO, newer)
    assert client.locate(REPO, "--no-weights") != old
    hub.faults[WEIGHTS] = ["corrupt"] * 2
    assert client.locate(REPO) == client.locate(REPO, HF_HUB_OFFLINE=1) == old
    assert contents(client.locate(REPO)) == contents(client.locate(REPO, HF_HUB_OFFLINE=1)) == newer


@pytest.mark.parametrize("status", [401, 403, 404])
def test_quick_start_falls_back_when_refused(client, hub, status):
    hub.push(GRANITE, MODEL)
    hub.push(SMOLLM2, MODEL)
    assert GRANITE in client.error(HF_HUB_OFFLINE=1)
    hub.refusals[GRANITE] = (status, {})
    for offline in (0, 1):
        client.locate(HF_HUB_OFFLINE=offline)
        assert client.name == SMOLLM2
        assert f"using the smaller {SMOLLM2}" in client.log
    hub.refusals.clear()
    for offline in (0, 1):
        client.locate(HF_HUB_OFFLINE=offline)
        assert client.name == GRANITE
        assert SMOLLM2 not in client.log


def test_progress_in_a_log(client):
    client.locate(REPO)
    lines = [line for line in client.log.splitlines() if "%" in line]
    assert lines[0] == f"{WEIGHTS}:   0% of 2.0 MiB"
    assert lines[-1].startswith(f"{WEIGHTS}: 100% of 2.0 MiB, ")
    assert "\033" not in client.log
    client.locate(REPO, HF_HOME="other", HF_HUB_DISABLE_PROGRESS_BARS=1)
    assert "%" not in client.log


def test_progress_on_a_terminal(client):
    ours, theirs = pty.openpty()
    process = client.start(REPO, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # This is how a terminal reports its end.
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    client.finish(process)
    assert b"\rmodel.safetensors [----------------]   0%" in shown
    assert b"\rmodel.safetensors [################] 100%" in shown
    assert shown.endswith(b"\n")
