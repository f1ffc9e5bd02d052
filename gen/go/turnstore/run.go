package turnstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Run holds a conversation for an answer of several replies and tool calls. To make any other write part of it,
// give its ID as the request's RunId.
type Run struct {
	ConversationID, ID string

	client *Client
	lease  *lease
}

// Run holds the conversation, and renews the lease, until work returns. The context of work ends as soon as the
// run is cancelled from any process or lost, and Run then fails with the reason. If ctx ends, the run is cancelled.
func (c *Client) Run(
	ctx context.Context, request *pb.StartRunRequest, work func(context.Context, *Run) error,
) (err error) {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	starting, cancel := withGrace(ctx)
	started, err := c.StartRun(starting, request)
	cancel()
	if err != nil {
		return err
	}
	run := &Run{ConversationID: request.ConversationId, ID: started.Run.GetId(), client: c}
	run.lease = c.newLease(run.ConversationID, run.ID, started.Run.GetLease())
	run.lease.hold(ctx, c, run.renew, run.check)

	held, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopOnLoss := context.AfterFunc(run.lease.lost, func() { stop(context.Cause(run.lease.lost)) })
	defer stopOnLoss()
	defer func() {
		if reason := run.end(ctx); err == nil {
			err = reason
		} else {
			err = withReason(reason, err)
		}
	}()
	return work(held, run)
}

func (r *Run) renew(ctx context.Context) error {
	_, err := r.client.RenewRun(ctx, &pb.RenewRunRequest{ConversationId: r.ConversationID, RunId: r.ID}, r.lease.patience)
	return err
}

// check renews only to learn why the run is gone, because renewing raises the conversation's version.
func (r *Run) check(ctx context.Context) error {
	current, err := r.client.GetConversation(ctx, &pb.GetConversationRequest{ConversationId: r.ConversationID})
	if err != nil || current.Conversation.GetRun().GetId() == r.ID {
		return err
	}
	return r.renew(ctx)
}

// end gives the run up. It fails if the run was lost or cancelled.
func (r *Run) end(ctx context.Context) error {
	r.lease.release()
	// A renewal that had no token has stopped the work, but the run still holds the conversation.
	lost := context.Cause(r.lease.lost)
	if lost != nil && !errors.Is(lost, errNoToken) {
		return lost
	}
	ending, cancel := withGrace(ctx)
	defer cancel()
	if ctx.Err() != nil {
		// If this fails, the lease runs out by itself.
		_, _ = r.client.CancelRun(ending, &pb.CancelRunRequest{ConversationId: r.ConversationID, RunId: r.ID})
		return contextError(ctx)
	}
	_, err := r.client.EndRun(ending, &pb.EndRunRequest{ConversationId: r.ConversationID, RunId: r.ID}, r.lease.patience)
	return cmp.Or(lost, err)
}

// Append adds messages as part of the run.
func (r *Run) Append(ctx context.Context, messages ...*pb.Message) (response *pb.AppendResponse, err error) {
	request := &pb.AppendRequest{ConversationId: r.ConversationID, RunId: r.ID, Messages: messages}
	err = r.lease.write(func() error {
		response, err = r.client.Append(ctx, request, r.lease.patience)
		return err
	})
	return response, err
}

// Reply is [Client.Reply] as part of the run. The reply takes the fields of message, which may be nil.
func (r *Run) Reply(
	ctx context.Context, message *pb.Message, produce func(context.Context, *Reply) error,
) (*Reply, error) {
	request := &pb.AppendRequest{ConversationId: r.ConversationID, RunId: r.ID, Reply: message}
	reply, err := r.client.startReply(ctx, request, r.lease)
	if err != nil {
		return nil, err
	}
	return reply, reply.writeWith(produce)
}

// Tools are by name. A tool gets the call's arguments, and returns a string or a value for encoding/json.
type Tools map[string]func(ctx context.Context, arguments json.RawMessage) (any, error)

// CallTools runs the messages' tool calls concurrently and appends their results, which it returns. A tool that
// fails or panics, an unknown one, or arguments that do not parse give an error result, for the model to read.
func (r *Run) CallTools(ctx context.Context, tools Tools, messages ...*pb.Message) ([]*pb.Message, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	calls := ToolCallsOf(messages...)
	if len(calls) == 0 {
		return nil, nil
	}
	results := make([]*pb.Message, len(calls))
	var running sync.WaitGroup
	for index, call := range calls {
		running.Add(1)
		go func() {
			defer running.Done()
			result, err := tools.call(ctx, call)
			if err != nil {
				result = ToolError(call.Id, err)
			}
			results[index] = result
		}()
	}
	running.Wait()
	if _, err := r.Append(ctx, results...); err != nil {
		return nil, err
	}
	return results, nil
}

func (tools Tools) call(ctx context.Context, call *pb.ToolCall) (result *pb.Message, err error) {
	// No caller could recover from a panic on this goroutine.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the tool panicked: %v", cause)
		}
	}()
	tool, ok := tools[call.Name]
	if !ok {
		return nil, fmt.Errorf("there is no tool named %s", call.Name)
	}
	arguments := json.RawMessage("{}")
	if strings.TrimSpace(call.Arguments) != "" {
		if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil {
			return nil, fmt.Errorf("the arguments are not JSON: %w", err)
		}
	}
	output, err := tool(ctx, arguments)
	if err != nil {
		return nil, err
	}
	return ToolResult(call.Id, output)
}
