package turnstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "turnstore.invalid/go/turnstore/v1"
)

// FollowOptions say what [Client.Follow] holds.
type FollowOptions struct {
	// Limit holds only the newest so many messages. Default: all.
	Limit int
	// Wait shows a missing conversation as empty and waits for it, after a deletion too.
	Wait bool
	// MediaByReference gives large inline media as an attachment id, without its bytes.
	MediaByReference bool
}

// ChainSnapshot is the active chain at one moment. Do not change it: later snapshots share its unchanged messages.
type ChainSnapshot struct {
	// Messages are oldest first. A live reply is there as far as it has come.
	Messages []*pb.Message
	// Older is how many messages of the chain come before these.
	Older int
	// UID is empty while the conversation does not exist.
	UID     string
	Version uint64
}

// Follow yields a conversation's active chain, and again after each change and each piece of a live reply. It
// resumes as [Client.Subscribe] does. After a deletion it yields an empty snapshot and, unless it waits, ends.
func (c *Client) Follow(
	ctx context.Context, conversationID string, follow FollowOptions, options ...grpc.CallOption,
) iter.Seq2[ChainSnapshot, error] {
	return func(yield func(ChainSnapshot, error) bool) {
		if follow.Limit < 0 {
			yield(ChainSnapshot{}, invalid("Limit", "expected 0 or more"))
			return
		}
		f := follower{client: c, id: conversationID, FollowOptions: follow, options: options}
		f.Limit = cmp.Or(f.Limit, math.MaxInt)
		for {
			again, err := f.followUntilDeleted(ctx, func() bool { return yield(f.current, nil) })
			deletedMeanwhile := f.current.UID != "" && errors.Is(err, ErrConversationNotFound)
			switch {
			case again || errors.Is(err, ErrCursorExpired) || (deletedMeanwhile && f.Wait):
				continue
			case deletedMeanwhile:
				yield(ChainSnapshot{}, nil)
			case err != nil:
				yield(ChainSnapshot{}, err)
			}
			return
		}
	}
}

type follower struct {
	FollowOptions
	client  *Client
	id      string
	options []grpc.CallOption
	current ChainSnapshot
}

// followUntilDeleted calls show after each change, until that returns false or the conversation is gone.
func (f *follower) followUntilDeleted(ctx context.Context, show func() bool) (again bool, err error) {
	cursor, err := f.read(ctx)
	if err != nil || !show() {
		return false, err
	}
	// The server has answered once, so from here on an outage is waited out.
	f.options = append([]grpc.CallOption{RetryFor(Forever)}, f.options...)
	request := &pb.SubscribeRequest{
		ConversationId: f.id, Cursor: cursor, FromBeginning: cursor == "", Wait: f.Wait, MediaByReference: f.MediaByReference,
	}
	for frame, err := range f.client.Subscribe(ctx, request, f.options...) {
		if err != nil {
			return false, err
		}
		if frame.GetHeartbeat() != nil || frame.GetCaughtUp() != nil {
			continue
		}
		if endsConversation(frame.GetEvent()) {
			f.current = ChainSnapshot{}
			return show() && f.Wait, nil
		}
		uid := cmp.Or(frame.GetEvent().GetUid(), f.current.UID)
		if next, ok := f.current.after(frame, f.Limit); ok {
			f.current = next
		} else if _, err := f.read(ctx); err != nil {
			return false, err
		}
		if replaced := f.current.UID != uid; replaced || !show() {
			return replaced, nil
		}
	}
	return false, nil
}

// read returns the chain's cursor, or "" while waiting for the conversation to be created.
func (f *follower) read(ctx context.Context) (cursor string, err error) {
	request := &pb.GetChainRequest{ConversationId: f.id, MediaByReference: f.MediaByReference}
	chain, err := f.client.readChain(ctx, request, f.Limit, f.options...)
	if err != nil && !(f.Wait && errors.Is(err, ErrConversationNotFound)) {
		return "", err
	}
	messages := chain.GetMessages()
	f.current = ChainSnapshot{messages, int(chain.GetChainLength()) - len(messages), chain.GetUid(), chain.GetVersion()}
	return chain.GetCursor(), nil
}

// after applies a frame to the chain. It returns false if that needs messages that are not loaded.
func (s ChainSnapshot) after(frame *pb.SubscribeResponse, limit int) (ChainSnapshot, bool) {
	if event := frame.GetEvent(); event != nil {
		// A read in between may have got ahead of the stream.
		if event.Version <= s.Version {
			return s, true
		}
		return s.afterEvent(event, limit)
	}
	// On the main chain only the head can be streaming.
	last, id := len(s.Messages)-1, cmp.Or(frame.GetReply().GetId(), frame.GetDeltas().GetMessageId())
	if last < 0 || s.Messages[last].Id != id || s.Messages[last].Status != statusStreaming {
		return s, true
	}
	held, reply := s.Messages[last], frame.GetReply()
	if deltas := frame.GetDeltas(); deltas != nil {
		if deltas.Index > held.NextDeltaIndex {
			return s, false
		}
		reply = withDeltas(held, deltas.Deltas[min(int(held.NextDeltaIndex-deltas.Index), len(deltas.Deltas)):])
	} else if reply.Status == statusStreaming && reply.NextDeltaIndex < held.NextDeltaIndex {
		return s, true
	}
	s.Messages = append(s.Messages[:last:last], reply)
	return s, true
}

func (s ChainSnapshot) afterEvent(event *pb.Event, limit int) (ChainSnapshot, bool) {
	held := s.Messages
	if event.Kind == pb.EventKind_EVENT_KIND_ERASED {
		held = nil
	}
	brought := map[string]*pb.Message{}
	for _, message := range event.Messages {
		brought[message.Id] = message
	}
	// Walk up from the new head through the event's messages, to the one where the held chain takes over.
	var added []*pb.Message
	joint := event.HeadId
	for ; brought[joint] != nil; joint = brought[joint].ParentId {
		added = append(added, brought[joint])
	}
	slices.Reverse(added)
	kept := slices.IndexFunc(held, func(message *pb.Message) bool { return message.Id == joint }) + 1
	older := s.Older
	if joint == "" {
		older = 0
	} else if kept == 0 && (len(held) == 0 || held[0].ParentId != joint) {
		return s, false
	}
	messages := slices.Concat(held[:kept], added)
	for index, message := range held[:kept] {
		messages[index] = cmp.Or(brought[message.Id], message)
	}
	excess := max(0, len(messages)-limit)
	return ChainSnapshot{messages[excess:], older + excess, event.Uid, event.Version}, older == 0 || len(messages) >= limit
}

// withDeltas returns a copy of a live reply, with deltas that the server has accepted for it.
func withDeltas(reply *pb.Message, deltas []*pb.Delta) *pb.Message {
	reply = proto.CloneOf(reply)
	reply.NextDeltaIndex += uint32(len(deltas))
	for _, delta := range deltas {
		if int(delta.Part) == len(reply.Parts) {
			begun := Text("")
			if _, ok := delta.Change.(*pb.Delta_Reasoning); ok {
				begun = emptyReasoning()
			}
			reply.Parts = append(reply.Parts, begun)
		}
		part := delta.GetWholePart()
		if part == nil {
			part = extended(reply.Parts[delta.Part], delta.GetText()+delta.GetReasoning()+delta.GetArguments())
			part.Signature += delta.GetSignature()
		}
		reply.Parts[delta.Part] = part
	}
	return reply
}
