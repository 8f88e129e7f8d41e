package engine

/*
#define _GNU_SOURCE
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile unsigned long slack;

static void take_slack(int signal) { prctl(PR_SET_TIMERSLACK, slack); }

// Without privileges a thread can set only its own timer slack, so a signal has it do that.
static void give_slack(int thread, unsigned long nanoseconds) {
	slack = nanoseconds;
	struct sigaction action = {.sa_handler = take_slack, .sa_flags = SA_ONSTACK | SA_RESTART};
	if (sigaction(SIGRTMAX - 1, &action, NULL) == 0) syscall(SYS_tgkill, getpid(), thread, SIGRTMAX - 1);
}
*/
import "C"

import (
	"os"
	"strconv"
	"time"

	"github.com/tenon/tenon/internal/procs"
)

// RelaxMonitor has the Go runtime's monitor thread wake less often, for the rest of the process's life.
//
// The monitor looks every 20 µs whenever the process has just been idle or a C call has run long, which in a
// server is always. Each look interrupts a device's thread, for up to 30 µs on a virtual machine. The looks
// free processors that are held in blocking calls, so this is not for a process that reads many files.
func RelaxMonitor() {
	if thread, ok := monitorThread(); ok {
		C.give_slack(C.int(thread), C.ulong(monitorSlack()))
	}
}

// monitorSlack is short where procs keeps no spare processor, as the network then waits for the monitor.
func monitorSlack() time.Duration {
	if procs.Fixed() {
		return 500 * time.Microsecond
	}
	return 4 * time.Millisecond
}

// monitorThread is the first thread that the runtime starts. The kernel lists threads from the oldest.
func monitorThread() (id int, ok bool) {
	folder, err := os.Open("/proc/self/task")
	if err != nil {
		return 0, false
	}
	defer folder.Close()
	names, err := folder.Readdirnames(2)
	if err != nil || len(names) < 2 {
		return 0, false
	}
	id, err = strconv.Atoi(names[1])
	return id, err == nil
}
