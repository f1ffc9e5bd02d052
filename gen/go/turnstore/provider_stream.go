package turnstore

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	pb "turnstore.invalid/go/turnstore/v1"
)

// A request holds at most 32 MiB, so a longer line could not be stored.
const longestLine = 32 << 20

// Event records one event of a provider's stream, which the server turns into parts, model and usage.
//
// It takes the event's JSON as a string or as bytes; a value with a RawJSON method, as OpenAI's and Anthropic's
// SDKs give; or one that encoding/json writes as the provider sent it, as Google's gives.
func (r *Reply) Event(format pb.Format, event any) error {
	text, err := eventJSON(format, event)
	if err != nil {
		return invalid("event", err.Error())
	}
	return r.sender.write(func(log *replyLog) error { return log.addEvent(format, text) })
}

func eventJSON(format pb.Format, event any) (string, error) {
	switch event := event.(type) {
	case string:
		return event, nil
	case []byte:
		return string(event), nil
	case interface{ RawJSON() string }:
		return event.RawJSON(), nil
	}
	encoded, err := json.Marshal(event)
	var fields map[string]json.RawMessage
	if err == nil && format == pb.Format_FORMAT_GEMINI && json.Unmarshal(encoded, &fields) == nil {
		// Google's SDK adds the response's headers to every chunk.
		delete(fields, "sdkHttpResponse")
		encoded, err = json.Marshal(fields)
	}
	return string(encoded), err
}

// Pipe records a provider's server-sent events, such as an HTTP response's body, to their end. If the reply
// stops first and body is an io.Closer, Pipe closes it, so that a silent provider does not hold it up.
func (r *Reply) Pipe(format pb.Format, body io.Reader) error {
	if closer, ok := body.(io.Closer); ok {
		stop := context.AfterFunc(r.Context(), func() { closer.Close() })
		defer stop()
	}
	err := readEvents(body, func(data string) error { return r.Event(format, data) })
	if err != nil && r.Context().Err() != nil {
		return contextError(r.Context())
	}
	return err
}

// readEvents gives take the data of each server-sent event.
func readEvents(body io.Reader, take func(data string) error) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, longestLine)
	var data []string
	var other string // the start of a body that is no event stream, for the error
	found := false
	for lines.Scan() {
		line := strings.TrimPrefix(lines.Text(), "\uFEFF")
		if value, ok := strings.CutPrefix(line, "data:"); ok {
			data, found = append(data, strings.TrimPrefix(value, " ")), true
		} else if line == "" {
			if event := strings.Join(data, "\n"); event != "" {
				if err := take(event); err != nil {
					return err
				}
			}
			data = nil
		} else if len(other) < 500 {
			other += line
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrIncompleteStream, err)
	}
	if !found {
		return fmt.Errorf("%w: it has no events, but %.500q", ErrIncompleteStream, other)
	}
	// Some servers leave out the blank line after their last event. One that was cut off is dropped.
	if last := strings.Join(data, "\n"); last == "[DONE]" || json.Valid([]byte(last)) {
		return take(last)
	}
	return nil
}
