package tests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

var billed = &pb.Finish{Usage: &pb.Usage{InputTokens: 12, OutputTokens: 5}}

func (f fixture) outputTokens() int { return int(f.conversation().Usage.GetOutputTokens()) }

func chunk(text string) string {
	return fmt.Sprintf(`{"model":"m","choices":[{"index":0,"delta":{"content":%q}}]}`, text)
}

const lastChunk = `{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":12,"completion_tokens":5}}`

type sdkChunk struct{ raw string }

func (c sdkChunk) RawJSON() string { return c.raw }

func TestAReplyStoresItsPartsThoughResponsesAreLost(t *testing.T) {
	f := setUp(t)
	f.proxy.loseNextResponse()
	reply := must(f.client.StartReply(f.ctx, f.ask("hi")))
	f.proxy.loseNextResponse()
	f.is(errors.Join(reply.Reasoning("h"), reply.Reasoning("m"), reply.Signature(pb.Format_FORMAT_ANTHROPIC, "sig")), nil)
	f.is(errors.Join(reply.Reasoning("more"), reply.Flush()), nil)
	// A byte at a time cuts the characters, and makes several batches.
	text := strings.Repeat("é😀", 400)
	must(io.Copy(reply, iotest.OneByteReader(strings.NewReader(text+"\xff.\xf0\x9f"))))
	first, other := must(reply.Part(turnstore.ToolCall("a", "f", "{"))), must(reply.Part(turnstore.ToolCall("b", "f", "")))
	f.is(errors.Join(reply.ToolArguments(other, "[]"), reply.ToolArguments(first, "}")), nil)
	f.is(reply.ToolArguments(0, "x"), turnstore.ErrInvalidArgument)
	f.is(reply.Event(chat, chunk("x")), turnstore.ErrInvalidArgument)
	f.is(reply.Flush(), nil)
	f.proxy.loseNextResponse()
	must(reply.Finish(billed))

	thought := func(text string) *pb.Part_Reasoning { return &pb.Part_Reasoning{Reasoning: &pb.Reasoning{Text: text}} }
	want := &pb.Message{Parts: []*pb.Part{
		{Kind: thought("hm"), Signature: "sig", SignatureFormat: pb.Format_FORMAT_ANTHROPIC},
		{Kind: thought("more")},
		turnstore.Text(text + "\uFFFD.\uFFFD"),
		turnstore.ToolCall("a", "f", "{}"),
		turnstore.ToolCall("b", "f", "[]"),
	}}
	if got := (&pb.Message{Parts: must(reply.Messages(f.ctx))[0].Parts}); !proto.Equal(got, want) {
		t.Fatalf("got %v", got)
	}
	f.equal([]any{len(f.messages()), f.outputTokens(), f.proxy.cuts.Load()}, []any{2, 5, int64(3)})
	f.is(reply.Text("late"), turnstore.ErrMessageFinished)
	f.is(reply.Close(), nil)
}

func TestAReplySendsAgainWhatTheStoreLost(t *testing.T) {
	lost := false
	f := setUp(t, grpc.WithChainUnaryInterceptor(func(
		ctx context.Context, method string, in, out any, conn *grpc.ClientConn, next grpc.UnaryInvoker, _ ...grpc.CallOption,
	) error {
		if request, ok := in.(*pb.AppendDeltaRequest); ok && len(request.Deltas) > 0 && !lost {
			lost, out.(*pb.AppendDeltaResponse).Status = true, pb.MessageStatus_MESSAGE_STATUS_STREAMING
			return nil
		}
		return next(ctx, method, in, out, conn)
	}))
	must(f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, reply *turnstore.Reply) error {
		return errors.Join(reply.Text("one "), reply.Flush(), reply.Text("two"))
	}))
	f.endsWith(complete, "one two")
}

func TestAReplyRecordsAProvidersStream(t *testing.T) {
	f := setUp(t)
	body := "\uFEFFdata: " + chunk("It is ") + "\r\n\r\n: ping\n\nevent: x\ndata:" +
		strings.Replace(chunk("3 °C"), ",", ",\ndata: ", 1) + "\n\ndata: " + lastChunk
	reply := must(f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, reply *turnstore.Reply) error {
		return reply.Pipe(chat, iotest.OneByteReader(strings.NewReader(body)))
	}))
	f.endsWith(complete, "It is 3 °C")
	f.equal([]any{must(reply.Messages(f.ctx))[0].Model, f.outputTokens()}, []any{"m", 5})

	must(f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, reply *turnstore.Reply) error {
		return errors.Join(
			reply.Event(chat, sdkChunk{chunk("a")}), reply.Event(chat, []byte(chunk("b"))), reply.Event(chat, lastChunk))
	}))
	f.endsWith(complete, "ab")

	type object = map[string]any
	reply = must(f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, reply *turnstore.Reply) error {
		return reply.Event(pb.Format_FORMAT_GEMINI, object{
			"candidates": []object{{"content": object{"role": "model", "parts": []object{{"text": "c"}}}, "finishReason": "STOP"}},
		})
	}))
	f.endsWith(complete, "c")
}

