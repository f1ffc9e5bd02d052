package turnstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Reply streams one assistant message to the store. It takes either your own parts or a provider's events.
//
// Writes return at once, and batches follow in the background, through outages as long as the lease. Once
// [Reply.Context] has ended, writes fail with the reason. A Reply is safe for concurrent use.
type Reply struct {
	ConversationID, MessageID, RunID string

	sender   *replySender
	finished sync.Once
	response *pb.AppendDeltaResponse
	err      error
}

// Reply streams a reply with produce, whose context is [Reply.Context]. The reply is finished when produce
// returns, and interrupted if that fails or panics. To give the usage, call [Reply.Finish] in produce.
//
// The request is as for [Client.StartReply]. Once the reply is open it is returned, even with an error.
func (c *Client) Reply(
	ctx context.Context, request *pb.AppendRequest, produce func(context.Context, *Reply) error,
) (*Reply, error) {
	reply, err := c.StartReply(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply, reply.writeWith(produce)
}

// StartReply opens a reply, which holds the conversation until [Reply.Finish] or [Reply.Close]. If ctx ends first,
// the reply ends as cancelled, and keeps what has been written.
//
// The request's Messages or Provider (the user's question, say) go in before the reply, in the same commit. Its
// Reply, if any, has the reply's own fields, such as Model.
func (c *Client) StartReply(ctx context.Context, request *pb.AppendRequest) (*Reply, error) {
	return c.startReply(ctx, request, nil)
}

// startReply takes the lease of the enclosing run, or nil for a reply that holds its own.
func (c *Client) startReply(ctx context.Context, request *pb.AppendRequest, run *lease) (*Reply, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	request = cloneOrNew(request)
	request.Reply = cmp.Or(request.Reply, &pb.Message{})
	length := request.Lease
	if request.RunId != "" && run == nil {
		current, err := c.GetConversation(ctx, &pb.GetConversationRequest{ConversationId: request.ConversationId})
		if err != nil {
			return nil, err
		}
		length = current.Conversation.GetRun().GetLease()
	}
	opening, cancel := withGrace(ctx)
	defer cancel()
	opened, err := c.Append(opening, request)
	if err != nil {
		return nil, err
	}
	reply := &Reply{
		ConversationID: cmp.Or(request.ConversationId, opened.ConversationId),
		MessageID:      opened.MessageIds[len(opened.MessageIds)-1],
		RunID:          opened.RunId,
	}
	sender := &replySender{
		client: c, messageID: reply.MessageID, uid: opened.Uid, lease: run,
	}
	if run == nil {
		sender.lease, sender.ownsLease = c.newLease(reply.ConversationID, reply.RunID, length), true
	}
	for _, part := range request.Reply.Parts {
		sender.log.parts = append(sender.log.parts, &livePart{start: part})
	}
	reply.sender = sender
	sender.start(ctx)
	return reply, nil
}

func (r *Reply) writeWith(produce func(context.Context, *Reply) error) error {
	defer r.Close()
	if err := produce(r.Context(), r); err != nil {
		return withReason(r.Close(), err)
	}
	_, err := r.Finish(nil)
	return err
}

// withReason adds why a reply or a run was stopped to the error of its work, which may only say "canceled".
func withReason(reason, err error) error {
	if reason == nil || errors.Is(err, reason) {
		return err
	}
	return errors.Join(reason, err)
}

// Context ends as soon as the reply is cancelled from any process, loses its run, cannot be written or is
// finished, even while nothing is being written. context.Cause says which. Give it to the model.
func (r *Reply) Context() context.Context { return r.sender.writable }

// Text adds to the last part if that is unsigned text, and else begins one. A chunk may end inside a character.
// Bytes that are not UTF-8 are stored as U+FFFD.
func (r *Reply) Text(chunk string) error {
	return r.sender.write(func(log *replyLog) error { return log.addProse(Text(""), chunk) })
}

// Write is [Reply.Text] as an io.Writer.
func (r *Reply) Write(chunk []byte) (int, error) {
	if err := r.Text(string(chunk)); err != nil {
		return 0, err
	}
	return len(chunk), nil
}

// Reasoning is [Reply.Text] for the model's thinking.
func (r *Reply) Reasoning(chunk string) error {
	return r.sender.write(func(log *replyLog) error { return log.addProse(emptyReasoning(), chunk) })
}

// Part adds a whole part, or begins a [ToolCall], and returns its position.
func (r *Reply) Part(part *pb.Part) (position int, err error) {
	err = r.sender.write(func(log *replyLog) error {
		position = len(log.parts)
		return log.setPart(position, proto.CloneOf(part))
	})
	return position, err
}

// ToolArguments adds to the arguments of the tool call at this position.
func (r *Reply) ToolArguments(position int, chunk string) error {
	return r.sender.write(func(log *replyLog) error { return log.addArguments(position, chunk) })
}

// Signature gives the last part its whole signature, from the provider with this format.
func (r *Reply) Signature(format pb.Format, signature string) error {
	return r.sender.write(func(log *replyLog) error { return log.sign(format, signature) })
}

// Flush waits until all that has been written so far is durable.
func (r *Reply) Flush() error { return r.sender.flush() }

// Finish sends what is left and ends the message: as complete, unless finish, which may be nil, says otherwise.
// Later calls get the first one's outcome.
//
// It fails after a cancel or a lapse, but the usage is still added to the conversation's totals, once. It fails
// with [ErrIncompleteStream] if a provider's events did not reach their end; the reply is then interrupted.
func (r *Reply) Finish(finish *pb.Finish) (*pb.AppendDeltaResponse, error) {
	r.finished.Do(func() {
		r.response, r.err = r.sender.end(finish)
		if r.err == nil && r.response.Status == statusInterrupted && finish.GetStatus() != statusInterrupted {
			r.err = fmt.Errorf("%w: it failed, ended early or is in another format. The reply is stored as "+
				"interrupted, with any error of the provider in its metadata", ErrIncompleteStream)
		}
	})
	return r.response, r.err
}

// Close ends the reply as interrupted, unless it is finished. Defer it after [Client.StartReply].
func (r *Reply) Close() error {
	_, err := r.Finish(&pb.Finish{Status: statusInterrupted})
	return err
}

// Messages reads what the reply is stored as. That is one message, but a provider's stream may finish as several.
func (r *Reply) Messages(ctx context.Context) ([]*pb.Message, error) {
	var messages []*pb.Message
	for _, id := range r.sender.storedIDs() {
		read, err := r.sender.client.GetMessage(ctx, &pb.GetMessageRequest{ConversationId: r.ConversationID, MessageId: id})
		if err != nil {
			return nil, err
		}
		messages = append(messages, read.Message)
	}
	return messages, nil
}
