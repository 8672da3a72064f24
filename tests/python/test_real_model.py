"""Published checkpoints, through split ranks, against transformers' float32 perplexity."""

import json
import math
import statistics

import jsonschema
import psutil
import pytest
from machine import has_sanitizer
from marks import slow
from published_models import GRANITE, SMOLLM2
from scoring import DATA, MODES, SMALL_FILES, complete, recorded
from serving import Server

OPTIONS = {"int8": MODES["int8"], "default": MODES["default"], "mxfp4": ("--quantization", "mxfp4")}
PERPLEXITY_TOLERANCE = {"default": 0.003, "int8": 0.01}
# Four bits cost a tiny dense model far more than they cost experts.
MXFP4_TOLERANCE = {GRANITE: 0.035, SMOLLM2: 0.19}


@pytest.fixture(scope="module", params=[slow(GRANITE), SMOLLM2], ids=["granite", "smollm2"])
def repo(request):
    return request.param


@pytest.fixture(scope="module")
def folder(hub_files, repo):
    return hub_files(repo, *SMALL_FILES, "model.safetensors")


@pytest.fixture(scope="module")
def reference(repo, folder):
    reference = recorded(repo.split("/")[1])
    assert folder.name == reference["commit"], f"another commit is pinned; run tools/oracle {repo}"
    return reference


@pytest.fixture(scope="module", params=["int8", slow("default"), slow("mxfp4")])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def server(build_dir, folder, mode):
    shadowed_bytes = 6 * sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    if has_sanitizer(build_dir, "tsan") and psutil.virtual_memory().available < shadowed_bytes:
        pytest.skip(f"under ThreadSanitizer, this model needs {shadowed_bytes / 1e9:.0f} GB of free memory")
    with Server(build_dir, folder, *OPTIONS[mode], "--ffn-ranks", 2, "--max-model-len", 2048) as server:
        yield server


def test_perplexity_is_that_of_transformers(repo, reference, server, mode):
    text = (DATA / "prose.txt").read_text(encoding="utf-8")
    ids = server.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
    assert ids[: len(reference["prompt"])] == reference["prompt"]

    tokens = complete(server, reference["prompt"], 0, logprobs=1)
    perplexity = math.exp(-statistics.fmean(token.logprob for token in tokens[1:]))
    tolerance = MXFP4_TOLERANCE[repo] if mode == "mxfp4" else PERPLEXITY_TOLERANCE[mode]
    assert perplexity == pytest.approx(reference["perplexity"], rel=tolerance)


def test_chat_answers_a_simple_question(server):
    reply = server.client.chat.completions.create(
        model=server.client.models.list().data[0].id,
        messages=[{"role": "user", "content": "What is the capital of France? Answer in one sentence."}],
        temperature=0,
        max_tokens=100,
    ).choices[0]
    assert "Paris" in reply.message.content
    assert reply.finish_reason == "stop"


CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 30}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city", "unit"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("mode", ["int8"], indirect=True)
def test_a_schema_and_a_tool_get_sensible_values(repo, server):
    def reply(question, **options):
        messages = [{"role": "user", "content": question}]
        response = server.client.chat.completions.create(
            model="", messages=messages, temperature=0, max_tokens=100, **options
        )
        return response.choices[0].message

    def check(text):
        jsonschema.validate(json.loads(text), CITY)
        assert "Paris" in json.loads(text)["city"]

    answer = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY, "strict": True}}
    check(reply("Which city is the capital of France? Answer in JSON.", response_format=answer).content)
    if repo == GRANITE:  # Only the schema says what is wanted.
        capital = {"type": "string", "maxLength": 30, "description": "the capital city"}
        answer["json_schema"]["schema"] = {"type": "object", "properties": {"a": capital}, "required": ["a"]}
        assert json.loads(reply("Tell me about France.", response_format=answer).content) == {"a": "Paris"}
    function = {
        "name": "get_weather",
        "description": "Gets the current weather in a city",
        "parameters": CITY,
    }
    for choice in ["required", "auto"] if repo == GRANITE else ["required"]:
        (call,) = reply(
            "What is the weather in Paris, in celsius?",
            tools=[{"type": "function", "function": function}],
            tool_choice=choice,
            parallel_tool_calls=False,
        ).tool_calls
        assert call.function.name == "get_weather"
        check(call.function.arguments)


@pytest.mark.parametrize("mode", ["int8"], indirect=True)
def test_a_call_in_the_history_hits_the_cache(repo, server):
    function = {"name": "get_weather", "description": "Gets the weather in a city", "parameters": CITY}
    body = {"tools": [{"type": "function", "function": function}], "temperature": 0, "return_token_ids": True}
    messages = [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": "Weather in Oslo, in celsius?"},
    ]
    choice = {"tool_choice": "auto" if repo == GRANITE else "required", "parallel_tool_calls": False}
    first = server.post("/v1/chat/completions", body | choice | {"messages": messages, "max_tokens": 100})
    reply = first["choices"][0]
    (call,) = reply["message"]["tool_calls"]
    messages += [reply["message"], {"role": "tool", "tool_call_id": call["id"], "content": "4"}]
    second = server.post("/v1/chat/completions", body | {"messages": messages, "max_tokens": 1})
    # The last token may be one that joins the call's end to what followed it.
    computed = first["prompt_token_ids"] + reply["token_ids"][:-1]
    assert second["prompt_token_ids"][: len(computed)] == computed
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= len(computed) // 64 * 64
