package share

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/tenon/tenon/internal/config"
	"github.com/tenon/tenon/internal/hardware"
	"github.com/tenon/tenon/internal/kserve"
	"github.com/tenon/tenon/internal/loadgen"
)

// Each batch is run at least leastRuns times, and for a part of a stretch's duration. A lone row
// is what most runs are, and its p99 needs many, so it gets the larger part.
const (
	leastRuns  = 5
	onePart    = 4
	othersPart = 25
)

// timeRuns measures every model on each size of device that the venue has here.
func (x *mix) timeRuns(ctx context.Context, v Venue, opts Options) error {
	s, gpu := x.site(v), v.card.ID
	if v.kind == hardware.CPU {
		gpu = cpuName
	}
	for z, places := range x.places(v, s) {
		if len(places) == 0 {
			continue
		}
		size, timed := s.sizes[z], make([]curve, len(x.models))
		opts.Log.Info("timing each model", "device", places[0].Use(), "size", size.name)
		// Estimates, which every size has, say what fits.
		guess := (&mix{models: x.models, tenants: x.tenants, like: x.like}).site(v)
		for m, t := range x.tenants {
			if rows := guess.batch(t, m, z); x.like[m] == m && rows > 0 {
				var err error
				if timed[m], err = x.timeModel(ctx, opts, m, rows, places[0]); err != nil {
					return fmt.Errorf("timing %s on %s: %w", t.Name, places[0].Use(), err)
				}
			}
			maps.DeleteFunc(x.profiles, func(w Where, _ Run) bool { return w == Where{t.Name, gpu, size.name, w.Batch} })
			for _, run := range timed[x.like[m]] {
				x.profiles[Where{t.Name, gpu, size.name, run.Batch}] = run
			}
		}
	}
	return nil
}

// timeModel serves a model alone, and times its runs at each batch up to most.
func (x *mix) timeModel(ctx context.Context, opts Options, model, most int, d hardware.Spec) (runs curve, err error) {
	m := x.models[model]
	s, err := startServer(ctx, opts.Program, d, []config.Model{underTest(m.Config, Copy{Share: 1, MaxBatch: most})})
	if err != nil {
		return nil, err
	}
	defer s.stop()
	for _, rows := range batches(most) {
		send, closeClient, err := m.sender(ctx, s, rows)
		if err != nil {
			return nil, err
		}
		duration := opts.Duration / othersPart
		if rows == 1 {
			duration = opts.Duration / onePart
		}
		run, err := timeBatch(ctx, send, s.url+"/v2/models/"+url.PathEscape(m.Config.Name)+"/stats", duration)
		if closeClient(); err != nil {
			return nil, err
		}
		run.Batch = rows
		runs = append(runs, run)
	}
	return runs, nil
}

// underTest is a copy's settings for measuring. It refuses nothing, so that every request has a
// latency, and it takes the inputs that its graph declares.
func underTest(m config.Model, held Copy) config.Model {
	m = served(m, held)
	if m.Triton != nil {
		dims := map[string]int64{}
		maps.Copy(dims, m.Triton.Sizes())
		maps.Copy(dims, m.MaxDims)
		m.MaxDims, m.Triton = dims, nil
	}
	m.Deadline = 0
	return m
}

// sender connects to the model on a server, for requests of so many rows at the largest allowed shape.
func (m *model) sender(ctx context.Context, s *server, rows int) (send loadgen.Send, closeClient func(), err error) {
	var request []kserve.Named
	for i, input := range m.Inputs(rows) {
		request = append(request, kserve.Named{Name: m.Profile.Inputs[i].Name, Tensor: input})
	}
	client, err := loadgen.Connect(ctx, loadgen.Target{URL: s.url, Model: m.Config.Name})
	if err != nil {
		return nil, nil, err
	}
	if send, err = client.Sender(ctx, [][]kserve.Named{request}); err != nil {
		client.Close()
		return nil, nil, err
	}
	return send, client.Close, nil
}

// timeBatch sends requests one after another, and reads each one's run time from the server, which leaves out HTTP.
func timeBatch(ctx context.Context, send loadgen.Send, statsURL string, duration time.Duration) (Run, error) {
	direct := &http.Client{Transport: &http.Transport{}} // through no proxy
	defer direct.CloseIdleConnections()
	var times []time.Duration
	first, err := computeTime(ctx, direct, statsURL)
	if err != nil {
		return Run{}, err
	}
	last := first
	for start := time.Now(); len(times) < leastRuns || time.Since(start) < duration; {
		if err := send(ctx, 0); err != nil {
			return Run{}, err
		}
		total, err := computeTime(ctx, direct, statsURL)
		if err != nil {
			return Run{}, err
		}
		times, last = append(times, total-last), total
	}
	return Run{Mean: max((last-first)/time.Duration(len(times)), 1), P99: percentile(times, 0.99)}, nil
}

// computeTime reads how long a model's requests have spent on their device, from Triton's statistics extension.
func computeTime(ctx context.Context, client *http.Client, statsURL string) (total time.Duration, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, statsURL, nil)
	if err != nil {
		return 0, err
	}
	reply, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	var stats struct {
		Models []struct {
			Stages map[string]struct {
				NS time.Duration `json:"ns"`
			} `json:"inference_stats"`
		} `json:"model_stats"`
	}
	if err := json.NewDecoder(reply.Body).Decode(&stats); err != nil || len(stats.Models) == 0 {
		return 0, fmt.Errorf("%s gave no statistics: %s", statsURL, reply.Status)
	}
	stages := stats.Models[0].Stages
	return stages["compute_input"].NS + stages["compute_infer"].NS + stages["compute_output"].NS, nil
}
