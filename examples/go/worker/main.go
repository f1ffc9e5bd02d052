// Worker follows one conversation until it is deleted, prints each frame as a line of JSON, and answers
// calls to the tool "echo". It outlasts restarts of the server, and can be restarted itself.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"google.golang.org/protobuf/encoding/protojson"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: worker CONVERSATION_ID")
	}
	if err := work(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func work(ctx context.Context, id string) error {
	client, err := turnstore.New(turnstore.Config{})
	if err != nil {
		return err
	}
	defer client.Close()

	everything := &pb.SubscribeRequest{ConversationId: id, FromBeginning: true, Wait: true}
	for frame, err := range client.Subscribe(ctx, everything, turnstore.RetryFor(turnstore.Forever)) {
		if err != nil {
			return err
		}
		line, err := protojson.Marshal(frame)
		if err != nil {
			return err
		}
		fmt.Println(string(line))
		for _, message := range frame.GetEvent().GetMessages() {
			if err := answer(ctx, client, id, message); err != nil {
				return err
			}
		}
	}
	return nil
}

func answer(ctx context.Context, client *turnstore.Client, id string, message *pb.Message) error {
	var results []*pb.Part
	for _, part := range message.Parts {
		if call := part.GetToolCall(); call.GetName() == "echo" {
			results = append(results, &pb.Part{Kind: &pb.Part_ToolResult{ToolResult: echo(call)}})
		}
	}
	if len(results) == 0 || message.Status != pb.MessageStatus_MESSAGE_STATUS_COMPLETE {
		return nil
	}
	_, err := client.Append(ctx, &pb.AppendRequest{
		ConversationId: id,
		// The same for every worker and every sight of this message, so it is answered once.
		RequestId: fmt.Sprintf("echo-%d", message.Seq),
		MustExist: true,
		Messages: []*pb.Message{
			{ParentId: message.Id, Sidechain: message.Sidechain, Role: pb.Role_ROLE_TOOL, Parts: results},
		},
	})
	return err
}

// echo returns the call's "text", and all its arguments as they came.
func echo(call *pb.ToolCall) *pb.ToolResult {
	var arguments struct{ Text string }
	if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil {
		problem := turnstore.Text(err.Error())
		return &pb.ToolResult{CallId: call.Id, IsError: true, Parts: []*pb.Part{problem}}
	}
	return &pb.ToolResult{CallId: call.Id, Parts: []*pb.Part{
		turnstore.Text(arguments.Text),
		{Kind: &pb.Part_Json{Json: call.Arguments}},
	}}
}
