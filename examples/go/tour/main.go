// Tour appends a question, streams a reply, and then reads what it missed from a cursor.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/protobuf/proto"

	"turnstore.invalid/examples/client"
	pb "turnstore.invalid/go/turnstore/v1"
)

func main() {
	connection := must(client.Dial())
	defer connection.Close()
	store := pb.NewConversationServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	id := fmt.Sprintf("tour-%d", time.Now().UnixNano())

	// Append creates the conversation. A provider's JSON goes in as it is.
	must(store.Append(ctx, &pb.AppendRequest{
		ConversationId: id,
		RequestId:      "question",
		Provider: &pb.ProviderInput{
			Format: pb.Format_FORMAT_OPENAI_CHAT,
			Json:   `[{"role": "user", "content": "Weather in Oslo?"}]`,
		},
	}))
	chain := must(store.GetChain(ctx, &pb.GetChainRequest{ConversationId: id}))
	fmt.Println("asked:", chain.Messages[0].Parts[0].GetText())

	// A streaming message is extended by numbered deltas, so a resend is harmless.
	opened := must(store.Append(ctx, &pb.AppendRequest{
		ConversationId: id,
		RequestId:      "reply",
		ExpectedHeadId: proto.String(chain.HeadId),
		Messages: []*pb.Message{
			{Role: pb.Role_ROLE_ASSISTANT, Status: pb.MessageStatus_MESSAGE_STATUS_STREAMING},
		},
	}))
	chunks := []string{"It is ", "3 °C", "."}
	for index, chunk := range chunks {
		request := &pb.AppendDeltaRequest{
			ConversationId: id,
			MessageId:      opened.MessageIds[0],
			Index:          uint32(index),
			Deltas:         []*pb.Delta{{Part: 0, Change: &pb.Delta_Text{Text: chunk}}},
		}
		if index == len(chunks)-1 {
			request.Finish = &pb.Finish{Usage: &pb.Usage{InputTokens: 12, OutputTokens: 5}}
		}
		must(store.AppendDelta(ctx, request))
	}

	// A cursor, from a read or from an event, resumes right after it.
	missed := &pb.SubscribeRequest{ConversationId: id, Cursor: chain.Cursor, StopWhenCaughtUp: true}
	for frame, err := range client.Follow(ctx, store, missed) {
		if event := must(frame, err).GetEvent(); event != nil {
			fmt.Println("version", event.Version, event.Kind, event.Messages[0].Parts[0].GetText())
		}
	}

	// Errors carry a stable reason.
	_, err := store.SetHead(ctx, &pb.SetHeadRequest{ConversationId: id, ExpectedVersion: proto.Uint64(1)})
	if detail := client.Detail(err); detail.GetReason() == pb.ErrorReason_ERROR_REASON_CONFLICT {
		fmt.Println("conflict: it is at version", detail.Version)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
