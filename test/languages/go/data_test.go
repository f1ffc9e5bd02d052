package tests

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

func TestAnAttachmentSurvivesLostConnections(t *testing.T) {
	f := setUp(t)
	content := make([]byte, 3<<20+1)
	rand.Read(content)
	source := bytes.NewReader(append([]byte("skipped"), content...))
	must(source.Seek(7, io.SeekStart))
	f.proxy.loseNextResponse()
	attachment := must(f.client.Upload(f.ctx, source, turnstore.UploadOptions{Filename: "a.bin"}))

	message := turnstore.UserMessage("", turnstore.AttachmentPart(attachment))
	must(f.client.Append(f.ctx, &pb.AppendRequest{ConversationId: f.id, Messages: []*pb.Message{message}}))
	f.proxy.budget.Store(2 << 20)
	download := must(f.client.Download(f.ctx, f.messages()[0].Parts[0].GetMedia().GetAttachmentId()))
	defer download.Close()
	f.equal(bytes.Equal(must(io.ReadAll(download)), content), true)
	f.equal([]any{download.Attachment.Filename, f.proxy.cuts.Load()}, []any{"a.bin", int64(2)})

	f.is(second(f.client.Download(f.ctx, strings.Repeat("0", len(attachment.Id)))), turnstore.ErrAttachmentNotFound)
}

func TestAReaderThatCannotSeekIsNeverUploadedInPart(t *testing.T) {
	f := setUp(t)
	upload := func(readers ...io.Reader) (*pb.Attachment, error) {
		return f.client.Upload(f.ctx, io.MultiReader(readers...), turnstore.UploadOptions{UserID: f.id})
	}
	f.is(second(upload(strings.NewReader("cut"), iotest.ErrReader(io.ErrUnexpectedEOF))), io.ErrUnexpectedEOF)
	f.equal(must(f.client.Purge(f.ctx, &pb.PurgeRequest{UserId: f.id})).DeletedAttachments, uint32(0))
	f.proxy.loseNextResponse()
	f.is(second(upload(strings.NewReader("once"))), turnstore.ErrUnavailable)
	download := must(f.client.Download(f.ctx, must(upload(strings.NewReader("whole"))).Id))
	defer download.Close()
	f.is(iotest.TestReader(download, []byte("whole")), nil)
}

func TestDocumentsAreReadAcrossPages(t *testing.T) {
	f := setUp(t)
	documents := f.client.Documents(&pb.DocumentScope{ConversationId: f.id})
	var keys []string
	var writes []*pb.DocumentWrite
	for n := range 1100 {
		keys = append(keys, fmt.Sprintf("k/%04d", n))
		writes = append(writes, &pb.DocumentWrite{Put: &pb.DocumentPut{Key: keys[n]}})
	}
	must(documents.Write(f.ctx, writes[950:]...))
	version := must(documents.Put(f.ctx, "other", []byte("value")))
	f.equal(len(must(documents.GetMany(f.ctx, keys...))), 150)
	var listed []string
	for document, err := range documents.List(f.ctx, "k/") {
		listed = append(listed, must(document, err).Key)
	}
	f.equal(listed, keys[950:])
	other := must(documents.Get(f.ctx, "other"))
	f.equal([]any{string(other.Value), other.Version}, []any{"value", version})
	f.is(documents.Delete(f.ctx, "other"), nil)
	f.equal(must(documents.Get(f.ctx, "other")) == nil, true)
}

func TestALongChainIsReadInOrder(t *testing.T) {
	f := setUp(t)
	request := f.ask("first")
	// Too large for one page.
	for n := range 100 {
		request.Messages = append(request.Messages, turnstore.UserMessage(fmt.Sprint(n, strings.Repeat(".", 40_000))))
	}
	must(f.client.Append(f.ctx, request))
	f.equal(slices.Equal(texts(f.messages()), texts(request.Messages)), true)
}

func TestAMessageIsUpdatedFoundAndRedacted(t *testing.T) {
	f := setUp(t)
	id := must(f.client.Append(f.ctx, f.ask("draft"))).HeadId
	edited := &pb.Message{Id: id, Parts: []*pb.Part{turnstore.Text("😀 the zebra ran")}}
	must(f.client.UpdateMessage(f.ctx, &pb.UpdateMessageRequest{ConversationId: f.id, Message: edited}))

	var parts []any
	search := &pb.SearchMessagesRequest{Query: "zebra", ConversationId: f.id}
	f.eventually(func() bool {
		for _, hit := range must(f.client.SearchMessages(f.ctx, search)).Hits {
			for text, matched := range turnstore.SnippetParts(hit) {
				parts = append(parts, text, matched)
			}
		}
		return parts != nil
	})
	f.equal(parts, []any{"😀 the ", false, "zebra", true, " ran", false})

	must(f.client.RedactMessage(f.ctx, &pb.RedactMessageRequest{ConversationId: f.id, MessageId: id}))
	f.endsWith(complete, "")
}

func TestAnErrorThatComesWithTheLastBytesOfAFrameFailsTheUpload(t *testing.T) {
	f := setUp(t)
	// A reader may give bytes and an error together, and need not repeat the error.
	failing := io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), &failsOnce{})
	f.is(second(f.client.Upload(f.ctx, iotest.DataErrReader(failing), turnstore.UploadOptions{})), io.ErrUnexpectedEOF)
}

type failsOnce struct{ failed bool }

func (r *failsOnce) Read([]byte) (int, error) {
	if r.failed {
		return 0, io.EOF
	}
	r.failed = true
	return 0, io.ErrUnexpectedEOF
}
