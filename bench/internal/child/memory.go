package child

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Memory is the server's resident bytes, now and at their most. It needs Linux.
func (s *Server) Memory() (now, peak int64, err error) { return memory(s.Pid) }

// Peak runs a command to its end, and gives the most bytes that it had resident. It watches the
// process, because the peak that Linux reports at exit is never below the parent's.
func Peak(command *exec.Cmd) (peak int64, err error) {
	if err := command.Start(); err != nil {
		return 0, err
	}
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case err := <-ended:
			return peak, err
		case <-time.After(5 * time.Millisecond):
			_, most, _ := memory(command.Process.Pid) // 0 once it has ended
			peak = max(peak, most)
		}
	}
}

func memory(pid int) (now, peak int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "VmRSS: %d kB", &now)
		_, _ = fmt.Sscanf(line, "VmHWM: %d kB", &peak)
	}
	return now << 10, peak << 10, err
}
