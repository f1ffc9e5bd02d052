"""The official SDKs' streams as live replies, against a mock on loopback."""

import asyncio
import json
import os
import select
import threading
from http.server import BaseHTTPRequestHandler

import anthropic
import anyio
import openai
import pytest
from google import genai
from provider_streams import RESPONSES, TEXT

import turnstore
from turnstore import AsyncTurnstore, text_of
from turnstore import v1 as pb

# The format, and whether the SDK's `stream()` helper is used in place of `create(stream=True)`.
CALLS = [(format, False) for format in RESPONSES] + [(each, True) for each in RESPONSES if each != "gemini"]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CHAT = RESPONSES["openai-chat"][0]


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class Provider:
    """Sends `events`. At a None it is silent until the caller hangs up, or for `silence` seconds."""

    def __init__(self, serve):
        self.events, self.status, self.silence = [], 200, 30
        self.hung_up = threading.Event()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response(provider.status)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                for event in provider.events:
                    if event:
                        self.wfile.write(sse(event))
                    elif select.select([self.connection], [], [], provider.silence)[0]:
                        return provider.hung_up.set()

        self.url = serve(Handler)

    def call(self, format, helper=False, asynchronous=False):
        """The function that a user would give to `turn`."""
        options = {"api_key": "dummy", "base_url": self.url, "max_retries": 0}
        if format == "gemini":
            http = {"base_url": self.url}
            self.client = client = genai.Client(vertexai=False, api_key="dummy", http_options=http)
            models = client.aio.models if asynchronous else client.models
            return lambda kwargs: models.generate_content_stream(model="m", **kwargs)
        if format == "anthropic":
            api = (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(**options).messages
            settings = {"model": "m", "max_tokens": 9}
        else:
            client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(**options)
            api = client.chat.completions if format == "openai-chat" else client.responses
            settings = {"model": "m"}
        if helper:
            return lambda kwargs: api.stream(**settings, **kwargs)
        return lambda kwargs: api.create(stream=True, **settings, **kwargs)


@pytest.fixture
def provider(serve):
    return Provider(serve)


def with_asyncio(work):
    async def main():
        async with AsyncTurnstore() as client:
            return await work(client)

    return asyncio.run(main())


def last(store, cid):
    return store.messages(cid, limit=1)[0]


def facts(store, cid, format):
    """What must not depend on whether the response came whole or as a stream."""
    about = [
        (each.status, each.model, each.finish_reason, each.usage.input_tokens, each.usage.output_tokens)
        for each in store.messages(cid)
    ]
    return about, store.context(cid, format=format).body


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(("format", "helper"), CALLS)
def test_a_streamed_turn_is_stored_as_the_whole_response(store, cid, provider, format, helper, asynchronous):
    provider.events, whole = RESPONSES[format]
    call, seen = provider.call(format, helper, asynchronous), []

    def turn(client):
        return client.turn(cid, "Weather?", call, format=format, stream=True, on_event=seen.append)

    messages = with_asyncio(turn) if asynchronous else turn(store)
    assert messages == store.messages(cid)[1:]
    assert (text_of(messages[0]), messages[-1].usage.output_tokens) == ("".join(TEXT), 2)
    assert messages[-1].usage.time_to_first_token.ToNanoseconds() > 0
    assert len(seen) >= len(provider.events)
    store.turn(f"{cid} whole", "Weather?", lambda _: whole, format=format)
    assert facts(store, cid, format) == facts(store, f"{cid} whole", format)


@pytest.mark.parametrize(("format", "helper"), CALLS)
def test_a_call_that_the_provider_refuses_stores_nothing(store, cid, provider, format, helper):
    provider.status = 400
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError)):
        store.turn(cid, "Hi", provider.call(format, helper), format=format, stream=True)
    assert not store.exists(cid)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("format", RESPONSES)
@pytest.mark.usefixtures("quick_renewals")
def test_a_cancel_from_elsewhere_ends_the_providers_call(store, cid, provider, until, format, asynchronous):
    events = RESPONSES[format][0]
    said = next(index for index, event in enumerate(events) if TEXT[0] in json.dumps(event)) + 1
    # A blocking read cannot be interrupted, so that client hangs up at the provider's next event.
    provider.events = [*events[:said], None] + ([] if asynchronous else [events[said - 1], None] * 300)
    provider.silence = 30 if asynchronous else 0.1
    call = provider.call(format, asynchronous=asynchronous)

    def cancel():
        until(lambda: store.exists(cid) and text_of(last(store, cid)).startswith(TEXT[0]))
        store.cancel(cid)

    def turn(client):
        return client.turn(cid, "Hi", call, format=format, stream=True)

    threading.Thread(target=cancel).start()
    with pytest.raises(turnstore.RunLostError):
        with_asyncio(turn) if asynchronous else turn(store)
    assert provider.hung_up.wait(20)
    assert last(store, cid).status == pb.MESSAGE_STATUS_CANCELLED


