package device

import (
	"context"
	"fmt"
	"sync"

	"github.com/tenon/tenon/internal/ort"
	"github.com/tenon/tenon/internal/ort/install"
)

// Library is the ONNX Runtime in use.
type Library struct {
	install.Library
	Version string
}

// Runtime loads ONNX Runtime, once for the process. If none is installed it installs one, and logs that.
func Runtime() (Library, error) { return loadRuntime() }

var loadRuntime = sync.OnceValues(func() (Library, error) {
	found, err := install.NewFinder(len(nvidiaCards()) > 0).Find(context.Background())
	if err != nil {
		return Library{}, err
	}
	version, err := ort.Start(found.Path)
	if err != nil {
		return Library{}, fmt.Errorf("cannot use the ONNX Runtime at %s (from %s): %w. TENON_ORT_LIBRARY names another", found.Path, found.Source, err)
	}
	return Library{Library: found, Version: version}, nil
})
