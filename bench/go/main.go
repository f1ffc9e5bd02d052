// Runs one workload of the benchmark with unary calls, and prints its operations a second.
//
//	bench-go HOST:PORT appends|reads|turns DURATION
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "turnstore.invalid/go/turnstore/v1"
)

const conversations, window, preloaded, messageBytes = 16, 50, 200, 1024

var texts = func() (all [509]string) {
	for index := range all {
		text := make([]byte, messageBytes)
		for at := range text {
			text[at] = "abcdefghijklmnopqrstuvwxyz     "[rand.Intn(31)]
		}
		all[index] = string(text)
	}
	return all
}()

type conversation struct {
	store  pb.ConversationServiceClient
	id     string
	length int
}

func (c *conversation) append(count int) {
	request := &pb.AppendRequest{ConversationId: c.id, RequestId: fmt.Sprint(c.length)}
	for range count {
		role := []pb.Role{pb.Role_ROLE_USER, pb.Role_ROLE_ASSISTANT}[c.length%2]
		part := &pb.Part{Kind: &pb.Part_Text{Text: texts[c.length%len(texts)]}}
		request.Messages = append(request.Messages, &pb.Message{Role: role, Parts: []*pb.Part{part}})
		c.length++
	}
	must(c.store.Append(context.Background(), request))
}

func (c *conversation) read() {
	chain := must(c.store.GetChain(context.Background(), &pb.GetChainRequest{ConversationId: c.id, Limit: window}))
	for at := range window {
		if chain.Messages[at].Parts[0].GetText() != texts[(c.length-window+at)%len(texts)] {
			log.Fatal("misread")
		}
	}
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	connection := must(grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials())))
	work := map[string]func(*conversation){
		"appends": func(c *conversation) { c.append(1) },
		"reads":   (*conversation).read,
		"turns":   func(c *conversation) { c.read(); c.append(2) },
	}[os.Args[2]]
	duration := must(time.ParseDuration(os.Args[3]))

	all := make([]*conversation, conversations)
	for index := range all {
		all[index] = &conversation{store: pb.NewConversationServiceClient(connection), id: fmt.Sprint("go-", rand.Int63())}
		all[index].append(preloaded)
	}
	var done atomic.Int64
	var workers sync.WaitGroup
	start := time.Now()
	for _, each := range all {
		workers.Add(1)
		go func() {
			defer workers.Done()
			for ; time.Since(start) < duration; done.Add(1) {
				work(each)
			}
		}()
	}
	workers.Wait()
	elapsed := time.Since(start)
	for _, each := range all {
		each.read()
	}
	fmt.Println(float64(done.Load()) / elapsed.Seconds())
}