func TestAReplyThatFailsIsInterruptedAndFreesTheConversation(t *testing.T) {
	f := setUp(t)
	fails := func(want error, kept string, produce func(*turnstore.Reply) error) {
		t.Helper()
		_, err := f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, r *turnstore.Reply) error { return produce(r) })
		f.is(err, want)
		f.endsWith(interrupted, kept)
	}
	pipe := func(body string) func(*turnstore.Reply) error {
		return func(r *turnstore.Reply) error { return r.Pipe(chat, strings.NewReader(body)) }
	}
	fails(io.ErrClosedPipe, "a", func(r *turnstore.Reply) error { return errors.Join(r.Text("a"), io.ErrClosedPipe) })
	fails(turnstore.ErrIncompleteStream, "b", pipe("data: "+chunk("b")+"\n\ndata: {\"cho"))
	fails(turnstore.ErrIncompleteStream, "", pipe(`{"error": "no credit"}`))
	fails(turnstore.ErrInvalidArgument, "cd", pipe("data: "+chunk("c")+"\n\ndata: "+chunk("d")+"\n\ndata: {]\n\n"))
	fails(turnstore.ErrInvalidArgument, "e", func(r *turnstore.Reply) error {
		return errors.Join(r.Text("e"), second(r.Part(turnstore.ToolCall("id", "\xff", ""))))
	})
	// Batches are spaced, so what follows a flush is sent together with what is refused.
	refused := func(last func(*turnstore.Reply) error) func(*turnstore.Reply) error {
		return func(r *turnstore.Reply) error { return errors.Join(r.Text("g"), r.Flush(), r.Text("h"), last(r)) }
	}
	missing := turnstore.AttachmentPart(&pb.Attachment{Id: "att_" + strings.Repeat("0", 32)})
	fails(turnstore.ErrAttachmentNotFound, "gh", refused(func(r *turnstore.Reply) error { return second(r.Part(missing)) }))
	fails(turnstore.ErrInvalidArgument, "gh", refused(func(r *turnstore.Reply) error {
		return second(r.Part(&pb.Part{Kind: &pb.Part_Json{Json: "{"}}))
	}))
	fails(turnstore.ErrInvalidArgument, "gh", refused(func(r *turnstore.Reply) error {
		return second(r.Finish(&pb.Finish{MetadataJson: "{"}))
	}))

	defer func() {
		f.equal(recover(), "oops")
		f.endsWith(interrupted, "f")
	}()
	fails(nil, "", func(r *turnstore.Reply) error {
		r.Text("f")
		panic("oops")
	})
}

func TestASilentReplyKeepsItsLease(t *testing.T) {
	f := setUpClocked(t)
	request := f.ask("hi")
	request.Lease = durationpb.New(2 * time.Second)
	must(f.client.Reply(f.ctx, request, func(_ context.Context, reply *turnstore.Reply) error {
		f.is(reply.Event(chat, chunk("at ")), nil)
		f.outlast(3)
		return errors.Join(reply.Event(chat, chunk("last")), reply.Event(chat, lastChunk))
	}))
	f.endsWith(complete, "at last")
}

func TestASilentReplyHearsOfACancelAndItsUsageCounts(t *testing.T) {
	f := setUp(t)
	// No renewal falls within the test, so only the subscription can bring the news.
	request := f.ask("hi")
	request.Lease = durationpb.New(time.Hour)
	for round, delay := range []time.Duration{0, 400 * time.Millisecond} {
		reply := must(f.client.StartReply(f.ctx, request))
		f.is(errors.Join(reply.Text("so far"), reply.Flush()), nil)
		time.Sleep(delay)
		f.cancelRun()
		silent, _ := io.Pipe()
		f.is(reply.Pipe(chat, silent), turnstore.ErrRunCancelled)
		f.is(context.Cause(reply.Context()), turnstore.ErrRunLost)
		f.is(reply.Text("more"), turnstore.ErrRunCancelled)
		f.is(second(reply.Finish(billed)), turnstore.ErrRunCancelled)
		f.is(second(reply.Finish(billed)), turnstore.ErrRunCancelled)
		f.endsWith(cancelled, "so far")
		f.equal(f.outputTokens(), 5*(round+1))
	}

	reply := must(f.client.StartReply(f.ctx, request))
	must(f.client.DeleteConversation(f.ctx, &pb.DeleteConversationRequest{ConversationId: f.id}))
	<-reply.Context().Done()
	f.is(reply.Close(), turnstore.ErrConversationNotFound)
}

func TestTheEndOfItsContextCancelsAReply(t *testing.T) {
	f := setUp(t)
	for round, waits := range []bool{false, true} {
		ctx, cancel := context.WithCancel(f.ctx)
		reply := must(f.client.StartReply(ctx, f.ask("hi")))
		f.is(errors.Join(reply.Text("so "), reply.Text("far")), nil)
		cancel()
		f.is(reply.Text("more"), context.Canceled)
		if waits {
			f.eventually(func() bool { return f.conversation().Run == nil })
		}
		f.is(second(reply.Finish(billed)), context.Canceled)
		f.endsWith(cancelled, "so far")
		f.equal(f.outputTokens(), 5*(round+1))
	}
}

