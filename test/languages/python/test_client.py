import asyncio
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import grpc
import pytest
from openai.types.chat import ChatCompletion

import turnstore
from turnstore import AsyncTurnstore, Turnstore
from turnstore import user_message as user
from turnstore import v1 as pb

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "a\0b 😀"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "f", "arguments": '{"id":9007199254740993}'},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "done"},
]


def texts(messages):
    return [message.parts[0].text for message in messages]


def test_the_installed_package_is_typed():
    assert "site-packages" in turnstore.__file__
    assert (files("turnstore") / "py.typed").is_file()
    assert (files("turnstore") / "v1/conversation_service_pb2_grpc.pyi").is_file()


@pytest.mark.parametrize("port", ["TURNSTORE_URL", "MAIN_URL"])
def test_dicts_come_back_equal_and_errors_are_typed(port, cid):
    with Turnstore(os.environ[port]) as store:
        written = store.append(cid, CHAT, format="openai-chat")
        assert store.history(cid, format="openai-chat") == {"messages": CHAT}
        context = store.context(cid, format="anthropic")
        assert context.body["messages"][1]["content"][0]["input"] == {"id": 9007199254740993}
        assert context.response.head_id == written.head_id

        with pytest.raises(turnstore.ConflictError) as caught:
            store.append(cid, [user("late")], expected_head_id="")
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.reason, error.code()) == (pb.ERROR_REASON_CONFLICT, grpc.StatusCode.ABORTED)
        assert [f"{error.reason}", str(error.reason), repr(error.reason)] == ["ERROR_REASON_CONFLICT"] * 3
        assert (error.detail.head_id, error.detail.version) == (written.head_id, 1)
        with pytest.raises(turnstore.FailedPreconditionError, match="c9"):
            store.append(cid, {"role": "tool", "tool_call_id": "c9", "content": ""}, format="openai-chat")
        with pytest.raises(turnstore.NotFoundError):
            store.messages("missing 😀")


def test_the_asyncio_client_does_the_same(cid):
    async def main():
        async with AsyncTurnstore() as store:
            await store.append(cid, CHAT, format="openai-chat")
            assert (await store.replace(cid, CHAT[:2], format="openai-chat")).kept == 2
            assert await store.history(cid, format="openai-chat") == {"messages": CHAT[:2]}
            with pytest.raises(turnstore.InvalidArgumentError) as caught:
                await store.append(cid, [pb.Message(parts=[pb.Part(text="no role")])])
            assert caught.value.detail.field == "messages[0].role"

    asyncio.run(main())


def test_a_response_object_goes_in_with_its_usage(store, cid):
    response = ChatCompletion.model_validate(
        {
            "id": "x",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [
                {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}
            ],
            "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5},
        }
    )
    store.append(cid, response, format="openai-chat")
    [message] = store.messages(cid)
    assert (message.parts[0].text, message.model, message.usage.input_tokens) == ("Hi", "m", 3)


def test_a_lone_surrogate_is_mended_with_a_note(store, cid):
    assert store.append(cid, "a\ud83d", format="openai-chat").notes[0].kind == pb.NOTE_KIND_TEXT_REPLACED
    assert texts(store.messages(cid)) == ["a\ufffd"]


def test_parent_id_makes_a_sibling_and_leaves_the_callers_message_alone(store, cid):
    first, old = store.append(cid, [user("1"), user("2")]).message_ids
    edit = user("2, edited")
    store.append(cid, edit, parent_id=first)
    assert edit.parent_id == ""
    assert texts(store.messages(cid)) == ["1", "2, edited"]
    assert texts(store.messages(cid, leaf_id=old)) == ["1", "2"]


def test_reads_join_pages_and_take_a_message_over_4_mib(store, cid):
    contents = ["first", "x" * 5_000_000, "third", "last"]
    chat = [{"role": "user", "content": content} for content in contents]
    store.append(cid, chat, format="openai-chat")
    assert store.history(cid, format="openai-chat") == {"messages": chat}
    assert texts(store.messages(cid, limit=3)) == contents[1:]
    assert store.messages(cid, limit=0) == []


def test_a_page_that_begins_on_a_system_message_keeps_it(store, cid):
    def system(text):
        return pb.Message(role=pb.ROLE_SYSTEM, parts=[pb.Part(text=text)])

    store.append(cid, [system("early"), user("x" * 3_200_000), system("late"), user("last")])
    for format, key in [("openai-responses", "input"), ("anthropic", "messages"), ("ai-sdk", "messages")]:
        late = store.history(cid, format=format)[key][-2]
        assert (late["role"], "late" in str(late["content"])) == ("system", True)
    prompt = store.history(cid, format="gemini")["systemInstruction"]
    assert prompt == {"parts": [{"text": "early"}, {"text": "late"}]}


def test_a_write_whose_answer_is_lost_is_applied_once(store, remote, link, cid, until):
    store.append(cid, [user("1")])
    link.lose_answers()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(remote.append, cid, [user("2")])
        until(lambda: len(store.messages(cid)) == 2)
        link.cut()
        link.restore()
        assert writing.result().version == 2
    assert texts(store.messages(cid)) == ["1", "2"]


def test_a_deletion_whose_answer_is_lost_succeeds(store, remote, link, cid, until):
    store.append(cid, [user("1")])
    link.lose_answers()
    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(
            remote.conversations.DeleteConversation, pb.DeleteConversationRequest(conversation_id=cid)
        )
        until(lambda: not store.state.GetState(pb.GetStateRequest(conversation_id=cid)).uid)
        link.cut()
        link.restore()
        assert deleting.exception() is None


def test_an_absent_server_is_an_error_in_the_end(link):
    link.cut()
    with Turnstore(link.url, retry_for=0.1) as store:
        with pytest.raises(turnstore.UnavailableError):
            store.messages("any")
        with pytest.raises(turnstore.UnavailableError):
            next(store.subscribe("any"))


def test_mistakes_are_named(store):
    with pytest.raises(ValueError, match="http://HOST:PORT"):
        Turnstore("127.0.0.1:7421")
    with pytest.raises(ValueError, match="https"):
        Turnstore(credentials=grpc.ssl_channel_credentials())
    with pytest.raises(ValueError, match="openai-chat"):
        store.append("any", [], format="openai")
    with pytest.raises(TypeError, match="format"):
        store.append("any", CHAT)


def test_a_coroutine_function_is_refused_as_a_token():
    async def token():
        return "never asked for"

    with pytest.raises(TypeError, match="token cannot be a coroutine function"):
        AsyncTurnstore(token=token)


def test_tls_and_tokens(cid):
    url, token = os.environ["SECURE_URL"], os.environ["SECURE_TOKEN"]
    credentials = grpc.ssl_channel_credentials(Path(os.environ["SECURE_CERTIFICATE"]).read_bytes())
    tokens = iter(["wrong", token, token])
    with Turnstore(url, token=lambda: next(tokens), credentials=credentials) as store:
        with pytest.raises(turnstore.UnauthenticatedError):
            store.append(cid, [user("1")])
        store.append(cid, [user("1")])
        assert next(store.subscribe(cid, from_beginning=True)).event.version == 1
    with (
        Turnstore(url, token=token, retry_for=0) as trusting_others,
        pytest.raises(turnstore.UnavailableError),
    ):
        trusting_others.messages(cid)
