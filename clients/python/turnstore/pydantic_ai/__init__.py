"""A ConversationStore for Pydantic AI. It needs the `pydantic-ai` extra."""

from turnstore.pydantic_ai._store import TurnstoreConversationStore

__all__ = ["TurnstoreConversationStore"]
