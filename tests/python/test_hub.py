import os
import pty
import shutil
import signal
import ssl
import subprocess
import time
from contextlib import closing, suppress
from email.utils import formatdate
from pathlib import Path

import huggingface_hub
import pytest
from hub_client import INDEX, MODEL, REPO, SMALL_FILES, WEIGHTS, HubClient, contents, sharded_model
from mock_hub import MockHub, checksum

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HALF = len(MODEL[WEIGHTS]) // 2
BLOB = checksum(WEIGHTS, MODEL[WEIGHTS])
STOP_TOKENS = "generation_config.json"
STOPPING_MODEL = MODEL | {STOP_TOKENS: b'{"eos_token_id": [1, 2]}'}


@pytest.fixture
def hub():
    """A hub on loopback that holds one small model."""
    with closing(MockHub()) as mock:
        mock.push(REPO, MODEL)
        yield mock


@pytest.fixture
def client(build_dir, tmp_path, hub):
    home = tmp_path / "höme folder"
    home.mkdir()
    return HubClient(build_dir / "hub_driver", home, hub.url)


def ranges(hub):
    return [request.headers.get("Range") for request in hub.downloads(WEIGHTS)]


def partial_sizes(client):
    return sorted(path.stat().st_size for path in client.repo.glob("blobs/*.incomplete"))


def start_stalled(client, hub, fault="stall", written=HALF):
    """Starts a download, and returns once it has written half of what was left."""
    hub.faults[WEIGHTS] = [fault]
    hub.stalled.clear()
    process = client.start(REPO)
    assert hub.stalled.wait(60)
    while written not in partial_sizes(client):
        assert process.poll() is None
        time.sleep(0.01)
    return process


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


def test_gguf_is_explained_in_each_of_its_guises(client):
    (client.home / "folder").mkdir()
    (client.home / "folder/m.gguf").write_bytes(b"GGUF")
    for name in ("folder", "folder/m.gguf", "absent.gguf", "acme/tiny-GGUF", "acme/tiny-GGUF:Q4_K_M"):
        assert "Cleave reads only safetensors" in client.error(name)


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
    model = sharded_model(*shards) | {"encoding/encoding_dsv4.py": b"A = 'a'"}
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
    reference = hub_files(SMOL, "config.json", "tokenizer.json")
    command = [build_dir / "hub_driver", SMOL, "--no-weights"]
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


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        (["cut"], [0, HALF]),
        (["short"], [0, HALF]),
        ([503, 429], [0, 0, 0]),
        (["corrupt"], [0, 0]),
        (["cut"] * 7, [2 * HALF - (2 * HALF >> cuts) for cuts in range(8)]),
    ],
)
def test_passing_faults_are_overcome(client, hub, faults, expected_offsets):
    hub.faults[WEIGHTS] = list(faults)
    assert contents(client.locate(REPO)) == MODEL
    assert ranges(hub) == [f"bytes={offset}-" if offset else None for offset in expected_offsets]


@pytest.mark.parametrize(
    ("name", "status", "headers"),
    [
        ("config.json", 429, {"RateLimit": '"api";r=7;t=900, "resolvers";r=0;t=1'}),
        ("tokenizer.json", 429, {"Retry-After": 1}),
        (WEIGHTS, 503, {"Date": formatdate(0, usegmt=True), "Retry-After": formatdate(1, usegmt=True)}),
    ],
)
def test_a_rate_limit_is_obeyed(client, hub, name, status, headers):
    (hub.faults if name == WEIGHTS else hub.errors)[name] = [(status, headers)]
    assert contents(client.locate(REPO)) == MODEL
    about_it = hub.downloads(name) if name == WEIGHTS else [r for r in hub.requests if r.path.endswith(name)]
    assert about_it[1].time - about_it[0].time >= 1


def test_a_rate_limit_is_not_waited_for_if_it_is_endless_or_there_is_a_copy(client, hub):
    hub.errors["config.json"] = [(429, {"Retry-After": 86400})]
    assert "a wait of 86400 s" in client.error(REPO)
    assert len(hub.requests) == 1
    folder = client.locate(REPO)
    hub.errors["chat_template.json"] = [(429, {"Retry-After": 300})]
    assert client.locate(REPO) == folder


def test_weights_outlast_an_outage_that_would_end_a_start(client, hub):
    hub.faults[WEIGHTS] = ["cut", 503, 502, 404, 503, 503]
    assert contents(client.locate(REPO)) == MODEL


def test_a_bare_404_is_no_absence(client, hub):
    hub.push(REPO, STOPPING_MODEL)
    hub.errors[STOP_TOKENS] = [(404, {})]
    assert contents(client.locate(REPO)) == STOPPING_MODEL


def test_a_bare_404_that_nothing_explains_is_an_error_and_leaves_no_mark(client, hub):
    hub.lists_files = False
    hub.errors[STOP_TOKENS] = [(404, {})]
    message = client.error(REPO)
    assert STOP_TOKENS in message
    assert "X-Error-Code" in message
    assert huggingface_hub.try_to_load_from_cache(REPO, STOP_TOKENS, client.cache) is None


