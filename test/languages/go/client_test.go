package tests

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	example "turnstore.invalid/examples/client"
	"turnstore.invalid/go/turnstore"
	"turnstore.invalid/go/turnstore/change"
	pb "turnstore.invalid/go/turnstore/v1"
)

func TestAWriteWhoseResponseIsLostIsAppliedOnce(t *testing.T) {
	f := setUp(t)
	request := f.ask("hi")
	f.proxy.loseNextResponse()
	f.equal(must(f.client.Append(f.ctx, request)).Version, uint64(1))
	// The caller's request has gained no id, so sending it again is another write.
	f.equal(must(f.client.Append(f.ctx, request)).Version, uint64(2))

	f.proxy.loseNextResponse()
	state := must(f.client.UpdateState(f.ctx, &pb.UpdateStateRequest{
		ConversationId: f.id, Changes: []*pb.StateChange{change.IncrementSequence()},
	}))
	f.equal(state.Results[0].SequenceNumber, uint64(1))

	f.proxy.loseNextResponse()
	once := &pb.DocumentWrite{Put: &pb.DocumentPut{Key: "k"}, ExpectedVersion: proto.Uint64(0)}
	must(f.client.Documents(&pb.DocumentScope{UserId: f.id}).Write(f.ctx, once))

	f.proxy.loseNextResponse()
	must(f.client.DeleteConversation(f.ctx, &pb.DeleteConversationRequest{ConversationId: f.id}))

	f.proxy.loseNextResponse()
	imported := must(f.client.Import(f.ctx, []*pb.ImportConversationRequest{
		{Conversation: &pb.Conversation{Id: f.id}}, {Messages: request.Messages},
	}))
	f.equal(imported.Repeated, true)
	f.equal(texts(f.messages()), []string{"hi"})
	f.equal(f.proxy.cuts.Load(), int64(5))
}

func TestReadsOfEveryServiceAreRetried(t *testing.T) {
	f := setUp(t)
	must(f.client.Append(f.ctx, f.ask("hi")))
	f.proxy.loseNextResponse()
	must(f.client.SearchMessages(f.ctx, &pb.SearchMessagesRequest{Query: "hi"}))
	f.proxy.loseNextResponse()
	must(f.client.GetUsage(f.ctx, &pb.GetUsageRequest{}))
	f.proxy.loseNextResponse()
	export := must(f.client.ExportConversation(f.ctx, &pb.ExportConversationRequest{ConversationId: f.id}))
	f.equal(must(export.Recv()).Conversation.Id, f.id)
	f.equal(f.proxy.cuts.Load(), int64(3))
}

func TestOverloadIsRetriedButCreateKeyIsNot(t *testing.T) {
	attempts := 0
	overloaded := &turnstore.Error{
		Code: codes.ResourceExhausted, Detail: &pb.ErrorDetail{Reason: pb.ErrorReason_ERROR_REASON_OVERLOADED},
	}
	f := setUp(t, grpc.WithChainUnaryInterceptor(func(
		ctx context.Context, method string, in, out any, conn *grpc.ClientConn, next grpc.UnaryInvoker, _ ...grpc.CallOption,
	) error {
		if attempts++; attempts != 3 {
			return overloaded
		}
		return next(ctx, method, in, out, conn)
	}))
	must(f.client.Append(f.ctx, f.ask("hi")))
	f.is(second(f.client.Admin.CreateKey(f.ctx, &pb.CreateKeyRequest{})), turnstore.ErrOverloaded)
	f.equal(attempts, 4)
}

func TestErrorsAreTyped(t *testing.T) {
	f := setUp(t)
	must(f.client.Append(f.ctx, f.ask("hi")))
	_, err := f.client.SetHead(f.ctx, &pb.SetHeadRequest{ConversationId: f.id, ExpectedVersion: proto.Uint64(7)})
	err = fmt.Errorf("wrapped: %w", err)
	f.is(err, turnstore.ErrConflict)
	f.equal(errors.Is(err, turnstore.ErrConversationNotFound) || errors.Is(err, turnstore.ErrUnavailable), false)
	var typed *turnstore.Error
	f.equal(errors.As(err, &typed), true)
	f.equal([]any{typed.Detail.Version, turnstore.Detail(err).Version}, []any{uint64(1), uint64(1)})
	f.equal(status.Code(err), codes.Aborted)
	f.equal(strings.HasPrefix(typed.Error(), "turnstore: CONFLICT: "), true)

	export := must(f.client.ExportConversation(f.ctx, &pb.ExportConversationRequest{ConversationId: "missing"}))
	f.is(second(export.Recv()), turnstore.ErrConversationNotFound)
	f.is(second(f.client.Append(f.ctx, nil)), turnstore.ErrInvalidArgument)
	f.is(second(f.client.Append(f.ctx, f.ask("not UTF-8: \xff"))), turnstore.ErrInvalidArgument)

	f.client.Close()
	f.is(second(f.client.Append(f.ctx, f.ask("closed"))), context.Canceled)
}