def test_a_browser_that_leaves_a_relayed_stream_stops_both_sides(store, cid, provider):
    provider.events = [*CHAT[:2], None]
    call = provider.call("openai-chat", asynchronous=True)

    async def serve_browser(client):
        with anyio.CancelScope() as scope:
            async with client.reply(cid, question="Hi") as reply:
                async for chunk in reply.relay(call({"messages": []}), format="openai-chat"):
                    if chunk.choices[0].delta.content:
                        scope.cancel()
        assert await asyncio.to_thread(provider.hung_up.wait, 20)

    with_asyncio(serve_browser)
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_CANCELLED, TEXT[0])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_turn_that_the_store_refuses_ends_the_providers_call(store, cid, provider, asynchronous):
    provider.events = [*CHAT[:2], None]
    call = provider.call("openai-chat", asynchronous=asynchronous)

    def turn(client):
        return client.turn(cid, "Hi", call, format="openai-chat", stream=True)

    with store.run(cid), pytest.raises(turnstore.FailedPreconditionError):
        with_asyncio(turn) if asynchronous else turn(store)
    assert provider.hung_up.wait(20)


def test_the_sdks_helper_still_has_its_message_afterwards(store, cid, provider):
    provider.events = RESPONSES["anthropic"][0]
    with store.reply(cid) as reply, provider.call("anthropic", helper=True)({"messages": []}) as stream:
        reply.pipe(stream, format="anthropic")
        assert stream.get_final_message().stop_reason == "tool_use"


@pytest.mark.parametrize(
    ("rest", "error", "problem"),
    [
        ([], turnstore.ProviderStreamError, "ended early"),
        ([{"error": {"message": "overloaded"}}], turnstore.ProviderStreamError, "failed: .*overloaded"),
        (["{broken", *CHAT[2:]], turnstore.InvalidArgumentError, "events"),
    ],
)
def test_a_stream_that_goes_wrong_is_raised_and_keeps_what_had_come(store, cid, rest, error, problem):
    with pytest.raises(error, match=problem), store.reply(cid) as reply:
        reply.pipe([*CHAT[:2], *rest], format="openai-chat")
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_INTERRUPTED, TEXT[0])


@pytest.mark.parametrize("heard", [False, True])
def test_the_usage_in_the_last_events_of_a_stopped_reply_counts(store, proxy, cid, heard):
    def cancel_before_the_usage(request, _):
        if b"usage" in request:
            store.cancel(cid)

    def on_event(event):
        if heard and "usage" in event:
            reply.signal.wait()

    proxy.answers["AppendDelta"] = cancel_before_the_usage
    with pytest.raises(turnstore.RunLostError), proxy.client.reply(cid) as reply:
        reply.pipe(CHAT, format="openai-chat", on_event=on_event)
    assert store.get(cid).usage.output_tokens == 2


@pytest.mark.parametrize("size", [1, 10_000])
def test_the_bytes_of_a_response_are_read_however_they_are_cut(store, cid, size):
    events = (json.dumps(event, ensure_ascii=False, indent=0).replace("\n", "\r\ndata:") for event in CHAT)
    body = ("\ufeffdata: " + "\r\n\r\n: ping\r\n\r\ndata: ".join(events)).encode()
    with store.reply(cid) as reply:
        reply.pipe((body[at : at + size] for at in range(0, len(body), size)), format="openai-chat")
    assert (text_of(reply.messages[0]), reply.messages[0].usage.output_tokens) == ("".join(TEXT), 2)


def test_a_bedrock_response_is_read_as_boto3_gives_it(store, cid):
    events = [
        {"messageStart": {"role": "assistant"}},
        {
            "contentBlockDelta": {
                "contentBlockIndex": 0,
                "delta": {"reasoningContent": {"redactedContent": b"\xff"}},
            }
        },
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"text": "Hi"}}},
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": {"inputTokens": 3, "outputTokens": 2}}},
    ]
    [message] = store.turn(cid, "Hi", lambda _: {"stream": iter(events)}, format="bedrock", stream=True)
    assert (text_of(message), message.usage.output_tokens) == ("Hi", 2)
    assert store.start_turn(cid, "Go on", format="bedrock").prompt["messages"][1]["content"] == [
        event["contentBlockDelta"]["delta"] for event in events[1:3]
    ]


def test_another_process_goes_on_with_the_rest_of_the_events(store, cid):
    with pytest.raises(turnstore.RunLostError), store.reply(cid) as first:
        first.pipe(CHAT[:2], format="openai-chat")
        first.flush()
        with (
            turnstore.Turnstore(os.environ["MAIN_URL"]) as other,
            other.resume_reply(cid, first.message_id) as second,
        ):
            second.pipe(CHAT[2:], format="openai-chat")
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_COMPLETE, "".join(TEXT))


def test_with_no_id_the_events_are_only_handed_on(store):
    seen = []
    assert (
        store.turn(None, "Hi", lambda _: CHAT, format="openai-chat", stream=True, on_event=seen.append) == []
    )
    assert seen == CHAT


def test_mistakes_are_named(store, cid):
    whole = openai.types.chat.ChatCompletion.model_construct()
    with pytest.raises(TypeError, match=r"expected a stream .*not ChatCompletion"):
        store.turn(cid, "Hi", lambda _: whole, format="openai-chat", stream=True)
    with pytest.raises(TypeError, match="format"):
        store.turn(cid, "Hi", iter, stream=True)
    with store.reply(cid) as reply:
        with pytest.raises(TypeError, match="give a format"):
            reply.pipe(CHAT)
        reply.pipe(TEXT)
        with pytest.raises(ValueError, match="not both"):
            reply.pipe(CHAT, format="openai-chat")
    assert text_of(last(store, cid)) == "".join(TEXT)
