import time
from datetime import datetime, timedelta, timezone

import pytest

from turnstore import assistant_message, snippet_parts, user_message
from turnstore import v1 as pb


def test_search_filters_pages_and_highlights(store, cid, until):
    messages = [user_message("😀 Crème brûlée, please"), assistant_message("Creme it is", labels={"ok": "1"})]
    question, answer = store.append(cid, messages, create=pb.Conversation(user_id=cid)).message_ids

    def found(*query, **filters):
        return [hit.message_id for hit in store.search_messages(*query, user_id=cid, **filters).hits]

    until(lambda: len(found("creme")) == 2)
    assert found(labels={"ok": "1"}) == [answer]
    assert found("creme", start_time=datetime.now(timezone.utc) + timedelta(hours=1)) == []
    first = store.search_messages("creme", user_id=cid, page_size=1)
    rest = found("creme", page_size=1, page_token=first.next_page_token)
    assert {first.hits[0].message_id, *rest} == {question, answer}
    [hit] = store.search_messages("brulee", user_id=cid, role=pb.ROLE_USER).hits
    assert snippet_parts(hit) == [("😀 Crème ", False), ("brûlée", True), (", please", False)]


@pytest.fixture
def far_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        yield
    time.tzset()


def test_spend_is_grouped_and_a_time_with_no_zone_is_local(store, cid, far_east):
    for model, tokens in [("a", 1), ("b", 2), ("a", 4)]:
        answer = assistant_message("Hi", model=model, usage=pb.Usage(output_tokens=tokens))
        store.append(cid, answer, create=pb.Conversation(user_id=cid))
    report = store.get_usage(user_id=cid, group_by=["model"], start_time=datetime.now() - timedelta(hours=1))
    assert [(row.model, row.output_tokens) for row in report.rows] == [("a", 5), ("b", 2)]
    assert report.total.output_tokens == 7
    assert store.get_usage(user_id=cid, end_time=datetime.now() - timedelta(hours=1)).total.output_tokens == 0
    with pytest.raises(ValueError, match="group_by must be a list"):
        store.get_usage(group_by="day")
