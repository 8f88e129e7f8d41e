// Package child runs servers as child processes on loopback, for benchmarks.
package child

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Tenon is the program that TENON names, or else a build of this checkout in dir.
func Tenon(dir string) (string, error) {
	if path := os.Getenv("TENON"); path != "" {
		return path, nil
	}
	path := filepath.Join(dir, "tenon")
	if output, err := exec.Command("go", "build", "-o", path, "github.com/tenon/tenon/cmd/tenon").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building tenon: %w\n%s", err, output)
	}
	return path, nil
}

// FreeAddress is one on loopback that nothing listens on just now.
func FreeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "127.0.0.1:0" // the server then reports why
	}
	defer listener.Close()
	return listener.Addr().String()
}

// Server is a running child.
type Server struct {
	*os.Process
	URL string

	log   bytes.Buffer
	err   error
	ended chan struct{} // closed once log and err are final
}

// Start runs a command that serves HTTP at an address, and waits until it is ready.
func Start(address string, command ...string) (*Server, error) {
	s, cmd := &Server{URL: "http://" + address, ended: make(chan struct{})}, exec.Command(command[0], command[1:]...)
	cmd.Stderr = &s.log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.Process = cmd.Process
	go func() { s.err = cmd.Wait(); close(s.ended) }()
	for start := time.Now(); time.Since(start) < 5*time.Minute; {
		if reply, err := http.Get(s.URL + "/v2/health/ready"); err == nil {
			if reply.Body.Close(); reply.StatusCode == http.StatusOK {
				return s, nil
			}
		}
		select {
		case <-s.ended:
			return nil, fmt.Errorf("%s ended before it was ready:\n%s", command[0], &s.log)
		case <-time.After(50 * time.Millisecond):
		}
	}
	log, _ := s.Stop()
	return nil, fmt.Errorf("%s never became ready:\n%s", command[0], log)
}

// Stop sends SIGTERM, and gives the server's standard error and how it ended.
func (s *Server) Stop() (log string, err error) {
	_ = s.Signal(syscall.SIGTERM)
	<-s.ended
	return s.log.String(), s.err
}
