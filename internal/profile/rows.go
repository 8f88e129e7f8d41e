package profile

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/cost"
	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/shape"
	"github.com/tenon/tenon/internal/tensor"
)

// coupling says why requests may not share a run, or "" if nothing speaks against it. A wrong "" mixes
// one caller's data into another's answer, so the graph and the probes must both agree.
func (f *fitter) coupling(p *cost.Profile) string {
	if !f.probes[0].compared {
		return "its batch size is fixed"
	}
	for _, spec := range slices.Concat(p.Inputs, p.Outputs) {
		if len(spec.Dims) == 0 || !spec.Dims[0].Batch || slices.ContainsFunc(spec.Dims[1:], func(d tensor.Dim) bool { return d.Batch }) {
			return fmt.Sprintf("%q does not have one row for each row of the request", spec.Name)
		}
	}
	for place := range f.order.Nodes {
		if why := f.couples(place, p.Batch()); why != "" {
			return fmt.Sprint(f.order.Node(place), " ", why)
		}
	}
	whole := f.probes[0]
	for _, spec := range p.Outputs {
		for _, part := range f.probes[1:] {
			for at, row := range part.rows {
				if part.compared && !sameRow(part.outputs[spec.Name], at, whole.outputs[spec.Name], row) {
					return fmt.Sprintf("a row's %q changed with the rows beside it", spec.Name)
				}
			}
		}
	}
	return ""
}

// couples says how a node could let one row affect another.
func (f *fitter) couples(place int, batch string) (why string) {
	n := f.order.Node(place)
	if !f.flow.anyData(n.Outputs) {
		return ""
	}
	f.order.Model.Expand(n, func(inner *onnx.Node) {
		_, selects := selectors[inner.Op]
		switch {
		case strings.HasPrefix(inner.Op, "DynamicQuantize"):
			why = "takes one scale from the whole batch"
		case inner.Is("BatchNormalization") && inner.Int("training_mode", 0) != 0:
			why = "normalises by the batch's statistics"
		case selects:
			why = "gives sizes that depend on the data"
		case inner.Is("If") && inner != n, inner.Is("Loop") && stopsItself(inner):
			why = "may choose a path from the data of the whole batch"
		}
	})
	if why != "" || n.Is("Shape", "Size") {
		return why
	}
	rowsIn := slices.ContainsFunc(f.order.Reads[place], func(name string) bool { return f.flow.data[name] && f.hasRows(name, batch) })
	for _, name := range n.Outputs {
		if rowsIn && name != "" && f.order.LastRead(name) >= 0 && !f.hasRows(name, batch) {
			return "combines all the rows of a batch"
		}
	}
	return ""
}

// stopsItself reports whether a Loop's body computes its own condition.
func stopsItself(loop *onnx.Node) bool {
	for _, body := range loop.Bodies() {
		for _, n := range body.Nodes {
			if len(body.Outputs) > 0 && slices.Contains(n.Outputs, body.Outputs[0].Name) && !n.Is("Identity", "Constant", "Cast") {
				return true
			}
		}
	}
	return false
}

// hasRows reports whether a value grew with the batch.
func (f *fitter) hasRows(name, batch string) bool {
	if slices.ContainsFunc(f.seenDims[name], func(d shape.Dim) bool { return d.Uses(batch) }) {
		return true
	}
	return f.probes[0].seen[name].bytes > f.probes[1].seen[name].bytes // these differ in their rows alone
}

// sameRow compares two rows, allowing for a kernel that rounds differently at another batch size.
func sameRow(a tensor.Tensor, i int, b tensor.Tensor, j int) bool {
	got, want := a.Rows(int64(i), int64(i+1)), b.Rows(int64(j), int64(j+1))
	tolerance, largest := 1e-4, 0.0
	if want.Type.Size() == 2 {
		tolerance = 1e-2
	}
	for k := 0; want.Type.IsFloat() && k < want.Len(); k++ {
		if v := math.Abs(want.Float(k)); v > largest && !math.IsInf(v, 0) {
			largest = v
		}
	}
	return tensor.Compare(got, want, tolerance, tolerance*max(largest, 0.1)) == nil
}
