"""A SessionStore for the Claude Agent SDK. It needs the `claude-agent-sdk` extra."""

from turnstore.claude_agent_sdk._store import TurnstoreSessionStore

__all__ = ["TurnstoreSessionStore"]
