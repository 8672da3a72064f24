"""Calls the Responses and Messages APIs, and holds every body and event to the types of the vendors' SDKs."""

import json

import anthropic
import pydantic
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from serving import DEADLINE_S
from tool_requests import PARAMETERS, token_of

# tool_requests.TOOLS, as the two APIs declare them.
FUNCTIONS = [
    {"type": "function", "name": "shell", "description": "Runs", "parameters": PARAMETERS, "strict": False},
    {"type": "function", "name": "now", "parameters": None, "strict": None},
]
ANTHROPIC_TOOLS = [{"name": "shell", "description": "Runs", "input_schema": PARAMETERS}, {"name": "now"}]
RESPONSE_EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
MESSAGE_EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


def anthropic_client(server, **credentials):
    return anthropic.Anthropic(
        base_url=server.url,
        max_retries=0,
        timeout=DEADLINE_S,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        **credentials or {"api_key": "none"},
    )


def brief_thinking(server):
    """The bias opens the reasoning and fills it with one letter, until the penalty lets it end."""
    weights = [("<think>", 100), ("a", 70), ("</think>", 40)]
    return {"logit_bias": {token_of(server, text): bias for text, bias in weights}, "frequency_penalty": 2}


def events_of(server, path, body):
    """The data of a stream's events, each of which must be named for its type."""
    status, text = server.request("POST", path, body | {"stream": True})
    assert status == 200, text
    events = []
    for event in text.removesuffix("\n\n").split("\n\n"):
        name, data = event.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def without_ids(blocks):
    return [{key: value for key, value in block.items() if key not in ("id", "call_id")} for block in blocks]


def output_of(events):
    """Rebuilds a response's items from their deltas, and checks each `done` event against that."""
    items = []
    for number, event in enumerate(events):
        RESPONSE_EVENT.validate_python(event, strict=True)
        assert event["sequence_number"] == number
        if "response" in event:
            continue
        _, subject, step = event["type"].split(".")
        if (subject, step) == ("output_item", "added"):
            items.append(event["item"])
        item = items[-1]
        assert (event["output_index"], event.get("item_id", item["id"])) == (len(items) - 1, item["id"])
        parts = item.get("summary" if "summary" in subject else "content")
        if subject == "output_item" and step == "done":
            late = {
                key: event["item"][key] for key in ("status", "encrypted_content") if key in event["item"]
            }
            item.update(late)
            assert event["item"] == item
        elif subject.endswith("_part") and step == "added":
            parts.append(event["part"])
        elif subject.endswith("_part"):
            assert parts == [event["part"]]
        elif subject != "output_item":
            member = subject.rpartition("_")[2]
            holder = parts[0] if member == "text" else item
            holder[member] += event.get("delta", "")
            assert step == "delta" or event[member] == holder[member]
    return items


def respond(server, *, streams=False, **body):
    """The whole response. With `streams`, it checks that a stream has the same."""
    body = {"seed": 1, "max_output_tokens": 400} | body
    whole = server.post("/v1/responses", body)
    Response.model_validate(whole, strict=True)
    if streams:
        events = events_of(server, "/v1/responses", body)
        assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
        assert events[-1]["type"] == f"response.{whole['status']}"
        assert output_of(events) == events[-1]["response"]["output"]
        assert without_ids(events[-1]["response"]["output"]) == without_ids(whole["output"])
    return whole


def send_message(server, *, streams=False, **body):
    """The whole message. With `streams`, it checks that the SDK rebuilds the same from a stream."""
    body = {"seed": 1, "max_tokens": 400} | body
    whole = server.post("/v1/messages?beta=true", body)
    Message.model_validate(whole, strict=True)
    if streams:
        for event in events_of(server, "/v1/messages", body):
            if event != {"type": "ping"}:
                MESSAGE_EVENT.validate_python(event, strict=True)
        with (
            anthropic_client(server) as client,
            client.messages.stream(model="", messages=[], max_tokens=1, extra_body=body) as stream,
        ):
            rebuilt = stream.get_final_message().to_dict(exclude_none=True)
        assert without_ids(rebuilt["content"]) == without_ids(whole["content"])
        assert (rebuilt["stop_reason"], rebuilt.get("stop_sequence")) == (
            whole["stop_reason"],
            whole["stop_sequence"],
        )
        assert rebuilt["usage"]["output_tokens"] == whole["usage"]["output_tokens"]
    return whole


def anthropic_error(server, body, path="/v1/messages", **options):
    """The status, the type and the message of a refusal."""
    status, text = server.request("POST", path, body, **options)
    error = ErrorResponse.model_validate_json(text).error
    return status, error.type, error.message
