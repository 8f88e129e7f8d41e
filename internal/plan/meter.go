package plan

import (
	"slices"

	"github.com/tenon/tenon/internal/cost"
	"github.com/tenon/tenon/internal/shape"
	"github.com/tenon/tenon/internal/tensor"
)

// An allowance for what a session's kernels keep beside its weights. Its graph lies in the device's reserve.
const (
	sessionBytes = 32 << 10
	nodeBytes    = 2 << 10
)

// sized is a chain at one shape.
type sized struct {
	*chain
	sizes   shape.Sizes
	bytes   []int64 // by value
	scratch []int64 // by place
	elapsed map[*room][]float64

	// A meter marks what it has counted with its own number, so that none need clear these.
	meters                  int
	valueMarks, weightMarks []int
}

func (c *chain) at(rows int) *sized {
	s := &sized{
		chain: c, sizes: c.profile.Sizes(rows), elapsed: map[*room][]float64{},
		valueMarks: make([]int, len(c.values)), weightMarks: make([]int, len(c.weights)),
	}
	for _, v := range c.values {
		s.bytes = append(s.bytes, v.Bytes(s.sizes))
	}
	for _, l := range c.links {
		s.scratch = append(s.scratch, l.unpacked+int64(min(l.node.Scratch.At(s.sizes), 1<<46)))
	}
	return s
}

// clock gives, by place, the seconds that the nodes before it take in a room.
func (s *sized) clock(r *room) []float64 {
	if s.elapsed[r] == nil {
		elapsed := make([]float64, len(s.links)+1)
		for place, l := range s.links {
			elapsed[place+1] = elapsed[place] + l.node.Seconds(r.Device, s.sizes)
		}
		s.elapsed[r] = elapsed
	}
	return s.elapsed[r]
}

// span is what a run of places takes as one step.
type span struct {
	weights int64
	loading int64 // more, for a while, as it loads
	inputs  int64 // held from before it starts until it ends
	outputs int64
	peak    int64 // the most of its own values alive at once
	kept    kept  // for training
	session int64
}

// need is the span's memory where this many batches may be under way. All could be waiting for it.
func (s *sized) need(sp span, inFlight int) need {
	n := need{sp.weights, sp.session + int64(inFlight)*sp.inputs, max(sp.peak, sp.loading)}
	if s.training != nil {
		return s.training.need(n, sp, inFlight)
	}
	return n
}

// seconds is the time that a run of places keeps a device, its copies in and out included.
func (s *sized) seconds(r *room, lo, hi int, sp span) float64 {
	clock := s.clock(r)
	return clock[hi] - clock[lo] + cost.CopySeconds(r.Device, sp.inputs) + cost.CopySeconds(r.Device, sp.outputs)
}

// meter measures the runs that start at one place, each from the one before. Only the newest is valid.
type meter struct {
	span
	s              *sized
	memory, lo, hi int
	mark           int
	packed, folded int64
	alive          int64 // its own values, as its kernels hold them
}

func (s *sized) meter(memory, lo int) *meter {
	s.meters++
	m := &meter{s: s, memory: memory, lo: lo, hi: lo, mark: s.meters}
	if memory == onCPU {
		m.session = sessionBytes
	}
	return m
}

// to extends the run up to hi.
func (m *meter) to(hi int) span {
	s := m.s
	for ; m.hi < hi; m.hi++ {
		l := &s.links[m.hi]
		for _, w := range l.weights[m.memory] {
			if s.weightMarks[w] != m.mark {
				s.weightMarks[w] = m.mark
				m.weights += s.weights[w].bytes
				m.packed, m.folded = max(m.packed, s.weights[w].packed), m.folded+s.weights[w].folded
			}
		}
		for _, v := range l.reads {
			if s.values[v].born < m.lo && s.valueMarks[v] != m.mark {
				s.valueMarks[v] = m.mark
				m.inputs += s.bytes[v]
			}
		}
		for _, v := range l.writes {
			m.outputs, m.alive = m.outputs+s.bytes[v], m.alive+m.held(v)
		}
		if s.training != nil {
			m.kept = s.training.extend(m.kept, m.lo, m.hi)
		}
		m.peak = max(m.peak, m.alive+s.scratch[m.hi])
		for _, v := range l.frees {
			if s.values[v].born >= m.lo {
				m.outputs, m.alive = m.outputs-s.bytes[v], m.alive-m.held(v)
			}
		}
		if m.memory == onCPU {
			m.session += nodeBytes
		}
	}
	m.loading = m.packed + m.folded
	return m.span
}

// held is a value's bytes while it is worked on. The CPU provider computes float16 in float32.
func (m *meter) held(v int) int64 {
	if m.memory == onCPU && m.s.values[v].Type == tensor.Float16 {
		return 3 * m.s.bytes[v]
	}
	return m.s.bytes[v]
}

func (s *sized) span(r *room, lo, hi int) span { return s.meter(memoryOf(r), lo).to(hi) }

// crossing gives, by place, the bytes that a cut just before it would carry.
func (s *sized) crossing() []int64 {
	carried := make([]int64, len(s.links)+1)
	for place, l := range s.links {
		carried[place+1] = carried[place]
		for _, v := range l.writes {
			carried[place+1] += s.bytes[v]
		}
		for _, v := range slices.DeleteFunc(slices.Clone(l.frees), func(v int) bool { return s.values[v].born < 0 }) {
			carried[place+1] -= s.bytes[v]
		}
	}
	return carried
}
