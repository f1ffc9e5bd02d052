import asyncio
import json
import os
import shutil
import subprocess
import uuid
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import claude_agent_sdk as sdk
import pytest
from adapter_kit import (
    ROOT,
    assert_linear,
    losing_an_answer,
    purge,
    said,
    search,
    snippet,
    stored,
    with_client,
)
from claude_agent_sdk.testing import run_session_store_conformance

from turnstore import AsyncTurnstore, v1
from turnstore.claude_agent_sdk import TurnstoreSessionStore

KEY = {"project_key": "project", "session_id": "session"}
ENTRIES = json.loads(Path(__file__).with_name("claude_entries.json").read_text("utf-8"))
TOOL = "mcp__tools__weather"


def entry(speaker, text):
    return {"type": speaker, "uuid": str(uuid.uuid4()), "message": {"role": speaker, "content": text}}


@with_client
async def test_the_official_suite(client):
    await run_session_store_conformance(lambda: TurnstoreSessionStore(client, user_id=uuid.uuid4().hex))


@with_client
async def test_entries_come_back_equal_and_are_typed_messages(client, store, cid):
    sessions = TurnstoreSessionStore(client, user_id=cid)
    await sessions.append(KEY, ENTRIES[:4])
    await sessions.append(KEY, [*ENTRIES[1:], ENTRIES[5]])
    assert await sessions.load(KEY) == ENTRIES
    assert said(store, sessions.conversation_id(KEY)) == [
        ("user", "Look at this", "media", "opaque"),
        ("assistant", "reasoning"),
        ("assistant", "half \ufffd", 'read({"path":"é"})'),
        ("tool", "no call", "= the file's text"),
        ("user", "null"),
    ]
    assert store.get(sessions.conversation_id(KEY)).usage.input_tokens == 15
    assert stored(store, cid).count(b"the file's text") == 1


@with_client
async def test_a_purge_takes_a_users_transcripts_and_no_others(client, store, cid):
    ann, bob = (TurnstoreSessionStore(client, user_id=cid + name) for name in ("ann", "bob"))
    keys = [KEY, {**KEY, "subpath": "subagents/agent-1"}]
    for key in keys:
        await ann.append(key, [entry("user", "Ann's")])
        assert await bob.load(key) is None
        await bob.append(key, [entry("user", "Bob's")])
    purge(store, cid + "ann")
    assert [await ann.load(key) for key in keys] == [None, None]
    assert [await ann.list_subkeys(KEY), stored(store, cid + "ann")] == [[], b""]
    assert [len(await bob.load(key)) for key in keys] == [1, 1]


@with_client
async def test_storage_grows_linearly(client, store, cid):
    sessions = TurnstoreSessionStore(client, user_id=cid)
    await assert_linear(
        store, cid, lambda *texts: sessions.append(KEY, list(map(entry, ("user", "assistant"), texts)))
    )


@pytest.mark.parametrize("key", [KEY, {**KEY, "subpath": "subagents/agent-1"}])
@with_client
async def test_writers_side_by_side_and_a_lost_answer_store_each_entry_once(client, cid, link, key):
    sessions = TurnstoreSessionStore(client, user_id=cid)
    shared, own = entry("user", "shared"), [{"type": "tag", "tag": str(number)} for number in range(4)]
    await asyncio.gather(*(sessions.append(key, [shared, mine]) for mine in own))
    many = [{"type": "lost on the way"}, *({"type": "x", "uuid": str(number)} for number in range(1100))]
    async with AsyncTurnstore(link.url) as remote:
        await losing_an_answer(link, b"lost on", TurnstoreSessionStore(remote, user_id=cid).append(key, many))
    first, *others = await sessions.load(key)
    assert [first, sorted(others[:4], key=str), others[4:]] == [shared, own, many]
    summaries = await sessions.list_session_summaries("project")
    assert [summary["data"]["tag"] for summary in summaries] == (
        [] if "subpath" in key else [others[3]["tag"]]
    )


