import asyncio
import io
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.request import urlopen

import pytest

import turnstore
from turnstore import AsyncTurnstore, attachment_part, user_message

FILE = random.Random(1).randbytes(2_500_000)


def test_every_kind_of_content_is_the_same_file(store, tmp_path):
    path = tmp_path / "noise.bin"
    path.write_bytes(FILE)
    stored = store.upload(path, media_type="audio/x-noise")
    assert (stored.filename, stored.media_type, stored.size_bytes) == (path.name, "audio/x-noise", len(FILE))
    assert store.get_attachment(stored.id) == stored
    for content in [FILE, io.BytesIO(FILE), iter([FILE[:7], b"", FILE[7:]])]:
        assert store.upload(content).id == stored.id
    assert store.download(stored.id) == FILE
    assert b"".join(store.download_stream(stored.id, offset=5, length=1_100_000)) == FILE[5:1_100_005]
    assert list(store.download_stream(stored.id, length=0)) == []
    assert store.download(store.upload(b"").id) == b""
    with urlopen(store.attachment_url(stored.id, ttl=timedelta(minutes=1)), timeout=50) as response:
        assert response.read() == FILE


def test_the_asyncio_client_streams_both_ways(tmp_path):
    async def pieces():
        yield FILE[:9]
        yield FILE[9:]

    async def broken():
        yield b"half"
        raise OSError("the disk failed")

    async def main():
        async with AsyncTurnstore() as client:
            stored = await client.upload(pieces())
            assert (await client.upload(path)).id == stored.id
            assert await client.download(stored.id) == FILE
            with pytest.raises(OSError, match="disk failed"):
                await client.upload(broken())
            for _ in range(10):  # The refusal races with the next frames.
                with pytest.raises(turnstore.InvalidArgumentError, match="media_type"):
                    await client.upload(FILE * 4, media_type="no\ntype")

    path = tmp_path / "noise.bin"
    path.write_bytes(FILE)
    asyncio.run(main())


def test_reads_give_large_media_by_reference_on_request(store, cid):
    inline = turnstore.v1.Part(media={"media_type": "image/png", "data": FILE[:70_000]})
    upload = store.upload(b"some notes", media_type="text/plain", filename="notes.txt")
    [id, _] = store.append(
        cid, [user_message([inline, attachment_part(upload)]), turnstore.assistant_message("Seen")]
    ).message_ids
    assert store.messages(cid)[0].parts[0] == inline
    for message in [
        store.messages(cid, media_by_reference=True)[0],
        store.get_message(cid, id, media_by_reference=True),
        next(store.list_messages(cid, media_by_reference=True)),
        next(store.list_exchanges(cid, media_by_reference=True)).user_message,
        next(store.subscribe(cid, from_beginning=True, media_by_reference=True)).event.messages[0],
        next(iter(store.follow(cid, media_by_reference=True))).messages[0],
    ]:
        files = [store.download(part.media.attachment_id) for part in message.parts]
        assert files == [FILE[:70_000], b"some notes"]


def test_an_upload_that_fails_says_why_and_stores_no_half(store, cid, tmp_path):
    def broken():
        yield b"half"
        raise OSError("the disk failed")

    with pytest.raises(OSError, match="disk failed"):
        store.upload(broken(), user_id=cid)
    assert store.conversations.Purge(turnstore.v1.PurgeRequest(user_id=cid)).deleted_attachments == 0
    with pytest.raises(FileNotFoundError):
        store.upload(tmp_path / "missing")
    with pytest.raises(TypeError, match="'rb'"):
        store.upload(io.StringIO("text"))
    with pytest.raises(TypeError, match="Path"):
        store.upload("notes.txt")
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2**29 + 1)
    with pytest.raises(turnstore.ResourceExhaustedError):
        store.upload(tmp_path / "huge")


def test_transfers_outlive_their_connection_but_a_stream_is_never_sent_twice(store, remote, link, until):
    def through_an_outage(transfer):
        with ThreadPoolExecutor() as pool:
            result = pool.submit(transfer)
            until(lambda: link.losing)
            link.cut()
            link.restore()
            return result.result()

    link.lose_the_answer_to(b"the name")
    stored = through_an_outage(lambda: remote.upload(FILE, filename="the name"))
    link.lose_answers(after_bytes=1_500_000)
    assert through_an_outage(lambda: remote.download(stored.id)) == FILE

    released = threading.Event()

    def once():
        yield b"the start"
        released.wait()
        yield b"the rest"

    link.lose_the_answer_to(b"the start")
    with pytest.raises(turnstore.UnavailableError):
        through_an_outage(lambda: remote.upload(once()))
    released.set()
