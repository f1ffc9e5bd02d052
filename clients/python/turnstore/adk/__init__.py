"""Session and artifact services for Google's Agent Development Kit. They need the `adk` extra."""

from turnstore.adk._artifacts import TurnstoreArtifactService
from turnstore.adk._sessions import TurnstoreSessionService

__all__ = ["TurnstoreArtifactService", "TurnstoreSessionService"]
