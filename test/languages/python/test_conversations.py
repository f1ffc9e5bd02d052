from datetime import timedelta

import pytest

import turnstore
from turnstore import assistant_message, text_of, user_message
from turnstore import v1 as pb


def test_update_changes_what_is_given_and_nothing_else(store, cid):
    store.append(cid, "Hi", create=pb.Conversation(title="Old", model="m", tags=["a"]))
    updated = store.update(cid, title="New", tags=[], ttl=timedelta(days=1), expected_version=1)
    assert (updated.title, updated.model, updated.tags, updated.ttl.seconds) == ("New", "m", [], 86_400)
    with pytest.raises(turnstore.ConflictError):
        store.update(cid, title="Late", expected_version=1)
    with pytest.raises(TypeError, match="list"):
        store.update(cid, tags="work")


def test_branch_set_head_and_delete(store, cid):
    first, _ = store.append(cid, [user_message("1"), assistant_message("2")]).message_ids
    branch = store.branch(cid, from_message_id=first)
    assert list(map(text_of, store.messages(branch.id))) == ["1"]
    assert store.set_head(cid, first).head_id == first
    store.set_head(cid, first, latest_descendant=True)
    assert [exchange.assistant_text for exchange in store.list_exchanges(cid)] == ["2"]
    assert store.delete(cid)
    assert (store.exists(cid), store.exists(branch.id)) == (False, True)
    assert not store.delete(cid, allow_missing=True)
    with pytest.raises(turnstore.NotFoundError):
        store.delete(cid)


@pytest.mark.parametrize("format", [None, "anthropic"])
def test_a_sidechain_leaves_the_head_alone(store, cid, format):
    store.append(cid, "main")
    for agent in ["search", "plan", "search"]:
        store.append(cid, f"for {agent}", format=format, sidechain=True, agent_id=agent)
    assert list(map(text_of, store.messages(cid))) == ["main"]
    assert list(map(text_of, store.sidechain(cid, "search"))) == ["for search"] * 2
    assert len(store.sidechain(cid)) == 3


def test_listings_go_through_every_page(store, cid):
    ids = [f"{cid}-{number}" for number in range(5)]
    for each in ids:
        store.append(each, "Hi", create=pb.Conversation(user_id=cid, session_id=each, assistant="a"))
    store.append(cid, [user_message(each) for each in ids])
    assert sorted(each.id for each in store.list_conversations(user_id=cid, page_size=2)) == ids
    assert sorted(each.id for each in store.list_sessions(user_id=cid, page_size=2)) == ids
    assert list(map(text_of, store.list_messages(cid, page_size=2))) == ids


def test_a_read_begins_again_if_the_chain_is_erased_between_its_pages(store, cid):
    store.append(cid, [user_message("x" * 2_000_000), user_message("y" * 2_000_000)])
    calls = []

    def token():
        calls.append(None)
        if len(calls) == 2:
            store.replace(cid, "afresh", erase=True)
        return ""

    with turnstore.Turnstore(token=token) as reader:
        assert list(map(text_of, reader.messages(cid))) == ["afresh"]


def test_tags_are_added_and_removed_and_listings_filter(store, cid):
    store.append(cid, "Hi", create=pb.Conversation(user_id=cid, title="Kept", tags=["a", "b"]))
    branch = store.branch(cid).id
    changed = store.update(cid, add_tags=["c"], remove_tags=["a"])
    assert (changed.tags, changed.title) == (["b", "c"], "Kept")
    assert [each.id for each in store.list_conversations(user_id=cid, tags=["b", "c"], light=True)] == [cid]
    assert [each.id for each in store.list_conversations(user_id=cid, branched_from=cid)] == [branch]
    with pytest.raises(TypeError, match="add_tags must be a list"):
        store.update(cid, add_tags="urgent")


def test_messages_that_are_stored_are_skipped(store, cid):
    one, two = user_message("one", id="1"), user_message("two", id="2")
    store.append(cid, one)
    assert store.append(cid, [one, two], skip_existing=True).message_ids == ["1", "2"]
    assert [message.id for message in store.messages(cid)] == ["1", "2"]
