import asyncio

import pytest

import turnstore
from turnstore import (
    AsyncTurnstore,
    ConversationHandle,
    assistant_message,
    change,
    text_of,
    tool_call,
    user_message,
)
from turnstore import v1 as pb


def test_every_change_in_the_schema_has_a_builder_and_a_method():
    for field in pb.StateChange.DESCRIPTOR.fields:
        assert callable(getattr(change, field.name))
        assert callable(getattr(ConversationHandle, field.name))


def test_each_method_commits_its_change_and_returns_its_result(store, cid):
    handle = store.conversation(cid, create=pb.Conversation(title="Brief"))
    assert handle.look_up_form_field("idea") == ""
    assert (handle.load().version, handle.load().messages, store.exists(cid)) == (0, [], False)

    assert [handle.increment_sequence(), handle.increment_sequence()] == [1, 2]
    handle.append(assistant_message(tool_call("c1", "ask")))
    assert [each.call.id for each in handle.load().open_tool_calls] == ["c1"]
    handle.store_form_field("idea", "c1")
    assert handle.look_up_form_field("idea") == "c1"
    assert handle.enqueue_tool_output("c1", {"idea": "x"}) == handle.load().head_id
    assert handle.clear_tool_outputs(5) == 1
    handle.set_question_definitions([pb.QuestionDefinition(id="q", name="idea", label="What?")])
    assert handle.store_question_label(predefined_id="q") == "What?"
    assert handle.store_question_label("why", generated_text="Why?") == "Why?"
    assert handle.clear_question_labels() == 2
    handle.put_draft_block(pb.DraftBlock(id="b"))
    handle.put_draft_block(pb.DraftBlock(id="a"), position=0)
    assert [block.id for block in handle.load().state.draft_blocks] == ["a", "b"]
    assert handle.delete_draft_block("a") == 1
    handle.set_skill("plan", "step-2")
    assert handle.cancel_skill() == pb.Skill(skill_key="plan", resume_at="step-2")
    assert handle.load().state.skill_cancelled
    handle.clear_skill_cancelled()
    handle.set_skill("plan")
    handle.clear_skill()
    assert (handle.cancel_skill(), handle.load().state.skill_cancelled) == (None, False)
    handle.set_variable("n", {"big": 2**64})
    assert handle.get_variable("n") == {"big": 2**64}
    assert (handle.delete_variable("n"), handle.get_variable("n", "unset")) == (1, "unset")
    handle.record_usage(pb.Usage(input_tokens=3), "m")
    handle.replace_state(pb.WorkingState(sequence_number=7))
    assert (handle.load().state, handle.load().usage.input_tokens) == (pb.WorkingState(sequence_number=7), 3)
    assert store.get(cid).title == "Brief"


def test_load_is_cached_until_a_write_and_gives_copies(store, cid):
    handle = store.conversation(cid)
    handle.append("mine")
    handle.load().messages[0].parts[0].text = "changed"
    store.append(cid, "theirs")
    assert list(map(text_of, handle.load().messages)) == ["mine"]
    with pytest.raises(turnstore.ConflictError):
        handle.append("stale", expected_version=handle.load().version)
    assert list(map(text_of, handle.load().messages)) == ["mine", "theirs"]
    store.delete(cid)
    handle.invalidate()
    assert handle.load().version == 0


def test_load_serves_nothing_that_another_client_has_changed(store, remote, cid):
    first, second = store.append(cid, [user_message("secret"), user_message("typo")]).message_ids
    branch = store.branch(cid).id
    handle, branched = remote.conversation(cid), remote.conversation(branch)

    def texts():
        return [list(map(text_of, each.load().messages)) for each in (handle, branched)]

    assert texts() == [["secret", "typo"]] * 2
    store.update_message(cid, second, parts="fixed")
    assert texts() == [["secret", "fixed"], ["secret", "typo"]]
    store.redact_message(cid, first, "[removed]")
    assert texts() == [["[removed]", "fixed"], ["[removed]", "typo"]]
    store.replace(cid, "new", erase=True)
    store.delete(branch)
    assert texts() == [["new"], []]


def test_a_message_is_updated_labelled_and_deleted_through_a_run(store, cid):
    [id] = store.append(cid, user_message("Hi", labels={"a": "b"}, metadata_json="{}")).message_ids
    with store.run(cid) as run:
        rated = run.update_message(id, labels={"rating": "up"})
        assert (text_of(rated), rated.labels, rated.metadata_json) == ("Hi", {"rating": "up"}, "{}")
        assert run.update_message(id, labels={}).labels == {}
        with pytest.raises(turnstore.ConflictError):
            run.redact_message(id, expected_version=1)
        assert run.redact_message(id) == run.load().messages[0] == store.get_message(cid, id)
    assert (run.load().messages[0].redacted, run.load().messages[0].parts) == (True, [])


def test_a_load_is_of_one_version_while_others_write(cid):
    async def main():
        async with AsyncTurnstore() as client:
            handle = client.conversation(cid)

            async def write():
                for _ in range(30):
                    await handle.append("x", state_changes=[change.increment_sequence()])

            writing = asyncio.create_task(write())
            while not writing.done():
                loaded = await handle.load()
                assert len(loaded.messages) == loaded.state.sequence_number == loaded.version
                await asyncio.sleep(0)
            assert (await handle.load()).version == 30

    asyncio.run(main())


@pytest.mark.parametrize("value", [float("nan"), b"bytes", {1, 2}])
def test_a_variable_that_json_cannot_hold_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="JSON"):
        change.set_variable("v", value)
