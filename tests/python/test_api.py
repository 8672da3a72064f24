"""The real binary through the openai client. What needs exact tokens is in tests/unit/server."""

import asyncio
import contextlib
import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import jinja2
import numpy as np
import openai
import pytest
import tiny_models
import tiny_tokenizer
from serving import DEADLINE_S, Server, wait_until
from tokenizer_harness import load_reference

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

MODEL = "tiny"
CONTEXT = 256
PROMPT = "Hello world of the expert"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello, wörld"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def tokenizer(folder):
    return load_reference(folder)


@pytest.fixture(scope="module")
def server(build_dir, folder):
    with Server(build_dir, folder, "--served-model-name", MODEL, "--max-model-len", CONTEXT) as server:
        yield server


def complete(server, prompt=PROMPT, extra=None, **options):
    """Greedy and of a fixed length, unless told otherwise. `extra` holds vLLM's extensions."""
    extra_body = {"ignore_eos": True, "return_token_ids": True} | (extra or {})
    options = {"temperature": 0, "max_tokens": 12} | options
    return server.client.completions.create(model=MODEL, prompt=prompt, extra_body=extra_body, **options)


def chat(server, messages=MESSAGES, extra=None, **options):
    extra_body = {"ignore_eos": True, "return_token_ids": True} | (extra or {})
    options = {"temperature": 0, "max_completion_tokens": 12} | options
    return server.client.chat.completions.create(
        model=MODEL, messages=messages, extra_body=extra_body, **options
    )


def generated(server, **options):
    return complete(server, **options).choices[0].token_ids


def chat_tokens(tokenizer, messages):
    text = jinja2.Template(tiny_tokenizer.CHAT_TEMPLATE).render(
        messages=messages,
        bos_token=tiny_tokenizer.BOS,
        eos_token=tiny_tokenizer.EOS,
        add_generation_prompt=True,
    )
    return tokenizer.encode(text, add_special_tokens=False).ids


def test_the_model_and_its_ranks_are_listed(server):
    (model,) = server.client.models.list().data
    assert (model.id, model.max_model_len) == (MODEL, CONTEXT)
    assert server.client.models.retrieve(MODEL) == model
    assert server.request("GET", "/health")[0] == 200
    ranks = server.get("/v1/cluster")["ranks"]
    assert sorted((rank["role"], rank["state"]) for rank in ranks) == [
        ("attention", "ready"),
        ("ffn", "ready"),
    ]


def test_a_completion_is_the_text_of_its_tokens(server, tokenizer):
    response = complete(server)
    (choice,) = response.choices
    assert choice.prompt_token_ids == tokenizer.encode(PROMPT).ids
    assert choice.text == tokenizer.decode(choice.token_ids)
    assert (choice.finish_reason, len(choice.token_ids)) == ("length", 12)
    assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (
        len(choice.prompt_token_ids),
        12,
    )
    assert generated(server, prompt=choice.prompt_token_ids) == choice.token_ids


def test_a_chat_is_a_completion_of_its_template(server, tokenizer):
    response = chat(server)
    (choice,) = response.choices
    assert response.prompt_token_ids == chat_tokens(tokenizer, MESSAGES)
    assert choice.token_ids == generated(server, prompt=response.prompt_token_ids)
    assert (choice.message.role, choice.message.content) == ("assistant", tokenizer.decode(choice.token_ids))


def test_every_optional_parameter_may_be_null(server):
    for path, kind, needed in [
        ("/v1/completions", openai.types.completion_create_params, {"prompt": PROMPT}),
        ("/v1/chat/completions", openai.types.chat.completion_create_params, {"messages": MESSAGES}),
    ]:
        nulls = dict.fromkeys(kind.CompletionCreateParamsStreaming.__annotations__)
        assert server.post(path, nulls | needed | {"max_tokens": 1})["usage"]["completion_tokens"] == 1
    assert not [name for name in nulls if f'field "{name}"' in server.log], "one of OpenAI's is unknown"


