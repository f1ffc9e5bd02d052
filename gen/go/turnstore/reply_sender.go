package turnstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	pb "turnstore.invalid/go/turnstore/v1"
)

// The least time between two batches.
const batchInterval = 15 * time.Millisecond

const (
	statusStreaming   = pb.MessageStatus_MESSAGE_STATUS_STREAMING
	statusComplete    = pb.MessageStatus_MESSAGE_STATUS_COMPLETE
	statusInterrupted = pb.MessageStatus_MESSAGE_STATUS_INTERRUPTED
	statusCancelled   = pb.MessageStatus_MESSAGE_STATUS_CANCELLED
)

// replySender delivers a reply's log to the server, one batch at a time, and ends the message.
type replySender struct {
	client         *Client
	messageID, uid string
	lease          *lease
	ownsLease      bool
	// caller is the context that the reply was started with.
	caller context.Context
	// writable ends when the reply takes no more writes, with the reason as its cause.
	writable context.Context
	stop     context.CancelCauseFunc

	mu           sync.Mutex
	changed      sync.Cond
	log          replyLog
	acknowledged int
	// finish is set when the reply is to end, and cancelled if the end of the caller's context came first.
	finish    *pb.Finish
	cancelled bool
	// done is set when delivery is over, with its outcome.
	done     bool
	response *pb.AppendDeltaResponse
	err      error
	// ending answers the request that ended the message, even if that only followed a failure.
	ending *pb.AppendDeltaResponse
}

func (s *replySender) start(ctx context.Context) {
	s.caller, s.changed.L = ctx, &s.mu
	s.writable, s.stop = context.WithCancelCause(ctx)
	if s.ownsLease {
		renew := func(ctx context.Context) error {
			_, err := s.send(ctx, s.request(0))
			return err
		}
		s.lease.hold(ctx, s.client, renew, renew)
	}
	go s.run()
}

// update changes the sender's state, and wakes whoever waits on it.
func (s *replySender) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *replySender) write(add func(*replyLog) error) (err error) {
	s.update(func() {
		switch {
		case s.writable.Err() != nil:
			err = contextError(s.writable)
		case s.finish != nil:
			err = replyFinished()
		default:
			err = add(&s.log)
		}
	})
	return err
}

func (s *replySender) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for written := s.log.len(); s.acknowledged < written && !s.done; {
		s.changed.Wait()
	}
	return s.err
}

func (s *replySender) storedIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ids := s.response.GetMessageIds(); len(ids) > 0 {
		return ids
	}
	return []string{s.messageID}
}

// requestEnd reports whether this is the first request to end the reply, which is the one that counts.
func (s *replySender) requestEnd(finish *pb.Finish) (first bool) {
	s.update(func() {
		if first = s.finish == nil; first {
			s.finish, s.cancelled = cloneOrNew(finish), s.caller.Err() != nil
			if s.cancelled {
				s.finish.Status = statusCancelled
			}
			s.log.close()
		}
	})
	return first
}

// end ends the reply and waits for the outcome. The usage of a reply that was stopped is still reported, since
// the provider bills for it all the same.
func (s *replySender) end(finish *pb.Finish) (*pb.AppendDeltaResponse, error) {
	first := s.requestEnd(finish)
	s.mu.Lock()
	for !s.done {
		s.changed.Wait()
	}
	s.mu.Unlock()

	ctx, cancel := withGrace(s.caller)
	defer cancel()
	var err error
	if isAny(s.err, ErrRunCancelled, ErrRunLapsed) {
		request := s.request(s.acknowledged)
		request.Finish = cloneOrNew(finish)
		s.log.streamEnds(request)
		if request.ProviderEvents != nil || finish.GetUsage() != nil {
			_, err = s.send(ctx, request)
		}
	} else if (!first || s.response == nil) && s.ending != nil && finish.GetUsage() != nil {
		// The reply was stopped before its usage was known. Repeating that finish adds it.
		request := s.request(int(s.ending.NextIndex))
		request.Finish = &pb.Finish{Status: s.ending.Status, Usage: finish.Usage, Model: finish.Model}
		_, err = s.send(ctx, request)
	}
	if err != nil && !isAny(err, ErrRunLost, ErrConversationNotFound, ErrConflict) {
		return s.response, errors.Join(s.err, fmt.Errorf("reporting the reply's usage: %w", err))
	}
	return s.response, s.err
}

func (s *replySender) run() {
	ctx, cancel := withGrace(s.caller)
	defer cancel()
	stopOnCancel := context.AfterFunc(s.caller, func() { s.requestEnd(nil) })
	defer stopOnCancel()
	stopOnLoss := context.AfterFunc(s.lease.lost, func() {
		s.update(func() { s.stop(context.Cause(s.lease.lost)) })
	})
	defer stopOnLoss()

	response, err := s.deliver(ctx)
	s.stop(cmp.Or(err, replyFinished()))
	s.releaseLease()
	ending := response
	if leavesOpen(err) {
		ending = s.interrupt(ctx, err)
	}
	s.update(func() {
		if err == nil && s.cancelled {
			err = contextError(s.caller)
		}
		s.done, s.response, s.ending, s.err = true, response, ending, err
	})
}

