package tests

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

func TestAReplyASubscriptionAndAWatchOutlastARestart(t *testing.T) {
	f := setUp(t)
	owner := &pb.Conversation{UserId: f.id}
	reply := must(f.client.StartReply(f.ctx, &pb.AppendRequest{ConversationId: f.id, Create: owner}))
	defer reply.Close()

	subscribed, versions := make(chan bool, 8), make(chan []uint64)
	go func() {
		var seen []uint64
		for frame, err := range f.client.Subscribe(f.ctx, &pb.SubscribeRequest{ConversationId: f.id, FromBeginning: true}) {
			if event := must(frame, err).GetEvent(); event != nil {
				seen = append(seen, event.Version)
				subscribed <- true
			}
		}
		versions <- seen
	}()
	<-subscribed

	restarted := false
	for frame, err := range f.client.WatchConversations(f.ctx, &pb.WatchConversationsRequest{UserId: f.id}) {
		notices := must(frame, err).Notices
		if slices.ContainsFunc(notices, func(n *pb.ConversationNotice) bool { return n.ConversationId == f.id+"2" }) {
			break
		}
		if !restarted {
			restarted = true
			f.is(reply.Text("before, "), nil)
			f.is(reply.Flush(), nil)
			// Until the proxy is back, only a client that goes round it can write.
			f.proxy.down.Store(true)
			restartServer()
			f.is(reply.Text("after"), nil)
			missed := &pb.CreateConversationRequest{Conversation: &pb.Conversation{Id: f.id + "2", UserId: f.id}}
			must(connect(t, turnstore.Config{}).CreateConversation(f.ctx, missed))
			f.proxy.down.Store(false)
		}
	}
	must(reply.Finish(nil))
	f.endsWith(complete, "before, after")
	<-subscribed
	must(f.client.DeleteConversation(f.ctx, &pb.DeleteConversationRequest{ConversationId: f.id}))
	f.equal(<-versions, []uint64{1, 2, 3})
}

func TestAnEventThatSpansFramesComesWholeThoughItIsCut(t *testing.T) {
	f := setUp(t)
	large := turnstore.UserMessage(strings.Repeat(".", 2<<20))
	must(f.client.Append(f.ctx, &pb.AppendRequest{ConversationId: f.id, Messages: []*pb.Message{large, large, large}}))
	f.proxy.budget.Store(5 << 20)
	var counts []int
	all := &pb.SubscribeRequest{ConversationId: f.id, FromBeginning: true, StopWhenCaughtUp: true}
	for frame, err := range f.client.Subscribe(f.ctx, all) {
		if event := must(frame, err).GetEvent(); event != nil {
			counts = append(counts, len(event.Messages))
		}
	}
	f.equal([]any{counts, f.proxy.cuts.Load()}, []any{[]int{3}, int64(1)})
	f.equal(len(f.messages()), 3)
}

func TestASilentSubscriptionReconnectsAndMissesNoCreation(t *testing.T) {
	f := setUp(t)
	options := turnstore.OnDisconnect(func(err error) {
		f.is(err, turnstore.ErrUnavailable)
		f.proxy.muted.Store(false)
	})
	waiting, created := &pb.SubscribeRequest{ConversationId: f.id, Wait: true}, false
	for frame, err := range f.client.Subscribe(f.ctx, waiting, options, turnstore.SilenceLimit(500*time.Millisecond)) {
		if event := must(frame, err).GetEvent(); event != nil {
			f.equal(texts(event.Messages), []string{"unseen"})
			return
		}
		if !created {
			created = true
			f.proxy.muted.Store(true)
			must(connect(t, turnstore.Config{}).Append(f.ctx, f.ask("unseen")))
		}
	}
	t.Fatal("the subscription ended")
}

func TestASubscriptionEndsWithOneError(t *testing.T) {
	f := setUp(t)
	failure := func(ctx context.Context, wait bool, onFrame func()) error {
		var failures []error
		for _, err := range f.client.Subscribe(ctx, &pb.SubscribeRequest{ConversationId: f.id, Wait: wait}) {
			if err != nil {
				failures = append(failures, err)
			}
			onFrame()
		}
		f.equal(len(failures), 1)
		return failures[0]
	}
	f.is(failure(f.ctx, false, func() {}), turnstore.ErrConversationNotFound)
	ctx, cancel := context.WithCancel(f.ctx)
	f.is(failure(ctx, true, cancel), context.Canceled)
	f.is(failure(f.ctx, true, func() { f.client.Close() }), context.Canceled)
}
