"""/metrics, held to Prometheus's own tools, and the status page in Chromium."""

import json
import shutil
import subprocess
import urllib.request

import pytest
import tiny_models
from browser import Browser
from prometheus_client.parser import text_string_to_metric_families
from rank_processes import stopped
from scraping import Metrics, scrape
from serving import Server, wait_until

NAME = '</script><img src=x onerror="alert(1)">\\n\n"é'
KEY = "sécret"
LAYERS, EXPERTS, TOP_K = 43, 256, 4


@pytest.fixture(scope="module")
def server(build_dir, tmp_path_factory):
    folder = tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))
    shape = {"num_hidden_layers": LAYERS, "num_experts": EXPERTS, "hidden_size": 32, "mlp_only_layers": [1]}
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps(shape), "--max-model-len", 128]
    flags += ["--rank-timeout", 600]
    api_key = KEY.encode().decode("latin-1")  # urllib writes a header in Latin-1
    with Server(
        build_dir, folder, *flags, "--served-model-name", NAME, "--api-key", KEY, api_key=api_key
    ) as server:
        yield server


def complete(server, prompt, **options):
    body = {"prompt": prompt, "max_tokens": 5, "temperature": 0, "ignore_eos": True} | options
    return server.post("/v1/completions", body)


@pytest.fixture(scope="module")
def promtool(build_dir):
    """Debian has it only in the package of Prometheus itself, and to install that would start a service."""
    if installed := shutil.which("promtool"):
        return installed
    unpacked = build_dir / "prometheus/usr/bin/promtool"
    if not unpacked.exists():
        script = (
            "mkdir -p prometheus && cd prometheus && apt-get -q download prometheus &&"
            " dpkg-deb --fsys-tarfile prometheus_*.deb | tar x ./usr/bin/promtool && rm prometheus_*.deb"
        )
        fetched = subprocess.run(["sh", "-c", script], cwd=build_dir, capture_output=True, text=True)
        if fetched.returncode != 0:
            pytest.skip(f"promtool is out of reach: {fetched.stderr}")
    return unpacked


