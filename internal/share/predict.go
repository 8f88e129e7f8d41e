package share

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Bounds on the work of one simulation.
const (
	wantedRequests = 5000    // of each kind of model, for a p99 good to a few percent
	leastRequests  = 500     // of each kind, however rare its requests are
	quietEvents    = 200_000 // requests and slices
	noisyEvents    = 100_000
	maxFloods      = 24 // kinds of neighbour that flood in turn
)

// member is a copy of a model.
type member struct {
	model int
	share float64 // of its requests
}

// group is the copies that take turns on one device or partition.
type group struct {
	gpu, size int
	members   []member
	separate  bool // each is in a process of its own
}

// latency is how a copy or a model fares.
type latency struct {
	p99       time.Duration
	met       bool
	refused   float64 // the share of requests
	neighbour string  // the one that flooded, if any
	requests  int
}

// worse gives the latency that misses its target, else the higher. One of no requests is the better.
func worse(a, b latency) latency {
	if a.requests == 0 || b.requests > 0 && (a.met && !b.met || a.met == b.met && b.p99 > a.p99) {
		return b
	}
	return a
}

// predictor simulates groups on a site.
type predictor struct {
	*site
	tenants []tenant
	known   map[string][]latency // by the streams simulated
}

func newPredictor(s *site, tenants []tenant) *predictor {
	return &predictor{site: s, tenants: tenants, known: map[string][]latency{}}
}

// streams gives the group's streams. As in serve, a model is cut into steps that the others in its process can wait for.
func (p *predictor) streams(g group) []stream {
	streams := make([]stream, len(g.members))
	for i, m := range g.members {
		streams[i] = p.stream(p.tenants[m.model], m.model, g.size, m.share)
	}
	for i := range streams {
		if g.separate {
			streams[i].process = i
		} else {
			streams[i].steps = steps(p.tenants[g.members[i].model], streams[i].runs, slack(streams, i))
		}
	}
	return streams
}

// slack is the least time that a stream's neighbours have to spare within their SLOs.
func slack(streams []stream, own int) time.Duration {
	least := never
	for i, s := range streams {
		if i != own {
			least = min(least, s.slack())
		}
	}
	return least
}

// As the planner does for serve, a run is cut into steps of at most stepShare of a neighbour's slack, but no shorter than shortestStep.
const (
	stepShare    = 0.25
	shortestStep = 200 * time.Microsecond
)

// steps is how many steps a run is cut into beside a neighbour with this slack.
func steps(t tenant, runs curve, slack time.Duration) int {
	longest := max(scale(slack, stepShare), shortestStep)
	return max(min(int((runs.at(1).Mean+longest-1)/longest), t.pieces), 1)
}

// quiet predicts each member's latency with all at their declared rates.
func (p *predictor) quiet(g group) []latency { return p.run(p.streams(g), quietEvents) }

// noisy predicts each member's worst latency as each of the chosen neighbours floods. One with no neighbour has its quiet latency.
func (p *predictor) noisy(g group, floods []int) []latency {
	worst := slices.Clone(p.quiet(g))
	streams := p.streams(g)
	kinds := kindsOf(streams)
	for _, flood := range floods {
		got := p.run(flooded(streams, flood), noisyEvents)
		for i := range streams {
			victim, culprit := i, flood
			if i == flood { // it fares as a twin does, when that twin floods instead
				if victim = otherIndex(kinds, i); victim < 0 {
					continue
				}
				culprit = victim
			}
			l := got[victim]
			l.neighbour = p.tenants[g.members[culprit].model].Name
			worst[i] = worse(worst[i], l)
		}
	}
	return worst
}

// floods chooses one member of each kind. Of too many kinds it takes some evenly, from the quickest to the slowest.
func (p *predictor) floods(g group) []int {
	if len(g.members) < 2 {
		return nil
	}
	streams := p.streams(g)
	var floods []int
	for i, kind := range kindsOf(streams) {
		if kind == i {
			floods = append(floods, i)
		}
	}
	slices.SortStableFunc(floods, func(a, b int) int { return cmp.Compare(streams[a].runs[0].Mean, streams[b].runs[0].Mean) })
	if n := len(floods); n > maxFloods {
		for i := range maxFloods {
			floods[i] = floods[i*(n-1)/(maxFloods-1)]
		}
	}
	return floods[:min(len(floods), maxFloods)]
}

