"""Failed calls, as exceptions that carry the server's typed detail."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, cast

import grpc
from google.protobuf import any_pb2, empty_pb2, unknown_fields

from turnstore import v1 as pb


class _Reason(int):
    """An `ErrorReason` that prints as its name."""

    def __repr__(self) -> str:
        with suppress(ValueError):  # A newer server may have more reasons.
            return pb.ErrorReason.Name(pb.ErrorReason.ValueType(self))
        return super().__repr__()


class TurnstoreError(grpc.RpcError):
    """A failed call. `reason` is its stable cause, and is unspecified if no server answered."""

    def __init__(self, status: grpc.StatusCode, message: str, detail: pb.ErrorDetail) -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail
        self.reason = cast("pb.ErrorReason.ValueType", _Reason(detail.reason))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, str(self), self.detail)

    def code(self) -> grpc.StatusCode:
        return self.status

    def details(self) -> str:
        return str(self)

    @property
    def retryable(self) -> bool:
        """The same request, with the same request id, may succeed after a pause."""
        return self.status is grpc.StatusCode.UNAVAILABLE or self.reason in _BUSY

    @staticmethod
    def from_rpc(error: grpc.RpcError) -> TurnstoreError:
        """The typed form of an error from a generated stub."""
        if isinstance(error, TurnstoreError):
            return error
        detail = _detail_of(error)
        status, message = error.code(), error.details() or error.code().name
        if not detail.reason:
            status = _transport_status(status, message)
        kind = RunLostError if detail.reason in _RUN_LOST else _BY_STATUS.get(status, TurnstoreError)
        return kind(status, message, detail)


class InvalidArgumentError(TurnstoreError):
    """Bad input. `detail.field` names it."""


class NotFoundError(TurnstoreError):
    """No such conversation, message or session."""


class AlreadyExistsError(TurnstoreError):
    """An id is in use, or a request id was used with other content."""


class ConflictError(TurnstoreError):
    """An `expected_*` did not hold. `detail` has the current head, version and uid."""


class FailedPreconditionError(TurnstoreError):
    """The conversation's state forbids the request."""


class RunLostError(FailedPreconditionError):
    """The run was cancelled, has lapsed or has ended. Stop writing."""


class ProviderStreamError(TurnstoreError):
    """A provider's stream reported an error or ended early. What had come is stored, as interrupted."""


class ResourceExhaustedError(TurnstoreError):
    """The request is over a limit, or the server is."""


class DataLossError(TurnstoreError):
    """A stored record is damaged."""


class UnavailableError(TurnstoreError):
    """The server or its store cannot be reached. A write may have been applied."""


class UnauthenticatedError(TurnstoreError):
    """The token is missing, wrong, expired or revoked."""


class PermissionDeniedError(TurnstoreError):
    """The token does not allow this."""


_BUSY = (pb.ERROR_REASON_OVERLOADED, pb.ERROR_REASON_RATE_LIMITED)
_RUN_LOST = (pb.ERROR_REASON_RUN_CANCELLED, pb.ERROR_REASON_RUN_LAPSED, pb.ERROR_REASON_RUN_ENDED)
_BY_STATUS: dict[grpc.StatusCode, type[TurnstoreError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.ALREADY_EXISTS: AlreadyExistsError,
    grpc.StatusCode.ABORTED: ConflictError,
    grpc.StatusCode.FAILED_PRECONDITION: FailedPreconditionError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ResourceExhaustedError,
    grpc.StatusCode.DATA_LOSS: DataLossError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.UNAUTHENTICATED: UnauthenticatedError,
    grpc.StatusCode.PERMISSION_DENIED: PermissionDeniedError,
}
_STATUS_DETAILS_FIELD = 3


def _transport_status(status: grpc.StatusCode, message: str) -> grpc.StatusCode:
    """What a failure means when no Turnstore server reported it. grpcio says that only in its message."""
    vague = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.CANCELLED)
    # A proxy resets the stream when the server behind it dies.
    if status in vague and "RST_STREAM" in message:
        return grpc.StatusCode.UNAVAILABLE
    if "http2 header with status: 413" in message:
        return grpc.StatusCode.RESOURCE_EXHAUSTED
    if status is grpc.StatusCode.UNKNOWN and message.startswith("Stream removed"):
        return grpc.StatusCode.UNAVAILABLE
    return status


def _detail_of(error: Any) -> pb.ErrorDetail:
    detail = pb.ErrorDetail()
    for key, value in error.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            # A google.rpc.Status, read without its class: that package demands a recent protobuf.
            fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(value))
            for field in fields:
                if field.field_number == _STATUS_DETAILS_FIELD:
                    any_pb2.Any.FromString(field.data).Unpack(detail)
    return detail
