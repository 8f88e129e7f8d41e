package profile

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/cost"
	"github.com/tenon/tenon/internal/fault"
	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/tensor"
)

// defaultMax is the limit of an axis that neither max_dims nor a sample speaks of.
const defaultMax = 128

var (
	// Names that an exporter made up, which say nothing of whether two axes are the same.
	anonymous = regexp.MustCompile(`^(|\?|-1|None|unk__\d+|.*_dynamic_axes_\d+)$`)
	batchName = regexp.MustCompile(`(?i)^(n|b|bs|.*batch[a-z_]*\d*)$`)
)

// signature is one reading of a model's inputs: which dynamic axes are the same, and which counts rows.
type signature struct {
	inputs []tensor.Spec
	axes   []cost.Axis
}

// readAxes gives the readings to try. The first keeps apart the leading axes of different inputs
// unless their names say otherwise; a second, where it differs, takes them all for the batch.
func readAxes(m *onnx.Model, source *Source, opts Options) ([]*signature, error) {
	feeds := slices.Clone(m.Graph.Feeds())
	for i, v := range feeds {
		sample, sampled := source.sample[v.Name]
		if v.Kind != onnx.TensorKind || !v.Type.Valid() {
			return nil, fault.Input("the input %q is not declared as a tensor", v.Name)
		} else if !v.Ranked && !sampled {
			return nil, fault.Input("the input %q has no declared shape; show one with --sample FILE.npz", v.Name)
		} else if !v.Ranked {
			feeds[i] = onnx.Declare(v.Name, v.Type, slices.Repeat([]onnx.Dim{onnx.Dynamic("")}, len(sample.Shape))...)
		}
	}
	var readings []*signature
	for _, together := range []bool{false, true} {
		s := nameAxes(feeds, together)
		if len(readings) > 0 && len(s.axes) == len(readings[0].axes) {
			break
		}
		if err := s.limit(feeds, source, opts); err != nil && !together {
			return nil, err
		} else if err == nil {
			readings = append(readings, s)
		}
	}
	return readings, nil
}

func nameAxes(feeds []*onnx.Value, together bool) *signature {
	s, batch := &signature{}, batchOf(feeds)
	for _, v := range feeds {
		spec := tensor.Spec{Name: v.Name, Type: v.Type}
		for i, declared := range v.Dims {
			dim := tensor.Dim{Size: declared.Size}
			if dim.Size < 0 {
				dim.Axis = axisName(v, i)
				if dim.Batch = dim.Axis == batch || i == 0 && (together || batchName.MatchString(dim.Axis)); dim.Batch {
					dim.Axis = batch
					if strings.Contains(batch, ":") || anonymous.MatchString(batch) {
						dim.Axis = "batch"
					}
				}
				if s.axis(dim.Axis) == nil {
					s.axes = append(s.axes, cost.Axis{Name: dim.Axis, Batch: dim.Batch})
				}
			}
			spec.Dims = append(spec.Dims, dim)
		}
		s.inputs = append(s.inputs, spec)
	}
	return s
}

func axisName(v *onnx.Value, i int) string {
	if anonymous.MatchString(v.Dims[i].Name) {
		return fmt.Sprint(v.Name, ":", i)
	}
	return v.Dims[i].Name
}

// batchOf is the axis that is named as a batch, else the first leading axis that is dynamic.
func batchOf(feeds []*onnx.Value) (leading string) {
	for _, v := range feeds {
		for i, dim := range v.Dims {
			if dim.Size < 0 && batchName.MatchString(dim.Name) && (i == 0 || len(dim.Name) > 2) {
				return dim.Name
			} else if dim.Size < 0 && i == 0 {
				leading = cmp.Or(leading, axisName(v, i))
			}
		}
	}
	return leading
}

func (s *signature) axis(name string) *cost.Axis {
	if i := slices.IndexFunc(s.axes, func(a cost.Axis) bool { return a.Name == name }); i >= 0 {
		return &s.axes[i]
	}
	return nil
}

// freeAxes is the number of axes beside the batch.
func (s *signature) freeAxes() int {
	return len(slices.DeleteFunc(slices.Clone(s.axes), func(a cost.Axis) bool { return a.Batch }))
}

// limit sets the largest size of each axis but the batch.
func (s *signature) limit(feeds []*onnx.Value, source *Source, opts Options) error {
	unused, given, implied := maps.Clone(opts.MaxDims), map[string]int64{}, map[string]int64{}
	for k, spec := range s.inputs {
		for i, dim := range spec.Dims {
			if dim.Size >= 0 {
				continue
			}
			for _, key := range []string{dim.Axis, feeds[k].Dims[i].Name, fmt.Sprint(spec.Name, ":", i)} {
				if _, ok := opts.MaxDims[key]; ok && dim.Batch {
					return fault.Input("max_dims: %s counts rows, so max_batch sets its limit", key)
				}
				given[dim.Axis] = max(given[dim.Axis], opts.MaxDims[key])
				implied[dim.Axis] = max(implied[dim.Axis], opts.DefaultDims[key])
				delete(unused, key)
			}
			if sample, ok := source.sample[spec.Name]; ok {
				implied[dim.Axis] = max(implied[dim.Axis], sample.Shape[i])
			}
		}
	}
	var names []string
	for i := range s.axes {
		if axis := &s.axes[i]; !axis.Batch {
			names = append(names, axis.Name)
			axis.Max = cmp.Or(given[axis.Name], implied[axis.Name], defaultMax)
			axis.Assumed = given[axis.Name] == 0 && implied[axis.Name] == 0
		}
	}
	if len(unused) > 0 {
		return fault.Input("max_dims: the inputs have no dynamic axis %q; beside the batch they have %s",
			slices.Min(slices.Collect(maps.Keys(unused))), cmp.Or(strings.Join(names, ", "), "none"))
	}
	return nil
}

// specs is the inputs with their limits.
func (s *signature) specs() []tensor.Spec {
	specs := slices.Clone(s.inputs)
	for k := range specs {
		specs[k].Dims = slices.Clone(specs[k].Dims)
		for i, dim := range specs[k].Dims {
			if dim.Size < 0 && !dim.Batch {
				specs[k].Dims[i].Max = s.axis(dim.Axis).Max
			}
		}
	}
	return specs
}
