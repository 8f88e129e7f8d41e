package config

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenon/tenon/internal/pattern"
	"github.com/tenon/tenon/internal/tensor"
)

// tritonKeys are the top-level settings of a config.pbtxt.
var tritonKeys = strings.Fields(`name platform backend runtime version_policy max_batch_size input output
	batch_input batch_output optimization dynamic_batching sequence_batching ensemble_scheduling instance_group
	default_model_filename cc_model_filenames metric_tags parameters model_warmup model_operations
	model_transaction_policy model_repository_agents response_cache model_metrics`)

// refused says why a model with one of these settings would give other answers under tenon.
var refused = map[string]string{
	"sequence_batching":   "tenon keeps no state between requests",
	"ensemble_scheduling": "tenon runs one graph for a request; merge the steps into one ONNX model",
	"batch_input":         "tenon makes up no inputs to describe a batch",
	"batch_output":        "tenon parts a batch's outputs by rows only",
	"model_operations":    "tenon loads no libraries of custom operators",
	"allow_ragged_batch":  "tenon never joins requests of different shapes end to end",
	"is_shape_tensor":     "shape tensors belong to TensorRT models",
	"decoupled":           "tenon gives exactly one reply to a request",
}

// instead says what tenon does in place of a setting that it ignores.
var instead = map[string]string{
	"instance_group": "tenon plans copies itself, on the devices it is given",
	"model_warmup":   "tenon warms up every model; the sample key gives it real inputs",
	"optimization":   "tenon uses ONNX Runtime's own optimizations, without TensorRT or OpenVINO",

	"dynamic_batching.max_queue_delay_microseconds":        "tenon batches what is waiting, and never holds a request back",
	"dynamic_batching.preferred_batch_size":                "tenon sizes each batch by its earliest deadline",
	"dynamic_batching.default_queue_policy.max_queue_size": "tenon bounds its queues in bytes",
}

var tritonTypes = map[string]tensor.Type{
	"TYPE_BOOL": tensor.Bool, "TYPE_STRING": tensor.String,
	"TYPE_UINT8": tensor.Uint8, "TYPE_UINT16": tensor.Uint16, "TYPE_UINT32": tensor.Uint32, "TYPE_UINT64": tensor.Uint64,
	"TYPE_INT8": tensor.Int8, "TYPE_INT16": tensor.Int16, "TYPE_INT32": tensor.Int32, "TYPE_INT64": tensor.Int64,
	"TYPE_FP16": tensor.Float16, "TYPE_BF16": tensor.BFloat16, "TYPE_FP32": tensor.Float32, "TYPE_FP64": tensor.Float64,
}

// tritonReader takes settings from a config.pbtxt, and keeps the first thing wrong with them.
type tritonReader struct {
	path string
	root *setting
	err  error
}

// readTritonConfig fills in t from its folder's config.pbtxt, if there is one.
func readTritonConfig(t *Triton) (*tritonReader, error) {
	r := &tritonReader{path: filepath.Join(t.Dir, tritonFile), root: &setting{}}
	if t.Configured = exists(r.path); !t.Configured {
		return r, nil
	}
	text, err := readText(r.path)
	if err != nil {
		return nil, err
	}
	if r.root, err = parseText(text); err != nil {
		return nil, fmt.Errorf("%s:%w", r.path, err)
	}
	r.checkSupported()
	t.MaxBatchSize = int(r.number(r.root.get("max_batch_size"), 0, math.MaxInt32))
	t.Inputs, t.Outputs = r.ports("input"), r.ports("output")
	r.readBatching(t)
	return r, nil
}

func (r *tritonReader) fail(at *setting, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s:%d: %w", r.path, at.line, fmt.Errorf(format, args...))
	}
}

func (r *tritonReader) refuse(s *setting) {
	r.fail(s, "%s is not supported, and ignoring it would change the answers: %s", s.name, refused[s.name])
}

func (r *tritonReader) checkSupported() {
	for _, s := range r.root.children {
		if !slices.Contains(tritonKeys, s.name) {
			r.fail(s, "unknown setting %q; did you mean %s?", s.name, pattern.Nearest(s.name, tritonKeys))
		} else if refused[s.name] != "" {
			r.refuse(s)
		}
	}
	if s := r.root.get("model_transaction_policy").get("decoupled"); s.isTrue() {
		r.refuse(s)
	}
	for _, s := range []*setting{r.root.get("platform"), r.root.get("backend")} {
		if !slices.Contains([]string{"", "onnxruntime_onnx", "onnxruntime"}, s.String()) {
			r.fail(s, "%s %q is not supported: tenon runs ONNX models only; export this one to ONNX, "+
				"or list the other models' folders in a %s", s.name, s.text, FileName)
		}
	}
}

