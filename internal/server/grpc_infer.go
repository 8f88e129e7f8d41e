package server

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/tenon/tenon/internal/kserve"
	"github.com/tenon/tenon/internal/kserve/pb"
)

// streamWindow is how many of a stream's requests may be under way, so that they can share batches.
const streamWindow = 64

func (g *grpcService) infer(ctx context.Context, message *pb.InferRequest, arrived time.Time) (*pb.InferReply, error) {
	m, err := g.acquire(message.ModelName, message.ModelVersion)
	if err != nil {
		return nil, err
	}
	defer m.release()
	var request kserve.Request
	if err := request.DecodeGRPC(&m.signature, message); err != nil {
		return nil, m.reject(err)
	}
	message.Inputs, message.RawInputs = nil, nil // only the copy is charged to the queue
	outputs, err := m.run(ctx, &request, arrived, nil)
	if err != nil {
		return nil, err
	}
	return request.ReplyGRPC(outputs), nil
}

// inferStream answers a stream's requests in their order. One that fails gets an error, and the stream goes on.
func (g *grpcService) inferStream(_ any, stream grpc.ServerStream) error {
	replies, ended := make(chan chan *pb.StreamReply, streamWindow), make(chan error, 1)
	go func() {
		ended <- g.readStream(stream, replies)
		close(replies)
	}()
	for {
		var reply chan *pb.StreamReply
		select {
		case reply = <-replies:
		case <-g.life.Done():
			if len(replies) == 0 { // an idle stream must not hold up the exit
				return grpcError(errDraining)
			}
			reply = <-replies
		}
		if reply == nil {
			return grpcError(<-ended)
		}
		if err := g.send(stream, <-reply); err != nil {
			return err
		}
	}
}

// readStream starts each request as it comes, and queues a place for its reply.
func (g *grpcService) readStream(stream grpc.ServerStream, replies chan<- chan *pb.StreamReply) error {
	ctx := stream.Context()
	for {
		message, place := new(pb.InferRequest), make(chan *pb.StreamReply, 1)
		if err := stream.RecvMsg(message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		arrived := time.Now()
		select {
		case replies <- place:
		case <-ctx.Done():
			return ctx.Err()
		}
		go func() {
			if reply, err := g.infer(ctx, message, arrived); err != nil {
				place <- &pb.StreamReply{Error: strings.ToValidUTF8(err.Error(), "?"), Reply: &pb.InferReply{Id: message.Id, ModelName: message.ModelName}}
			} else {
				place <- &pb.StreamReply{Reply: reply}
			}
		}()
	}
}

func (g *grpcService) send(stream grpc.ServerStream, reply *pb.StreamReply) error {
	defer g.impatient(stream).Stop()
	return stream.SendMsg(reply)
}
