package server

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/tensor"
)

// sink is a ResponseWriter that keeps only the status.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header            { return s.header }
func (s *sink) WriteHeader(status int)         { s.status = status }
func (*sink) Write(data []byte) (int, error)   { return len(data), nil }
func (*sink) SetWriteDeadline(time.Time) error { return nil }

// rowSender gives a function that takes one row of 30 floats, as JSON, through the server's handler but not through net/http.
func rowSender(tb testing.TB, s *Server, input string) func() {
	data := []byte(strings.Replace(bodyOf("[1,30]", "["+strings.Repeat("-1.3598071336746216,", 29)+"149.6]"), `"x"`, `"`+input+`"`, 1))
	handler, w, body := s.handler(), &sink{header: http.Header{}}, bytes.NewReader(data)
	request := httptest.NewRequest(http.MethodPost, "/v2/models/m/infer", nil)
	request.Body, request.ContentLength = io.NopCloser(body), int64(len(data))
	return func() {
		body.Reset(data)
		if handler.ServeHTTP(w, request); w.status != http.StatusOK {
			tb.Fatalf("status %d", w.status)
		}
	}
}

// BenchmarkHandler is the server's own work for a request, around a model that does nothing.
func BenchmarkHandler(b *testing.B) {
	send := rowSender(b, serve(b, Options{}, echo("m", 1, &fakeRunner{}, rows, tensor.Dim{Size: 30})).Server, "x")
	b.ReportAllocs()
	for b.Loop() {
		send()
	}
}