def test_a_copy_that_is_known_to_lack_a_file_does_not_stand_in(client, hub):
    hub.push(REPO, STOPPING_MODEL)
    (client.locate(REPO) / STOP_TOKENS).unlink()
    hub.errors[STOP_TOKENS] = [(403, {})]
    assert STOP_TOKENS in client.error(REPO)


def test_a_mirrors_listing_is_read_to_its_end(client, hub):
    hub.mirror, hub.page_size = True, 2
    hub.errors[WEIGHTS] = [(404, {})]
    assert contents(client.locate(REPO)) == MODEL


def test_a_download_that_stands_still_is_resumed(client, hub):
    hub.faults[WEIGHTS] = ["stall"]
    assert contents(client.locate(REPO, HF_HUB_DOWNLOAD_TIMEOUT=1)) == MODEL
    assert ranges(hub) == [None, f"bytes={HALF}-"]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_the_run_after_ctrl_c_resumes(client, hub, honours_ranges):
    hub.honours_ranges = honours_ranges
    process = start_stalled(client, hub)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert f"lacks {WEIGHTS};" in client.error(REPO, HF_HUB_OFFLINE=1)
    assert contents(client.locate(REPO)) == MODEL
    assert ranges(hub) == [None, f"bytes={HALF}-"]


@pytest.mark.parametrize("size", [HALF, 2 * HALF, 3 * HALF])
def test_a_damaged_leftover_is_replaced(client, size):
    (client.repo / "blobs").mkdir(parents=True)
    for name in (f"{BLOB}.cleave-0.incomplete", f"{BLOB}.cleave-1.incomplete", f"{BLOB}.incomplete"):
        (client.repo / "blobs" / name).write_bytes(bytes(size))
    assert contents(client.locate(REPO)) == MODEL
    assert not partial_sizes(client)


def test_killed_runs_share_one_partial_file(client, hub):
    for written in (HALF, HALF + HALF // 2):
        process = start_stalled(client, hub, written=written)
        process.kill()
        process.communicate()
        assert partial_sizes(client) == [written]
    assert contents(client.locate(REPO)) == MODEL
    assert not partial_sizes(client)


@pytest.mark.parametrize("lists_files", [True, False])
@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_a_blob_of_the_wrong_size_is_fetched_again(client, hub, name, lists_files):
    hub.lists_files = lists_files
    (client.locate(REPO) / name).write_bytes(MODEL[name] * 2)
    assert contents(client.locate(REPO)) == MODEL
    assert name in client.log


def test_a_deleted_blob_is_fetched_again(client):
    (client.locate(REPO) / "tokenizer.json").resolve().unlink()
    assert "lacks tokenizer.json;" in client.error(REPO, HF_HUB_OFFLINE=1)
    assert contents(client.locate(REPO)) == MODEL


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "checksum"), ("long", "more than")])
def test_wrong_contents_never_enter_the_cache(client, hub, name, fault, cause):
    hub.faults[name] = [fault] * 2
    message = client.error(REPO)
    assert name in message
    assert cause in message
    assert not (client.repo / "blobs" / checksum(name, MODEL[name])).exists()


def test_two_processes_download_a_file_once(client, hub):
    first = start_stalled(client, hub)
    second = client.start(REPO)
    assert any("waiting for another process" in line for line in second.stderr)
    hub.released.set()
    assert contents(client.finish(first)) == contents(client.finish(second)) == MODEL
    assert ranges(hub) == [None]


@pytest.mark.parametrize("fault", ["stall", "stall, then corrupt"])
def test_without_locks_the_slower_process_leaves_the_blob_alone(client, hub, fault):
    first = start_stalled(client, hub, fault)
    shutil.rmtree(client.cache / ".locks")  # which is as if flock did nothing
    before = (client.locate(REPO) / WEIGHTS).stat()
    hub.released.set()
    folder = client.finish(first)
    assert contents(folder) == MODEL
    after = (folder / WEIGHTS).stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert not partial_sizes(client)


def test_without_locks_many_processes_all_get_the_model(client, hub):
    processes = []
    for robbed in range(4):
        processes.append(start_stalled(client, hub, written=2 * HALF - (HALF >> robbed)))
        shutil.rmtree(client.cache / ".locks")
    last = processes.pop()
    last.kill()
    last.communicate()
    hub.released.set()
    for process in processes:
        assert contents(client.finish(process)) == MODEL
    assert not partial_sizes(client)


def test_the_lock_is_the_one_that_huggingface_hub_takes(client):
    lock = client.cache / ".locks" / client.repo.name / f"{checksum(WEIGHTS, MODEL[WEIGHTS])}.lock"
    lock.parent.mkdir(parents=True)
    with huggingface_hub.utils.WeakFileLock(lock):
        process = client.start(REPO)
        assert any("waiting for another process" in line for line in process.stderr)
    assert contents(client.finish(process)) == MODEL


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
    hub.push(SMOL, MODEL)
    assert GRANITE in client.error(HF_HUB_OFFLINE=1)
    hub.refusals[GRANITE] = (status, {})
    for offline in (0, 1):
        client.locate(HF_HUB_OFFLINE=offline)
        assert client.name == SMOL
        assert f"using the smaller {SMOL}" in client.log
    hub.refusals.clear()
    for offline in (0, 1):
        client.locate(HF_HUB_OFFLINE=offline)
        assert client.name == GRANITE
        assert SMOL not in client.log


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
