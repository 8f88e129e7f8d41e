package server

import (
	"context"

	"github.com/tenon/tenon/internal/config"
	"github.com/tenon/tenon/internal/engine"
	"github.com/tenon/tenon/internal/fleet"
	"github.com/tenon/tenon/internal/nvidia"
	"github.com/tenon/tenon/internal/plan"
)

// Backend is the changing set of models behind a Server. FleetBackend makes the real one.
type Backend interface {
	// Watch calls publish with all the models, a model's versions ascending: at once, and then before
	// each change, which an error calls off. Models that were left out may close once it has returned.
	Watch(publish func([]Model) error) error

	Index() []fleet.Entry
	Load(ctx context.Context, name string) error
	Unload(ctx context.Context, name string) error

	Devices() []engine.DeviceStats
	GPU(uuid string) (nvidia.Status, error)
	Err() error // a device's fatal error
}

// Model is one loaded version of a model.
type Model struct {
	Runner // comparable, and the same for as long as this version stays loaded
	Config config.Model
	Plan   *plan.Model // with its inputs and outputs
}

// Runner answers a model's requests.
type Runner interface {
	// Hold adds queue space to a reservation, which starts as the zero value, or returns a *sched.Refusal.
	Hold(reservation *engine.Reservation, bytes int64) error
	Infer(ctx context.Context, request engine.Request) (engine.Reply, error)
	Stats() engine.Stats
}
