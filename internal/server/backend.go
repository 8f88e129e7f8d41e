package server

import (
	"context"

	"github.com/tenon/tenon/internal/config"
	"github.com/tenon/tenon/internal/engine"
	"github.com/tenon/tenon/internal/nvidia"
	"github.com/tenon/tenon/internal/tensor"
)

// Backend is the changing set of models behind a Server. FleetBackend makes the real one.
type Backend interface {
	// Watch calls publish with all the models, a model's versions ascending: at once, and then before
	// each change, which an error calls off. Models that were left out may close once it has returned.
	Watch(publish func([]Model) error) error

	Index() []Entry
	Load(ctx context.Context, name string) error
	Unload(ctx context.Context, name string) error

	Devices() []engine.DeviceStats
	GPU(uuid string) (nvidia.Status, error)
	Err() error // a device's fatal error
}

// Entry is a version of a model that is, or could be, loaded.
type Entry struct {
	Name    string
	Version int64
	State   string // READY, LOADING or UNAVAILABLE
	Reason  string
}

// Model is one loaded version of a model.
type Model struct {
	Runner          // comparable, and the same for as long as this version stays loaded
	Config          config.Model
	Inputs, Outputs []tensor.Spec
	Mergeable       bool

	Split  string           // how it is cut
	Copies [][]Part         // each a whole model
	Bytes  map[string]int64 // planned, by device
}

// Part is what one device holds of a copy of a model.
type Part struct {
	Device      string   `json:"device"`
	Layers      []string `json:"layers"`
	WeightBytes int64    `json:"weight_bytes"`
}

// Runner answers a model's requests.
type Runner interface {
	// Hold adds queue space to a reservation, which starts as the zero value, or returns a *sched.Refusal.
	Hold(reservation *engine.Reservation, bytes int64) error
	Infer(ctx context.Context, request engine.Request) (engine.Reply, error)
	Stats() engine.Stats
}
