// Package testenv finds what tests need from outside the repository, and skips them without it.
package testenv

import (
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// Missing skips a test that lacks something CI installs. Under TENON_TEST_STRICT=1 it fails instead.
func Missing(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("TENON_TEST_STRICT") == "1" {
		tb.Fatalf(format, args...)
	}
	tb.Skipf(format, args...)
}

// Root is the path of a file in the repository.
func Root(tb testing.TB, elem ...string) string {
	tb.Helper()
	dir, err := os.Getwd()
	if err != nil {
		tb.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, filepath.Join(elem...))
		}
	}
	tb.Fatal("no go.mod above the test's folder")
	return ""
}

// Shared is the path of a file in the test data beside the repository.
func Shared(tb testing.TB, elem ...string) string {
	tb.Helper()
	path := Root(tb, "..", "shared", filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		Missing(tb, "no test data beside the repository: %v", err)
	}
	return path
}

// FreeAddress is a loopback address on which nothing listens now, for a child process's server.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	for {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			tb.Fatal(err)
		}
		listener.Close()
		if _, repeated := handedOut.LoadOrStore(listener.Addr().String(), true); !repeated {
			return listener.Addr().String()
		}
	}
}

// handedOut keeps two servers that have not started yet from being given one address.
var handedOut sync.Map
