package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Follow yields a subscription's frames. When the connection drops it waits for the server and goes on
// from the last cursor, so each version comes once, in order, as one whole event.
func Follow(
	ctx context.Context, store pb.ConversationServiceClient, start *pb.SubscribeRequest,
) iter.Seq2[*pb.SubscribeResponse, error] {
	return func(yield func(*pb.SubscribeResponse, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		request := proto.CloneOf(start)
		for {
			err := receive(ctx, store, request, yield)
			if err == nil {
				return
			}
			if status.Code(err) != codes.Unavailable && !errors.Is(err, io.EOF) {
				yield(nil, err)
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// receive reads one stream, keeping request ready for the next. It returns nil when no next is wanted.
func receive(
	ctx context.Context, store pb.ConversationServiceClient, request *pb.SubscribeRequest,
	yield func(*pb.SubscribeResponse, error) bool,
) error {
	stream, err := store.Subscribe(ctx, proto.CloneOf(request), grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	var held []*pb.Message // of an event that spans frames
	for {
		frame, err := stream.Recv()
		if err != nil {
			return err
		}
		event, mark := frame.GetEvent(), cmp.Or(frame.GetCaughtUp(), frame.GetHeartbeat())
		if event.GetMore() {
			held = append(held, event.Messages...)
			continue
		}
		if event != nil {
			event.Messages, held = append(held, event.Messages...), nil
		}
		if cursor := cmp.Or(event.GetCursor(), mark.GetCursor()); cursor != "" {
			request.Cursor, request.FromBeginning, request.Wait = cursor, false, false
		} else if mark != nil && request.Cursor == "" {
			// It does not exist yet. If it is made while the connection is down, all its events are due.
			request.FromBeginning = true
		}
		kind := event.GetKind()
		gone := kind == pb.EventKind_EVENT_KIND_DELETED || kind == pb.EventKind_EVENT_KIND_EXPIRED
		if !yield(frame, nil) || gone || (request.StopWhenCaughtUp && frame.GetCaughtUp() != nil) {
			return nil
		}
	}
}
