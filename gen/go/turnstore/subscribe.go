package turnstore

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "turnstore.invalid/go/turnstore/v1"
)

// OnDisconnect calls report each time a subscription or a watch loses its connection or cannot make one. A
// caught-up mark says that it is back.
func OnDisconnect(report func(error)) grpc.CallOption {
	return callOption{apply: func(p *policy) { p.onDisconnect = report }}
}

// SilenceLimit is how long a subscription or a watch waits for a frame before it reconnects. The default, 40 s,
// is over two of the server's heartbeats.
func SilenceLimit(limit time.Duration) grpc.CallOption {
	return callOption{apply: func(p *policy) { p.silenceLimit = limit }}
}

// Subscribe yields a conversation's frames across lost connections and restarts: each event whole, once and in
// order. After each reconnection a caught-up mark comes again, and so does a reply in progress.
//
// It ends after the conversation's deletion or expiry, at the mark if StopWhenCaughtUp is set, or with an error,
// which may be that of ctx. Once it has had a frame it retries for ever, unless [RetryFor] is given.
func (c *Client) Subscribe(
	ctx context.Context, start *pb.SubscribeRequest, options ...grpc.CallOption,
) iter.Seq2[*pb.SubscribeResponse, error] {
	return func(yield func(*pb.SubscribeResponse, error) bool) {
		request := cloneOrNew(start)
		var begun []*pb.Message // of an event that spans frames
		open := func(ctx context.Context) (grpc.ServerStreamingClient[pb.SubscribeResponse], error) {
			begun = nil
			return c.ConversationServiceClient.Subscribe(ctx, proto.CloneOf(request), oneAttempt(options)...)
		}
		err := reconnecting(ctx, c.defaults, options, open, func(frame *pb.SubscribeResponse) bool {
			event, mark := frame.GetEvent(), cmp.Or(frame.GetCaughtUp(), frame.GetHeartbeat())
			if event.GetMore() {
				begun = append(begun, event.Messages...)
				return true
			}
			if event != nil {
				event.Messages, begun = append(begun, event.Messages...), nil
			}
			if event != nil || mark != nil {
				// With no cursor the conversation does not exist yet, so all that it will hold is new.
				request.Cursor = cmp.Or(event.GetCursor(), mark.GetCursor(), request.Cursor)
				request.FromBeginning = request.Cursor == ""
			}
			last := endsConversation(event) || (request.StopWhenCaughtUp && frame.GetCaughtUp() != nil)
			return yield(frame, nil) && !last
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// WatchConversations yields which conversations changed or went. It resumes as [Client.Subscribe] does, and
// misses no conversation, though notices may merge or repeat.
func (c *Client) WatchConversations(
	ctx context.Context, start *pb.WatchConversationsRequest, options ...grpc.CallOption,
) iter.Seq2[*pb.WatchConversationsResponse, error] {
	return func(yield func(*pb.WatchConversationsResponse, error) bool) {
		request := cloneOrNew(start)
		open := func(ctx context.Context) (grpc.ServerStreamingClient[pb.WatchConversationsResponse], error) {
			return c.ConversationServiceClient.WatchConversations(ctx, proto.CloneOf(request), oneAttempt(options)...)
		}
		err := reconnecting(ctx, c.defaults, options, open, func(frame *pb.WatchConversationsResponse) bool {
			if frame.Cursor != "" {
				request.Cursor, request.FromBeginning = frame.Cursor, false
			}
			return yield(frame, nil)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// reconnecting gives frames to take until it returns false, and opens the stream again whenever it breaks.
func reconnecting[Frame any](
	ctx context.Context, defaults policy, options []grpc.CallOption,
	open func(context.Context) (grpc.ServerStreamingClient[Frame], error), take func(*Frame) bool,
) error {
	retries := outage{policy: defaults.with(options)}
	defaults.retryFor = Forever
	established := defaults.with(options)
	limit := cmp.Or(established.silenceLimit, 40*time.Second)

	read := func() error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		watchdog := time.AfterFunc(limit, func() { cancel(unavailable(fmt.Sprint("no heartbeat for ", limit))) })
		defer watchdog.Stop()
		stream, err := open(ctx)
		for err == nil {
			var frame *Frame
			if frame, err = stream.Recv(); err != nil {
				break
			}
			// The time that the caller takes over a frame is not silence.
			watchdog.Stop()
			retries = outage{policy: established}
			if !take(frame) {
				return nil
			}
			watchdog.Reset(limit)
		}
		if ctx.Err() != nil {
			return contextError(ctx)
		}
		if err == io.EOF {
			return unavailable("the stream ended early")
		}
		return err
	}
	for {
		err := read()
		if err == nil {
			return nil
		}
		if established.onDisconnect != nil && isTransient(err) {
			established.onDisconnect(err)
		}
		if err := retries.pause(ctx, err); err != nil {
			return err
		}
	}
}

func endsConversation(event *pb.Event) bool {
	return event.GetKind() == pb.EventKind_EVENT_KIND_DELETED || event.GetKind() == pb.EventKind_EVENT_KIND_EXPIRED
}

// cloneOrNew returns a message that may be changed. As in gRPC, nil stands for an empty one.
func cloneOrNew[M proto.Message](message M) M {
	clone := message.ProtoReflect().New().Interface()
	proto.Merge(clone, message)
	return clone.(M)
}
