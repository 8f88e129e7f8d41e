package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/tenon/tenon/internal/tensor"
)

const tritonFile = "config.pbtxt"

// Triton is what a Triton model folder says beyond a Model's keys. The versions of a model share one.
type Triton struct {
	Dir        string // the model's folder
	Configured bool   // whether it has a config.pbtxt

	// MaxBatchSize is as the file gives it. Above 0, the Dims of a Port leave out the batch axis.
	MaxBatchSize    int
	Inputs, Outputs []Port // those that the file lists, which may be none

	DynamicBatching bool
	PriorityLevels  int
	DefaultPriority int           // for a request that gives none; 1 is highest
	Timeout         time.Duration // the queue's default timeout, which is also the Model's default Deadline

	Versions []int64 // all that the folder holds, ascending; the Config has those that version_policy picks
}

// Port is an input or an output as config.pbtxt declares it.
type Port struct {
	Name string
	Type tensor.Type
	Dims []int64 // as clients see it; -1 where it varies

	// Reshape is the model's own shape, where that differs from Dims. It is nil where it does not,
	// and empty but not nil for a scalar. Like Dims, it may leave out the batch axis.
	Reshape []int64

	LabelFile string
	Labels    []string // by class index
}

// Labels are the class names of an output, or nil. A nil Triton has none.
func (t *Triton) Labels(output string) []string {
	if t != nil {
		if i := slices.IndexFunc(t.Outputs, func(p Port) bool { return p.Name == output }); i >= 0 {
			return t.Outputs[i].Labels
		}
	}
	return nil
}

// Sizes gives the input sizes that config.pbtxt fixes, by INPUT:AXIS of the model's own shape.
// Where the model leaves such an axis dynamic, this is its default for max_dims. A nil Triton has none.
func (t *Triton) Sizes() map[string]int64 {
	if t == nil {
		return nil
	}
	sizes := map[string]int64{}
	for _, p := range t.Inputs {
		dims := p.Dims
		if p.Reshape != nil {
			dims = p.Reshape
		}
		for i, size := range dims {
			if size > 0 {
				sizes[fmt.Sprintf("%s:%d", p.Name, i+min(t.MaxBatchSize, 1))] = size
			}
		}
	}
	return sizes
}

// isTritonModel reports whether dir has a config.pbtxt, or a version folder with a model in it.
func isTritonModel(dir string) bool {
	return exists(filepath.Join(dir, tritonFile)) || slices.ContainsFunc(versionsIn(dir), func(v int64) bool {
		return exists(filepath.Join(dir, fmt.Sprint(v), modelFile))
	})
}

// versionsIn lists the folders named by a number, ascending. Like Triton, it skips 01.
func versionsIn(dir string) []int64 {
	entries, _ := os.ReadDir(dir)
	var versions []int64
	for _, entry := range entries {
		v, err := strconv.ParseInt(entry.Name(), 10, 64)
		if err == nil && v >= 0 && entry.Name() == fmt.Sprint(v) && isDir(filepath.Join(dir, entry.Name())) {
			versions = append(versions, v)
		}
	}
	slices.Sort(versions)
	return versions
}

// readTriton lists the versions that a Triton model folder serves.
func (l *loader) readTriton(dir string) ([]Model, error) {
	t := &Triton{Dir: dir, Versions: versionsIn(dir)}
	r, err := readTritonConfig(t)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(r.root.get("name").String(), folderName(dir))
	file := cmp.Or(r.root.get("default_model_filename").String(), modelFile)
	versions := r.servedVersions(t.Versions)
	switch {
	case r.err != nil:
		return nil, r.err
	case len(versions) == 0:
		return nil, fmt.Errorf("%s has no version folder; the model belongs at %s", dir, filepath.Join(dir, "1", file))
	}
	models := make([]Model, len(versions))
	for i, version := range versions {
		path := filepath.Join(dir, fmt.Sprint(version), file)
		if isDir(path) { // the graph lies in it, beside its external weights
			path = filepath.Join(path, modelFile)
		}
		if _, err := os.Stat(path); err != nil {
			return nil, pathError(path, err)
		}
		models[i] = Model{Name: name, Version: version, Path: path, MaxBatch: t.MaxBatchSize, Deadline: t.Timeout, Triton: t}
	}
	l.Warnings = append(l.Warnings, r.warnings()...)
	return models, nil
}