class Messages(BaseHTTPRequestHandler):
    """Anthropic's endpoint. It calls the tool, then answers with the #numbers of the prompts it was sent."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        contents = [message["content"] for message in request["messages"] if message["role"] == "user"]
        blocks = [[{"text": content}] if isinstance(content, str) else content for content in contents]
        if any("tool_use_id" in block for block in blocks[-1]):
            texts = [block.get("text", "") for content in blocks for block in content]
            block, reason = {"type": "text", "text": ""}, "end_turn"
            delta = {
                "type": "text_delta",
                "text": " ".join(text.split()[0] for text in texts if text.startswith("#")),
            }
        else:
            block, reason = (
                {"type": "tool_use", "id": uuid.uuid4().hex, "name": TOOL, "input": {}},
                "tool_use",
            )
            delta = {"type": "input_json_delta", "partial_json": '{"city":"Oslo"}'}
        message = {"id": uuid.uuid4().hex, "type": "message", "role": "assistant", "model": request["model"]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for kind, fields in {
            "message_start": {
                "message": {**message, "content": [], "usage": {"input_tokens": 10, "output_tokens": 1}}
            },
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 2}},
            "message_stop": {},
        }.items():
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def config_folder(monkeypatch, tmp_path, serve):
    """Gives the SDK's subprocess an environment in which it knows of the mock endpoint alone."""
    for name in set(os.environ) - {"PATH", "TURNSTORE_URL", "RESTART_ADDRESS", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    folder = tmp_path / "config"
    for name, value in {
        "HOME": tmp_path,
        "CLAUDE_CONFIG_DIR": folder,
        "ANTHROPIC_BASE_URL": serve(Messages),
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "DISABLE_AUTOUPDATER": 1,
        "DISABLE_ERROR_REPORTING": 1,
        "DISABLE_TELEMETRY": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    return folder


@sdk.tool("weather", "The weather", {"city": str})
async def weather(_):
    return {"content": [{"type": "text", "text": "drizzle"}]}


def typescript_turn(user_id, key, prompt, cwd):
    options = {
        "resume": key["session_id"],
        "cwd": str(cwd),
        "tools": [],
        "allowedTools": [TOOL],
        "settingSources": [],
        "maxTurns": 3,
        # package.json leaves the npm package's own copy out.
        "pathToClaudeCodeExecutable": str(Path(sdk.__file__).parent / "_bundled/claude"),
    }
    key = {"projectKey": key["project_key"], "sessionId": key["session_id"]}
    given = json.dumps({"userId": user_id, "key": key, "prompt": prompt, "options": options})
    command = [
        "node",
        "--import=tsx",
        "--conditions=turnstore-source",
        "test/languages/claude-turn.ts",
        given,
    ]
    return json.loads(
        subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    )


@with_client
async def test_both_languages_carry_a_session_through_restarts_and_a_redaction(
    client, store, cid, config_folder, tmp_path, restart_server, until
):
    ask, sessions = snippet("Claude Agent SDK")["ask"], TurnstoreSessionStore(client, user_id=cid)
    options = sdk.ClaudeAgentOptions(
        cwd=tmp_path,
        tools=[],
        allowed_tools=[TOOL],
        setting_sources=[],
        max_turns=3,
        mcp_servers={"tools": sdk.create_sdk_mcp_server("tools", tools=[weather])},
    )
    first = await ask(client, options, cid, "#1 My card is 4111")
    key = {"project_key": sdk.project_key_for_directory(tmp_path), "session_id": first.session_id}
    conversation_id = sessions.conversation_id(key)
    await sessions.append(KEY, ENTRIES)
    shutil.rmtree(config_folder)
    restart_server()

    second = typescript_turn(cid, key, "#2 And tomorrow?", tmp_path)
    assert [first.result, second["result"]] == ["#1", "#1 #2"]
    assert second["entries"] == await sessions.load(key)
    assert await sessions.load({**KEY, "session_id": "copy"}) == ENTRIES
    assert second["summaries"][0]["data"]["firstPrompt"] == "#1 My card is 4111"
    turn = [("assistant", f'{TOOL}({{"city":"Oslo"}})'), ("tool", "= drizzle")]
    assert said(store, conversation_id) == [
        *[("user", "#1 My card is 4111"), *turn, ("assistant", "#1")],
        *[("user", "#2 And tomorrow?"), *turn, ("assistant", "#1 #2")],
    ]
    assert store.get(conversation_id).usage.input_tokens == 40
    until(lambda: len(search(store, cid, "drizzle")) == 2 and search(store, cid, "card"))

    question, *others = store.messages(conversation_id)
    store.redact_message(conversation_id, question.id, "#0 Nothing here")
    for message in others[:3]:
        store.redact_message(conversation_id, message.id)
    assert b"card is" in stored(store, cid)
    copies = v1.DocumentWrite(delete_prefix="claude-agent-sdk/copies/")
    store.write_documents(v1.DocumentScope(conversation_id=conversation_id), [copies])
    restart_server()
    options = replace(options, resume=first.session_id)
    assert (await ask(client, options, cid, "#3 Still there?")).result == "#0 #2 #3"
    assert b"card is" not in stored(store, cid)
    [listed] = await sdk.list_sessions_from_store(sessions, directory=str(tmp_path))
    assert [listed.first_prompt, listed.summary] == ["#0 Nothing here", "#3 Still there?"]

    fork = await ask(client, replace(options, fork_session=True), cid, "#4 Elsewhere")
    assert fork.result == "#0 #2 #3 #4"
    assert (
        store.get(sessions.conversation_id({**key, "session_id": fork.session_id})).usage.input_tokens == 20
    )