def test_responses_fit_the_clients_types(server):
    """The client itself builds them without a check."""
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    scored = {"logprobs": True, "top_logprobs": 2}
    for kind, responses in [
        (openai.types.Model, server.client.models.list().data),
        (openai.types.Completion, [complete(server, logprobs=2)]),
        (openai.types.chat.ChatCompletion, [chat(server, **scored)]),
        (openai.types.chat.ChatCompletionChunk, list(chat(server, **scored, **streamed))),
    ]:
        assert responses
        for response in responses:
            assert kind.model_validate_json(response.to_json(), strict=True) == response


def test_a_developer_message_is_a_system_message(server, tokenizer):
    messages = [MESSAGES[0] | {"role": "developer"}, MESSAGES[1]]
    assert chat(server, messages).prompt_token_ids == chat_tokens(tokenizer, MESSAGES)


def test_a_reply_can_be_sent_back_as_the_client_dumps_it(server, tokenizer):
    reply = chat(server).choices[0].message
    question = {"role": "user", "content": [{"type": "text", "text": "More"}]}
    plain = [*MESSAGES, {"role": "assistant", "content": reply.content}, {"role": "user", "content": "More"}]
    assert chat(server, [*MESSAGES, reply.model_dump(), question]).prompt_token_ids == chat_tokens(
        tokenizer, plain
    )


def test_a_streamed_completion_equals_the_whole(server):
    whole = complete(server, echo=True, logprobs=3)
    *chunks, last = complete(
        server, echo=True, logprobs=3, stream=True, stream_options={"include_usage": True}
    )
    parts, (choice,) = [chunk.choices[0] for chunk in chunks], whole.choices
    assert "".join(part.text for part in parts) == choice.text
    assert [token for part in parts for token in part.token_ids] == choice.token_ids
    for column, cells in choice.logprobs:
        assert [cell for part in parts for cell in getattr(part.logprobs, column)] == cells
    assert (last.choices, last.usage) == ([], whole.usage)


def test_the_clients_stream_helper_rebuilds_a_chat(server):
    options = {"n": 2, "seed": 1, "temperature": 1, "logprobs": True, "top_logprobs": 2}
    whole = chat(server, **options)
    with server.client.chat.completions.stream(
        model=MODEL, messages=MESSAGES, max_tokens=12, extra_body={"ignore_eos": True}, **options
    ) as stream:
        stream.until_done()
        rebuilt = stream.current_completion_snapshot
    assert len(rebuilt.choices) == 2
    for mine, theirs in zip(rebuilt.choices, whole.choices, strict=True):
        assert (mine.message.content, mine.finish_reason) == (theirs.message.content, "length")
        assert mine.logprobs.content == theirs.logprobs.content


def test_logprobs_are_exact_and_echo_reproduces_them(server):
    options = {"logprobs": 20, "extra": {"return_tokens_as_token_ids": True}}
    (choice,) = complete(server, **options).choices
    values = choice.logprobs.token_logprobs
    assert values == [float(np.float32(value)) for value in values]
    assert choice.logprobs.tokens == [f"token_id:{token}" for token in choice.token_ids]
    assert [(len(top), max(top.values())) for top in choice.logprobs.top_logprobs] == [
        (20, v) for v in values
    ]

    (scored,) = complete(
        server, choice.prompt_token_ids + choice.token_ids, echo=True, max_tokens=0, **options
    ).choices
    assert (scored.token_ids, scored.logprobs.token_logprobs[0]) == ([], None)
    assert scored.logprobs.token_logprobs[-12:] == values


@pytest.mark.parametrize("logprobs", [None, 0])
@pytest.mark.parametrize("length", [1, 2, CONTEXT])
def test_a_prompt_of_any_length_can_be_echoed_alone(server, tokenizer, length, logprobs):
    prompt = [tokenizer.token_to_id("a")] * length
    (choice,) = complete(server, prompt, echo=True, max_tokens=0, logprobs=logprobs).choices
    assert (choice.text, choice.finish_reason) == ("a" * length, "length")
    assert logprobs is None or choice.logprobs.text_offset == list(range(length))


def test_chat_logprobs_spell_the_reply_in_bytes(server):
    (choice,) = chat(server, logprobs=True, top_logprobs=4, extra={"skip_special_tokens": False}).choices
    content = choice.logprobs.content
    assert (
        b"".join(bytes(entry.bytes) for entry in content).decode(errors="replace") == choice.message.content
    )
    assert [(len(entry.top_logprobs), entry.top_logprobs[0].token) for entry in content] == [
        (4, entry.token) for entry in content
    ]


