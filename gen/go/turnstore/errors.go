package turnstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Reason is the stable cause of an [Error]. Each has a constant for errors.Is, such as [ErrConflict].
type Reason pb.ErrorReason

func (r Reason) Error() string {
	return strings.TrimPrefix(pb.ErrorReason(r).String(), "ERROR_REASON_")
}

// These match several reasons, or none, with errors.Is.
var (
	// ErrUnavailable means that no server could answer. A write may have been applied all the same.
	ErrUnavailable = errors.New("turnstore: unavailable")
	// ErrRunLost is any of [ErrRunCancelled], [ErrRunLapsed] and [ErrRunEnded].
	ErrRunLost = errors.New("turnstore: the run is lost")
	// ErrIncompleteStream means that a provider's stream failed, ended early or is in another format.
	ErrIncompleteStream = errors.New("turnstore: the provider's stream is incomplete")
)

// errNoToken wraps an error of [Config.TokenFunc]. The request was not sent.
var errNoToken = errors.New("turnstore: getting a token")

// Error is a failed call: the server's refusal, bad input caught before sending, a lost connection or an ended
// context. grpc's status.Code works on it too.
type Error struct {
	Code    codes.Code
	Message string
	// Detail has the field at fault and, after a conflict, the current head and version. It is nil when no
	// Turnstore server answered; its getters work on nil.
	Detail *pb.ErrorDetail

	cause error
}

// Reason returns the stable cause, or 0 if there is no Detail.
func (e *Error) Reason() Reason { return Reason(e.Detail.GetReason()) }

func (e *Error) Error() string {
	if e.Reason() == 0 {
		return fmt.Sprintf("turnstore: %v: %s", e.Code, e.Message)
	}
	return fmt.Sprintf("turnstore: %v: %s", e.Reason(), e.Message)
}

// Is matches the error's [Reason], [ErrUnavailable], [ErrRunLost] and the context package's errors.
func (e *Error) Is(target error) bool {
	switch reason := e.Reason(); target {
	case ErrUnavailable:
		return e.Code == codes.Unavailable
	case ErrRunLost:
		return reason == ErrRunCancelled || reason == ErrRunLapsed || reason == ErrRunEnded
	case context.Canceled:
		return e.Code == codes.Canceled
	case context.DeadlineExceeded:
		return e.Code == codes.DeadlineExceeded
	default:
		return target == reason
	}
}

// Unwrap returns the cause of the context that ended the call, if one did.
func (e *Error) Unwrap() error { return e.cause }

// GRPCStatus lets grpc's status package read the error.
func (e *Error) GRPCStatus() *status.Status {
	plain := status.New(e.Code, e.Message)
	if e.Detail != nil {
		if detailed, err := plain.WithDetails(e.Detail); err == nil {
			return detailed
		}
	}
	return plain
}

// Detail returns the typed detail of any gRPC error from Turnstore, or nil, on which the getters work too.
func Detail(err error) *pb.ErrorDetail {
	for _, detail := range status.Convert(err).Details() {
		if detail, ok := detail.(*pb.ErrorDetail); ok {
			return detail
		}
	}
	return nil
}

func newError(code codes.Code, reason Reason, message string) *Error {
	return &Error{Code: code, Message: message, Detail: &pb.ErrorDetail{Reason: pb.ErrorReason(reason)}}
}

func invalid(field, problem string) error {
	err := newError(codes.InvalidArgument, ErrInvalidArgument, field+": "+problem)
	err.Detail.Field = field
	return err
}

func unavailable(message string) error {
	return &Error{Code: codes.Unavailable, Message: message}
}

// contextError says why ctx has ended. If this package ended it, that is the error that it gave.
func contextError(ctx context.Context) *Error {
	cause := context.Cause(ctx)
	if err, ok := cause.(*Error); ok {
		return err
	}
	return &Error{Code: status.FromContextError(ctx.Err()).Code(), Message: cause.Error(), cause: cause}
}

// isTransient reports whether the same request may succeed after a pause.
func isTransient(err error) bool {
	return status.Code(err) == codes.Unavailable || isAny(err, ErrOverloaded, ErrRateLimited)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
