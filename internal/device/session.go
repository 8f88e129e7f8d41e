package device

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/ort"
)

// Session is a graph loaded on a device.
type Session struct {
	device    *Device
	inputs    []string
	echoes    []int // for each output, the input that it is, or -1
	fallbacks []string
	// What it holds: in the pool, in the C heap, and on a GPU that the pool cannot see.
	pooled, heap, charged int64
	// users counts the loader, and the values on a GPU that the session made.
	users atomic.Int64

	mu      sync.Mutex // guards all below, and so lets one run go at a time
	ort     *ort.Session
	closed  bool
	in, out []*ort.Value
	fresh   []*Value // the outputs that the run under way allocates
}

func newSession(d *Device, g *onnx.Graph) *Session {
	s := &Session{device: d, inputs: onnx.Names(g.Inputs)}
	s.users.Store(1)
	for _, output := range g.Outputs {
		s.echoes = append(s.echoes, slices.Index(s.inputs, output.Name))
	}
	s.in, s.out, s.fresh = make([]*ort.Value, len(g.Inputs)), make([]*ort.Value, len(g.Outputs)), make([]*Value, len(g.Outputs))
	return s
}

// Run computes the graph's outputs from its inputs, both in the graph's order, and returns when the
// device is done. A nil out[i] is allocated, stays on the device, and is the caller's to release;
// any other is written in place. After an error, out has no new values.
func (s *Session) Run(in, out []*Value) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.forget()
	if err := s.bind(in, out); err != nil {
		return err
	}
	if err := s.run(); err != nil {
		releaseAll(s.fresh)
		return err
	}
	for i, v := range s.fresh {
		switch {
		case v == nil:
		case s.echoes[i] >= 0: // the runtime's value shares the input's memory, which may be borrowed
			v.Release()
			out[i] = in[s.echoes[i]].Retain()
		default:
			out[i] = v
		}
	}
	return nil
}

func (s *Session) bind(in, out []*Value) error {
	switch {
	case s.closed:
		return fmt.Errorf("running a session on %s: %w", s.device.info.Name, errClosed)
	case len(in) != len(s.in) || len(out) != len(s.out):
		return fmt.Errorf("the graph has %d inputs and %d outputs, not %d and %d", len(s.in), len(s.out), len(in), len(out))
	}
	for i, v := range in {
		if v == nil || !s.reaches(v) {
			return fmt.Errorf("input %s is not on %s", s.inputs[i], s.device.info.Name)
		}
		s.in[i] = &v.ort
	}
	for i, v := range out {
		if v == nil {
			v = &Value{}
			s.fresh[i] = v
		} else if !s.reaches(v) {
			return fmt.Errorf("output %d is not on %s", i, s.device.info.Name)
		}
		s.out[i] = &v.ort
	}
	return nil
}

func (s *Session) reaches(v *Value) bool {
	return (v.OnHost() || v.home == s.device) && v.extra.Load() >= 0
}

func (s *Session) forget() {
	clear(s.in)
	clear(s.out)
	clear(s.fresh)
}

func (s *Session) run() error {
	d := s.device
	if d.gpu == nil {
		return d.explain(s.ort.Run(s.in, s.out))
	}
	err := d.explain(d.gpu.do(func() error { return cmp.Or(s.ort.Run(s.in, s.out), d.gpu.finish()) }))
	for _, v := range s.fresh {
		if v != nil && v.ort.OnGPU {
			v.home, v.maker = d, s
			d.users.Add(1)
			s.users.Add(1)
			err = cmp.Or(err, v.charge())
		}
	}
	return err
}

// Fallbacks lists the nodes that a GPU handed to the CPU, as "name (operator)". Arithmetic on
// shapes is among them, and costs nothing; any other such node costs two copies.
func (s *Session) Fallbacks() []string { return s.fallbacks }

// Bytes is the device memory that the session's weights take, as loaded.
func (s *Session) Bytes() int64 { return s.pooled + s.heap + s.charged }

// Close frees the session, once any run has ended. The values that it made stay valid.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.closed = true
		s.release()
	}
}

func (s *Session) release() {
	if s.users.Add(-1) > 0 {
		return
	}
	d := s.device
	if s.ort != nil {
		d.free(s.ort.Close)
	}
	d.heap.Add(-s.heap)
	d.pool.Charge(-s.charged)
	d.Trim()
	d.release()
}
