package tests

import (
	"context"
	"encoding/json"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

func TestARunHoldsTheConversationWhileToolsWork(t *testing.T) {
	f := setUpClocked(t)
	tools := turnstore.Tools{
		"slow": func(_ context.Context, arguments json.RawMessage) (any, error) {
			f.outlast(3)
			return map[string]any{"<got>": arguments}, nil
		},
		"fails":  func(context.Context, json.RawMessage) (any, error) { return nil, io.EOF },
		"panics": func(context.Context, json.RawMessage) (any, error) { panic("oops") },
	}
	request := &pb.StartRunRequest{ConversationId: f.id, Lease: durationpb.New(2 * time.Second)}
	f.is(f.client.Run(f.ctx, request, func(ctx context.Context, run *turnstore.Run) error {
		must(run.Append(ctx, turnstore.UserMessage("hi")))
		reply := must(run.Reply(ctx, nil, func(_ context.Context, reply *turnstore.Reply) error {
			for _, name := range []string{"slow", "fails", "panics", "unknown"} {
				must(reply.Part(turnstore.ToolCall(name, name, `{"n":1}`)))
			}
			return second(reply.Part(turnstore.ToolCall("garbled", "slow", "{")))
		}))
		var failed []bool
		results := must(run.CallTools(ctx, tools, must(reply.Messages(ctx))...))
		for _, result := range results {
			failed = append(failed, result.Parts[0].GetToolResult().IsError)
		}
		f.equal(failed, []bool{false, true, true, true, true})
		f.equal(results[0].Parts[0].GetToolResult().Parts[0].GetJson(), `{"<got>":{"n":1}}`)
		f.is(second(f.client.Append(ctx, f.ask("me too"))), turnstore.ErrRunInProgress)
		return second(run.Reply(ctx, nil, func(_ context.Context, reply *turnstore.Reply) error { return reply.Text("done") }))
	}), nil)
	f.endsWith(complete, "done")
	f.equal([]any{len(f.messages()), f.conversation().Run == nil}, []any{8, true})
}

func TestARunThatStopsSaysWhyAndFreesTheConversation(t *testing.T) {
	f := setUp(t)
	request := &pb.StartRunRequest{ConversationId: f.id, Lease: durationpb.New(time.Hour)}
	f.is(f.client.Run(f.ctx, request, func(context.Context, *turnstore.Run) error { return io.EOF }), io.EOF)

	waitAfter := func(stop func()) func(context.Context, *turnstore.Run) error {
		return func(ctx context.Context, run *turnstore.Run) error {
			return second(run.Reply(ctx, nil, func(ctx context.Context, _ *turnstore.Reply) error {
				stop()
				<-ctx.Done()
				return ctx.Err()
			}))
		}
	}
	f.is(f.client.Run(f.ctx, request, waitAfter(f.cancelRun)), turnstore.ErrRunCancelled)
	ctx, cancel := context.WithCancel(f.ctx)
	f.is(f.client.Run(ctx, request, waitAfter(cancel)), context.Canceled)
	f.endsWith(cancelled, "")
	f.equal(f.conversation().Run == nil, true)
}

func TestATurnIsStoredOnlyOnceTheModelHasAnswered(t *testing.T) {
	f := setUp(t)
	var sent struct{ Messages []struct{ Content string } }
	turn := func(input, output string, failure error) error {
		request := &pb.GetContextRequest{ConversationId: f.id, Format: chat, Input: &pb.ProviderInput{Json: input}}
		return second(f.client.Turn(f.ctx, request, func(_ context.Context, body json.RawMessage) (json.RawMessage, error) {
			f.is(json.Unmarshal(body, &sent), nil)
			return []byte(output), failure
		}))
	}
	const response = `{"object":"chat.completion","choices":[{"message":{"role":"assistant","content":"b"}}],
		"usage":{"prompt_tokens":12,"completion_tokens":5}}`
	f.is(turn(`{"role":"user","content":"a"}`, response, nil), nil)
	f.is(turn(`{"role":"user","content":"lost"}`, "", io.EOF), io.EOF)
	f.is(turn(`plain text`, response, io.EOF), turnstore.ErrInvalidArgument)
	f.is(turn(`[{"role":"user","content":"c"}]`, `[{"role":"assistant","content":"d"}]`, nil), nil)
	f.equal(sent.Messages, []struct{ Content string }{{"a"}, {"b"}, {"c"}})
	f.equal([]any{texts(f.messages()), f.outputTokens()}, []any{[]string{"a", "b", "c", "d"}, 5})
}

func TestAMissingTokenDoesNotLeaveTheConversationHeld(t *testing.T) {
	f := setUp(t)
	// There is no token until the work has been told to stop.
	var work atomic.Pointer[context.Context]
	client := connect(t, turnstore.Config{TokenFunc: func(context.Context) (string, error) {
		if ctx := work.Load(); ctx != nil && (*ctx).Err() == nil {
			return "", io.ErrClosedPipe
		}
		return "", nil
	}})
	f.is(second(client.Reply(f.ctx, f.ask("hi"), func(ctx context.Context, reply *turnstore.Reply) error {
		work.Store(&ctx)
		f.is(reply.Text("kept"), nil)
		return second(reply.Finish(billed))
	})), io.ErrClosedPipe)
	f.endsWith(interrupted, "kept")
	f.equal(f.outputTokens(), 5)

	request := &pb.StartRunRequest{ConversationId: f.id, Lease: durationpb.New(3 * time.Second)}
	err := client.Run(f.ctx, request, func(ctx context.Context, _ *turnstore.Run) error {
		work.Store(&ctx)
		<-ctx.Done()
		return nil
	})
	f.equal([]any{err != nil, f.conversation().Run == nil}, []any{true, true})
}
