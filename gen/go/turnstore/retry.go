package turnstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
)

// Forever is a [RetryFor] that only the call's context ends.
const Forever time.Duration = math.MaxInt64

const (
	firstPause   = 25 * time.Millisecond
	longestPause = 2 * time.Second
)

// policy is how one call deals with failures.
type policy struct {
	retryFor     time.Duration
	renewsToken  bool
	silenceLimit time.Duration
	onDisconnect func(error)
}

type callOption struct {
	grpc.EmptyCallOption
	apply func(*policy)
}

// RetryFor replaces [Config.RetryFor] for one call. With 0 there is one attempt.
func RetryFor(limit time.Duration) grpc.CallOption {
	return callOption{apply: func(p *policy) { p.retryFor = limit }}
}

func (p policy) with(options []grpc.CallOption) policy {
	for _, option := range options {
		if option, ok := option.(callOption); ok {
			option.apply(&p)
		}
	}
	return p
}

// oneAttempt is for calls whose caller does the retrying.
func oneAttempt(options []grpc.CallOption) []grpc.CallOption {
	return append(slices.Clip(options), RetryFor(0))
}

// retry repeats attempt until it succeeds, fails for good, or has failed for too long.
func (p policy) retry(ctx context.Context, attempt func() error) error {
	retries := outage{policy: p}
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if err := retries.pause(ctx, err); err != nil {
			return err
		}
	}
}

// outage spaces the attempts after consecutive failures, with exponential backoff and jitter.
type outage struct {
	policy
	since   time.Time
	ceiling time.Duration
}

// pause waits for the next attempt. If there should be none, it returns the error to give up with.
func (o *outage) pause(ctx context.Context, failure error) error {
	if o.since.IsZero() {
		o.since, o.ceiling = time.Now(), firstPause
	}
	// A token can expire during a call, so ask for a new one once. A second refusal is final.
	if o.renewsToken && errors.Is(failure, ErrUnauthenticated) {
		o.renewsToken = false
	} else if !isTransient(failure) {
		return failure
	}
	left := o.retryFor - time.Since(o.since)
	if left <= 0 {
		return failure
	}
	if !sleep(ctx, min(o.ceiling/2+rand.N(o.ceiling/2), left)) {
		err := *contextError(ctx)
		err.Message = fmt.Sprintf("%s, while retrying after: %v", err.Message, failure)
		return &err
	}
	o.ceiling = min(2*o.ceiling, longestPause)
	return nil
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
