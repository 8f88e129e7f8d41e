package nvidia

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"
)

// stagingBytes is the size of each half of a context's pinned buffer.
const stagingBytes = 4 << 20

// nonBlocking makes a stream that does not wait for the default one.
const nonBlocking = 1

// Context is one use of a GPU or a MIG instance: a compute stream, and a copy stream with pinned staging.
type Context struct {
	Ordinal int     // CUDA's number for the device
	Compute uintptr // the compute stream

	cuda    *CUDA
	context unsafe.Pointer // the device's primary one, which ONNX Runtime also uses; held until the process ends

	copying sync.Mutex // guards all below
	stream  uintptr
	staging unsafe.Pointer // two halves, so that the host fills or drains one while the other travels
	peers   map[unsafe.Pointer]bool
}

// Open starts a context on the GPU or MIG instance with this UUID.
func (c *CUDA) Open(uuid string) (*Context, error) {
	ordinal, device, err := c.find(uuid)
	if err != nil {
		return nil, err
	}
	x := &Context{Ordinal: ordinal, cuda: c, peers: map[unsafe.Pointer]bool{}}
	if err := c.call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&x.context)), uintptr(device)); err != nil {
		return nil, err
	}
	err = x.Do(func() error {
		return errors.Join(
			c.call("cuStreamCreate", uintptr(unsafe.Pointer(&x.Compute)), nonBlocking),
			c.call("cuStreamCreate", uintptr(unsafe.Pointer(&x.stream)), nonBlocking),
			c.call("cuMemHostAlloc", uintptr(unsafe.Pointer(&x.staging)), 2*stagingBytes, 0))
	})
	if err != nil {
		x.Close()
		return nil, err
	}
	return x, nil
}

// Allocator gives the context and the driver functions with which C code can allocate in it.
func (x *Context) Allocator() (context, setContext, alloc, free unsafe.Pointer) {
	f := x.cuda.functions
	return x.context, f["cuCtxSetCurrent"], f["cuMemAlloc_v2"], f["cuMemFree_v2"]
}

// Do runs work with the context current. That is a property of a thread, and goroutines change threads.
func (x *Context) Do(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := x.cuda.call("cuCtxSetCurrent", uintptr(x.context)); err != nil {
		return err
	}
	return work()
}

// Finish waits for the compute stream. It is for use inside Do.
func (x *Context) Finish() error { return x.cuda.call("cuStreamSynchronize", x.Compute) }

// transfer runs work, which queues copies on the copy stream, and waits for them.
func (x *Context) transfer(work func() error) error {
	x.copying.Lock()
	defer x.copying.Unlock()
	return x.Do(func() error {
		if err := work(); err != nil {
			_ = x.wait() // the first error is the cause
			return err
		}
		return x.wait()
	})
}

func (x *Context) wait() error { return x.cuda.call("cuStreamSynchronize", x.stream) }

// stage is the half of the pinned buffer for the chunk that begins at this offset of size bytes.
func (x *Context) stage(offset, size int) []byte {
	half := unsafe.Add(x.staging, offset%(2*stagingBytes))
	return unsafe.Slice((*byte)(half), min(stagingBytes, size-offset))
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Upload copies host bytes to an address on the device.
func (x *Context) Upload(to unsafe.Pointer, from []byte) error {
	return x.transfer(func() error {
		for offset := 0; offset < len(from); offset += stagingBytes {
			chunk := x.stage(offset, len(from))
			copy(chunk, from[offset:])
			if err := x.wait(); err != nil {
				return err
			}
			if err := x.cuda.call("cuMemcpyHtoDAsync_v2", uintptr(to)+uintptr(offset), address(chunk), uintptr(len(chunk)), x.stream); err != nil {
				return err
			}
		}
		return nil
	})
}

// Download copies from an address on the device to host bytes.
func (x *Context) Download(to []byte, from unsafe.Pointer) error {
	return x.transfer(func() error {
		var arrived []byte
		for offset := 0; len(arrived) > 0 || offset < len(to); offset += stagingBytes {
			var chunk []byte
			if offset < len(to) {
				chunk = x.stage(offset, len(to))
				if err := x.cuda.call("cuMemcpyDtoHAsync_v2", address(chunk), uintptr(from)+uintptr(offset), uintptr(len(chunk)), x.stream); err != nil {
					return err
				}
			}
			copy(to[max(0, offset-stagingBytes):], arrived)
			if err := x.wait(); err != nil {
				return err
			}
			arrived = chunk
		}
		return nil
	})
}

// CopyFrom copies from another context's memory, or its own. Where two GPUs cannot reach each
// other, the driver passes the bytes through the host.
func (x *Context) CopyFrom(to unsafe.Pointer, source *Context, from unsafe.Pointer, bytes int64) error {
	return x.transfer(func() error {
		if source.context != x.context && !x.peers[source.context] {
			x.peers[source.context] = true
			_ = x.cuda.call("cuCtxEnablePeerAccess", uintptr(source.context), 0) // refused between most MIG instances, and harmless
		}
		return x.cuda.call("cuMemcpyPeerAsync", uintptr(to), uintptr(x.context), uintptr(from), uintptr(source.context), uintptr(bytes), x.stream)
	})
}

// Close frees the streams and the staging.
func (x *Context) Close() {
	x.copying.Lock()
	defer x.copying.Unlock()
	_ = x.Do(func() error { // nothing is left to do about a failure
		return errors.Join(x.cuda.call("cuStreamDestroy_v2", x.Compute), x.cuda.call("cuStreamDestroy_v2", x.stream),
			x.cuda.call("cuMemFreeHost", uintptr(x.staging)))
	})
}
