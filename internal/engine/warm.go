package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tenon/tenon/internal/sched"
	"github.com/tenon/tenon/internal/tensor"
)

// A shape's first run allocates, so it is run again; and up to warmRuns times within warmTime.
const (
	warmRuns = 6
	warmTime = 5 * time.Millisecond
)

// warm runs each set of inputs through each copy, and tells the scheduler the times.
func (m *Model) warm(ctx context.Context, sets [][]tensor.Tensor) error {
	for i := range m.routes {
		for _, inputs := range sets {
			if err := m.warmCopy(ctx, i, inputs); err != nil {
				return fmt.Errorf("warming up with %s: %w", shapes(inputs), err)
			}
		}
	}
	return nil
}

// warmCopy goes through a queue of its own, with no SLO, so that it takes only time that serving models can spare.
func (m *Model) warmCopy(ctx context.Context, index int, inputs []tensor.Tensor) error {
	e, r := m.engine, m.routes[index]
	e.mu.Lock()
	queue := e.sched.Add(sched.Spec{Name: m.name, Copies: [][]sched.Step{r.steps}})
	e.mu.Unlock()

	best, size, err := m.timeOps(ctx, queue, r, inputs)

	e.mu.Lock()
	defer e.mu.Unlock()
	queue.Close()
	for i, took := range best {
		m.queue.Seed(index, i, size.Rows, size.Width, took)
	}
	return err
}

// timeOps gives each op's best time. One that is too short is soon corrected; one that is too long turns requests away.
func (m *Model) timeOps(ctx context.Context, queue *sched.Model, r *route, inputs []tensor.Tensor) (best []time.Duration, size sched.Request, err error) {
	start := time.Now()
	for n := 0; n < 2 || n < warmRuns && time.Since(start) < warmTime; n++ {
		c, err := m.submit(Request{Inputs: inputs}, queue, r)
		if err == nil {
			err = c.await(ctx)
		}
		if err != nil {
			return nil, size, err
		}
		if size = c.request; best == nil {
			best = slices.Clone(c.run.took)
		}
		for i, took := range c.run.took {
			best[i] = min(best[i], took)
		}
	}
	return best, size, nil
}

func shapes(inputs []tensor.Tensor) string {
	list := make([][]int64, len(inputs))
	for i, t := range inputs {
		list[i] = t.Shape
	}
	return fmt.Sprint("inputs of shapes ", list)
}