func TestAnOutageDoesNotHoldUpACancelledReply(t *testing.T) {
	f := setUp(t)
	ctx, cancel := context.WithCancel(f.ctx)
	reply := must(f.client.StartReply(ctx, f.ask("hi")))
	f.proxy.down.Store(true)
	f.proxy.loseNextResponse()
	f.is(reply.Text("unanswered"), nil)
	cancel()
	f.is(reply.Close(), context.Canceled)
	f.is(f.ctx.Err(), nil)
}

func TestTwoWritersDoNotMixTheirText(t *testing.T) {
	f := setUp(t)
	request := f.ask("hi")
	request.RequestId = "same"
	one, two := must(f.client.StartReply(f.ctx, request)), must(f.client.StartReply(f.ctx, request))
	f.is(errors.Join(one.Text("one"), one.Flush(), two.Text("two")), nil)
	f.is(second(two.Finish(nil)), turnstore.ErrConflict)
	must(one.Finish(nil))
	f.endsWith(complete, "one")
}

func TestConcurrentWritersLoseNothing(t *testing.T) {
	f := setUp(t)
	must(f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, reply *turnstore.Reply) error {
		failures := make([]error, 4)
		var writers sync.WaitGroup
		for index := range failures {
			writers.Add(1)
			go func() {
				defer writers.Done()
				for range 5 {
					failures[index] = errors.Join(failures[index], reply.Text("a"), reply.Flush(), reply.Text("a"))
				}
			}()
		}
		writers.Wait()
		return errors.Join(failures...)
	}))
	f.endsWith(complete, strings.Repeat("a", 40))
}

func TestTheUsageOfAReplyWithARefusedPartCounts(t *testing.T) {
	f := setUp(t)
	refused := func(heard bool) func(context.Context, *turnstore.Reply) error {
		return func(ctx context.Context, reply *turnstore.Reply) error {
			f.is(errors.Join(reply.Text("good"), second(reply.Part(&pb.Part{Kind: &pb.Part_Json{Json: "{"}}))), nil)
			if heard {
				<-ctx.Done()
			}
			return second(reply.Finish(billed))
		}
	}
	for round, heard := range []bool{false, true} {
		f.is(second(f.client.Reply(f.ctx, f.ask("hi"), refused(heard))), turnstore.ErrInvalidArgument)
		f.endsWith(interrupted, "good")
		f.equal(f.outputTokens(), 5*(round+1))
	}
	f.is(f.client.Run(f.ctx, &pb.StartRunRequest{ConversationId: f.id}, func(ctx context.Context, run *turnstore.Run) error {
		return second(run.Reply(ctx, nil, refused(false)))
	}), turnstore.ErrInvalidArgument)
	f.equal(f.outputTokens(), 15)
}

func TestTheUsageOfAStreamCountsAfterItsContextOrARefusalEndedIt(t *testing.T) {
	f := setUp(t)
	ctx, cancel := context.WithCancel(f.ctx)
	reply := must(f.client.StartReply(ctx, f.ask("hi")))
	f.is(reply.Event(chat, chunk("so far")), nil)
	cancel()
	f.eventually(func() bool { return f.conversation().Run == nil })
	f.is(second(reply.Finish(billed)), context.Canceled)
	f.endsWith(cancelled, "so far")

	f.is(second(f.client.Reply(f.ctx, f.ask("hi"), func(_ context.Context, reply *turnstore.Reply) error {
		f.is(errors.Join(reply.Event(chat, chunk("a")), reply.Flush()), nil)
		// In one batch, the server names the last fault first.
		for _, event := range []string{chunk("b"), `{"choices":[{"index":0,"delta":{"content":1}}]}`, "<html>"} {
			_ = reply.Event(chat, event)
		}
		return second(reply.Finish(billed))
	})), turnstore.ErrInvalidArgument)
	f.endsWith(interrupted, "ab")
	f.equal([]int{f.outputTokens(), int(f.conversation().Usage.Responses)}, []int{10, 2})
}

func TestTheUsageAtTheEndOfManyUnsentEventsCounts(t *testing.T) {
	written := make(chan struct{})
	// The writer hears of the cancel only from its first batch, which waits until all is written.
	f := setUp(t, grpc.WithChainStreamInterceptor(func(
		ctx context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, _ grpc.Streamer, _ ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}), grpc.WithChainUnaryInterceptor(func(
		ctx context.Context, method string, in, out any, conn *grpc.ClientConn, next grpc.UnaryInvoker, _ ...grpc.CallOption,
	) error {
		if strings.HasSuffix(method, "/AppendDelta") {
			<-written
		}
		return next(ctx, method, in, out, conn)
	}))
	reply := must(f.client.StartReply(f.ctx, f.ask("hi")))
	f.cancelRun()
	for range 2500 {
		f.is(reply.Event(chat, chunk("a")), nil)
	}
	f.is(reply.Event(chat, lastChunk), nil)
	close(written)
	f.is(second(reply.Finish(nil)), turnstore.ErrRunCancelled)
	f.equal(f.outputTokens(), 5)
}
