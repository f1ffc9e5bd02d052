package turnstore

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "turnstore.invalid/go/turnstore/v1"
)

const (
	defaultLease = time.Minute
	// Runs shorter than this open no subscription.
	watchAfter = 100 * time.Millisecond
	// How long ending a reply or a run may go on after the caller's context has ended.
	gracePeriod = 2 * time.Second
)

// lease keeps a run alive, and learns at once when it is lost.
type lease struct {
	conversationID, runID string
	length                time.Duration
	// patience retries for the length of the lease at least, since the run survives an outage that short.
	patience grpc.CallOption
	// lost ends when the run is lost, with the reason as its cause.
	lost context.Context
	lose context.CancelCauseFunc
	// release stops renewing and watching.
	release   context.CancelFunc
	renewedAt atomic.Pointer[time.Time]
}

func (c *Client) newLease(conversationID, runID string, length *durationpb.Duration) *lease {
	l := &lease{conversationID: conversationID, runID: runID, length: cmp.Or(length.AsDuration(), defaultLease)}
	l.patience = RetryFor(max(l.length, c.defaults.retryFor))
	l.lost, l.lose = context.WithCancelCause(context.Background())
	now := time.Now()
	l.renewedAt.Store(&now)
	return l
}

// hold renews the lease and watches its run, until it is released or lost or ctx ends. Both renew and check fail
// with the reason if the run is lost.
func (l *lease) hold(ctx context.Context, c *Client, renew, check func(context.Context) error) {
	ctx, l.release = context.WithCancel(ctx)
	for _, task := range []func() error{
		func() error { return l.keepRenewing(ctx, renew) },
		func() error { return l.watch(ctx, c, check) },
	} {
		go func() {
			if err := task(); err != nil && ctx.Err() == nil {
				l.lose(err)
				l.release()
			}
		}()
	}
}

// write sends a write that belongs to the run. Success renews the lease; a failure may show that it is lost.
func (l *lease) write(send func() error) error {
	sentAt := time.Now()
	err := send()
	if err == nil {
		l.renewedAt.Store(&sentAt)
	} else if isAny(err, ErrRunLost, ErrConversationNotFound) {
		l.lose(err)
	}
	return err
}

func (l *lease) keepRenewing(ctx context.Context, renew func(context.Context) error) error {
	dueIn := func() time.Duration { return l.length/3 - time.Since(*l.renewedAt.Load()) }
	for sleep(ctx, dueIn()) {
		if dueIn() > 0 {
			continue
		}
		sentAt := time.Now()
		if err := renew(ctx); err != nil {
			return err
		}
		l.renewedAt.Store(&sentAt)
	}
	return nil
}

// watch returns the reason when the run is lost. If watching fails, the next write or renewal still finds out.
func (l *lease) watch(ctx context.Context, c *Client, check func(context.Context) error) error {
	if !sleep(ctx, watchAfter) {
		return nil
	}
	request := &pb.SubscribeRequest{ConversationId: l.conversationID, SkipDeltas: true, MediaByReference: true}
	for frame, err := range c.Subscribe(ctx, request, RetryFor(Forever)) {
		if frame.GetCaughtUp() != nil {
			// The run may have been lost before the subscription began.
			err = check(ctx)
		} else if event := frame.GetEvent(); event != nil {
			err = l.lossIn(event)
		}
		if isAny(err, ErrRunLost, ErrConversationNotFound, ErrMessageFinished, ErrMessageNotFound) {
			return err
		}
	}
	return nil
}

var losses = map[pb.RunState]struct {
	reason  Reason
	message string
}{
	pb.RunState_RUN_STATE_CANCELLED: {ErrRunCancelled, "The run was cancelled. Stop writing"},
	pb.RunState_RUN_STATE_LAPSED:    {ErrRunLapsed, "The run's lease ran out. Stop writing"},
	pb.RunState_RUN_STATE_ENDED:     {ErrRunEnded, "The run has ended. Start another"},
}

func (l *lease) lossIn(event *pb.Event) error {
	if endsConversation(event) {
		return newError(codes.NotFound, ErrConversationNotFound, "The conversation was deleted, or has expired")
	}
	for _, change := range slices.Backward(event.Runs) {
		if loss, ok := losses[change.State]; ok && change.RunId == l.runID {
			err := newError(codes.FailedPrecondition, loss.reason, loss.message)
			err.Detail.RunId = l.runID
			return err
		}
	}
	return nil
}

// withGrace returns a context that ends gracePeriod after ctx. A request that takes or gives up a run uses it:
// abandoned halfway, it would leave the conversation held until the lease ran out.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		sleep(longer, gracePeriod)
		cancel(contextError(ctx))
	})
	return longer, func() {
		stop()
		cancel(nil)
	}
}
