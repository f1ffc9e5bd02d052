package turnstore

import (
	"encoding/json"
	"strings"

	pb "turnstore.invalid/go/turnstore/v1"
)

// SystemMessage returns instructions to the model.
func SystemMessage(text string) *pb.Message { return message(pb.Role_ROLE_SYSTEM, text, nil) }

// UserMessage returns a user's message: the text, unless it is empty, and then the other parts.
func UserMessage(text string, parts ...*pb.Part) *pb.Message {
	return message(pb.Role_ROLE_USER, text, parts)
}

// AssistantMessage is [UserMessage] for the model.
func AssistantMessage(text string, parts ...*pb.Part) *pb.Message {
	return message(pb.Role_ROLE_ASSISTANT, text, parts)
}

func message(role pb.Role, text string, parts []*pb.Part) *pb.Message {
	if text != "" || len(parts) == 0 {
		parts = append([]*pb.Part{Text(text)}, parts...)
	}
	return &pb.Message{Role: role, Parts: parts}
}

// Text returns a part of plain text.
func Text(text string) *pb.Part { return &pb.Part{Kind: &pb.Part_Text{Text: text}} }

func emptyReasoning() *pb.Part { return &pb.Part{Kind: &pb.Part_Reasoning{Reasoning: &pb.Reasoning{}}} }

// ToolCall returns a part for [AssistantMessage] or [Reply.Part]. The arguments are usually JSON.
func ToolCall(id, name, arguments string) *pb.Part {
	return &pb.Part{Kind: &pb.Part_ToolCall{ToolCall: &pb.ToolCall{Id: id, Name: name, Arguments: arguments}}}
}

// ToolResult returns a message that answers a call. A string is stored as text, and any other output as JSON.
func ToolResult(callID string, output any) (*pb.Message, error) {
	if text, ok := output.(string); ok {
		return toolMessage(callID, Text(strings.ToValidUTF8(text, "\uFFFD")), false), nil
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // a model reads this text
	if err := encoder.Encode(output); err != nil {
		return nil, invalid("output", err.Error())
	}
	return toolMessage(callID, &pb.Part{Kind: &pb.Part_Json{Json: strings.TrimSpace(encoded.String())}}, false), nil
}

// ToolError returns a message that answers a call with its failure.
func ToolError(callID string, failure error) *pb.Message {
	return toolMessage(callID, Text(strings.ToValidUTF8(failure.Error(), "\uFFFD")), true)
}

func toolMessage(callID string, output *pb.Part, isError bool) *pb.Message {
	result := &pb.ToolResult{CallId: callID, Parts: []*pb.Part{output}, IsError: isError}
	return message(pb.Role_ROLE_TOOL, "", []*pb.Part{{Kind: &pb.Part_ToolResult{ToolResult: result}}})
}

// TextOf returns a message's text parts, joined.
func TextOf(message *pb.Message) string {
	var text strings.Builder
	for _, part := range message.GetParts() {
		text.WriteString(part.GetText())
	}
	return text.String()
}

// ToolCallsOf returns the messages' whole tool calls, in order.
func ToolCallsOf(messages ...*pb.Message) []*pb.ToolCall {
	var calls []*pb.ToolCall
	for _, message := range messages {
		for _, part := range message.GetParts() {
			if call := part.GetToolCall(); call != nil {
				calls = append(calls, call)
			}
		}
	}
	return calls
}
