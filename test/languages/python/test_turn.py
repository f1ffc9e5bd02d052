import asyncio
from typing import get_args

import pytest

import turnstore
from turnstore import AsyncTurnstore, Turnstore, assistant_message, text_of, tool_call
from turnstore import v1 as pb


def said(store, cid):
    return [(message.role, text_of(message)) for message in store.messages(cid)]


def test_input_and_output_are_one_commit_after_the_model_has_answered(store, cid):
    def model(messages):
        assert store.exists(cid) == (len(messages) > 1)
        answer = "+".join(map(text_of, messages))
        messages[-1].parts[0].text = "changed by the model's caller"
        return answer

    assert store.turn(cid, "a", model, create=pb.Conversation(title="Sums")) == "a"
    assert store.turn(cid, "b", model) == "a+a+b"
    user, assistant = pb.ROLE_USER, pb.ROLE_ASSISTANT
    assert said(store, cid) == [(user, "a"), (assistant, "a"), (user, "b"), (assistant, "a+a+b")]
    assert (store.get(cid).version, store.get(cid).title) == (2, "Sums")


@pytest.mark.parametrize("format", [None, "anthropic"])
def test_a_model_that_fails_or_returns_nothing_stores_nothing(store, cid, format):
    with pytest.raises(ZeroDivisionError):
        store.turn(cid, "a", lambda _: 1 / 0, format=format)
    with pytest.raises(TypeError):
        store.turn(cid, "a", lambda _: None, format=format)
    assert not store.exists(cid)


@pytest.mark.parametrize("format", get_args(turnstore.Format))
def test_the_model_gets_what_the_server_would_send_in_every_format(store, cid, format):
    store.turn(cid, "one", lambda _: "two", format=format)
    turn = store.start_turn(cid, "three", format=format)
    turn.commit("four")
    assert [text for _, text in said(store, cid)] == ["one", "two", "three", "four"]
    assert [role for role, _ in said(store, cid)] == [pb.ROLE_USER, pb.ROLE_ASSISTANT] * 2
    assert turn.prompt == store.context(cid, format=format, leaf_id=store.messages(cid)[2].id).kwargs


def test_an_input_that_answers_a_call_is_its_only_result(store, cid):
    store.append(cid, [turnstore.user_message("Go"), assistant_message(tool_call("c1", "f"))])
    result = {"role": "tool", "tool_call_id": "c1", "content": "done"}
    assert store.start_turn(cid, result, format="openai-chat").prompt["messages"][2:] == [result]
    unanswered = store.start_turn(cid, "Never mind", format="openai-chat").prompt["messages"]
    assert [message["role"] for message in unanswered] == ["user", "assistant", "tool", "user"]


def test_the_budget_cuts_the_history(store, cid):
    for text in "abc":
        store.turn(cid, text, lambda _: "ok")
    prompt = store.start_turn(cid, "d", format="openai-chat", max_messages=3).prompt
    assert [message["content"] for message in prompt["messages"]] == ["c", "ok", "d"]
    with pytest.raises(TypeError, match="without a format has no option 'max_tokens'"):
        store.turn(cid, "d", str, max_tokens=10)


def test_the_input_counts_in_the_budget(store, cid):
    store.turn(cid, "a", lambda _: "ok")
    long = "word " * 200
    whole = store.context(cid, format="openai-chat", input=long).response.token_count
    prompt = store.start_turn(cid, long, format="openai-chat", max_tokens=whole - 1).prompt
    assert prompt == {"messages": [{"role": "user", "content": long}]}
    with pytest.raises(turnstore.TurnstoreError) as caught:
        store.turn(cid, long, pytest.fail, format="openai-chat", max_tokens=50)
    assert caught.value.reason == pb.ERROR_REASON_CONTEXT_DOES_NOT_FIT
    with pytest.raises(TypeError, match="list of strings"):
        store.start_turn(cid, "b", format="openai-chat", pinned_message_ids="m1")


def test_an_error_in_provider_json_gives_the_callers_own_path(store, cid):
    good, bad = {"role": "user", "content": "Hi"}, {"role": "user", "content": [{"type": "text", "text": 1}]}

    def path(method, *args):
        with pytest.raises(turnstore.InvalidArgumentError) as caught:
            method(cid, *args, format="anthropic")
        assert str(caught.value).startswith(f"{caught.value.detail.field}: ")
        return caught.value.detail.field

    assert path(store.append, bad) == "provider.json.content[0].text"
    assert path(store.append, {"system": "S", "messages": [good, bad]}) == (
        "provider.json.messages[1].content[0].text"
    )
    # A bad input is refused before the model is paid.
    assert path(store.turn, bad, pytest.fail) == "input.content[0].text"
    assert path(store.turn, [good, bad], pytest.fail) == "input[1].content[0].text"
    assert path(store.turn, [good, good], lambda _: bad) == "output.content[0].text"
    misplaced = {"role": "user", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]}
    assert path(store.append, [good, misplaced]) == "provider.json[1].content[0]"
    assert path(store.turn, good, lambda _: [misplaced]) == "output[0].content[0]"


def test_a_turn_passes_on_the_options_of_a_context(store, cid):
    store.turn(cid, "a", lambda _: "ok")
    turn = store.start_turn(cid, "b", format="openai-chat", target=turnstore.v1.TARGET_DEEPSEEK)
    assert turn.prompt["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize("format", [None, "gemini"])
def test_only_an_exclusive_turn_minds_another_writer(store, cid, format):
    def model(_):
        store.append(cid, "meanwhile")
        return "answer"

    with pytest.raises(turnstore.ConflictError):
        store.turn(cid, "lost", model, format=format, exclusive=True)
    store.turn(cid, "kept", model, format=format)
    assert [text for _, text in said(store, cid)] == ["meanwhile", "meanwhile", "kept", "answer"]


def test_with_no_id_the_store_is_never_called(link):
    link.cut()
    with Turnstore(link.url, retry_for=0) as absent:
        assert absent.turn(None, "Hi", lambda messages: text_of(messages[0])) == "Hi"
        assert absent.turn(None, "Hi", dict, format="openai-responses") == {
            "input": [{"role": "user", "content": "Hi"}]
        }


def test_an_async_turn_and_a_streamed_one(store, cid):
    async def model(request):
        return f"{len(request['messages'])} message"

    async def main():
        async with AsyncTurnstore() as client:
            await client.turn(cid, "first", model, format="anthropic")
            turn = await client.start_turn(cid, {"role": "user", "content": "second"}, format="anthropic")
            assert (await client.get(cid)).version == 1
            async with turn.reply() as reply:
                assert (await client.get(cid)).version == 2
                await reply.text("streamed")

    asyncio.run(main())
    assert [text for _, text in said(store, cid)] == ["first", "1 message", "second", "streamed"]


def test_json_given_as_bytes_is_refused_and_not_stored_as_base64(store, cid):
    body = b'{"role":"assistant","content":"Hi"}'
    for mistake in [
        lambda: store.append(cid, body, format="openai-chat"),
        lambda: store.replace(cid, [bytearray(body)], format="openai-chat"),
        lambda: store.context(cid, format="openai-chat", input=body),
        lambda: store.turn(cid, body, lambda _: "Hi", format="openai-chat"),
        lambda: store.turn(cid, "Hi", lambda _: body, format="openai-chat"),
        lambda: tool_call("c1", "f", b"{}"),
    ]:
        with pytest.raises(TypeError, match="not bytes"):
            mistake()
    assert not store.exists(cid)