def test_a_seed_repeats_and_choices_differ(server):
    def sample(prompt, **options):
        return [tuple(c.token_ids) for c in complete(server, prompt, temperature=5, **options).choices]

    batch = sample([PROMPT, "Hello"], n=2, seed=7)
    assert batch == sample(PROMPT, n=2, seed=7) + sample("Hello", n=2, seed=7)
    assert len({*batch, *sample(PROMPT), *sample(PROMPT)}) == 6


@pytest.mark.parametrize(
    "narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"top_p": 1e-60}, {"top_p": 0}, {"min_p": 1}]
)
def test_the_narrowest_sampling_is_greedy(server, narrow):
    assert generated(server, temperature=1.5, extra=narrow) == generated(server)


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": -2}, {"frequency_penalty": -2}, {"repetition_penalty": 0.01}]
)
def test_a_negative_penalty_brings_repeats(server, penalty):
    options = {"max_tokens": 100, "temperature": 1.5, "seed": 1}
    assert len(set(generated(server, extra=penalty, **options))) < len(set(generated(server, **options)))


def test_eos_ends_a_reply_but_not_before_min_tokens(server, tokenizer):
    eos = tokenizer.token_to_id(tiny_tokenizer.EOS)
    (choice,) = complete(server, logit_bias={eos: 100}, extra={"ignore_eos": False, "min_tokens": 3}).choices
    assert (choice.finish_reason, choice.token_ids.index(eos)) == ("stop", 3)
    assert generated(server, logit_bias={eos: 100}) == [eos] * 12


def test_stop_strings_and_tokens_end_a_reply(server, tokenizer):
    letters = {tokenizer.token_to_id(letter): 100 for letter in "abcdefgh"}
    options = {"logit_bias": letters, "temperature": 2, "seed": 1}
    (free,) = complete(server, **options).choices
    stop = free.text[6:9]
    (choice,) = complete(server, stop=stop, **options).choices
    assert (choice.text, choice.finish_reason) == (free.text[: free.text.index(stop)], "stop")
    assert (
        "".join(c.choices[0].text for c in complete(server, stop=stop, stream=True, **options)) == choice.text
    )
    (choice,) = complete(server, extra={"stop_token_ids": [free.token_ids[6]]}, **options).choices
    assert (choice.text, choice.finish_reason) == (free.text[: free.text.index(stop[0])], "stop")


def test_a_chat_runs_to_the_end_of_the_context(server):
    assert chat(server, max_completion_tokens=None).usage.total_tokens == CONTEXT


def test_concurrent_streams_equal_lone_requests(server):
    def stream(prompt):
        return [
            token for chunk in complete(server, prompt, stream=True) for token in chunk.choices[0].token_ids
        ]

    prompts = [tiny_models.prompt(length) for length in range(1, 33)]
    expected = [generated(server, prompt=prompt) for prompt in prompts]
    with ThreadPoolExecutor(len(prompts)) as pool:
        assert list(pool.map(stream, prompts)) == expected


def test_a_thousand_streams_at_once_all_finish(build_dir, folder):
    """The server starts with too few descriptors for them, as it does from many shells."""
    streams, body = 1000, {"prompt": PROMPT, "max_tokens": 4, "temperature": 0, "ignore_eos": True}
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))

    async def stream_all(port):
        connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(streams)]
        text = json.dumps(body | {"stream": True})
        for _, writer in connections:
            writer.write(
                f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
            )
        responses = [await asyncio.wait_for(reader.read(), DEADLINE_S) for reader, _ in connections]
        for _, writer in connections:
            writer.close()
        return responses

    with Server(build_dir, folder, launcher=["prlimit", "--nofile=512:"]) as server:
        expected = server.post("/v1/completions", body)["choices"][0]["text"]
        for response in asyncio.run(stream_all(server.port)):
            *events, last = [line[6:] for line in response.split(b"\n") if line.startswith(b"data: ")]
            assert last == b"[DONE]"
            assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == expected


