import os
import signal
from contextlib import closing
from pathlib import Path

import huggingface_hub
import pytest
from hosts import PROMPT, Network, Site
from hub_client import MODEL, REPO, HubClient
from mock_hub import MockHub
from published_models import REVISIONS
from rank_processes import shared_memory_files
from scoring import complete
from serving import Command, Server

pytest.register_assert_rewrite("oracle_checks", "same_bits", "tool_requests")

SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "",
    # It would go over all the rest of the text at each match, which takes quadratic time.
    "TSAN_OPTIONS": "intercept_memmem=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more worker than there are cores, because many tests spend their time waiting for a timeout."""
    count = yield
    return count if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else count + 1


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("CLEAVE_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()


@pytest.fixture(scope="session")
def stand_in_dir(build_dir):
    """Has a `cleave` whose four GPUs are the host."""
    return build_dir / "stand-in"


@pytest.fixture(autouse=True, scope="session")
def children_heed_signals():
    """`./test &` ignores SIGINT, and `nohup ./test` SIGHUP. A child inherits that, but not a handler."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True, scope="session")
def state_stays_out_of_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def take_sanitizer_reports(tmp_path_factory):
    """Sanitizers report to files: a rank that one ends is restarted, and few tests read every log."""
    folder = tmp_path_factory.mktemp("sanitizers")

    def take():
        reports = []
        for file in folder.iterdir():
            reports.append(file.read_text(errors="replace"))
            file.unlink()
        return "\n".join(reports)

    with pytest.MonkeyPatch.context() as patch:
        for name, options in SANITIZER_OPTIONS.items():
            patch.setenv(name, f"{options}:{os.environ.get(name, '')}:log_path='{folder}/report'")
        yield take


def fail_on(reports):
    if reports:
        pytest.fail(reports, pytrace=False)


@pytest.fixture(autouse=True)
def no_sanitizer_reports(take_sanitizer_reports):
    yield
    fail_on(take_sanitizer_reports())


@pytest.fixture(autouse=True, scope="module")
def no_sanitizer_reports_from_shared_servers(take_sanitizer_reports):
    yield
    fail_on(take_sanitizer_reports())


def hub_serves(repo):
    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repo, "config.json"))
    except Exception:
        return False
    return True


@pytest.fixture(scope="session")
def hub_files():
    """Downloads files of a hub repository at its pinned commit, and returns their folder.

    The test is skipped only if the hub is out of reach. It fails if the hub lacks that commit or a file.
    """

    def download(repo, *names):
        try:
            paths = [huggingface_hub.hf_hub_download(repo, name, revision=REVISIONS[repo]) for name in names]
        except huggingface_hub.errors.LocalEntryNotFoundError as error:
            # A mirror's refusal of one commit raises the same error as a hub that cannot be reached.
            if hub_serves(repo):
                pytest.fail(f"the hub has {repo}, but not its pinned commit: {error}")
            pytest.skip(f"{repo} is out of reach: {error}")
        return Path(paths[0]).parent

    return download


@pytest.fixture
def refusal(build_dir):
    """Serves a folder that must be refused, and returns the error with the folder's path as MODEL."""

    def run(folder, *flags, port=0, **options):
        with Command(build_dir, "serve", folder, "--port", port, *flags, **options) as command:
            command.await_refusal()
            assert command.wait() == 1, command.log
            assert len(command.errors) == 1, command.log
            assert not command.live_pids()
            # The path holds the test's name, and so the very words that are looked for.
            return command.errors[0].replace(str(folder), "MODEL")

    return run


@pytest.fixture
def site(build_dir, folder):
    """For a module that has a `folder`."""
    files_before = shared_memory_files()
    with Site(build_dir, folder) as site:
        yield site
    assert shared_memory_files() <= files_before


@pytest.fixture(scope="module")
def colocated(build_dir, folder):
    """What one process answers to `hosts.PROMPT`, for a module that has a `folder`."""
    with Server(build_dir, folder, "--ffn-ranks", 0) as server:
        return complete(server, PROMPT, 8)


@pytest.fixture
def network():
    with Network(3) as network:
        yield network


@pytest.fixture
def hub():
    """A hub on loopback that holds one small model."""
    with closing(MockHub()) as mock:
        mock.push(REPO, MODEL)
        yield mock


@pytest.fixture
def hub_env(hub, tmp_path):
    """The variables that point a command at `hub`, with an empty cache."""
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
        "no_proxy": "*",
    }


@pytest.fixture
def client(build_dir, tmp_path, hub):
    """Cleave's downloader, pointed at `hub`."""
    home = tmp_path / "höme folder"
    home.mkdir()
    return HubClient(build_dir / "hub_driver", home, hub.url)
