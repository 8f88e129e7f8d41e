package device

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/tenon/tenon/internal/hardware"
	"github.com/tenon/tenon/internal/nvidia"
	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/ort"
	"github.com/tenon/tenon/internal/ort/install"
)

// cuda is an NVIDIA GPU or a MIG instance. All its sessions share one compute stream and one pool.
type cuda struct {
	context *nvidia.Context
	options Options
}

func openCUDA(info hardware.Device, options Options, library Library) (gpu, error) {
	if !library.CUDA {
		return nil, fmt.Errorf("the ONNX Runtime at %s is built for the CPU only. %s", library.Path, install.CUDAHint)
	}
	c, err := newCUDA(nvidia.CUDALibrary, info, options)
	if err != nil {
		return nil, err
	}
	if err := c.do(c.provider(nil).Check); err != nil {
		c.close()
		return nil, fmt.Errorf("ONNX Runtime's CUDA provider cannot start: %w. CUDA's libraries and cuDNN must be where the loader finds them (LD_LIBRARY_PATH)", err)
	}
	return c, nil
}

func newCUDA(library string, info hardware.Device, options Options) (*cuda, error) {
	driver, err := nvidia.LoadCUDA(library)
	if err != nil {
		return nil, err
	}
	context, err := driver.Open(info.UUID)
	if errors.Is(err, nvidia.ErrHidden) && info.IsMIG() {
		err = fmt.Errorf("%w. Set CUDA_VISIBLE_DEVICES=%s; drivers before R570 show a process only one MIG instance", err, info.UUID)
	}
	return &cuda{context: context, options: options}, err
}

func (c *cuda) newPool(budget int64) (*ort.Pool, ort.Allocator, error) {
	var source ort.Source
	source.Context, source.SetContext, source.Alloc, source.Free = c.context.Allocator()
	pool, err := ort.NewPool(ort.Place{Name: "Cuda", ID: c.context.Ordinal}, budget, source)
	if err != nil {
		return nil, ort.Allocator{}, err
	}
	return pool, pool.Allocator, nil
}

func (c *cuda) provider(*onnx.Graph) *ort.Provider {
	return cudaProvider(c.context.Ordinal, c.context.Compute, c.options)
}

// cudaProvider chooses steady latency over the last few percent of speed.
func cudaProvider(ordinal int, stream uintptr, options Options) *ort.Provider {
	tf32 := "0"
	if options.TF32 {
		tf32 = "1"
	}
	return &ort.Provider{Name: "CUDA", Options: map[string]string{
		"device_id":               strconv.Itoa(ordinal),
		"user_compute_stream":     strconv.FormatUint(uint64(stream), 10),
		"has_user_compute_stream": "1",
		"use_tf32":                tf32,
		// The default tries every convolution algorithm at each new shape, which can take seconds.
		"cudnn_conv_algo_search": "HEURISTIC",
		// The default lets a convolution's scratch take whatever memory is free.
		"cudnn_conv_use_max_workspace": "0",
		// The pool replaces the provider's arena. This keeps that small, should anything still use it.
		"arena_extend_strategy": "kSameAsRequested",
	}}
}

func (c *cuda) do(work func() error) error { return c.context.Do(work) }
func (c *cuda) finish() error              { return c.context.Finish() }
func (c *cuda) close()                     { c.context.Close() }

func (c *cuda) copy(to, from *Value) error {
	switch {
	case from.OnHost():
		return c.context.Upload(to.ort.Data, from.ort.Memory())
	case to.OnHost():
		return c.context.Download(to.ort.Memory(), from.ort.Data)
	}
	return c.context.CopyFrom(to.ort.Data, from.home.gpu.(*cuda).context, from.ort.Data, from.Bytes())
}
