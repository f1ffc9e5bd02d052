from concurrent.futures import ThreadPoolExecutor

import pytest

import turnstore
from turnstore import v1 as pb


def say(store, cid, *contents):
    store.append(cid, [{"role": "user", "content": content} for content in contents], format="openai-chat")


def next_event(frames):
    return next(frame.event for frame in frames if frame.HasField("event"))


def test_it_resumes_with_no_gap_or_repeat_and_ends_at_deletion(store, remote, link, cid):
    say(store, cid, "before")
    frames = remote.subscribe(cid)
    assert next(frames).caught_up.version == 1
    for version in (2, 3):
        link.cut()
        say(store, cid, "while away")
        link.mend()
        assert next_event(frames).version == version
    assert next(frames).caught_up.version == 3
    store.conversations.DeleteConversation(pb.DeleteConversationRequest(conversation_id=cid))
    assert [frame.event.kind for frame in frames] == [pb.EVENT_KIND_DELETED]


def test_a_conversation_made_while_it_was_away_is_seen_from_its_start(store, remote, link, cid):
    frames = remote.subscribe(cid, wait=True)
    assert next(frames).WhichOneof("frame") in ("caught_up", "heartbeat")
    link.cut()
    say(store, cid, "first")
    say(store, cid, "second")
    link.mend()
    assert [next_event(frames).version, next_event(frames).version] == [1, 2]


def test_an_event_cut_between_its_frames_comes_whole_and_once(store, remote, link, cid, until):
    contents = [letter * 1_600_000 for letter in "abc"]
    say(store, cid, *contents)
    link.lose_answers(after_bytes=2_500_000)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(list, remote.subscribe(cid, from_beginning=True, stop_when_caught_up=True))
        until(lambda: link.losing)
        link.cut()
        link.mend()
        [whole, mark] = reading.result()
    assert [message.parts[0].text for message in whole.event.messages] == contents
    assert (whole.event.more, whole.event.cursor) == (False, mark.caught_up.cursor)


def test_a_refusal_is_raised_and_not_retried(store, cid):
    with pytest.raises(turnstore.NotFoundError):
        next(store.subscribe(cid))
