package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenon/tenon/internal/config"
	"github.com/tenon/tenon/internal/engine"
	"github.com/tenon/tenon/internal/fault"
	"github.com/tenon/tenon/internal/kserve"
	"github.com/tenon/tenon/internal/tensor"
	"github.com/tenon/tenon/internal/unit"
)

// A request may be as large as its model's largest inputs could make it.
const (
	jsonElementBytes = 48 // a float's 24 characters, and as many again of indentation
	grpcElementBytes = 10 // a varint
	envelopeBytes    = unit.MiB
	stringsBytes     = 64 * unit.MiB // for an input of strings, whose size no shape bounds
	mostRequestBytes = unit.GiB
)

// served is a model behind the protocol.
type served struct {
	Model
	signature       kserve.Signature
	inputs, outputs []port
	triton          config.Triton // zero for a model from elsewhere
	bodyLimit       int64
	log             *slog.Logger

	users    sync.RWMutex // read-locked by each request; locked for good when the model is retired
	rejected atomic.Int64 // requests that failed before they reached the Runner
	loggedAt atomic.Int64 // the second in which a failed run was last logged
}

func newServed(model Model, options *Options) (*served, error) {
	m := &served{Model: model, log: options.Log}
	isTriton, batched := model.Config.Triton != nil, isBatched(model)
	if isTriton {
		m.triton = *model.Config.Triton
	}
	var errs [2]error
	m.inputs, errs[0] = portsOf("input", model.Plan.Inputs, m.triton.Inputs, isTriton, batched)
	m.outputs, errs[1] = portsOf("output", model.Plan.Outputs, m.triton.Outputs, isTriton, batched)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fault.Input("%s: %w", filepath.Join(m.triton.Dir, "config.pbtxt"), err)
	}
	m.signature = kserve.Signature{
		Name: model.Config.Name, Version: strconv.FormatInt(model.Config.Version, 10),
		Batched: batched, Labels: map[string][]string{},
	}
	for _, p := range m.inputs {
		m.signature.Inputs = append(m.signature.Inputs, p.Spec)
	}
	for _, p := range m.outputs {
		m.signature.Outputs = append(m.signature.Outputs, p.Spec)
		m.signature.Labels[p.Name] = m.triton.Labels(p.Name)
	}
	if err := m.signature.Check(); err != nil {
		return nil, fault.Input("%w", err)
	}
	m.bodyLimit = cmp.Or(options.MaxRequestBytes, m.largestRequest(jsonElementBytes))
	return m, nil
}

// largestRequest is the size of a request at the model's largest shapes.
func (m *served) largestRequest(elementBytes float64) int64 {
	total := float64(envelopeBytes)
	for _, spec := range m.signature.Inputs {
		size := elementBytes
		for _, dim := range spec.Dims {
			if dim.Size >= 0 {
				size *= float64(dim.Size)
			} else {
				size *= float64(cmp.Or(dim.Max, math.MaxInt32))
			}
		}
		if spec.Type == tensor.String {
			size += stringsBytes
		}
		total += size
	}
	return int64(min(total, mostRequestBytes))
}

// reject counts a request that the Runner will not see.
func (m *served) reject(err error) error {
	if codeOf(err) != unavailable { // a refusal is the Runner's, and is counted there
		m.rejected.Add(1)
	}
	return err
}

// stats adds the requests that the Runner never saw to its own count.
func (m *served) stats() engine.Stats {
	stats := m.Stats()
	stats.Failure.Count += m.rejected.Load()
	return stats
}

// run gives the model's outputs for a request, in the shapes that clients see.
func (m *served) run(ctx context.Context, r *kserve.Request, arrived time.Time, held *engine.Reservation) ([]tensor.Tensor, error) {
	for i := range m.inputs {
		if p := &m.inputs[i]; p.reshaped {
			if err := reshape(&r.Inputs[i], p.outer, p.inner); err != nil {
				return nil, m.reject(fault.Input("input %q: %w", p.Name, err))
			}
		}
	}
	reply, err := m.Infer(ctx, engine.Request{
		Inputs: r.Inputs, Priority: m.priority(r.Priority), Held: held,
		Arrived: arrived, Deadline: m.deadline(ctx, arrived, r.Timeout),
	})
	if err != nil {
		m.logFailure(err)
		return nil, err
	}
	outputs := reply.Outputs
	for i := range m.outputs {
		if p := &m.outputs[i]; p.reshaped {
			outputs = slices.Clone(outputs)
			if err := reshape(&outputs[i], p.inner, p.outer); err != nil {
				return nil, fmt.Errorf("output %q: %w", p.Name, err)
			}
		}
	}
	return outputs, nil
}

func (m *served) priority(asked int) int {
	if levels := m.triton.PriorityLevels; asked == 0 || levels > 0 && asked > levels {
		return m.triton.DefaultPriority
	}
	return asked
}

// deadline is the earliest of the model's, the request's timeout and a gRPC call's own. It is zero if there is none.
func (m *served) deadline(ctx context.Context, arrived time.Time, timeout time.Duration) time.Time {
	earliest, _ := ctx.Deadline()
	for _, d := range [...]time.Duration{m.Config.Deadline, timeout} {
		if d > 0 && (earliest.IsZero() || d < earliest.Sub(arrived)) {
			earliest = arrived.Add(d)
		}
	}
	return earliest
}

// logFailure logs a run that failed through no fault of its client, at most once a second.
func (m *served) logFailure(err error) {
	if codeOf(err) != internal {
		return
	}
	if now := time.Now().Unix(); m.loggedAt.Swap(now) != now {
		m.log.Error("a request failed", "model", m.Config.Name, "error", err)
	}
}
