package server

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/tap"

	"github.com/tenon/tenon/internal/kserve"
	"github.com/tenon/tenon/internal/kserve/pb"
	"github.com/tenon/tenon/internal/unit"
)

const (
	minMessageBytes = 16 * unit.MiB // so that a reload can bring a somewhat larger model
	maxCallsPerConn = 4096
)

// grpcService is the gRPC side of a Server.
type grpcService struct {
	*Server
	limit  int64 // on a message, once decompressed
	intake intake
}

func (s *Server) newGRPC() *grpc.Server {
	g := &grpcService{Server: s, limit: s.options.MaxRequestBytes, intake: make(intake, maxReceiving)}
	if g.limit == 0 {
		g.limit = minMessageBytes
		for _, m := range s.table.Load().models {
			g.limit = max(g.limit, m.largestRequest(grpcElementBytes))
		}
	}
	options := []grpc.ServerOption{
		grpc.InTapHandle(g.open),
		grpc.StatsHandler(connIntakes{}),
		grpc.MaxRecvMsgSize(int(min(g.limit, math.MaxInt32))),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxCallsPerConn),
		grpc.StaticStreamWindowSize(callWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.ConnectionTimeout(s.options.Patience),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: idleTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if config := s.tlsConfig(); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server := grpc.NewServer(options...)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: kserve.Service, Streams: g.calls()}, nil)
	grpc_health_v1.RegisterHealthServer(server, health{Server: s})
	return server
}

func (g *grpcService) calls() []grpc.StreamDesc {
	answer := func(yes bool) (*pb.Answer, error) { return &pb.Answer{Yes: yes}, nil }
	control := func(act action) func(*pb.ControlRequest) (*pb.Empty, error) {
		return func(request *pb.ControlRequest) (*pb.Empty, error) { return &pb.Empty{}, g.control(act, request) }
	}
	return []grpc.StreamDesc{
		query(g, "ServerLive", func(*pb.Empty) (*pb.Answer, error) { return answer(g.live()) }),
		query(g, "ServerReady", func(*pb.Empty) (*pb.Answer, error) { return answer(g.ready()) }),
		query(g, "ModelReady", func(ref *pb.ModelRef) (*pb.Answer, error) { return answer(g.modelReady(ref)) }),
		query(g, "ServerMetadata", func(*pb.Empty) (*pb.ServerMetadata, error) { return g.serverMetadata(), nil }),
		query(g, "ModelMetadata", g.modelMetadata),
		query(g, "ModelConfig", func(ref *pb.ModelRef) (*pb.ConfigReply, error) {
			config, err := g.modelConfig(ref)
			return &pb.ConfigReply{Config: config}, err
		}),
		query(g, "ModelStatistics", g.modelStats),
		query(g, "RepositoryIndex", g.index),
		query(g, "RepositoryModelLoad", control(Backend.Load)),
		query(g, "RepositoryModelUnload", control(Backend.Unload)),
		unary(g, "ModelInfer", func(ctx context.Context, message *pb.InferRequest) (*pb.InferReply, error) {
			return g.infer(ctx, message, openingOf(ctx).at)
		}),
		{StreamName: "ModelStreamInfer", Handler: g.inferStream, ClientStreams: true, ServerStreams: true},
	}
}

// unary declares a call of one message each way as a stream, which lets the handler say when that message is read.
func unary[Request, Reply any](g *grpcService, name string, call func(context.Context, *Request) (Reply, error)) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: name, Handler: func(_ any, stream grpc.ServerStream) error {
		request := new(Request)
		if err := g.receive(stream, request); err != nil {
			return grpcError(err)
		}
		reply, err := call(stream.Context(), request)
		if err != nil {
			return grpcError(err)
		}
		return stream.SendMsg(reply)
	}}
}

func query[Request, Reply any](g *grpcService, name string, call func(*Request) (Reply, error)) grpc.StreamDesc {
	return unary(g, name, func(_ context.Context, request *Request) (Reply, error) { return call(request) })
}

// opening is when a call's headers came, and the way to end it. Its context carries it.
type opening struct {
	at    time.Time
	abort context.CancelFunc
}

type openingKey struct{}

func openingOf(ctx context.Context) opening { return ctx.Value(openingKey{}).(opening) }

// open checks a call's token before any of its messages is read.
func (g *grpcService) open(ctx context.Context, info *tap.Info) (context.Context, error) {
	isProbe := info.FullMethodName == grpc_health_v1.Health_Check_FullMethodName // a kubelet has no token
	if !isProbe && !g.authorized(info.Header["authorization"]) {
		return ctx, grpcError(errToken)
	}
	ctx, abort := context.WithCancel(ctx)
	return context.WithValue(ctx, openingKey{}, opening{time.Now(), abort}), nil
}

// impatient aborts a call unless the timer is stopped soon enough.
func (g *grpcService) impatient(stream grpc.ServerStream) *time.Timer {
	return time.AfterFunc(g.patience(g.limit), openingOf(stream.Context()).abort)
}

// health is the standard health service. The service "" stands for readiness, and "live" for liveness.
type health struct {
	grpc_health_v1.UnimplementedHealthServer
	*Server
}

func (h health) Check(_ context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	well, known := map[string]func() bool{"": h.ready, kserve.Service: h.ready, "live": h.live}[request.Service]
	switch {
	case !known:
		return nil, grpcError(notFound.errorf(`the services are "", for readiness, and "live"`))
	case well():
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
	}
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
}
