package engine

import (
	"os"
	"runtime"
	"sync"
)

// procs is what the engines of this process have added to GOMAXPROCS.
var procs struct {
	sync.Mutex
	base, added int
}

// addProcs gives each worker a Go processor of its own, beyond those for the rest of the program.
//
// A thread keeps its processor when it enters a C call, until Go's monitor takes it away, up to 10 ms
// later. Without spare ones, devices that are all computing would leave nothing to read the network.
// One core has no use for them, and a GOMAXPROCS that the user set is left alone.
func addProcs(n int) {
	if runtime.NumCPU() == 1 || os.Getenv("GOMAXPROCS") != "" || n == 0 {
		return
	}
	procs.Lock()
	defer procs.Unlock()
	if procs.added == 0 {
		procs.base = runtime.GOMAXPROCS(0)
	}
	procs.added += n
	runtime.GOMAXPROCS(procs.base + procs.added)
}