def test_promtool_has_no_objection(server, promtool):
    complete(server, "Hello")
    checked = subprocess.run(
        [promtool, "check", "metrics"], input=scrape(server).encode(), capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_metrics_agree_with_the_responses(server):
    before = Metrics(server)
    prompt = list(range(5, 105))
    replies = [complete(server, prompt), complete(server, prompt)]
    replies.append(complete(server, prompt, max_tokens=1, logit_bias={"102": 100}, stop_token_ids=[102]))
    assert server.request("POST", "/v1/completions", {"prompt": "a", "top_p": 2})[0] == 400
    after = Metrics(server)

    def gain(name, **labels):
        return after(name, **labels) - before(name, **labels)

    usages = [reply["usage"] for reply in replies]
    assert gain("prompt_tokens_total") == gain("request_prompt_tokens_sum") == 300
    assert gain("generation_tokens_total") == sum(usage["completion_tokens"] for usage in usages) == 11
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert gain("prefix_cache_hits_total") == cached > 0
    assert gain("request_success_total", finished_reason="length") == 2
    assert gain("request_success_total", finished_reason="stop") == 1
    assert gain("refused_requests_total", status="400") == 1
    assert (
        gain("time_to_first_token_seconds_count")
        == gain("e2e_request_latency_seconds_bucket", le="+Inf")
        == 3
    )
    assert gain("inter_token_latency_seconds_count") == 8
    assert 0 < gain("time_to_first_token_seconds_sum") < gain("e2e_request_latency_seconds_sum")
    assert after("ready") == 1
    assert after("rank_state", state="ready") == after("rank_state") == 2
    assert {sample.labels["model_name"] for sample in after.samples} == {NAME}


@pytest.mark.parametrize("authorization", ["", "Bearer wrong"])
def test_what_depends_on_the_text_needs_the_key(server, authorization):
    def names(text):
        return {family.name for family in text_string_to_metric_families(text)}

    complete(server, "Hello")
    withheld = names(scrape(server)) - names(scrape(server, {"Authorization": authorization}))
    assert withheld == {
        "cleave_expert_routes",
        "cleave_prefix_cache_disk_hits",
        "cleave_resident_expert_routes",
        "cleave_prefix_cache_hits",
        "cleave_exchange_sent_bytes",
        "cleave_exchange_received_bytes",
        "cleave_spec_decode_num_drafts",
        "cleave_spec_decode_num_draft_tokens",
        "cleave_spec_decode_num_accepted_tokens",
    }


def test_a_stop_string_is_no_abort(server):
    letter = server.post("/tokenize", {"prompt": "a", "add_special_tokens": False})["tokens"][0]
    before = Metrics(server)
    complete(server, "Hello", max_tokens=120, logit_bias={str(letter): 100}, stop="aa")
    after = Metrics(server)
    ended = [sample for sample in after.samples if sample.name == "cleave_request_success_total"]
    gains = {
        each.labels["finished_reason"]: each.value - before("request_success_total", **each.labels)
        for each in ended
    }
    # On a busy machine the engine may reach the length before the front end has read the stop string.
    assert gains["abort"] == gains["error"] == 0
    assert gains["stop"] + gains["length"] == 1


def test_the_ranks_report_their_work(server):
    complete(server, "Hello")

    def settled():
        status = server.get("/v1/status")
        attention, ffn = (rank["activity"] for rank in status["ranks"])
        has_routes = any(map(any, status["expert_load"]))
        return has_routes and 0 < attention["sent_bytes"] == ffn["received_bytes"] and status

    load = wait_until(settled, "the ranks' reports")["expert_load"]
    assert [len(layer) for layer in load] == [EXPERTS, 0] + [EXPERTS] * (LAYERS - 2)
    metrics = Metrics(server)
    assert metrics("expert_routes_total", layer="0") % TOP_K == 0
    assert metrics("expert_routes_total", layer="0") >= sum(load[0])
    for role in ("attention", "ffn"):
        assert metrics("rank_busy_seconds_total", role=role) > 0
        assert metrics("exchange_sent_bytes_total", role=role) > 0
    assert metrics("rank_waiting_seconds_total", role="attention") > 0


def test_the_page_is_open_and_its_figures_are_not(server):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.url) as response:
        policy, page = response.headers["Content-Security-Policy"], response.read().decode()
    assert policy.startswith("default-src 'none';")
    assert "unsafe" not in policy
    assert "://" not in page
    assert server.request("GET", "/v1/status", headers={"Authorization": ""})[0] == 401


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """The page, unlocked."""
    browser.open(server.url)
    wait_until(lambda: browser.texts("#health") != ["connecting"], "the first answer")
    if browser.texts("#key-form"):
        browser.enter("#key", KEY)
    browser.await_text("#ranks", "ready")
    yield browser
    assert browser.complaints == []
    assert all(url.startswith((f"{server.url}/", "data:")) for url in browser.urls)


def test_the_page_asks_for_the_key(page, server):
    page.evaluate("sessionStorage.clear()")
    page.open(server.url)
    page.await_text("#key-form", "needs its API key")
    assert page.texts("main") == []
    page.enter("#key", "wrong")
    page.await_text("#key-note", "refused")
    page.enter("#key", KEY)
    page.await_text("#health", "ready")
    assert page.texts("#key-form") == []


def test_the_page_shows_the_model_and_its_ranks(page, server):
    assert page.texts("#model") == [NAME]
    assert page.texts("img") == []
    for row, rank in zip(page.texts("#ranks tr"), server.get("/v1/cluster")["ranks"], strict=True):
        assert f"{rank['host']}pid {rank['pid']}," in row


def test_the_page_draws_each_phase_of_a_request(page):
    common = {"seconds": 42, "choices": 1, "ended_choices": 0, "prompt_tokens": 8192, "generated_tokens": 0}
    requests = [
        common | {"number": 3, "phase": "prefill", "done": 0.25, "seconds_left": 180},
        common | {"number": 1, "phase": "decode", "done": 0.5, "seconds_left": 9.2, "choices": 4},
        common | {"number": 4, "phase": "waiting", "done": 0, "seconds_left": None},
    ]
    # In one call, as the next poll draws the table again.
    heading, rows, shares = page.evaluate(f"""{{
        showRequests({json.dumps({"requests": requests, "open_requests": 20})});
        const width = (node) => node?.getBoundingClientRect().width ?? 0;
        const share = (bar) => Math.round(100 * width(bar.firstChild) / width(bar));
        const all = (selector) => [...document.querySelectorAll(`#requests ${{selector}}`)];
        [byId("open-requests").textContent, all("tr").map((row) => row.textContent), all(".bar").map(share)];
    }}""")
    assert heading == "20 open, of which 3 are shown"
    assert rows[0] == "Reading the prompt#3, 42 s old25 %, 3 min left8,192 in0 out"
    assert "0 of 4 choices done50 % of its limit, at most 9 s left" in rows[1]
    assert rows[2].startswith("Waiting#4")
    assert shares == [25, 50, 0]