func (s *replySender) deliver(ctx context.Context) (*pb.AppendDeltaResponse, error) {
	for {
		request, end, finishing := s.nextBatch()
		if err := context.Cause(s.lease.lost); err != nil {
			return nil, err
		}
		if request.Finish != nil {
			// Finishing may end the run, so stop watching it. The response reports a lost run.
			s.releaseLease()
		}
		sentAt := time.Now()
		var response *pb.AppendDeltaResponse
		err := s.lease.write(func() (err error) {
			response, err = s.send(ctx, request)
			return err
		})
		if errors.Is(err, ErrDeltaGap) && Detail(err).NextIndex < request.Index {
			// The store has lost entries that it acknowledged.
			s.update(func() { s.acknowledged = int(Detail(err).NextIndex) })
			continue
		}
		if err != nil {
			return nil, err
		}
		s.update(func() { s.acknowledged = end })
		if request.Finish != nil {
			if int(response.NextIndex) != end {
				const problem = "The reply holds text from another writer. Start another, with a new request id"
				return nil, newError(codes.Aborted, ErrConflict, problem)
			}
			return response, nil
		}
		if !finishing {
			time.Sleep(batchInterval - time.Since(sentAt))
		}
	}
}

// nextBatch waits until there is something to send or the lease is lost.
func (s *replySender) nextBatch() (request *pb.AppendDeltaRequest, end int, finishing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.acknowledged == s.log.len() && s.finish == nil && s.lease.lost.Err() == nil {
		s.changed.Wait()
	}
	request = s.request(s.acknowledged)
	if end = s.log.batch(request); end == s.log.len() {
		request.Finish = s.finish
	}
	return request, end, s.finish != nil
}

func refusesContent(err error) bool {
	return isAny(err, ErrInvalidArgument, ErrLimitExceeded, ErrAttachmentNotFound, ErrOrphanToolResult)
}

// leavesOpen reports whether a reply that failed in this way is still this writer's to end.
func leavesOpen(err error) bool { return refusesContent(err) || errors.Is(err, errNoToken) }

// interrupt ends a message whose batch has failed, which would otherwise hold the conversation until the lease
// ran out. It keeps what came before the refused entry. The server may then find another fault, earlier in the batch.
func (s *replySender) interrupt(ctx context.Context, failure error) *pb.AppendDeltaResponse {
	request := s.request(s.acknowledged)
	request.Finish = &pb.Finish{Status: statusInterrupted}
	var count int
	s.update(func() { count = s.log.batch(request) - s.acknowledged })
	for kept := min(refusedEntry(failure, count), count); ; kept = min(refusedEntry(failure, 0), kept-1) {
		if kept == 0 {
			request.Deltas, request.ProviderEvents = nil, nil
		} else if events := request.ProviderEvents; events != nil {
			events.Events = events.Events[:kept]
		} else {
			request.Deltas = request.Deltas[:kept]
		}
		var response *pb.AppendDeltaResponse
		if response, failure = s.send(ctx, request); kept == 0 || !refusesContent(failure) {
			return response
		}
	}
}

// refusedEntry is the index of the delta or event that an error names, or else otherwise.
func refusedEntry(err error, otherwise int) (index int) {
	for _, format := range []string{"provider_events.events[%d", "deltas[%d"} {
		if _, scanErr := fmt.Sscanf(Detail(err).GetField(), format, &index); scanErr == nil {
			return index
		}
	}
	return otherwise
}

func (s *replySender) releaseLease() {
	if s.ownsLease {
		s.lease.release()
	}
}

func (s *replySender) request(index int) *pb.AppendDeltaRequest {
	return &pb.AppendDeltaRequest{
		ConversationId: s.lease.conversationID,
		MessageId:      s.messageID,
		RunId:          s.lease.runID,
		ExpectedUid:    &s.uid,
		Index:          uint32(index),
	}
}

func (s *replySender) send(ctx context.Context, request *pb.AppendDeltaRequest) (*pb.AppendDeltaResponse, error) {
	response, err := s.client.AppendDelta(ctx, request, s.lease.patience)
	if err != nil {
		return nil, err
	}
	// The server accepts a request without new deltas as a retry, even if another writer ended the message.
	expected := statusStreaming
	if request.Finish != nil {
		expected = cmp.Or(request.Finish.Status, statusComplete)
	}
	// The server knows whether a provider's stream reached its end.
	incomplete := request.ProviderEvents != nil && expected == statusComplete && response.Status == statusInterrupted
	if response.Status != expected && !incomplete {
		return nil, newError(codes.FailedPrecondition, ErrMessageFinished, "Another writer ended the reply. Stop writing")
	}
	return response, nil
}

func replyFinished() error {
	return newError(codes.FailedPrecondition, ErrMessageFinished, "The reply is finished. Start another")
}
