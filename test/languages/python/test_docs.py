import asyncio
import re
from pathlib import Path

from agents import Agent, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message
from openai import OpenAI
from provider_streams import RESPONSES, TEXT
from test_pipe import Provider

from turnstore import AsyncTurnstore

PAGE = Path(__file__).parents[3] / "docs/python.md"


def test_the_snippets_run_and_print_what_their_comments_say(store, capsys, serve):
    set_tracing_disabled(True)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    names = {}
    exec(compile(code, PAGE.name, "exec"), names)
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)

    provider = Provider(serve)
    provider.events = RESPONSES["openai-responses"][0]
    names["stream_answer"](OpenAI(api_key="dummy", base_url=provider.url), "Weather?")
    assert capsys.readouterr().out.startswith("".join(TEXT))

    async def ask():
        async with AsyncTurnstore() as client:
            agent = Agent(name="Support", model=ScriptedModel([[assistant_message("Restart it.")]]))
            return await names["ask"](client, agent, "It is broken.")

    assert asyncio.run(ask()) == "Restart it."
    assert [message.parts[0].text for message in store.messages("support-42")] == [
        "It is broken.",
        "Restart it.",
    ]
