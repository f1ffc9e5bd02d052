package turnstore

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "turnstore.invalid/go/turnstore/v1"
)

// interceptor adds the token, request ids, retries and typed errors to the calls of every service.
type interceptor struct {
	address  string
	token    func(context.Context) (string, error)
	defaults policy
}

func (i interceptor) unary(
	ctx context.Context, method string, request, response any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	policy := i.defaults.with(options)
	if method == pb.AdminService_CreateKey_FullMethodName {
		// A retry could leave behind a key whose token nobody received.
		policy.retryFor = 0
	}
	request = withRequestID(request)
	return policy.retry(ctx, func() error {
		authorized, err := i.authorize(ctx)
		if err != nil {
			return err
		}
		err = i.typed(ctx, conn, request, invoke(authorized, method, request, response, conn, options...))
		if err == io.EOF {
			err = unavailable("the call ended without a response")
		}
		if deletion, ok := request.(*pb.DeleteConversationRequest); ok && status.Code(err) == codes.Unavailable {
			// Deleting also removes the stored request id, so a retry must accept that the conversation is missing.
			request = withField(deletion, "allow_missing", true)
		}
		return err
	})
}

func (i interceptor) stream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn,
	method string, open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	s := &stream{
		ctx:        ctx,
		retries:    outage{policy: i.defaults.with(options)},
		repeatable: !desc.ClientStreams,
		typed:      func(request any, err error) error { return i.typed(ctx, conn, request, err) },
	}
	s.open = func() (grpc.ClientStream, error) {
		authorized, err := i.authorize(ctx)
		if err != nil {
			return nil, err
		}
		opened, err := open(authorized, desc, conn, method, options...)
		return opened, s.typed(nil, err)
	}
	if err := s.connect(); err != nil {
		return nil, err
	}
	return s, nil
}

func (i interceptor) authorize(ctx context.Context) (context.Context, error) {
	token, err := i.token(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoToken, err)
	}
	token = strings.TrimSpace(token)
	if token == "" {
		return ctx, nil
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r < '!' || r > '~' }) {
		return nil, invalid("Token", "expected an API key or a JWT: printable ASCII with no spaces")
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), nil
}

// typed turns what grpc returned for a request into an *Error. It leaves nil and io.EOF as they are.
func (i interceptor) typed(ctx context.Context, conn *grpc.ClientConn, request any, err error) error {
	answer, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	typed := &Error{Code: answer.Code(), Message: answer.Message(), Detail: Detail(err)}
	switch {
	case typed.Detail != nil:
		return typed
	case ctx.Err() != nil:
		return contextError(ctx)
	case conn.GetState() == connectivity.Shutdown:
		return &Error{Code: codes.Canceled, Message: "the client is closed"}
	}
	if message, ok := request.(proto.Message); ok && typed.Code == codes.Internal {
		if _, err := proto.Marshal(message); err != nil {
			return invalid("request", err.Error())
		}
	}
	switch typed.Code {
	case codes.Unavailable, codes.Internal, codes.Unknown, codes.Canceled:
		// The server's own errors have a detail, so the connection or a proxy broke the call.
		return unavailable(fmt.Sprintf("no answer from %s: %s", i.address, typed.Message))
	}
	return typed
}

// stream is a streaming call. One with a single request is retried until its first response; after that, only
// the caller knows where to resume. The others are retried until they are open.
type stream struct {
	grpc.ClientStream
	ctx        context.Context
	open       func() (grpc.ClientStream, error)
	typed      func(request any, err error) error
	retries    outage
	repeatable bool
	first      any
}

func (s *stream) connect() error {
	for {
		opened, err := s.open()
		if err == nil {
			s.ClientStream = opened
			return nil
		}
		if err := s.retries.pause(s.ctx, err); err != nil {
			return err
		}
	}
}

func (s *stream) SendMsg(request any) error {
	if s.first == nil {
		request = withRequestID(request)
		s.first = request
	}
	return s.typed(request, s.ClientStream.SendMsg(request))
}

func (s *stream) RecvMsg(response any) error {
	for {
		err := s.typed(nil, s.ClientStream.RecvMsg(response))
		if err == nil || err == io.EOF || !s.repeatable {
			s.repeatable = false
			return err
		}
		if err := s.retries.pause(s.ctx, err); err != nil {
			return err
		}
		if err := s.connect(); err != nil {
			return err
		}
		// If sending fails, receiving says why.
		_ = s.ClientStream.SendMsg(s.first)
		_ = s.CloseSend()
	}
}

// withRequestID returns the request, or a copy with a new request id if it takes one and has none.
func withRequestID[Request any](request Request) Request {
	write, ok := any(request).(interface {
		proto.Message
		GetRequestId() string
	})
	if !ok || write.GetRequestId() != "" {
		return request
	}
	var id [16]byte
	rand.Read(id[:])
	return withField[proto.Message](write, "request_id", base64.RawURLEncoding.EncodeToString(id[:])).(Request)
}

// withField returns a shallow copy of a request with one field set. The caller may be using the original again.
func withField[Request proto.Message](request Request, name protoreflect.Name, value any) Request {
	original := request.ProtoReflect()
	copied := original.New()
	original.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		copied.Set(field, value)
		return true
	})
	copied.SetUnknown(original.GetUnknown())
	copied.Set(original.Descriptor().Fields().ByName(name), protoreflect.ValueOf(value))
	return copied.Interface().(Request)
}
