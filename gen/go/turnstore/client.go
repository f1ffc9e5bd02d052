// Package turnstore is the Go client of Turnstore. Package v1 has the messages that it takes and returns.
//
// A [Client] has every RPC under its own name. It gives each write a request id, retries transient failures,
// and fails with an [*Error]. On top of those are subscriptions that resume, live replies, runs and attachments.
package turnstore

// Only the files named *.pb.go and *.gen.go in this module are generated.

import (
	"cmp"
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/url"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Config says how to reach the server. The zero value works for one on this machine.
type Config struct {
	// URL is http://HOST:PORT or https://HOST:PORT. Default: $TURNSTORE_URL, else http://127.0.0.1:7421.
	URL string
	// Token is an API key or a JWT. Default: $TURNSTORE_TOKEN.
	Token string
	// TokenFunc replaces Token. It is asked before each attempt, and once more if its token is refused.
	TokenFunc func(context.Context) (string, error)
	// TLS is for an https URL. Default: the system's authorities.
	TLS *tls.Config
	// RetryFor is how long a call is retried after its first transient failure. Default 10 s; negative for never.
	RetryFor time.Duration
	// DialOptions are applied after the client's own.
	DialOptions []grpc.DialOption
}

// Client is safe for concurrent use. Make one with [New] and share it.
type Client struct {
	pb.ConversationServiceClient
	pb.StateServiceClient
	pb.DocumentServiceClient
	pb.AttachmentServiceClient
	pb.SearchServiceClient
	pb.UsageServiceClient
	Admin pb.AdminServiceClient

	conn     *grpc.ClientConn
	defaults policy
}

// New returns a client, which connects on first use.
func New(config Config) (*Client, error) {
	address, transport, err := config.endpoint()
	if err != nil {
		return nil, err
	}
	calls := interceptor{
		address:  address,
		token:    config.TokenFunc,
		defaults: policy{retryFor: cmp.Or(config.RetryFor, 10*time.Second), renewsToken: config.TokenFunc != nil},
	}
	if calls.token == nil {
		token := cmp.Or(config.Token, os.Getenv("TURNSTORE_TOKEN"))
		calls.token = func(context.Context) (string, error) { return token, nil }
	}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, time.Second
	conn, err := grpc.NewClient(address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
		// The default is 4 MiB, and one message may be 32.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithChainUnaryInterceptor(calls.unary),
		grpc.WithChainStreamInterceptor(calls.stream),
	}, config.DialOptions...)...)
	if err != nil {
		return nil, err
	}
	return &Client{
		ConversationServiceClient: pb.NewConversationServiceClient(conn),
		StateServiceClient:        pb.NewStateServiceClient(conn),
		DocumentServiceClient:     pb.NewDocumentServiceClient(conn),
		AttachmentServiceClient:   pb.NewAttachmentServiceClient(conn),
		SearchServiceClient:       pb.NewSearchServiceClient(conn),
		UsageServiceClient:        pb.NewUsageServiceClient(conn),
		Admin:                     pb.NewAdminServiceClient(conn),
		conn:                      conn,
		defaults:                  calls.defaults,
	}, nil
}

// Conn returns the connection. A stub made on it has the client's token, request ids, retries and errors.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Close fails the calls and subscriptions in flight. Finish replies and runs first, or they last until their
// leases run out.
func (c *Client) Close() error { return c.conn.Close() }

func (config Config) endpoint() (address string, transport credentials.TransportCredentials, err error) {
	parsed, err := url.Parse(cmp.Or(config.URL, os.Getenv("TURNSTORE_URL"), "http://127.0.0.1:7421"))
	switch {
	case err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https"):
		return "", nil, invalid("URL", "expected http://HOST:PORT or https://HOST:PORT")
	case parsed.User != nil:
		return "", nil, invalid("URL", "holds a credential. Pass it as Token")
	case parsed.Scheme == "https":
		return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443")), credentials.NewTLS(config.TLS), nil
	case config.TLS != nil:
		return "", nil, invalid("TLS", "needs an https URL")
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "80")), insecure.NewCredentials(), nil
}