def test_text_from_a_client_stays_text_in_the_log(server):
    complete(server, extra={"odd\n12:00:00 info: \x1b[2J\x9b\u2028": 1})
    server.await_log(r'"odd\n12:00:00 info: \u001b[2J\u009b\u2028"')


def test_tokenize_and_detokenize(server, tokenizer):
    text = "Hello wörld 🙂"
    ids = tokenizer.encode(text).ids
    assert server.post("/tokenize", {"prompt": text}) == {
        "tokens": ids,
        "count": len(ids),
        "max_model_len": CONTEXT,
    }
    assert server.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"] == ids[1:]
    assert server.post("/tokenize", {"messages": MESSAGES})["tokens"] == chat_tokens(tokenizer, MESSAGES)
    assert server.post("/detokenize", {"tokens": ids}) == {"prompt": tiny_tokenizer.BOS + text}


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"prompt": [10**6]}, "prompt"),
        ({"prompt": "word " * 200_000}, "prompt"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"prompt": [5] * CONTEXT, "max_tokens": CONTEXT}, "prompt"),
        ({"temperature": -1, "stream": True}, "temperature"),
        ({"suffix": "."}, "suffix"),
    ],
)
def test_the_client_sees_which_parameter_is_wrong(server, options, param):
    with pytest.raises(openai.BadRequestError) as caught:
        complete(server, **options)
    assert caught.value.param == param


def test_another_model_is_not_found(server):
    with pytest.raises(openai.NotFoundError, match=MODEL):
        server.client.completions.create(model="other", prompt=PROMPT)


def test_the_apis_flags(build_dir, folder, tokenizer, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ greeting }}{{ messages[-1].content }}")
    flags = ["--served-model-name", MODEL, "--api-key", "secret", "--chat-template", template]
    flags += ["--max-num-queued-reqs", 1, "--allowed-origins", '["https://example.com"]']
    flags += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]
    with Server(build_dir, folder, *flags, api_key="secret") as server:
        response = chat(server, extra={"chat_template_kwargs": {"greeting": "Hi! "}})
        assert tokenizer.decode(response.prompt_token_ids) == "Hi! Hello, wörld"
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="wrong").models.list()
        with pytest.raises(openai.BadRequestError, match="--max-num-queued-reqs"):
            chat(server, n=2)
        for origin, status in [("https://example.com", 200), ("http://localhost", 403)]:
            assert server.request("OPTIONS", "/v1/models", headers={"Origin": origin})[0] == status


def test_dummy_weights_need_no_tokenizer(build_dir, folder, tmp_path):
    (tmp_path / "config.json").write_bytes((folder / "config.json").read_bytes())
    with Server(build_dir, tmp_path, "--served-model-name", MODEL, "--load-format", "dummy") as server:
        (choice,) = complete(server, [5, 6]).choices
        assert (choice.text, len(choice.token_ids)) == ("", 12)
        with pytest.raises(openai.BadRequestError, match="tokenizer"):
            complete(server)


def test_a_gone_client_frees_the_only_slot(build_dir, tmp_path):
    """Each request that is left would run far past the deadline of the one after it."""
    context = 2**17
    folder = tiny_models.build("qwen3_moe", tmp_path, overrides={"max_position_embeddings": context})
    flags = ["--served-model-name", MODEL, "--max-num-seqs", 1, "--max-model-len", context]
    endless = {"prompt": [5], "max_tokens": context - 1}
    with Server(build_dir, folder, *flags) as server:

        @contextlib.contextmanager
        def submitted(**request):
            def routed():
                return sum(rank.get("requests", 0) for rank in server.get("/v1/cluster")["ranks"])

            before, body = routed(), json.dumps(request | {"ignore_eos": True})
            with socket.create_connection(("127.0.0.1", server.port)) as client:
                client.sendall(
                    f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                wait_until(lambda: routed() > before, "the request to reach its replica")
                yield

        decoding = complete(server, stream=True, **endless)
        with decoding, submitted(**endless, stream=True), submitted(**endless):  # two leave while queued
            next(decoding)
        assert len(generated(server)) == 12
        with submitted(prompt=[5] * (context - 12), max_tokens=12, stream=True):
            pass  # it leaves in prefill
        assert len(generated(server)) == 12
