package turnstore

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"google.golang.org/grpc"

	pb "turnstore.invalid/go/turnstore/v1"
)

const uploadFrameBytes = 1 << 20

// UploadOptions describe a file. Each may be empty.
type UploadOptions struct {
	// MediaType is by default what the first bytes suggest.
	MediaType string
	Filename  string
	// UserID is whose it is. A user's token needs none.
	UserID string
}

// Upload stores what is left of content, for [AttachmentPart]. If reading fails, nothing is stored. An upload that
// breaks off is retried only if content is an io.Seeker, as a file or a bytes.Reader is.
func (c *Client) Upload(
	ctx context.Context, content io.Reader, file UploadOptions, options ...grpc.CallOption,
) (attachment *pb.Attachment, err error) {
	seeker, ok := content.(io.Seeker)
	if !ok {
		return c.upload(ctx, content, file, options)
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		// A pipe is an *os.File too.
		return c.upload(ctx, content, file, options)
	}
	err = c.defaults.with(options).retry(ctx, func() error {
		if _, err = seeker.Seek(start, io.SeekStart); err == nil {
			attachment, err = c.upload(ctx, content, file, oneAttempt(options))
		}
		return err
	})
	return attachment, err
}

func (c *Client) upload(
	ctx context.Context, content io.Reader, file UploadOptions, options []grpc.CallOption,
) (*pb.Attachment, error) {
	// Leaving early cancels the call, so that the server does not take the frames so far for the whole file.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.UploadAttachment(ctx, options...)
	if err != nil {
		return nil, err
	}
	err = stream.Send(&pb.UploadAttachmentRequest{MediaType: file.MediaType, Filename: file.Filename, UserId: file.UserID})
	for more := true; more && err == nil; {
		var data bytes.Buffer
		// Not io.CopyN, which drops an error that comes with the frame's last bytes.
		count, readErr := data.ReadFrom(io.LimitReader(content, uploadFrameBytes))
		if readErr != nil {
			return nil, fmt.Errorf("turnstore: reading the upload: %w", readErr)
		}
		more = count == uploadFrameBytes
		err = stream.Send(&pb.UploadAttachmentRequest{Data: data.Bytes()})
	}
	response, err := closeAndReceive(stream, err)
	return response.GetAttachment(), err
}

// closeAndReceive ends a stream of requests, given the error of the last Send.
func closeAndReceive[Request, Response any](
	stream grpc.ClientStreamingClient[Request, Response], sendErr error,
) (*Response, error) {
	// io.EOF means that the call is over, and that receiving says why.
	if sendErr != nil && sendErr != io.EOF {
		return nil, sendErr
	}
	return stream.CloseAndRecv()
}

// AttachmentPart returns a part of a message that refers to an upload.
func AttachmentPart(attachment *pb.Attachment) *pb.Part {
	return &pb.Part{Kind: &pb.Part_Media{Media: &pb.Media{
		Source:    &pb.Media_AttachmentId{AttachmentId: attachment.GetId()},
		MediaType: attachment.GetMediaType(),
		Filename:  attachment.GetFilename(),
	}}}
}

// Download is an io.ReadCloser of an attachment's bytes. After a lost connection it goes on where it was.
type Download struct {
	Attachment *pb.Attachment

	receive func() ([]byte, error)
	cancel  context.CancelFunc
	unread  []byte
	err     error
}

// Download opens an attachment for reading. Close it when you are done.
func (c *Client) Download(ctx context.Context, attachmentID string, options ...grpc.CallOption) (*Download, error) {
	ctx, cancel := context.WithCancel(ctx)
	d := &Download{cancel: cancel}
	var stream grpc.ServerStreamingClient[pb.DownloadAttachmentResponse]
	var offset uint32
	d.receive = func() (data []byte, err error) {
		if d.Attachment != nil && offset == d.Attachment.SizeBytes {
			return nil, io.EOF
		}
		err = c.defaults.with(options).retry(ctx, func() (err error) {
			if stream == nil {
				request := &pb.DownloadAttachmentRequest{AttachmentId: attachmentID, Offset: offset}
				if stream, err = c.DownloadAttachment(ctx, request, oneAttempt(options)...); err != nil {
					return err
				}
			}
			frame, err := stream.Recv()
			if err == io.EOF {
				err = unavailable("the download ended early")
			}
			if err != nil {
				stream = nil
				return err
			}
			if d.Attachment == nil {
				d.Attachment = frame.Attachment
			}
			data = frame.Data
			offset += uint32(len(data))
			return nil
		})
		return data, err
	}
	if d.unread, d.err = d.receive(); d.err != nil {
		cancel()
		return nil, d.err
	}
	return d, nil
}

func (d *Download) Read(into []byte) (int, error) {
	for len(d.unread) == 0 {
		if d.err != nil {
			return 0, d.err
		}
		d.unread, d.err = d.receive()
	}
	count := copy(into, d.unread)
	d.unread = d.unread[count:]
	return count, nil
}

// Close ends the download.
func (d *Download) Close() error {
	d.cancel()
	return nil
}
