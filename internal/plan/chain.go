package plan

import (
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/cost"
	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/split"
	"github.com/tenon/tenon/internal/tensor"
)

// chain is a model's order with every name turned into an index, so that the memory of a run of
// places can be counted quickly. It holds for any number of rows.
type chain struct {
	order    *split.Order
	profile  *cost.Profile
	training *Training
	links    []link // by place
	values   []value
	weights  []weight
	layers   []string // by place
}

// link is one node of the order.
type link struct {
	node          *cost.Node
	reads, writes []int    // values
	frees         []int    // the values that it is the last to need
	weights       [2][]int // as a GPU and as a CPU would hold them
	unpacked      int64    // bytes of weights that it dequantises on each run
}

// value is an activation.
type value struct {
	*cost.Tensor
	born int // its writer's place, or -1 for an input
}

// weight is a constant as a device holds it. A part pays for it once, however many nodes read it.
type weight struct {
	bytes  int64
	packed int64 // held as well for a moment, while ONNX Runtime repacks it
	folded int64 // held as well until the part has loaded: what it is computed from
}

// Memory is counted apart for GPUs and CPUs, which hold the same weight differently.
const (
	onGPU = iota
	onCPU
)

func memoryOf(r *room) int {
	if r.isCPU() {
		return onCPU
	}
	return onGPU
}

func newChain(req Request) *chain {
	order := split.NewOrder(req.Graph)
	c := &chain{order: order, profile: req.Profile, training: req.Training, links: make([]link, len(order.Nodes))}
	values, weights, layers := map[string]int{}, map[weightKey]int{}, req.Graph.Graph.Layers()
	add := func(name string, born int) int {
		values[name], c.values = len(c.values), append(c.values, value{req.Profile.Tensors[name], born})
		if last := max(order.LastRead(name), born); last >= 0 && last < len(c.links) {
			c.links[last].frees = append(c.links[last].frees, values[name])
		}
		return values[name]
	}
	for _, v := range req.Graph.Graph.Feeds() {
		add(v.Name, -1)
	}
	for place, index := range order.Nodes {
		n, l := order.Node(place), &c.links[place]
		l.node, c.layers = &req.Profile.Nodes[index], append(c.layers, layers[index])
		for _, name := range order.Reads[place] {
			if order.IsConstant(name) {
				c.addConstant(l, n, name, weights)
			} else {
				l.reads = append(l.reads, values[name])
			}
		}
		for _, name := range n.Outputs {
			if name != "" {
				l.writes = append(l.writes, add(name, place))
			}
		}
		if bytes := inlineBytes(req.Graph, n); bytes > 0 {
			for memory := range l.weights {
				l.weights[memory] = append(l.weights[memory], len(c.weights))
			}
			c.weights = append(c.weights, weight{bytes: bytes, folded: bytes})
		}
	}
	return c
}

type weightKey struct {
	name   string
	memory int
	packed bool
}

// addConstant charges a link for a constant that it reads.
func (c *chain) addConstant(l *link, reader *onnx.Node, name string, known map[weightKey]int) {
	stored, nodes := c.order.Sources(name)
	held := map[string]weight{}
	var storedBytes int64
	for _, t := range stored {
		held[t.Name], storedBytes = weight{bytes: t.Bytes()}, storedBytes+t.Bytes()
	}
	result := c.profile.Tensors[name]
	switch {
	case c.training != nil:
	case slices.ContainsFunc(nodes, func(n *onnx.Node) bool { return n.Op == "DequantizeLinear" }):
		l.unpacked += result.Bytes(nil)
	case slices.ContainsFunc(nodes, func(n *onnx.Node) bool { return !n.Is("Identity") }): // computed once, at load
		held = map[string]weight{name: {bytes: result.Bytes(nil), folded: storedBytes}}
	}
	for source, w := range held {
		for memory := range l.weights {
			key, loaded := weightKey{name: source, memory: memory}, w
			if c.training != nil {
				loaded.bytes = c.training.weightBytes(source, w.bytes)
			} else if memory == onCPU {
				key.packed = packs(reader, name)
				loaded = w.onCPU(result.Type, key.packed)
			}
			if _, ok := known[key]; !ok {
				known[key], c.weights = len(c.weights), append(c.weights, loaded)
			}
			l.weights[memory] = append(l.weights[memory], known[key])
		}
	}
}

// onCPU is the weight as the CPU provider holds it: in float32, and in its kernel's own layout.
func (w weight) onCPU(t tensor.Type, packed bool) weight {
	if t == tensor.Float16 {
		w.bytes, w.folded = 2*w.bytes, w.folded+w.bytes
	}
	if packed {
		w.packed = w.bytes
	}
	return w
}

// packs reports whether a CPU kernel keeps its own copy of this input. A weight tied to a reader
// that does not is then held twice.
func packs(n *onnx.Node, input string) bool {
	product := strings.Contains(n.Op, "MatMul") || strings.Contains(n.Op, "Gemm") || strings.Contains(n.Op, "Conv")
	return input != n.Input(0) && (product || n.Is("LSTM", "GRU") || n.Domain != "" && !strings.Contains(n.Op, "Embed"))
}

// inlineBytes is the constants that a node holds in its attributes, its bodies or its function.
func inlineBytes(m *onnx.Model, n *onnx.Node) (bytes int64) {
	m.Expand(n, func(inner *onnx.Node) {
		for _, a := range inner.Attrs {
			bytes += int64(4*len(a.Floats) + 8*len(a.Ints) + 32*len(a.Strings))
			if a.Tensor != nil {
				bytes += a.Tensor.Bytes()
			}
		}
		for _, body := range inner.Bodies() {
			for _, t := range body.Initializers {
				bytes += t.Bytes()
			}
		}
	})
	return bytes
}
