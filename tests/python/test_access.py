"""Who may use the server, and what one client can learn of another."""

import codecs
import json

import pytest
import tiny_models
from serving import Command, Server

GETS = ["/", "/health", "/metrics", "/v1/status", "/v1/cluster", "/v1/models", "/nowhere"]
POSTS = {
    "/v1/completions": {"prompt": "a", "max_tokens": 1},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [5]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(build_dir, folder):
    with Server(build_dir, folder) as server:
        yield server


def statuses(server, headers):
    """Of every route."""
    return {server.request("GET", path, headers=headers)[0] for path in GETS} | {
        server.request("POST", path, body, headers)[0] for path, body in POSTS.items()
    }


ALLOWED, FORBIDDEN = {200, 404}, {403}


@pytest.mark.parametrize("origin", ["https://foreign.example", "http://localhost.foreign.example", "null"])
def test_a_foreign_page_is_refused(server, origin):
    # With this type, a browser sends no preflight.
    headers = {"Origin": origin, "Content-Type": "text/plain", "Sec-Fetch-Site": "cross-site"}
    assert statuses(server, headers) == FORBIDDEN
    assert "--allowed-origins" in server.request("GET", "/v1/models", headers=headers)[1]


@pytest.mark.parametrize("host", ["rebound.example", "localhost.rebound.example:8000", "127.0.0.1.example"])
def test_a_rebound_name_is_refused(server, host):
    assert statuses(server, {"Host": host}) == FORBIDDEN
    own_page = {"Host": host, "Origin": f"http://{host}", "X-Requested-With": "cleave"}
    assert statuses(server, own_page) == FORBIDDEN
    assert "--allowed-hosts" in server.request("GET", "/health", headers={"Host": host})[1]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LocalHost.:8000"},
        {"Host": "[::1]:8000"},
        {"Host": "host.docker.internal:8000"},
        {"Origin": "http://localhost:3000"},
        {"Host": "192.0.2.1:8000", "Origin": "http://192.0.2.1:8000"},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
    ],
    ids=str,
)
def test_local_clients_and_the_servers_own_pages_are_served(server, headers):
    assert statuses(server, headers) == ALLOWED


def test_a_preflight_cannot_pass_for_the_servers_own_page(server):
    headers = {"Origin": "https://foreign.example", "Access-Control-Request-Headers": "x-requested-with"}
    assert server.request("OPTIONS", "/v1/completions", headers=headers)[0] == 403


def test_further_hosts_and_origins_can_be_allowed(build_dir, folder):
    flags = ["--allowed-hosts", '["Proxy.example"]', "--allowed-origins", '["https://chat.example"]']
    with Server(build_dir, folder, *flags) as server:
        assert statuses(server, {"Host": "proxy.example:8443", "Origin": "https://chat.example"}) == ALLOWED
        assert statuses(server, {"Host": "proxy.example", "Origin": "https://proxy.example"}) == ALLOWED
        assert statuses(server, {"Host": "other.example"}) == FORBIDDEN
        assert statuses(server, {"Origin": "http://localhost:3000"}) == FORBIDDEN


def test_a_server_on_every_address_answers_to_any_name(build_dir, folder):
    with Server(build_dir, folder, "--host", "0.0.0.0") as server:
        assert statuses(server, {"Host": "box.example:80", "Origin": "http://box.example:80"}) == ALLOWED
        assert statuses(server, {"Host": "box.example", "Origin": "http://foreign.example"}) == FORBIDDEN


@pytest.fixture(scope="module")
def server_with_keys(build_dir, folder, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_bytes(codecs.BOM_UTF8 + b"alice\r\n\r\n#carol\r\n  bob\t\r\nalice")
    with Server(build_dir, folder, "--api-key-file", file, "--api-key", "dan", api_key="dan") as server:
        yield server


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_key_of_a_file_is_accepted(server_with_keys):
    for key in ("alice", "bob", "dan"):
        assert statuses(server_with_keys, bearer(key) | {"Host": "proxy.example"}) == ALLOWED
    for key in ("", "#carol", "carol", "alic"):
        assert server_with_keys.request("GET", "/v1/models", headers=bearer(key))[0] == 401


def test_keys_and_users_share_no_cache(server_with_keys):
    def finds_its_prompt_cached(key, **options):
        body = {"prompt": list(range(5, 205)), "max_tokens": 1} | options
        status, text = server_with_keys.request("POST", "/v1/completions", body, bearer(key))
        assert status == 200, text
        return json.loads(text)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    for is_repeat in (False, True):
        assert finds_its_prompt_cached("alice") == is_repeat
        assert finds_its_prompt_cached("bob") == is_repeat
        assert finds_its_prompt_cached("alice", cache_salt="s") == is_repeat
        assert finds_its_prompt_cached("bob", cache_salt="s") == is_repeat
        assert finds_its_prompt_cached("bob", user_id="s") == is_repeat


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot open"),
        (b"\n# none yet\n", "holds no key"),
        (b"one\ns3cret # Bob's\n", "line 2 of"),
        ("s3cret\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_key_file_starts_no_server_and_shows_no_key(build_dir, folder, tmp_path, content, cause):
    file = tmp_path / "keys.txt"
    if content:
        file.write_bytes(content)
    with Command(build_dir, "serve", folder, "--port", 0, "--api-key-file", file) as command:
        command.await_refusal()
        assert command.wait() == 2
        assert cause in command.log
        assert str(file) in command.log
        assert "s3cret" not in command.log
