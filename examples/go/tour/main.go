// Tour appends a question, streams a reply, and then reads what it missed from a cursor.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

func main() {
	client := must(turnstore.New(turnstore.Config{}))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	id := fmt.Sprintf("tour-%d", time.Now().UnixNano())

	// Append creates the conversation.
	question := turnstore.UserMessage("Weather in Oslo?")
	must(client.Append(ctx, &pb.AppendRequest{ConversationId: id, Messages: []*pb.Message{question}}))
	chain := must(client.GetChain(ctx, &pb.GetChainRequest{ConversationId: id}))
	fmt.Println("asked:", turnstore.TextOf(chain.Messages[0]))

	// The provider's stream is stored as it arrives. ctx ends if anyone cancels the reply.
	const format = pb.Format_FORMAT_OPENAI_CHAT
	history := must(client.GetContext(ctx, &pb.GetContextRequest{ConversationId: id, Format: format}))
	request := &pb.AppendRequest{ConversationId: id}
	must(client.Reply(ctx, request, func(ctx context.Context, reply *turnstore.Reply) error {
		events := callModel(ctx, history.Json)
		defer events.Close()
		return reply.Pipe(format, events)
	}))

	// A cursor, from a read or from an event, resumes right after it.
	missed := &pb.SubscribeRequest{ConversationId: id, Cursor: chain.Cursor, StopWhenCaughtUp: true}
	for frame, err := range client.Subscribe(ctx, missed) {
		if event := must(frame, err).GetEvent(); event != nil {
			fmt.Println("version", event.Version, event.Kind, turnstore.TextOf(event.Messages[0]))
		}
	}

	// Errors carry a stable reason.
	_, err := client.SetHead(ctx, &pb.SetHeadRequest{ConversationId: id, ExpectedVersion: proto.Uint64(1)})
	if errors.Is(err, turnstore.ErrConflict) {
		fmt.Println("conflict: it is at version", turnstore.Detail(err).Version)
	}
}

// callModel stands in for an HTTP request to a provider, and returns the response's body.
func callModel(context.Context, string) io.ReadCloser {
	return io.NopCloser(strings.NewReader(`data: {"choices": [{"index": 0, "delta": {"content": "It is "}}]}

data: {"choices": [{"index": 0, "delta": {"content": "3 °C."}, "finish_reason": "stop"}]}

data: [DONE]
`))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
