// Package client is what a Go service needs around the generated client. Copy it into yours.
package client

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "turnstore.invalid/go/turnstore/v1"
)

// Retrying a write is safe as long as it has a request id.
const retries = `{"methodConfig": [{
	"name": [{"service": "turnstore.v1.ConversationService"}],
	"retryPolicy": {
		"maxAttempts": 5, "initialBackoff": "0.5s", "maxBackoff": "4s", "backoffMultiplier": 2,
		"retryableStatusCodes": ["UNAVAILABLE"]
	}
}]}`

// Dial connects to $TURNSTORE_URL, by default the local gRPC port, with $TURNSTORE_TOKEN if it is set.
func Dial() (*grpc.ClientConn, error) {
	address, err := url.Parse(cmp.Or(os.Getenv("TURNSTORE_URL"), "http://127.0.0.1:7421"))
	if err != nil || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, fmt.Errorf("TURNSTORE_URL must be http://HOST:PORT or https://HOST:PORT")
	}
	transport, port := insecure.NewCredentials(), "80"
	if address.Scheme == "https" {
		transport, port = credentials.NewTLS(nil), "443"
	}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, time.Second
	return grpc.NewClient(net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), port)),
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(bearer(os.Getenv("TURNSTORE_TOKEN"))),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second}),
		grpc.WithDefaultServiceConfig(retries),
		// The default is 4 MiB, and one message may be 32.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
}

// Detail returns the typed detail of a failed call, or nil, on which the getters work too.
func Detail(err error) *pb.ErrorDetail {
	for _, detail := range status.Convert(err).Details() {
		if detail, ok := detail.(*pb.ErrorDetail); ok {
			return detail
		}
	}
	return nil
}

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if token == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }
