package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestRelaxMonitorSlowsTheMonitorAndNoOtherThread(t *testing.T) {
	ownSlack := func() int {
		slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
		if err != nil {
			t.Error(err)
		}
		return slack
	}
	before := ownSlack()
	monitor, ok := monitorThread()
	if !ok {
		t.Fatal("no monitor thread was found")
	}
	RelaxMonitor()

	want := strconv.Itoa(int(monitorSlack()))
	for limit := time.Now().Add(time.Minute); ; runtime.Gosched() {
		got, err := os.ReadFile(fmt.Sprintf("/proc/%d/timerslack_ns", monitor))
		if errors.Is(err, fs.ErrPermission) || strings.TrimSpace(string(got)) == want { // reading it takes CAP_SYS_NICE
			break
		}
		if err != nil || time.Now().After(limit) {
			t.Fatalf("the monitor's slack is %q (%v), want %s", got, err, want)
		}
	}

	// More goroutines than the runtime has spare threads, each on one of its own.
	var locked, done sync.WaitGroup
	locked.Add(64)
	for range 64 {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			if id, slack := unix.Gettid(), ownSlack(); id == monitor || slack != before {
				t.Errorf("a goroutine ran on thread %d with a slack of %d ns; the monitor is %d, and the slack was %d", id, slack, monitor, before)
			}
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
