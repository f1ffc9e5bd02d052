package turnstore

import (
	"context"

	"google.golang.org/grpc"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Import is ImportConversation for frames that are in memory, so that it can be retried.
func (c *Client) Import(
	ctx context.Context, frames []*pb.ImportConversationRequest, options ...grpc.CallOption,
) (response *pb.ImportConversationResponse, err error) {
	if len(frames) == 0 {
		return nil, invalid("frames", "is empty")
	}
	frames = append([]*pb.ImportConversationRequest{withRequestID(frames[0])}, frames[1:]...)
	err = c.defaults.with(options).retry(ctx, func() error {
		stream, err := c.ImportConversation(ctx, oneAttempt(options)...)
		if err != nil {
			return err
		}
		for _, frame := range frames {
			if err = stream.Send(frame); err != nil {
				break
			}
		}
		response, err = closeAndReceive(stream, err)
		return err
	})
	return response, err
}
