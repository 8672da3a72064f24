"""A download survives a bad network, a misleading mirror, a kill, and other downloaders."""

import shutil
import signal
import time
from email.utils import formatdate

import huggingface_hub
import pytest
from hub_client import MODEL, REPO, WEIGHTS, contents
from mock_hub import checksum

HALF = len(MODEL[WEIGHTS]) // 2
BLOB = checksum(WEIGHTS, MODEL[WEIGHTS])
STOP_TOKENS = "generation_config.json"
STOPPING_MODEL = MODEL | {STOP_TOKENS: b'{"eos_token_id": [1, 2]}'}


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


@pytest.mark.slow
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


@pytest.mark.slow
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
