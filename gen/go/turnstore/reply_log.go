package turnstore

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "turnstore.invalid/go/turnstore/v1"
)

const (
	batchEntries = 1000
	batchBytes   = 512 << 10
)

// replyLog is all that was written to a reply, by index: deltas or a provider's events, never both. Entries stay
// after they are acknowledged, because a store that fails over may ask for them again.
type replyLog struct {
	deltas []*pb.Delta
	parts  []*livePart
	events []string
	format pb.Format
}

// livePart is a part as it began, and the text or arguments added since.
type livePart struct {
	start *pb.Part
	added strings.Builder
	// cut is the first bytes of a character whose rest is in the next chunk.
	cut string
}

func (l *replyLog) len() int { return len(l.deltas) + len(l.events) }

// batch fills request with as many entries from its index on as suit one request, and returns the next index.
func (l *replyLog) batch(request *pb.AppendDeltaRequest) int {
	from := int(request.Index)
	if len(l.events) > 0 {
		events := firstBatch(l.events[from:], eventSize)
		request.ProviderEvents = &pb.ProviderEvents{Format: l.format, Events: events}
		return from + len(events)
	}
	request.Deltas = firstBatch(l.deltas[from:], func(delta *pb.Delta) int { return proto.Size(delta) })
	return from + len(request.Deltas)
}

// streamEnds gives a request the event at its index, and as many of the last as suit one batch. A provider's
// stream has its usage at its ends.
func (l *replyLog) streamEnds(request *pb.AppendDeltaRequest) {
	if int(request.Index) >= len(l.events) {
		return
	}
	events := slices.Clone(l.events[request.Index:])
	slices.Reverse(events[1:])
	events = events[:1+len(firstBatch(events[1:], eventSize))]
	slices.Reverse(events[1:])
	request.ProviderEvents = &pb.ProviderEvents{Format: l.format, Events: events}
	// If some are left out, a reply that is live after all sees the gap, and stores none.
	request.Index = uint32(len(l.events) - len(events))
}

func eventSize(event string) int { return len(event) }

func firstBatch[Entry any](entries []Entry, size func(Entry) int) []Entry {
	total := 0
	for count, entry := range entries {
		total += size(entry)
		if count == batchEntries || (count > 0 && total > batchBytes) {
			return entries[:count]
		}
	}
	return entries
}

func mixedContent() error {
	return invalid("reply", "takes either a provider's stream or your own parts. Give it one or the other")
}

func (l *replyLog) addEvent(format pb.Format, event string) error {
	switch {
	case len(l.deltas) > 0:
		return mixedContent()
	case format == pb.Format_FORMAT_UNSPECIFIED:
		return invalid("format", "is required")
	case len(l.events) > 0 && format != l.format:
		return invalid("format", "this reply is in "+l.format.String())
	}
	l.format, l.events = format, append(l.events, strings.ToValidUTF8(event, "\uFFFD"))
	return nil
}

// setPart begins the part at position, or replaces it.
func (l *replyLog) setPart(position int, part *pb.Part) error {
	if len(l.events) > 0 {
		return mixedContent()
	}
	if part.GetKind() == nil {
		return invalid("part", "has no content")
	}
	// A string that is not UTF-8 would keep its whole batch from being sent.
	if _, err := proto.Marshal(part); err != nil {
		return invalid("part", err.Error())
	}
	if position == len(l.parts) {
		l.parts = append(l.parts, nil)
	}
	l.parts[position] = &livePart{start: part}
	l.deltas = append(l.deltas, &pb.Delta{Part: uint32(position), Change: &pb.Delta_WholePart{WholePart: part}})
	return nil
}

// addProse extends the last part if that is unsigned and of the same kind as empty, and else begins one.
func (l *replyLog) addProse(empty *pb.Part, chunk string) error {
	if len(l.events) > 0 {
		return mixedContent()
	}
	if chunk == "" {
		return nil
	}
	last := len(l.parts) - 1
	if last < 0 || l.parts[last].start.Signature != "" || kindOf(l.parts[last].start) != kindOf(empty) {
		l.parts = append(l.parts, &livePart{start: empty})
	}
	l.extend(len(l.parts)-1, chunk)
	return nil
}

func (l *replyLog) addArguments(position int, chunk string) error {
	if position < 0 || position >= len(l.parts) || l.parts[position].start.GetToolCall() == nil {
		return invalid("part", fmt.Sprintf("%d is not the position of a tool call", position))
	}
	if len(l.events) > 0 {
		return mixedContent()
	}
	l.extend(position, chunk)
	return nil
}

// sign sends the last part again whole, since no other delta can name the signature's format.
func (l *replyLog) sign(format pb.Format, signature string) error {
	last := len(l.parts) - 1
	if last < 0 {
		return invalid("signature", "has no part to sign. Write one first")
	}
	live := l.parts[last]
	part := extended(live.start, live.added.String()+strings.ToValidUTF8(live.cut, "\uFFFD"))
	part.Signature, part.SignatureFormat = signature, format
	return l.setPart(last, part)
}

// extended returns a copy of a part, with more text, reasoning or arguments.
func extended(part *pb.Part, added string) *pb.Part {
	part = proto.CloneOf(part)
	switch kind := part.Kind.(type) {
	case *pb.Part_Text:
		kind.Text += added
	case *pb.Part_Reasoning:
		kind.Reasoning.Text += added
	case *pb.Part_ToolCall:
		kind.ToolCall.Arguments += added
	}
	return part
}

// extend adds a chunk to a part, but holds back a character that the chunk's end cuts in two.
func (l *replyLog) extend(position int, chunk string) {
	part := l.parts[position]
	text := part.cut + chunk
	end := len(text)
	for at := max(0, end-utf8.UTFMax+1); at < end; at++ {
		if !utf8.FullRuneInString(text[at:]) {
			end = at
		}
	}
	part.cut = text[end:]
	text = strings.ToValidUTF8(text[:end], "\uFFFD")
	part.added.WriteString(text)

	delta := &pb.Delta{Part: uint32(position)}
	switch part.start.Kind.(type) {
	case *pb.Part_Text:
		delta.Change = &pb.Delta_Text{Text: text}
	case *pb.Part_Reasoning:
		delta.Change = &pb.Delta_Reasoning{Reasoning: text}
	default:
		delta.Change = &pb.Delta_Arguments{Arguments: text}
	}
	l.deltas = append(l.deltas, delta)
}

// close stops waiting for the rest of cut characters. Each becomes U+FFFD.
func (l *replyLog) close() {
	for position, part := range l.parts {
		if part.cut != "" {
			part.cut = ""
			l.extend(position, "\uFFFD")
		}
	}
}

func kindOf(part *pb.Part) reflect.Type { return reflect.TypeOf(part.Kind) }