def test_the_page_lists_a_chat_that_waits_and_its_reply_outlives_the_comments(page, server):
    with stopped(server, "attention"):
        page.evaluate("""{
            const original = fetch;
            window.fetch = async (path, options) => {
                const response = await original(path, options);
                window.hasHead ||= Boolean(options.body);
                return response;
            };
        }""")
        page.enter("#message", "Hello")
        page.await_text("#requests", "Waiting")
        wait_until(lambda: page.evaluate("window.hasHead"), "the stream's head")
        assert "Hello" not in json.dumps(server.get("/v1/status"))
        assert page.texts(".assistant small") == ["…"]
    page.await_text(".assistant small", "the first in")
    page.await_text("#open-requests", "none open")
    assert page.texts("#request-table") == []


def test_the_page_maps_the_experts(page, server):
    complete(server, list(range(200, 300)))
    page.await_text("#balance", f"{LAYERS - 1} layers × {EXPERTS}; the busiest")
    page.await_text("#open-requests", "none open")  # or the map would move
    page.evaluate("byId('map').scrollIntoView()")
    box = page.evaluate("byId('map').getBoundingClientRect().toJSON()")
    page.send("Input.dispatchMouseEvent", type="mouseMoved", x=box["right"] - 1, y=box["bottom"] - 2)
    page.await_text("#pointed", f"Layer {LAYERS - 1}, expert {EXPERTS - 1}: ")
    # In the first layer's row, from the idlest expert to the busiest, in one reading of the page.
    idlest, *_, busiest = page.evaluate("""loads.all[0]
        .map((routes, expert) => [routes, MAP_MARGIN.left + (expert + 0.5) * mapLayout.cellWidth])
        .sort((a, b) => a[0] - b[0])
        .map(([, x]) => [...byId("map").getContext("2d").getImageData(x, MAP_MARGIN.top + 2, 1, 1).data])""")
    assert min(idlest[:3]) > 200  # pale
    assert busiest[0] > 2 * busiest[2]  # orange or red


def test_the_chat_box_talks_to_the_model(page, server):
    before = server.get("/v1/status")["generated_tokens"]
    page.enter("#message", "<b>Hello</b>")
    page.await_text(".assistant small", "the first in")
    page.await_text("#send", "Send")
    tokens = server.get("/v1/status")["generated_tokens"] - before
    assert page.texts(".assistant small")[0].startswith(f"{tokens} token")
    assert page.texts(".user") == ["<b>Hello</b>"]
    assert page.texts(".reasoning") == []

    page.enter("#message", "more than the context holds " * 30)
    page.await_text(".error", "128")
    assert page.evaluate("byId('message').value").startswith("more than")


def test_the_chat_box_works_behind_a_proxy_that_rewrites_the_host(page, server):
    page.evaluate("""{
        const original = fetch;
        window.fetch = (path, options) => {
            if (options.body) window.sent = options.headers;
            return original(path, options);
        };
    }""")
    page.enter("#message", "Hello")
    page.await_text(".assistant small", "the first in")
    proxied = page.evaluate("sent") | {"Origin": "http://proxy.example"}
    assert server.request("POST", "/v1/completions", {"prompt": "a"}, proxied)[0] == 200


def test_reasoning_stands_apart_however_the_stream_is_cut(page):
    deltas = [{"reasoning_content": "<i>Hm€"}, {"reasoning_content": "."}, {"content": "<img src=x>"}]
    events = [
        *(json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas),
        "[DONE]",
    ]
    stream = "".join(f"data: {event}\n\n" for event in events).encode()
    page.evaluate(f"""{{
        const original = fetch;
        window.fetch = async (path, options) => {{
            if (!options.body) return original(path, options);
            window.sent = JSON.parse(options.body).messages;
            return new Response(new ReadableStream({{start(stream) {{
                {list(stream)}.forEach((byte) => stream.enqueue(Uint8Array.of(byte)));
            }}}}));
        }};
    }}""")
    page.enter("#message", "One")
    page.await_text(".content", "<img src=x>")
    assert page.texts(".reasoning") == ["<i>Hm€."]
    page.await_text("#send", "Send")
    page.enter("#message", "Two")
    assert [message["content"] for message in page.evaluate("sent")] == ["One", "<img src=x>", "Two"]
