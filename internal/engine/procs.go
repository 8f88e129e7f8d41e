package engine

import (
	"os"
	"runtime"
	"sync"
)

// procs counts the workers of all this process's engines, and keeps what GOMAXPROCS was before them.
var procs struct {
	sync.Mutex
	base, workers int
}

// countWorkers keeps GOMAXPROCS above the number of workers.
//
// A thread keeps its processor when it enters a C call, until Go's monitor takes it away, up to 10 ms
// later. Without a spare one, devices that are all computing would leave nothing to read the network.
func countWorkers(n int) {
	if procsAreFixed() || n == 0 {
		return
	}
	procs.Lock()
	defer procs.Unlock()
	if procs.workers == 0 {
		procs.base = runtime.GOMAXPROCS(0)
	}
	procs.workers += n
	if want := max(procs.base, procs.workers+1); want != runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(want)
	}
}

// procsAreFixed reports that one core has no use for a spare processor, or that the user has set their number.
func procsAreFixed() bool { return runtime.NumCPU() == 1 || os.Getenv("GOMAXPROCS") != "" }
