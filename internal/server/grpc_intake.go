package server

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/tenon/tenon/internal/unit"
)

// A gRPC message names its model inside itself, so no queue can be charged before it has been read.
// What bounds those being read is their number, and the limit on each.
const (
	maxReceiving        = 64
	maxReceivingPerConn = 8 // so that a client that floods or stalls does not stand in every other's way

	// A call that waits for its turn buffers its whole window, which gRPC would otherwise grow to
	// 16 MiB. Reading a message opens the window to that message's size.
	callWindow = 64 * unit.KiB
	connWindow = 16 * unit.MiB // of bytes in the network, not in memory
)

// intake has a place for each message being received.
type intake chan struct{}

// receive reads the one message of a call, in its turn on its connection and then on the server.
func (g *grpcService) receive(stream grpc.ServerStream, message any) error {
	defer g.impatient(stream).Stop()
	ctx := stream.Context()
	for _, places := range [...]intake{ctx.Value(connIntakes{}).(intake), g.intake} {
		select {
		case places <- struct{}{}:
			defer func() { <-places }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return stream.RecvMsg(message)
}

// connIntakes puts an intake in each connection's context, under itself as the key.
// A stats.Handler is gRPC's only way to that context.
type connIntakes struct{}

func (key connIntakes) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, key, make(intake, maxReceivingPerConn))
}

func (connIntakes) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (connIntakes) HandleConn(context.Context, stats.ConnStats)                     {}
func (connIntakes) HandleRPC(context.Context, stats.RPCStats)                       {}
