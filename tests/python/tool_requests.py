"""The tools that tests declare, and chats that offer them."""

from openai.lib.streaming.chat import ChatCompletionStreamState

QUESTION = [{"role": "user", "content": "List the files."}]
COMMAND = 'ls 2>&1 | grep "é</" \\'
PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "enum": [COMMAND]},
        "depths": {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 9}, "maxItems": 2},
    },
    "required": ["command", "depths"],
    "additionalProperties": False,
}
SHELL = {"type": "function", "function": {"name": "shell", "description": "Runs", "parameters": PARAMETERS}}
NOW = {"type": "function", "function": {"name": "now"}}
TOOLS = [SHELL, NOW]
CHOOSE_SHELL = {"type": "function", "function": {"name": "shell"}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def token_of(server, text):
    (token,) = server.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
    return token


def prompt_of(server, messages, **options):
    tokens = server.post("/tokenize", {"messages": messages, **options})["tokens"]
    return server.post("/detokenize", {"tokens": tokens})["prompt"]


def parts(choice):
    message = choice.message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
    return getattr(message, "reasoning_content", None), message.content or None, calls, choice.finish_reason


def ask(server, messages=QUESTION, *, streams=False, **options):
    """The whole response. With `streams`, it checks that the client rebuilds the same from a stream."""
    options = {"model": "", "messages": messages, "seed": 1, "max_tokens": 400} | options
    whole = server.client.chat.completions.create(**options)
    if not streams:
        return whole
    state = ChatCompletionStreamState()
    for chunk in server.client.chat.completions.create(stream=True, **options):
        state.handle_chunk(chunk)
    assert list(map(parts, state.current_completion_snapshot.choices)) == list(map(parts, whole.choices))
    return whole