func TestRetriesEndWithTheirLimitOrTheContext(t *testing.T) {
	f := setUp(t)
	f.proxy.muted.Store(true)
	f.is(second(f.client.Append(f.ctx, f.ask("hi"), turnstore.RetryFor(0))), turnstore.ErrUnavailable)
	f.proxy.muted.Store(false)
	f.proxy.down.Store(true)
	f.proxy.loseNextResponse()
	f.is(second(f.client.Append(f.ctx, f.ask("hi"), turnstore.RetryFor(50*time.Millisecond))), turnstore.ErrUnavailable)
	brief, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
	defer cancel()
	f.is(second(f.client.Append(brief, f.ask("hi"))), context.DeadlineExceeded)
}

func TestABadConfigIsRefused(t *testing.T) {
	f := setUp(t)
	for _, config := range []turnstore.Config{
		{URL: "localhost:7421"}, {URL: "http://"}, {URL: "http://me:secret@localhost"}, {URL: f.proxy.url, TLS: &tls.Config{}},
	} {
		f.is(second(turnstore.New(config)), turnstore.ErrInvalidArgument)
	}
	f.is(second(connect(t, turnstore.Config{Token: "a\nb"}).Append(f.ctx, f.ask("hi"))), turnstore.ErrInvalidArgument)
}

func TestARefusedTokenIsRenewedOnce(t *testing.T) {
	f := setUp(t)
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(must(os.ReadFile(os.Getenv("SECURE_CERTIFICATE"))))
	good := os.Getenv("SECURE_TOKEN")
	tokens := []string{"expired", good, "expired", good, "wrong", "wrong"}
	secure := connect(t, turnstore.Config{
		URL: os.Getenv("SECURE_URL"),
		TLS: &tls.Config{RootCAs: authorities},
		TokenFunc: func(context.Context) (token string, _ error) {
			if len(tokens) == 0 {
				return "", io.ErrClosedPipe
			}
			token, tokens = tokens[0], tokens[1:]
			return token, nil
		},
	})
	must(secure.Append(f.ctx, f.ask("hi")))
	for frame, err := range secure.Subscribe(f.ctx, &pb.SubscribeRequest{ConversationId: f.id, StopWhenCaughtUp: true}) {
		f.equal(must(frame, err).GetCaughtUp().GetVersion(), uint64(1))
	}
	f.is(second(secure.Append(f.ctx, f.ask("hi"))), turnstore.ErrUnauthenticated)
	f.is(second(secure.Append(f.ctx, f.ask("hi"))), io.ErrClosedPipe)
}

func TestTheExamplesClientWorksWithAnyStub(t *testing.T) {
	f := setUp(t)
	connection := must(example.Dial())
	defer connection.Close()
	store := pb.NewConversationServiceClient(connection)
	must(store.Append(f.ctx, f.ask("hi")))
	_, err := store.GetChain(f.ctx, &pb.GetChainRequest{ConversationId: "missing"})
	f.equal(example.Detail(err).GetReason(), pb.ErrorReason_ERROR_REASON_CONVERSATION_NOT_FOUND)

	plain := must(grpc.NewClient(strings.TrimPrefix(f.proxy.url, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer plain.Close()
	f.proxy.loseNextResponse()
	var seen []string
	all := &pb.SubscribeRequest{ConversationId: f.id, FromBeginning: true, StopWhenCaughtUp: true}
	for frame, err := range example.Follow(f.ctx, pb.NewConversationServiceClient(plain), all) {
		seen = append(seen, texts(must(frame, err).GetEvent().GetMessages())...)
	}
	f.equal([]any{seen, f.proxy.cuts.Load()}, []any{[]string{"hi"}, int64(1)})
}
