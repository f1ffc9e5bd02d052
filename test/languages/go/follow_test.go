package tests

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

func TestAFollowedChainEqualsAReadAfterEveryChange(t *testing.T) {
	for _, limit := range []int{0, 2} {
		f := setUp(t)
		next, stop := iter.Pull2(f.client.Follow(f.ctx, f.id, turnstore.FollowOptions{Limit: limit, Wait: true}))
		defer stop()
		var shown turnstore.ChainSnapshot
		// A snapshot that never comes to equal the read ends with the context's error.
		catchUp := func() {
			chain, _ := f.client.GetChain(f.ctx, &pb.GetChainRequest{ConversationId: f.id, Limit: uint32(limit)})
			same := func(a, b *pb.Message) bool { return proto.Equal(a, b) }
			for shown.Version != chain.GetVersion() || !slices.EqualFunc(shown.Messages, chain.GetMessages(), same) {
				snapshot, err, ok := next()
				f.equal([]any{err, ok}, []any{nil, true})
				shown = snapshot
			}
			f.equal([]any{shown.UID, shown.Older + len(shown.Messages)}, []any{chain.GetUid(), int(chain.GetChainLength())})
		}

		random := rand.New(rand.NewPCG(1, 2))
		var ids []string
		for step := range 60 {
			request := f.ask(fmt.Sprint(step))
			switch choice := random.IntN(12); {
			case len(ids) == 0 || choice < 4:
				ids = append(ids, must(f.client.Append(f.ctx, request)).MessageIds...)
			case choice < 6:
				request.Messages[0].ParentId = ids[random.IntN(len(ids))]
				ids = append(ids, must(f.client.Append(f.ctx, request)).MessageIds...)
			case choice < 8:
				must(f.client.SetHead(f.ctx, &pb.SetHeadRequest{ConversationId: f.id, MessageId: ids[random.IntN(len(ids))]}))
			case choice == 8:
				request.Messages[0].Id = ids[random.IntN(len(ids))]
				must(f.client.UpdateMessage(f.ctx, &pb.UpdateMessageRequest{ConversationId: f.id, Message: request.Messages[0]}))
			case choice == 9:
				reply := must(f.client.StartReply(f.ctx, request))
				catchUp()
				f.is(errors.Join(reply.Reasoning("h"), reply.Reasoning("m"), reply.Text("a"), reply.Flush()), nil)
				catchUp()
				call := must(reply.Part(turnstore.ToolCall("c", "f", "{")))
				f.is(errors.Join(reply.ToolArguments(call, "}"), reply.Flush()), nil)
				catchUp()
				must(reply.Finish(nil))
			case choice == 10:
				erase := &pb.ReplaceMessagesRequest{ConversationId: f.id, Messages: request.Messages, Erase: true}
				ids = must(f.client.ReplaceMessages(f.ctx, erase)).MessageIds
			default:
				must(f.client.DeleteConversation(f.ctx, &pb.DeleteConversationRequest{ConversationId: f.id}))
				ids = nil
			}
			catchUp()
		}
	}
}

func TestFollowingEndsWithTheConversation(t *testing.T) {
	f := setUp(t)
	var seen []any
	follow := func() {
		for snapshot, err := range f.client.Follow(f.ctx, f.id, turnstore.FollowOptions{}) {
			seen = append(seen, len(snapshot.Messages), errors.Is(err, turnstore.ErrConversationNotFound))
			must(f.client.DeleteConversation(f.ctx, &pb.DeleteConversationRequest{ConversationId: f.id, AllowMissing: true}))
		}
	}
	must(f.client.Append(f.ctx, f.ask("hi")))
	follow()
	follow()
	f.equal(seen, []any{1, false, 0, false, 0, true})
}