// number reads a whole number within limits. A missing setting is 0.
func (r *tritonReader) number(s *setting, least, most int64) int64 {
	if s == nil {
		return 0
	}
	n, err := strconv.ParseInt(s.text, 0, 64)
	if err != nil || n < least || n > most {
		r.fail(s, "%s: %q is not a whole number from %d to %d", s.name, s.text, least, most)
		return 0
	}
	return n
}

func (r *tritonReader) dims(list []*setting) []int64 {
	dims := make([]int64, len(list))
	for i, s := range list {
		dims[i] = r.number(s, -1, math.MaxInt32)
	}
	return dims
}

func (r *tritonReader) ports(kind string) []Port {
	var ports []Port
	for _, s := range r.root.all(kind) {
		dataType := s.get("data_type")
		p := Port{Name: s.get("name").String(), Type: tritonTypes[dataType.String()], Dims: r.dims(s.all("dims"))}
		if p.Name == "" {
			r.fail(s, "this %s has no name", kind)
		}
		if dataType != nil && p.Type == tensor.Undefined {
			r.fail(dataType, "data_type: %q is not a type, such as TYPE_FP32", dataType.text)
		}
		if reshape := s.get("reshape"); reshape != nil {
			if shape := r.dims(reshape.all("shape")); !slices.Equal(shape, p.Dims) {
				p.Reshape = shape
			}
		}
		for _, name := range []string{"allow_ragged_batch", "is_shape_tensor"} {
			if flag := s.get(name); flag.isTrue() {
				r.refuse(flag)
			}
		}
		if file := s.get("label_filename"); file.String() != "" {
			p.LabelFile, p.Labels = file.text, r.labels(file)
		}
		ports = append(ports, p)
	}
	return ports
}

// labels reads a label file: a line for each class.
func (r *tritonReader) labels(file *setting) []string {
	// Clients get to see the lines, so a repository must not be able to name any file on the machine.
	if !filepath.IsLocal(file.text) {
		r.fail(file, "label_filename %q is outside the model's folder", file.text)
		return nil
	}
	text, err := readText(filepath.Join(filepath.Dir(r.path), file.text))
	if err != nil {
		r.fail(file, "label_filename: %w", err)
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

func (r *tritonReader) readBatching(t *Triton) {
	batching := r.root.get("dynamic_batching")
	t.DynamicBatching = batching != nil
	t.PriorityLevels = int(r.number(batching.get("priority_levels"), 0, math.MaxInt32))
	t.DefaultPriority = int(r.number(batching.get("default_priority_level"), 0, math.MaxInt32))
	// With DELAY, Triton still answers a request that timed out, so that timeout is no deadline.
	policy := batching.get("default_queue_policy")
	if action := policy.peek("timeout_action"); len(action) == 0 || action[0].text == "REJECT" {
		policy.get("timeout_action")
		micros := r.number(policy.get("default_timeout_microseconds"), 0, math.MaxInt64/int64(time.Microsecond))
		t.Timeout = time.Duration(micros) * time.Microsecond
	}
}

// servedVersions picks from the ascending versions by version_policy, whose default is the latest.
func (r *tritonReader) servedVersions(versions []int64) []int64 {
	policy := r.root.get("version_policy")
	if policy.get("all") != nil {
		return versions
	}
	specific := policy.get("specific")
	if specific == nil {
		count := max(1, int(r.number(policy.get("latest").get("num_versions"), 0, math.MaxInt32)))
		return versions[max(0, len(versions)-count):]
	}
	var picked []int64
	for _, s := range specific.all("versions") {
		version := r.number(s, 0, math.MaxInt64)
		if !slices.Contains(versions, version) {
			r.fail(s, "version_policy names version %d, and the model's folder has only %v", version, versions)
		}
		picked = append(picked, version)
	}
	if len(picked) == 0 {
		r.fail(specific, "version_policy names no version")
	}
	slices.Sort(picked)
	return slices.Compact(picked)
}

// warnings names, once each, the settings that nothing has acted on.
func (r *tritonReader) warnings() []string {
	var warnings []string
	for _, name := range r.root.unused("") {
		warning := fmt.Sprintf("%s: %s is ignored", r.path, name)
		if why := instead[name]; why != "" {
			warning += ": " + why
		}
		if !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}
