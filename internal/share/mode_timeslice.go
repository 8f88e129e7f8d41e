package share

import (
	"cmp"
	"context"
	"slices"

	"github.com/tenon/tenon/internal/pack"
)

// timeSlice gives each copy a process, with the most processes on a GPU at which every SLO holds.
func (p *planner) timeSlice(ctx context.Context, members []member) (*arrangement, error) {
	items := p.items(members, true)
	heaviest := slices.Clone(members)
	slices.SortStableFunc(heaviest, func(a, b member) int { return cmp.Compare(p.disturbance(b), p.disturbance(a)) })
	a := &arrangement{bound: pack.Bins(items).Bound}
	for most := max(pack.Replicas(items), 1); ; most = a.replicas - 1 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		a.gpus = (len(members) + most - 1) / most
		a.replicas = (len(members) + a.gpus - 1) / a.gpus
		if p.worstCases(a, heaviest) || a.replicas == 1 {
			break
		}
	}
	for i, m := range heaviest {
		if i < a.gpus {
			a.groups = append(a.groups, group{gpu: i, separate: true})
		}
		g := &a.groups[i%a.gpus]
		g.members = append(g.members, m)
	}
	return a, nil
}

// disturbance is the share of a device's time that a copy takes from other processes, if its requests come one by one.
func (p *planner) disturbance(m member) float64 {
	return p.tenants[m.model].rate * m.share * (p.sizes[whole].runs[m.model].at(1).Mean + p.change).Seconds()
}

// worstCases fills in each model's latencies beside the heaviest neighbours that it could be given,
// since a pod cannot choose its GPU. It reports whether those that are binding hold.
func (p *planner) worstCases(a *arrangement, heaviest []member) bool {
	cases := []group{{members: heaviest[:a.replicas], separate: true}}
	for _, m := range heaviest[a.replicas:] {
		cases = append(cases, group{members: append(slices.Clone(heaviest[:a.replicas-1]), m), separate: true})
	}
	a.quiet, a.noisy = make([]latency, len(p.tenants)), make([]latency, len(p.tenants))
	for _, g := range cases {
		got := p.quiet(g)
		if keepWorst(a.quiet, g.members, got); slices.ContainsFunc(got, missed) {
			return false
		}
	}
	for i, g := range cases {
		floods := p.floods(g)
		if i > 0 && a.replicas > 1 {
			// Any flood takes every slice it is offered, so the worst is the one that leaves the heavy neighbours at work too.
			floods = []int{a.replicas - 2}
		}
		got := p.noisy(g, floods)
		if keepWorst(a.noisy, g.members, got); p.isolate && slices.ContainsFunc(got, missed) {
			return false
		}
	}
	return true
}
