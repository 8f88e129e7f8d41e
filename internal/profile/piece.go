package profile

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenon/tenon/internal/device"
	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/tensor"
)

const (
	timedRuns   = 2  // the first run at a shape pays for its memory
	shapeValues = 16 // the longest integer tensor whose values are recorded
)

// piece is a run of places, loaded so that it gives every value that it computes.
type piece struct {
	device  *device.Device
	session *device.Session
	graph   *onnx.Graph
	nodes   []int // the places' indices in the whole graph
}

// runPiece takes each probe through the places from lo up to hi, and returns the most bytes that one held.
// After an error it may be called again for the same places.
func (r *runner) runPiece(d *device.Device, lo, hi int, probes []*probe) (held int64, err error) {
	defer d.Trim()
	folder, err := os.MkdirTemp("", "tenon-profile-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	m := r.expose(lo, hi, probes)
	session, err := d.Load(m, device.LoadOptions{Threads: 1, Unoptimized: true, ProfileDir: folder})
	if err != nil {
		return 0, err
	}
	defer session.Close()
	c := piece{d, session, m.Graph, r.order.Nodes[lo:hi]}
	for _, p := range probes {
		bytes, err := c.run(p, func(name string) bool { return r.order.LastRead(name) >= hi }, r.order.Model.Graph.Outputs)
		if err != nil {
			return 0, &runError{p, err}
		}
		held = max(held, bytes)
	}
	return held, c.recordTimes(probes)
}

// expose is the places as a model whose outputs are all its values, and whose nodes are named by index.
func (r *runner) expose(lo, hi int, probes []*probe) *onnx.Model {
	m := r.order.Part(lo, hi, func(name string) *onnx.Value {
		v := &onnx.Value{Name: name}
		for _, p := range probes { // a sequence shows its type only where it is not empty
			if s := p.seen[name]; s.typ != tensor.Undefined || v.Kind == onnx.Untyped {
				v.Kind, v.Type = s.kind, s.typ
			}
		}
		if v.Kind == onnx.Sequence && v.Type == tensor.Undefined {
			v.Type = tensor.Float32
		}
		return v
	})
	g := m.Graph
	g.Values, g.Outputs = nil, nil
	first := len(g.Nodes) - (hi - lo) // the nodes before it are constant
	for i, n := range g.Nodes {
		for k, name := range n.Outputs {
			if name != "" && !r.order.IsOpaque(n, k) {
				g.Outputs = append(g.Outputs, &onnx.Value{Name: name})
			}
		}
		if i >= first {
			g.Nodes[i] = n.Clone()
			g.Nodes[i].Name = n.Name + "#" + strconv.Itoa(r.order.Nodes[lo+i-first])
		}
	}
	return m
}

// run takes one probe through the piece, keeps what is wanted later, and returns the bytes of all its values.
func (c *piece) run(p *probe, wanted func(name string) bool, results []*onnx.Value) (held int64, err error) {
	in, out := make([]*device.Value, len(c.graph.Inputs)), make([]*device.Value, len(c.graph.Outputs))
	defer releaseAll(in)
	defer releaseAll(out)
	for i, v := range c.graph.Inputs {
		if in[i], err = c.device.Fetch(p.live[v.Name]); err != nil {
			return 0, err
		}
	}
	for range timedRuns {
		releaseAll(out)
		c.device.ResetPeak()
		if err := c.session.Run(in, out); err != nil {
			return 0, err
		}
	}
	if inUse, peak := c.device.Memory(); len(c.nodes) == 1 {
		p.scratch[c.nodes[0]] = max(peak-inUse, 0)
	}
	for i, v := range c.graph.Outputs {
		if p.seen[v.Name], err = sight(out[i]); err != nil {
			return 0, err
		}
		held += p.seen[v.Name].bytes
		if p.compared && out[i].IsTensor() && slices.ContainsFunc(results, func(r *onnx.Value) bool { return r.Name == v.Name }) {
			if p.outputs[v.Name], err = out[i].Tensor(); err != nil {
				return 0, err
			}
		}
		if wanted(v.Name) && p.live[v.Name] == nil {
			p.live[v.Name], out[i] = out[i], nil
		}
	}
	return held, nil
}

func releaseAll(values []*device.Value) {
	for i, v := range values {
		if v != nil {
			v.Release()
			values[i] = nil
		}
	}
}

func sight(v *device.Value) (sighting, error) {
	if !v.IsTensor() {
		elements, err := v.Elements()
		defer releaseAll(elements)
		s := sighting{kind: onnx.Sequence}
		for _, element := range elements {
			s.typ, s.bytes = element.Type(), s.bytes+element.Bytes()
		}
		return s, err
	}
	s := sighting{kind: onnx.TensorKind, typ: v.Type(), shape: slices.Clone(v.Shape()), bytes: v.Bytes()}
	if count, _ := tensor.Count(s.shape); s.typ == tensor.String || isShapeLike(s.typ, count) {
		t, err := v.Tensor()
		if s.bytes = t.Bytes(); err == nil && s.typ != tensor.String {
			s.values = t.Ints()
		}
		return s, err
	}
	return s, nil
}

func isShapeLike(t tensor.Type, count int64) bool {
	return (t == tensor.Int64 || t == tensor.Int32) && count <= shapeValues
}

// recordTimes gives each probe each node's quickest run. ONNX Runtime replaces a function's node by
// others, so the time of nodes it names for itself is shared among those it does not mention.
func (c *piece) recordTimes(probes []*probe) error {
	times, err := c.session.NodeTimes()
	if err != nil {
		return err
	}
	unmentioned, strangers := slices.Clone(c.nodes), make([]float64, len(probes))
	for name, runs := range times {
		if len(runs) != timedRuns*len(probes) {
			continue // it is in a body, whose node has its time already
		}
		index, err := strconv.Atoi(name[strings.LastIndexByte(name, '#')+1:])
		ours := err == nil && slices.Contains(unmentioned, index)
		if ours {
			unmentioned = slices.DeleteFunc(unmentioned, func(i int) bool { return i == index })
		}
		for i, p := range probes {
			// The profiler counts whole microseconds.
			if seconds := max(slices.Min(runs[i*timedRuns:][:timedRuns]), time.Microsecond/2).Seconds(); ours {
				p.seconds[index] = seconds
			} else {
				strangers[i] += seconds
			}
		}
	}
	for _, index := range unmentioned {
		for i, p := range probes {
			p.seconds[index] = strangers[i] / float64(len(unmentioned))
		}
	}
	return nil
}
