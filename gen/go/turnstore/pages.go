package turnstore

import (
	"context"
	"iter"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "turnstore.invalid/go/turnstore/v1"
)

// The most messages that one GetChain returns.
const messagesPerRequest = 10_000

// PageRequest is the request of an RPC that answers a page at a time.
type PageRequest interface {
	proto.Message
	GetPageToken() string
}

// Page is the response to a [PageRequest].
type Page interface{ GetNextPageToken() string }

// Pages yields each page of a listing, a search or a usage report, and reads it when it is needed:
//
//	for page, err := range turnstore.Pages(ctx, client.SearchMessages, request) {
func Pages[Request PageRequest, Response Page](
	ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request, options ...grpc.CallOption,
) iter.Seq2[Response, error] {
	return func(yield func(Response, error) bool) {
		for next := request; ; {
			page, err := call(ctx, next, options...)
			if !yield(page, err) || err != nil || page.GetNextPageToken() == "" {
				return
			}
			next = withField(request, "page_token", page.GetNextPageToken())
		}
	}
}

// Messages returns a conversation's whole active chain, oldest first, however many pages it takes.
func (c *Client) Messages(ctx context.Context, conversationID string) ([]*pb.Message, error) {
	chain, err := c.readChain(ctx, &pb.GetChainRequest{ConversationId: conversationID}, math.MaxInt)
	return chain.GetMessages(), err
}

// readChain returns the newest count messages of a chain as one page.
func (c *Client) readChain(
	ctx context.Context, request *pb.GetChainRequest, count int, options ...grpc.CallOption,
) (chain *pb.GetChainResponse, _ error) {
	first := withField(request, "limit", uint32(min(count, messagesPerRequest)))
	for page, err := range Pages(ctx, c.GetChain, first, options...) {
		switch {
		case chain != nil && (isAny(err, ErrCursorExpired, ErrMessageNotFound) || (err == nil && page.Uid != chain.Uid)):
			// The conversation was erased, or made anew, between two pages.
			return c.readChain(ctx, request, count, options...)
		case err != nil:
			return nil, err
		case chain == nil:
			chain = page
		default:
			chain.Messages = append(page.Messages, chain.Messages...)
		}
		if excess := len(chain.Messages) - count; excess >= 0 {
			chain.Messages = chain.Messages[excess:]
			break
		}
	}
	return chain, nil
}
