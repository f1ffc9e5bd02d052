package turnstore

import (
	"context"
	"iter"
	"slices"

	pb "turnstore.invalid/go/turnstore/v1"
)

// The most keys that one GetDocuments takes.
const keysPerRequest = 1000

// Documents are those of one scope.
type Documents struct {
	client *Client
	scope  *pb.DocumentScope
}

// Documents returns a handle on the documents of a conversation, a user or the tenant.
func (c *Client) Documents(scope *pb.DocumentScope) Documents { return Documents{c, scope} }

// Get returns the document with this key, or nil if there is none.
func (d Documents) Get(ctx context.Context, key string) (*pb.Document, error) {
	found, err := d.GetMany(ctx, key)
	return found[key], err
}

// GetMany returns the documents that exist, by key. It takes any number of keys.
func (d Documents) GetMany(ctx context.Context, keys ...string) (map[string]*pb.Document, error) {
	found := map[string]*pb.Document{}
	for keys := range slices.Chunk(keys, keysPerRequest) {
		for page, err := range Pages(ctx, d.client.GetDocuments, &pb.GetDocumentsRequest{Scope: d.scope, Keys: keys}) {
			if err != nil {
				return nil, err
			}
			for _, document := range page.Documents {
				found[document.Key] = document
			}
		}
	}
	return found, nil
}

// List yields the documents whose keys begin with prefix, in order of key.
func (d Documents) List(ctx context.Context, prefix string) iter.Seq2[*pb.Document, error] {
	return func(yield func(*pb.Document, error) bool) {
		for page, err := range Pages(ctx, d.client.ListDocuments, &pb.ListDocumentsRequest{Scope: d.scope, Prefix: prefix}) {
			if err != nil {
				yield(nil, err)
				return
			}
			for _, document := range page.Documents {
				if !yield(document, nil) {
					return
				}
			}
		}
	}
}

// Put creates or replaces a document, and returns its version. For a condition or a ttl, use [Documents.Write].
func (d Documents) Put(ctx context.Context, key string, value []byte) (version uint64, err error) {
	response, err := d.Write(ctx, &pb.DocumentWrite{Put: &pb.DocumentPut{Key: key, Value: value}})
	return response.GetVersion(), err
}

// Delete deletes the document with this key, if there is one.
func (d Documents) Delete(ctx context.Context, key string) error {
	_, err := d.Write(ctx, &pb.DocumentWrite{Delete: &key})
	return err
}

// Write applies the writes in order and atomically.
func (d Documents) Write(ctx context.Context, writes ...*pb.DocumentWrite) (*pb.WriteDocumentsResponse, error) {
	return d.client.WriteDocuments(ctx, &pb.WriteDocumentsRequest{Scope: d.scope, Writes: writes})
}
