package server

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tenon/tenon/internal/engine"
	"github.com/tenon/tenon/internal/kserve"
	"github.com/tenon/tenon/internal/unit"
)

const (
	firstReadBytes = 4 * unit.KiB  // of a body of unknown length
	maxPooledBytes = 64 * unit.KiB // larger buffers are dropped, or small requests would hold memory that nothing counts
	inflaterBytes  = 64 * unit.KiB // what a decompressor holds
)

// exchange is the memory of one HTTP inference, which the next one reuses.
type exchange struct {
	buffer  []byte // the request's body, and then the reply's
	request kserve.Request
	held    engine.Reservation
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (s *Server) inferHTTP(w http.ResponseWriter, r *http.Request, name, version string) {
	x := exchanges.Get().(*exchange)
	if jsonLength, err := s.answer(x, w, r, name, version); err != nil {
		discardBody(r)
		s.writeError(w, err)
	} else {
		s.writeReply(w, r, x.buffer, jsonLength)
	}
	if cap(x.buffer) <= maxPooledBytes {
		exchanges.Put(x)
	}
}

// answer leaves the body of the reply in x.buffer.
func (s *Server) answer(x *exchange, w http.ResponseWriter, r *http.Request, name, version string) (jsonLength int, err error) {
	arrived := time.Now()
	m, err := s.acquire(name, version)
	if err != nil {
		return 0, err
	}
	defer m.release()
	x.held = engine.Reservation{}
	defer x.held.Release()
	if err := s.readRequest(x, m, w, r); err != nil {
		return 0, m.reject(err)
	}
	if cap(x.buffer) > maxPooledBytes { // while it waits, the queue pays for the body or its tensors, not both
		x.buffer = nil
		defer func() { x.request = kserve.Request{} }()
	}
	outputs, err := m.run(r.Context(), &x.request, arrived, &x.held)
	if err != nil {
		return 0, err
	}
	x.buffer, jsonLength, err = x.request.AppendReply(x.buffer[:0], outputs)
	return jsonLength, err
}

func (s *Server) readRequest(x *exchange, m *served, w http.ResponseWriter, r *http.Request) (err error) {
	jsonLength := -1
	if text := header(r, kserve.HeaderLength); text != "" {
		if jsonLength, err = strconv.Atoi(text); err != nil || jsonLength < 0 {
			return badRequest.errorf("%s is %.40q, which is not a length", kserve.HeaderLength, text)
		}
	}
	switch encoding := header(r, "Content-Encoding"); {
	case r.ContentLength > m.bodyLimit:
		err = m.tooLarge()
	case encoding != "" && !strings.EqualFold(encoding, "identity"):
		err = s.readCompressed(x, m, w, r.Body, encoding)
	case r.ContentLength < 0:
		err = s.readUnsized(x, m, w, r.Body)
	default:
		if err = s.makeRoom(x, m, w, 0, r.ContentLength); err == nil {
			_, err = io.ReadFull(r.Body, x.buffer)
			err = readError(err)
		}
	}
	if err != nil {
		return err
	}
	return x.request.DecodeHTTP(&m.signature, x.buffer, jsonLength)
}

// header is Header.Get for a key that is already canonical.
func header(r *http.Request, key string) string {
	if values := r.Header[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// makeRoom lengthens the buffer from the bytes it has to size. The model's queue pays first,
// so bodies being read are bounded with the requests that wait.
func (s *Server) makeRoom(x *exchange, m *served, w http.ResponseWriter, has, size int64) error {
	if err := m.Hold(&x.held, size-has); err != nil {
		return err
	}
	if size >= slowestLink {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(s.patience(size - has)))
	}
	if int64(cap(x.buffer)) < size {
		x.buffer = append(make([]byte, 0, max(size, firstReadBytes)), x.buffer[:has]...)
	}
	x.buffer = x.buffer[:size]
	return nil
}

func (s *Server) readCompressed(x *exchange, m *served, w http.ResponseWriter, body io.Reader, encoding string) error {
	c := codecNamed(encoding)
	if c == nil {
		return badEncoding.errorf("Content-Encoding %.40q is not gzip or deflate", encoding)
	}
	if err := m.Hold(&x.held, inflaterBytes); err != nil {
		return err
	}
	reader, err := c.reader(body)
	if err != nil {
		return readError(err)
	}
	defer reader.Close()
	return s.readUnsized(x, m, w, reader)
}

// readUnsized reads a body whose length shows only at its end, doubling the buffer as it goes.
func (s *Server) readUnsized(x *exchange, m *served, w http.ResponseWriter, body io.Reader) error {
	for has, size := int64(0), int64(0); ; {
		if has == size {
			size = min(max(2*size, firstReadBytes), m.bodyLimit+1)
			if err := s.makeRoom(x, m, w, has, size); err != nil {
				return err
			}
		}
		n, err := body.Read(x.buffer[has:])
		switch has += int64(n); {
		case has > m.bodyLimit:
			return m.tooLarge()
		case errors.Is(err, io.EOF):
			x.buffer = x.buffer[:has]
			return nil
		case err != nil:
			return readError(err)
		}
	}
}

func (m *served) tooLarge() error {
	return tooLarge.errorf("the request is over the limit of %s for %s; send fewer rows or binary tensors, or raise max_batch, max_dims or --max-request-size",
		unit.Bytes(m.bodyLimit), m.Config.Name)
}

func readError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return tooSlow.errorf("the body of the request came too slowly")
	}
	return badRequest.errorf("reading the body of the request: %v", err)
}

// discardBody reads the rest of a refused request. A client that is cut off
// while it writes sees a reset in place of the reason, and has to connect again.
func discardBody(r *http.Request) {
	if r.ContentLength <= maxDiscardBytes && header(r, "Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, maxDiscardBytes)
	}
}

func (s *Server) writeReply(w http.ResponseWriter, r *http.Request, body []byte, jsonLength int) {
	contentType := jsonType
	if jsonLength >= 0 {
		contentType = binaryType
		w.Header()[kserve.HeaderLength] = []string{strconv.Itoa(jsonLength)}
	}
	if len(body) > smallReplyBytes {
		if c := preferredCodec(header(r, "Accept-Encoding")); c != nil {
			w.Header().Set("Content-Encoding", c.name)
			body = c.compressed(body)
		}
	}
	s.write(w, http.StatusOK, contentType, body)
}
