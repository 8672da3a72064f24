"""The makers' SDKs and two agent frameworks on the real Granite, with only the address changed.

Tests import their own clients, as that takes seconds, and a run of the quick tests collects this file too.
"""

import asyncio

import openai
import pydantic
import pytest
from machine import has_sanitizer
from published_models import GRANITE
from scoring import MODES, SMALL_FILES
from serving import Server

pytestmark = pytest.mark.slow
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
each_api_of_pydantic_ai = pytest.mark.parametrize("api", ["openai", "openai-chat", "anthropic"])

MODEL = "granite"
KEY = "a-secret-of-this-test"
WEATHER_QUESTION = "What is the temperature in Paris?"
DEGREES = "17"  # which only the tool can tell the model
PLACE_QUESTION = "In which city and country is the Eiffel Tower?"


class City(pydantic.BaseModel):
    """Gets the current temperature in a city."""

    city: str


class Place(pydantic.BaseModel):
    city: str
    country: str


PARIS = Place(city="Paris", country="France")


@pytest.fixture(scope="module", autouse=True)
def server(build_dir, hub_files):
    """Clients find it through their usual variables. They send no temperature, so it is made greedy."""
    if has_sanitizer(build_dir, "tsan"):
        pytest.skip("under ThreadSanitizer, this model takes 15 GB")
    folder = hub_files(GRANITE, *SMALL_FILES, "model.safetensors")
    greedy = ("--override-generation-config", '{"temperature": 0, "max_new_tokens": 200}')
    flags = (*MODES["int8"], *greedy, "--served-model-name", MODEL, "--api-key", KEY)
    with Server(build_dir, folder, *flags) as server, pytest.MonkeyPatch.context() as patch:
        variables = {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",  # or it uploads every run to OpenAI
            "no_proxy": "*",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def run():
    """Runs coroutines on one event loop, as the frameworks keep their connections between agents."""
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def tool():
    """The test must call it once, for Paris."""
    cities = []

    def get_temperature(city: str) -> str:
        """Gets the current temperature in a city."""
        cities.append(city)
        return f"{DEGREES} degrees Celsius"

    yield get_temperature
    assert cities == ["Paris"]


def user_says(text):
    return [{"role": "user", "content": text}]


@whole_and_streamed
def test_a_tool_loop_of_openai_chat(tool, stream):
    chat = openai.OpenAI().chat.completions
    messages = user_says(WEATHER_QUESTION)
    request = {"model": MODEL, "tools": [openai.pydantic_function_tool(City, name=tool.__name__)]}

    def ask():
        if not stream:
            return chat.parse(messages=messages, **request).choices[0].message
        with chat.stream(messages=messages, **request) as events:
            return events.get_final_completion().choices[0].message

    reply = ask()
    (call,) = reply.tool_calls
    result = tool(call.function.parsed_arguments.city)
    messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert DEGREES in ask().content


@whole_and_streamed
@pytest.mark.parametrize("history", ["resent", "stored"])
def test_a_tool_loop_of_openai_responses(tool, stream, history):
    responses = openai.OpenAI().responses
    question = user_says(WEATHER_QUESTION)
    request = {"model": MODEL, "tools": [openai.pydantic_function_tool(City, name=tool.__name__)]}

    def ask(**turn):
        if not stream:
            return responses.parse(**request, **turn)
        with responses.stream(**request, **turn) as events:
            return events.get_final_response()

    reply = ask(input=question)
    (call,) = reply.output
    output = tool(call.parsed_arguments.city)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
    if history == "stored":
        answer = ask(input=[result], previous_response_id=reply.id)
    else:
        answer = ask(input=[*question, call, result])
    assert DEGREES in answer.output_text


def test_structured_replies_of_openai():
    client = openai.OpenAI()
    question = user_says(PLACE_QUESTION)
    assert client.responses.parse(model=MODEL, input=question, text_format=Place).output_parsed == PARIS
    completion = client.chat.completions.parse(model=MODEL, messages=question, response_format=Place)
    assert completion.choices[0].message.parsed == PARIS


@whole_and_streamed
def test_the_tool_runner_of_anthropic(tool, stream):
    import anthropic

    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model=MODEL,
        max_tokens=200,
        messages=user_says(WEATHER_QUESTION),
        tools=[anthropic.beta_tool(tool)],
        stream=stream,
        max_iterations=3,
    )
    answer = runner.until_done()
    assert answer.stop_reason == "end_turn"
    assert DEGREES in answer.content[0].text


def test_structured_replies_of_anthropic():
    import anthropic

    messages = anthropic.Anthropic().messages
    request = {"model": MODEL, "max_tokens": 200, "messages": user_says(PLACE_QUESTION)}
    assert messages.parse(**request, output_format=Place).parsed_output == PARIS
    with messages.stream(**request, output_format=Place) as events:
        assert Place.model_validate_json("".join(events.text_stream)) == PARIS
        assert events.get_final_message().parsed_output == PARIS


@whole_and_streamed
def test_a_tool_loop_of_openai_agents(run, tool, stream):
    import agents

    agent = agents.Agent(name="Forecaster", model=MODEL, tools=[agents.function_tool(tool)])

    async def answer():
        if not stream:
            return await agents.Runner.run(agent, WEATHER_QUESTION)
        result = agents.Runner.run_streamed(agent, WEATHER_QUESTION)
        assert "tool_output" in [getattr(event, "name", None) async for event in result.stream_events()]
        return result

    assert DEGREES in run(answer()).final_output


def test_a_structured_reply_of_openai_agents(run):
    import agents

    agent = agents.Agent(name="Guide", model=MODEL, output_type=Place)
    assert run(agents.Runner.run(agent, PLACE_QUESTION)).final_output == PARIS


@whole_and_streamed
@each_api_of_pydantic_ai
def test_a_tool_loop_of_pydantic_ai(run, tool, api, stream):
    import pydantic_ai

    agent = pydantic_ai.Agent(f"{api}:{MODEL}", tools=[tool])

    async def answer():
        if not stream:
            return (await agent.run(WEATHER_QUESTION)).output
        async with agent.run_stream(WEATHER_QUESTION) as result:
            return await result.get_output()

    assert DEGREES in run(answer())


@each_api_of_pydantic_ai
def test_a_structured_reply_of_pydantic_ai(run, api):
    import pydantic_ai

    agent = pydantic_ai.Agent(f"{api}:{MODEL}", output_type=Place)
    assert run(agent.run(PLACE_QUESTION)).output == PARIS
