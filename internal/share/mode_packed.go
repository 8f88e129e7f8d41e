package share

import (
	"cmp"
	"context"
	"slices"

	"github.com/tenon/tenon/internal/pack"
)

// pack puts several models in one process on each GPU, and grows the plan until every SLO holds.
func (p *planner) pack(ctx context.Context, members []member) (*arrangement, error) {
	items := p.items(members, false)
	for bound := 0; ctx.Err() == nil; {
		packed := pack.Bins(items)
		bound = cmp.Or(bound, packed.Bound)
		a, held := &arrangement{gpus: len(packed.GPUs), bound: bound}, true
		for gpu, indices := range packed.GPUs {
			g := group{gpu: gpu}
			for _, i := range indices {
				g.members = append(g.members, members[i])
			}
			a.groups = append(a.groups, g)
			if got := p.binding(g); len(indices) > 1 && slices.ContainsFunc(got, missed) {
				held = false
				if !p.keepApart(items, indices, got) {
					swell(items, indices)
				}
			}
		}
		if held {
			p.foresee(a)
			return a, nil
		}
	}
	return nil, ctx.Err()
}

// keepApart looks for a model that missed because a neighbour's steps cannot be cut short enough for
// it, and bars it from every model like that. It reports whether it found one.
func (p *planner) keepApart(items []pack.Item, indices []int, got []latency) (found bool) {
	runs := p.sizes[whole].runs
	for at, i := range indices {
		victim := p.stream(p.tenants[items[i].Model], items[i].Model, whole, 1)
		blocks := func(model int) bool {
			step := stream{steps: steps(p.tenants[model], runs[model], victim.slack())}
			return model != items[i].Model && step.stepTime(runs[model].at(1)) > (victim.target()-victim.runs.at(1).Mean)/2
		}
		if got[at].met || !slices.ContainsFunc(indices, func(j int) bool { return blocks(items[j].Model) }) {
			continue
		}
		found = true
		for model := range p.tenants {
			if blocks(model) {
				items[i].Apart = append(items[i].Apart, model)
			}
		}
	}
	return found
}

// swell counts some items as heavier, so that they no longer fit one GPU together.
func swell(items []pack.Item, indices []int) {
	const least = 1e-6 // so that an item of next to no load can swell too
	load := 0.0
	for _, i := range indices {
		load += max(items[i].Load, least)
	}
	for _, i := range indices {
		items[i].Load = min(max(items[i].Load, least)*1.03/load, 1)
	}
}
