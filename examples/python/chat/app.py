"""A chat whose answers survive a reload, and can be stopped through any of its processes.

An answer is written to Turnstore in the background, and every tab reads it from there. So the app keeps no
state, and may run as many workers as you like. It has no login: check who may open a chat before you deploy.
docs/python.md says how to run it.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import BackgroundTasks, Body, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, StreamingResponse
from openai import AsyncOpenAI

from turnstore import (
    AsyncReply,
    AsyncTurnstore,
    ConflictError,
    FailedPreconditionError,
    NotFoundError,
    RunLostError,
    assistant_message,
    text_of,
)
from turnstore import v1 as pb

MODEL = os.environ.get("OPENAI_MODEL", "mock")
openai = AsyncOpenAI()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, AsyncTurnstore]]:
    async with AsyncTurnstore() as store:
        yield {"store": store}


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/chats/{chat_id}/messages", status_code=202)
async def ask(
    chat_id: str, text: Annotated[str, Body(embed=True)], request: Request, background: BackgroundTasks
) -> None:
    store: AsyncTurnstore = request.state.store
    turn = await store.start_turn(chat_id, text, format="openai-chat", max_tokens=8000, exclusive=True)
    # The reply opens here, so that a refusal reaches the user, and closes in the background.
    opened = AsyncExitStack()
    try:
        reply = await opened.enter_async_context(turn.reply(assistant_message(model=MODEL)))
    except (ConflictError, FailedPreconditionError) as error:
        raise HTTPException(409, "Wait for the answer, or stop it.") from error
    background.add_task(answer, opened, reply, turn.prompt)


async def answer(opened: AsyncExitStack, reply: AsyncReply, prompt: dict[str, Any]) -> None:
    with suppress(RunLostError):  # Someone pressed Stop.
        async with opened:
            stream = openai.chat.completions.create(
                model=MODEL, stream=True, stream_options={"include_usage": True}, **prompt
            )
            await reply.pipe(stream, format="openai-chat")


@app.post("/chats/{chat_id}/stop", status_code=204)
async def stop(chat_id: str, request: Request) -> None:
    store: AsyncTurnstore = request.state.store
    with suppress(NotFoundError):
        await store.cancel(chat_id)


@app.get("/chats/{chat_id}/events")
async def events(chat_id: str, request: Request) -> StreamingResponse:
    store: AsyncTurnstore = request.state.store

    async def chains() -> AsyncIterator[str]:
        async for chain in store.follow(chat_id, limit=20, wait=True):
            yield f"data: {json.dumps([shown(message) for message in chain.messages])}\n\n"

    return StreamingResponse(chains(), media_type="text/event-stream")


def shown(message: pb.Message) -> dict[str, str]:
    return {
        "role": pb.Role.Name(message.role).removeprefix("ROLE_").lower(),
        "status": pb.MessageStatus.Name(message.status).removeprefix("MESSAGE_STATUS_").lower(),
        "text": text_of(message),
    }
