package turnstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Turn calls the model with the history and the request's Input, and commits input and output together, only if
// the call succeeds. The Input is one of the provider's messages, or a list of them. callModel gets the fields of
// a request body, and returns the provider's response or its messages.
//
// For a stream, give the same input to GetContext, and then to [Client.Reply] as the request's Provider.
func (c *Client) Turn(
	ctx context.Context, request *pb.GetContextRequest,
	callModel func(ctx context.Context, body json.RawMessage) (json.RawMessage, error),
) (*pb.AppendResponse, error) {
	request = cloneOrNew(request)
	input, err := jsonItems("input.json", []byte(request.Input.GetJson()))
	if err != nil {
		return nil, err
	}
	if cmp.Or(request.Input.Format, request.Format) != request.Format {
		return nil, invalid("input.format", "must be the request's format, since input and output are stored together")
	}
	if request.LeafId != "" || request.AgentId != "" {
		return nil, invalid("request", "a turn follows the head. For leaf_id or agent_id, call GetContext and Append")
	}
	// The server reads the input here as it will in the commit, so a fault shows before the model is called.
	request.Input.Json = jsonList(input)
	history, err := c.GetContext(ctx, request)
	if err != nil {
		return nil, err
	}
	response, err := callModel(ctx, json.RawMessage(history.Json))
	if err != nil {
		return nil, err
	}
	output, err := jsonItems("output", response)
	if err != nil {
		return nil, err
	}
	return c.Append(ctx, &pb.AppendRequest{
		ConversationId: request.ConversationId,
		Provider:       &pb.ProviderInput{Format: request.Format, Json: jsonList(input, output)},
	})
}

// jsonItems returns the text of each item of a JSON list, or of an object as the only item.
func jsonItems(field string, text []byte) ([]json.RawMessage, error) {
	if text = bytes.TrimSpace(text); bytes.HasPrefix(text, []byte("{")) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	var items []json.RawMessage
	if json.Unmarshal(text, &items) != nil || len(items) == 0 {
		return nil, invalid(field, "expected the provider's JSON: an object, or a list of them")
	}
	return items, nil
}

// jsonList joins items as they are written, where json.Marshal would escape and compact them.
func jsonList(lists ...[]json.RawMessage) string {
	var texts [][]byte
	for _, item := range slices.Concat(lists...) {
		texts = append(texts, item)
	}
	return "[" + string(bytes.Join(texts, []byte(","))) + "]"
}