// flooded makes one stream keep two full batches waiting, with no deadline to hold it back. Where
// even a full batch is too short to matter to the scheduler, its rows come as one request, which is quicker to simulate.
func flooded(streams []stream, flood int) []stream {
	streams = slices.Clone(streams)
	s := &streams[flood]
	s.deadline, s.floodClients, s.floodRows = 0, 2, 1
	switch {
	case !s.mergeable:
	case s.runs.at(s.maxBatch).Mean < scale(slack(streams, flood), stepShare):
		s.floodRows = s.maxBatch
	default:
		s.floodClients = 2 * s.maxBatch
	}
	return streams
}

// kindsOf gives for each stream the index of the first that differs from it in nothing but its process.
func kindsOf(streams []stream) []int {
	kinds, first := make([]int, len(streams)), map[string]int{}
	for i, s := range streams {
		s.process = 0
		key := fmt.Sprint(s)
		if _, seen := first[key]; !seen {
			first[key] = i
		}
		kinds[i] = first[key]
	}
	return kinds
}

// otherIndex finds another place with the value that is at i, or gives -1.
func otherIndex(values []int, i int) int {
	for j, v := range values {
		if j != i && v == values[i] {
			return j
		}
	}
	return -1
}

// run simulates the streams. A refused request counts as slower than any other. If so many are
// refused that the p99 is one of them, the target is missed, and the p99 is that with refusing turned off.
func (p *predictor) run(streams []stream, events float64) []latency {
	key := fmt.Sprint(streams, events)
	if known, ok := p.known[key]; ok {
		return known
	}
	kinds := kindsOf(streams)
	horizon := p.horizon(streams, kinds, events)
	got := pool(streams, kinds, simulate(p.physics, streams, horizon))
	if slices.ContainsFunc(got, func(l latency) bool { return l.p99 == never }) {
		patient := slices.Clone(streams)
		for i := range patient {
			patient[i].deadline = 0
		}
		for i, l := range pool(streams, kinds, simulate(p.physics, patient, horizon)) {
			if got[i].p99 == never {
				got[i].p99 = l.p99
			}
		}
	}
	p.known[key] = got
	return got
}

// horizon chooses how long to simulate. It raises the rate of a kind whose requests would be too
// few for a p99, as far as that leaves its load slight; a neighbour can only be the worse for it.
func (p *predictor) horizon(streams []stream, kinds []int, events float64) time.Duration {
	rates := map[int]float64{} // by kind
	var perSecond, wanted float64
	for i, s := range streams {
		if s.floodClients > 0 {
			perSecond += float64(max(s.steps, 1)+s.floodClients/2) / s.runs.at(s.floodRows*s.floodClients/2).Mean.Seconds()
			continue
		}
		rates[kinds[i]] += s.rate
		perSecond += s.rate * float64(max(s.steps, 1))
		wanted = max(wanted, 20*s.slo.Seconds())
	}
	if streams[len(streams)-1].process > 0 {
		perSecond += 0.1 / p.slice.Seconds() // the end of a slice is about a tenth of the work of a request
	}
	for _, rate := range rates {
		wanted = max(wanted, wantedRequests/rate)
	}
	horizon := min(wanted, events/perSecond)
	for i := range streams {
		if s := &streams[i]; s.floodClients == 0 {
			slight := 0.003 / float64(len(streams)) / (s.runs.at(1).Mean + p.change).Seconds()
			s.rate = max(s.rate, min(s.rate*leastRequests/(rates[kinds[i]]*horizon), slight))
		}
	}
	return seconds(horizon)
}

// pool gives each stream the p99 of all the requests of its kind.
func pool(streams []stream, kinds []int, times [][]time.Duration) []latency {
	for i, kind := range kinds {
		if kind != i {
			times[kind] = append(times[kind], times[i]...)
		}
	}
	got := make([]latency, len(streams))
	for i, kind := range kinds {
		if got[i] = got[kind]; kind != i || streams[i].floodClients > 0 {
			continue
		}
		// A stream too rare to have sent anything still takes a run.
		p99 := cmp.Or(percentile(times[i], 0.99), streams[i].runs.at(1).Mean)
		answered, _ := slices.BinarySearch(times[i], never)
		got[i] = latency{p99: p99, met: p99 <= streams[i].target(), requests: max(len(times[i]), 1)}
		got[i].refused = float64(len(times[i])-answered) / float64(got[i].requests)
	}
	return got
}
