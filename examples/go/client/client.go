// Package client is three of the turnstore package's helpers, for programs that work with generated stubs. New
// programs should use turnstore.invalid/go/turnstore itself.
package client

import (
	"context"
	"iter"

	"google.golang.org/grpc"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

// Dial connects to $TURNSTORE_URL, by default the local gRPC port, with $TURNSTORE_TOKEN if it is set.
func Dial() (*grpc.ClientConn, error) {
	client, err := turnstore.New(turnstore.Config{})
	if err != nil {
		return nil, err
	}
	return client.Conn(), nil
}

// Detail returns the typed detail of a failed call, or nil, on which the getters work too.
func Detail(err error) *pb.ErrorDetail { return turnstore.Detail(err) }

// Follow is [turnstore.Client.Subscribe] over any stub. It waits for the server for as long as ctx lasts.
func Follow(
	ctx context.Context, store pb.ConversationServiceClient, start *pb.SubscribeRequest,
) iter.Seq2[*pb.SubscribeResponse, error] {
	client := turnstore.Client{ConversationServiceClient: store}
	return client.Subscribe(ctx, start, turnstore.RetryFor(turnstore.Forever))
}
