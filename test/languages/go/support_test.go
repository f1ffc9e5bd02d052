// These tests are run by test/languages/go.test.ts, which starts the servers that the environment names.
package tests

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"reflect"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"turnstore.invalid/go/turnstore"
	pb "turnstore.invalid/go/turnstore/v1"
)

const (
	complete    = pb.MessageStatus_MESSAGE_STATUS_COMPLETE
	interrupted = pb.MessageStatus_MESSAGE_STATUS_INTERRUPTED
	cancelled   = pb.MessageStatus_MESSAGE_STATUS_CANCELLED
	chat        = pb.Format_FORMAT_OPENAI_CHAT
)

// fixture is a client that reaches the server through a proxy, and an unused conversation id.
type fixture struct {
	*testing.T
	ctx    context.Context
	client *turnstore.Client
	proxy  *proxy
	id     string
}

func setUp(t *testing.T, options ...grpc.DialOption) fixture {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	proxy := startProxy(t)
	client := connect(t, turnstore.Config{URL: proxy.url, RetryFor: time.Minute, DialOptions: options})
	t.Cleanup(func() { checkNoGoroutines(t) })
	return fixture{t, ctx, client, proxy, rand.Text()}
}

// setUpClocked is setUp on a server whose clock moves only in outlast.
func setUpClocked(t *testing.T) fixture {
	t.Setenv("TURNSTORE_URL", os.Getenv("CLOCKED_URL"))
	return setUp(t)
}

// outlast moves the server's clock on by so many seconds, and waits after each for the run to be renewed.
// A stall may delay some renewals, but one must come within the two seconds of the tests' leases.
func (f fixture) outlast(seconds int) {
	expiry := func() time.Time { return f.conversation().GetRun().GetExpireTime().AsTime() }
	shortest := time.Hour
	for range seconds {
		before, began := expiry(), time.Now()
		must(http.Get("http://" + os.Getenv("TICK_ADDRESS"))).Body.Close()
		for deadline := time.Now().Add(10 * time.Second); !expiry().After(before); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				f.Error("the run was not renewed")
				return
			}
		}
		shortest = min(shortest, time.Since(began))
	}
	if shortest >= 2*time.Second {
		f.Errorf("the quickest renewal took %v", shortest)
	}
}

// checkNoGoroutines fails if the package still has a goroutine, before the test's context or client has ended.
func checkNoGoroutines(t *testing.T) {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		var stacks strings.Builder
		pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		if !strings.Contains(stacks.String(), "turnstore.invalid/go/turnstore.") {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("goroutines are left:\n%s", &stacks)
		}
	}
}

func connect(t *testing.T, config turnstore.Config) *turnstore.Client {
	client := must(turnstore.New(config))
	t.Cleanup(func() { client.Close() })
	return client
}

func (f fixture) ask(text string) *pb.AppendRequest {
	return &pb.AppendRequest{ConversationId: f.id, Messages: []*pb.Message{turnstore.UserMessage(text)}}
}

func (f fixture) messages() []*pb.Message { return must(f.client.Messages(f.ctx, f.id)) }

func (f fixture) conversation() *pb.Conversation {
	return must(f.client.GetConversation(f.ctx, &pb.GetConversationRequest{ConversationId: f.id})).Conversation
}

func (f fixture) cancelRun() {
	must(connect(f.T, turnstore.Config{}).CancelRun(f.ctx, &pb.CancelRunRequest{ConversationId: f.id}))
}

func (f fixture) equal(got, want any) {
	f.Helper()
	if !reflect.DeepEqual(got, want) {
		f.Fatalf("got %#v, want %#v", got, want)
	}
}

func (f fixture) is(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got the error %v, want %v", err, want)
	}
}

func (f fixture) endsWith(status pb.MessageStatus, text string) {
	f.Helper()
	messages := f.messages()
	last := messages[len(messages)-1]
	f.equal([]any{last.Status, turnstore.TextOf(last)}, []any{status, text})
}

func (f fixture) eventually(holds func() bool) {
	f.Helper()
	for !holds() {
		f.is(f.ctx.Err(), nil)
		time.Sleep(20 * time.Millisecond)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

func texts(messages []*pb.Message) (all []string) {
	for _, message := range messages {
		all = append(all, turnstore.TextOf(message))
	}
	return all
}

// restartServer kills the server, and returns once it is back.
func restartServer() { must(http.Get("http://" + os.Getenv("RESTART_ADDRESS"))).Body.Close() }

// proxy passes HTTP/2 to the server, and can lose what comes back.
type proxy struct {
	url string
	// While budget is positive, it counts down response bytes. The frame that uses it up is lost with its connection.
	budget atomic.Int64
	cuts   atomic.Int64
	// muted drops responses and keeps the connection; down refuses new connections.
	muted, down atomic.Bool
}

func (p *proxy) loseNextResponse() { p.budget.Store(1) }

func startProxy(t *testing.T) *proxy {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	p := &proxy{url: "http://" + listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.serve(client)
		}
	}()
	return p
}

func (p *proxy) serve(client net.Conn) {
	defer client.Close()
	if p.down.Load() {
		return
	}
	server, err := net.Dial("tcp", strings.TrimPrefix(os.Getenv("TURNSTORE_URL"), "http://"))
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		io.Copy(server, client)
		server.Close()
	}()
	for header := make([]byte, 9); second(io.ReadFull(server, header)) == nil; {
		payload := make([]byte, int(header[0])<<16|int(header[1])<<8|int(header[2]))
		if second(io.ReadFull(server, payload)) != nil {
			return
		}
		if isData := header[3] == 0; isData && p.muted.Load() {
			continue
		} else if isData && p.budget.Load() > 0 && p.budget.Add(-int64(len(payload))) <= 0 {
			p.cuts.Add(1)
			return
		}
		client.Write(append(header, payload...))
	}
}
