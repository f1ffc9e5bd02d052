"""ADK's artifacts. They are documents of their user, because ADK lets them outlive their session."""

from __future__ import annotations

from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from google.adk.artifacts import BaseArtifactService, artifact_util
from google.adk.artifacts.base_artifact_service import ArtifactVersion, ensure_part
from google.adk.errors.input_validation_error import InputValidationError
from google.genai import types

from turnstore import v1 as pb
from turnstore._adapters.calls import key_prefix
from turnstore._async.client import AsyncTurnstore
from turnstore._errors import ConflictError
from turnstore.adk._events import FRAMEWORK

_USER_NAMESPACE = "user:"
_MOST_REFERENCES = 5
_REMOVED_BY_REWIND = types.Part(inline_data=types.Blob(mime_type="application/octet-stream", data=b""))


@dataclass
class _Artifact:
    """Where one artifact is. Each version has a document that describes it, and one with its content."""

    app_name: str
    user_id: str
    session_id: str | None
    filename: str

    def __post_init__(self) -> None:
        if self.session_id is None or self.filename.startswith(_USER_NAMESPACE):
            self.session_id = None
            self.filename = _USER_NAMESPACE + self.filename.removeprefix(_USER_NAMESPACE)
        self.scope = pb.DocumentScope(user_id=self.user_id)
        folder = _folder(self.app_name, self.user_id, self.session_id)
        self.descriptions = folder + key_prefix("versions", self.filename)
        self.contents = folder + key_prefix("contents", self.filename)


def _folder(app_name: str, user_id: str, session_id: str | None) -> str:
    for field, name in {"app_name": app_name, "user_id": user_id, "session_id": session_id}.items():
        if name is not None:
            artifact_util.validate_path_segment(name, field)
    return key_prefix(FRAMEWORK, app_name, "artifacts", session_id or "")


def _padded(version: int) -> str:
    return f"{version:010d}"


class TurnstoreArtifactService(BaseArtifactService):
    """Keeps every version of each artifact. ADK's user id is Turnstore's."""

    def __init__(self, store: AsyncTurnstore) -> None:
        self._store = store

    async def save_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        artifact: types.Part | dict[str, Any],
        session_id: str | None = None,
        custom_metadata: dict[str, Any] | None = None,
    ) -> int:
        place, part = _Artifact(app_name, user_id, session_id, filename), ensure_part(artifact)
        if artifact_util.is_artifact_ref(part):
            _target(part, app_name, user_id, session_id, _MOST_REFERENCES)
        mime_type, content = _mime_type(part), _content_of(part)
        while True:
            latest = await self._description(place, None)
            version = latest.version + 1 if latest else 0
            description = ArtifactVersion(
                version=version,
                canonical_uri=artifact_util.get_artifact_uri(
                    app_name, user_id, place.filename, version, place.session_id
                ),
                custom_metadata=custom_metadata or {},
                mime_type=mime_type,
            )
            content.key = place.contents + _padded(version)
            put = pb.DocumentPut(
                key=place.descriptions + _padded(version), value=description.model_dump_json().encode()
            )
            with suppress(ConflictError):  # Another writer took this version.
                await self._store.write_documents(
                    place.scope,
                    [pb.DocumentWrite(put=put, expected_version=0), pb.DocumentWrite(put=content)],
                )
                return version

    async def load_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> types.Part | None:
        references_left = _MOST_REFERENCES
        while True:
            place = _Artifact(app_name, user_id, session_id, filename)
            document = await self._version(place.scope, place.contents, version)
            if not document or (part := _part_of(document)) == _REMOVED_BY_REWIND:
                return None
            if not artifact_util.is_artifact_ref(part):
                return part
            target = _target(part, app_name, user_id, session_id, references_left)
            session_id, filename, version = target.session_id, target.filename, target.version
            references_left -= 1

    async def list_artifact_keys(
        self, *, app_name: str, user_id: str, session_id: str | None = None
    ) -> list[str]:
        scope, filenames = pb.DocumentScope(user_id=user_id), set()
        for owner in {None, session_id}:
            prefix = _folder(app_name, user_id, owner) + key_prefix("versions")
            async for document in self._store.list_documents(scope, prefix=prefix, keys_only=True):
                filenames.add(unquote(document.key.removeprefix(prefix).split("/")[0]))
        return sorted(filenames)

    async def delete_artifact(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> None:
        place = _Artifact(app_name, user_id, session_id, filename)
        writes = [pb.DocumentWrite(delete_prefix=prefix) for prefix in (place.descriptions, place.contents)]
        await self._store.write_documents(place.scope, writes)

    async def list_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[int]:
        descriptions = await self.list_artifact_versions(
            app_name=app_name, user_id=user_id, filename=filename, session_id=session_id
        )
        return [description.version for description in descriptions]

    async def list_artifact_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[ArtifactVersion]:
        place = _Artifact(app_name, user_id, session_id, filename)
        documents = self._store.list_documents(place.scope, prefix=place.descriptions)
        return [ArtifactVersion.model_validate_json(document.value) async for document in documents]

    async def get_artifact_version(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> ArtifactVersion | None:
        return await self._description(_Artifact(app_name, user_id, session_id, filename), version)

    async def _description(self, place: _Artifact, version: int | None) -> ArtifactVersion | None:
        document = await self._version(place.scope, place.descriptions, version)
        return ArtifactVersion.model_validate_json(document.value) if document else None

    async def _version(self, scope: pb.DocumentScope, prefix: str, version: int | None) -> pb.Document | None:
        """With no version, the latest."""
        if version is not None:
            return await self._store.get_document(scope, prefix + _padded(version))
        async with aclosing(
            self._store.list_documents(scope, prefix=prefix, reverse=True, page_size=1)
        ) as found:
            return await anext(found, None)


def _target(
    reference: types.Part, app_name: str, user_id: str, session_id: str | None, references_left: int
) -> artifact_util.ParsedArtifactUri:
    """Refuses a reference that is malformed, out of the caller's scope, or one too many."""
    return artifact_util.resolve_artifact_reference(
        file_uri=(reference.file_data and reference.file_data.file_uri) or "",
        app_name=app_name,
        user_id=user_id,
        session_id=session_id,
        remaining_depth=references_left,
    )


def _mime_type(part: types.Part) -> str | None:
    if part.inline_data:
        return part.inline_data.mime_type
    if part.text is not None:
        return "text/plain"
    if not part.file_data:
        raise InputValidationError("An artifact needs inline_data, text or file_data.")
    return None if artifact_util.is_artifact_ref(part) else part.file_data.mime_type


def _content_of(part: types.Part) -> pb.DocumentPut:
    """Inline bytes are the document's value, with the rest as its metadata. Any other part is JSON."""
    if part.inline_data and part.inline_data.data:
        rest = part.model_dump_json(exclude_none=True, exclude={"inline_data": {"data"}})
        return pb.DocumentPut(value=part.inline_data.data, metadata_json=rest)
    return pb.DocumentPut(value=part.model_dump_json(exclude_none=True).encode())


def _part_of(document: pb.Document) -> types.Part:
    part = types.Part.model_validate_json(document.metadata_json or document.value)
    if document.metadata_json and part.inline_data:
        part.inline_data.data = document.value
    return part
