package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tenon/tenon/internal/config"
	"github.com/tenon/tenon/internal/tensor"
)

// port is an input or an output as clients see it, which a config.pbtxt can make differ from the model's own.
type port struct {
	tensor.Spec
	labelFile string

	// Where the port is reshaped, these are its two whole shapes. Their -1s stand for the same sizes, in order.
	reshaped     bool
	outer, inner []int64
}

// isBatched reports whether Triton would give the model a max_batch_size above 0.
func isBatched(m Model) bool {
	if t := m.Config.Triton; t != nil && (t.MaxBatchSize > 0 || len(t.Inputs)+len(t.Outputs) > 0) {
		return t.MaxBatchSize > 0
	}
	return len(m.Plan.Inputs) > 0 && !slices.ContainsFunc(slices.Concat(m.Plan.Inputs, m.Plan.Outputs), func(spec tensor.Spec) bool {
		return len(spec.Dims) == 0 || !spec.Dims[0].Batch
	})
}

// portsOf applies what a Triton model folder declares to a model's inputs or outputs.
func portsOf(kind string, specs []tensor.Spec, declared []config.Port, triton, batched bool) ([]port, error) {
	for _, d := range declared {
		if !slices.ContainsFunc(specs, func(spec tensor.Spec) bool { return spec.Name == d.Name }) {
			return nil, fmt.Errorf("the model has no %s %q", kind, d.Name)
		}
	}
	ports := make([]port, len(specs))
	for i, spec := range specs {
		var d config.Port
		if j := slices.IndexFunc(declared, func(d config.Port) bool { return d.Name == spec.Name }); j >= 0 {
			d = declared[j]
		}
		var err error
		if ports[i], err = portOf(spec, d, triton, batched); err != nil {
			return nil, fmt.Errorf("%s %q is %s in the model, but %w", kind, spec.Name, spec, err)
		}
	}
	return ports, nil
}

func portOf(spec tensor.Spec, d config.Port, triton, batched bool) (port, error) {
	p, lead := port{Spec: spec, labelFile: d.LabelFile}, 0
	if batched {
		if lead = 1; len(spec.Dims) == 0 || spec.Dims[0].Size > 1 {
			return p, errors.New("max_batch_size above 0 needs a first axis that varies")
		}
	}
	own := spec.Dims[lead:]
	if triton && len(d.Dims) == 0 && len(own) == 0 { // Triton has no empty dims, and completes them so
		d.Dims, d.Reshape = []int64{1}, []int64{}
	}
	inner := d.Reshape
	if inner == nil {
		inner = d.Dims
	}
	switch {
	case d.Type != tensor.Undefined && d.Type != spec.Type:
		return p, fmt.Errorf("its data_type is %s", d.Type)
	case len(d.Dims) == 0:
		return p, nil
	case !slices.EqualFunc(inner, own, func(size int64, dim tensor.Dim) bool { return size < 0 || dim.Size < 0 || size == dim.Size }):
		return p, fmt.Errorf("it is declared as %v%s", inner, []string{"", " after the batch axis"}[lead])
	case !sameElements(d.Dims, inner):
		return p, fmt.Errorf("dims %v cannot be reshaped to %v", d.Dims, inner)
	}
	p.Dims = slices.Concat(spec.Dims[:lead], outerDims(d.Dims, inner, own))
	if p.reshaped = d.Reshape != nil; p.reshaped {
		rows := []int64{-1}[:lead]
		p.outer, p.inner = slices.Concat(rows, d.Dims), slices.Concat(rows, inner)
	}
	return p, nil
}

// sameElements reports whether two shapes have as many elements, given the same sizes for their -1s.
func sameElements(a, b []int64) bool {
	fixed := func(shape []int64) []int64 {
		return slices.DeleteFunc(slices.Clone(shape), func(size int64) bool { return size < 0 })
	}
	countA, okA := tensor.Count(fixed(a))
	countB, okB := tensor.Count(fixed(b))
	return okA && okB && countA == countB && len(a)-len(fixed(a)) == len(b)-len(fixed(b))
}

// outerDims gives each -1 of the outer shape the model's axis under the matching -1 of the inner one, with its limit.
func outerDims(outer, inner []int64, own []tensor.Dim) []tensor.Dim {
	dims, next := make([]tensor.Dim, len(outer)), 0
	for i, size := range outer {
		if dims[i].Size = size; size < 0 {
			next += slices.Index(inner[next:], -1)
			dims[i] = own[next]
			next++
		}
	}
	return dims
}

// reshape turns a shape that follows one of a port's two patterns into the other.
func reshape(t *tensor.Tensor, from, to []int64) error {
	shape, next := slices.Clone(to), 0
	for i := range shape {
		if shape[i] < 0 && len(t.Shape) == len(from) {
			next += slices.Index(from[next:], -1)
			shape[i] = t.Shape[next]
			next++
		}
	}
	if count, ok := tensor.Count(shape); !ok || count != int64(t.Len()) {
		return fmt.Errorf("shape %v cannot be reshaped to %v, as config.pbtxt asks", t.Shape, to)
	}
	t.Shape = shape
	return nil
}
