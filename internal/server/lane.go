package server

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"
)

const (
	// watchAfter is how long a request runs before its lane starts to look for a client that has left.
	watchAfter  = 10 * time.Millisecond
	maxLineEnds = 4 // bytes, between a body and the next request
)

// lane serves the small, plain inference requests of one kept-alive HTTP/1.1 connection.
//
// For a small model, net/http's own work takes longer than everything else: it allocates both sets of
// headers, starts a goroutine to watch the client and moves several timers, for every request. A lane
// takes the connection over and calls the same handler without those. At the first request that is
// not plain (see readHead), it gives the connection back.
type lane struct {
	server  *Server
	conn    *replayConn
	reader  *bufio.Reader
	request *http.Request // reused; its context ends when the client leaves
	left    int           // of the request's body

	header http.Header
	status int
	body   []byte
	out    []byte

	leave   context.CancelFunc
	watch   *time.Timer // runs from the end of a body until its reply
	watched chan struct{}

	// Deadlines and the date are renewed once a second, not for every request.
	renewed, dated time.Time
	date           []byte
	writeBy        time.Time
}

// enterLane serves a request, and those after it on its connection, in a lane. It reports whether it could.
func (s *Server) enterLane(w http.ResponseWriter, r *http.Request, handler http.Handler) bool {
	hijacker, ok := w.(http.Hijacker)
	if !ok || !isPlain(r) {
		return false
	}
	s.lanes.Add(1)
	defer s.lanes.Done()
	conn, buffered, err := hijacker.Hijack()
	if err != nil {
		return false
	}
	ctx, leave := context.WithCancel(s.abort)
	defer leave()
	l := &lane{server: s, conn: replay(conn, buffered.Reader), header: http.Header{}, leave: leave, watched: make(chan struct{}, 2)}
	l.reader, l.watch = bufio.NewReader(l.conn), time.AfterFunc(time.Hour, l.watchClient)
	l.watch.Stop()
	l.request = (&http.Request{
		Method: r.Method, URL: &url.URL{Path: r.URL.Path}, Header: r.Header, ContentLength: r.ContentLength, Body: io.NopCloser(l),
	}).WithContext(ctx)
	l.run(handler)
	return true
}

func (l *lane) run(handler http.Handler) {
	s, givenBack := l.server, false
	defer func() {
		if !givenBack {
			_ = l.conn.Close()
		}
	}()
	stopClosing := context.AfterFunc(s.abort, func() { _ = l.conn.Close() })
	defer stopClosing()
	stopWaking := context.AfterFunc(s.retired, func() { _ = l.conn.SetReadDeadline(time.Unix(1, 0)) })
	defer stopWaking()
	for l.exchange(handler) {
		buffered, err := l.awaitRequest()
		if err != nil {
			return
		}
		size, plain := readHead(buffered, l.request)
		if !plain {
			givenBack = s.returns.give(replay(l.conn, l.reader))
			return
		}
		_, _ = l.reader.Discard(size) // it is all buffered
	}
}

// awaitRequest gives what has come of the next request. Like net/http, it steps over
// the line ends that some clients send after a body.
func (l *lane) awaitRequest() ([]byte, error) {
	for skipped := 0; ; skipped++ {
		first, err := l.reader.Peek(1)
		if err != nil {
			return nil, err
		}
		if skipped == maxLineEnds || first[0] != '\r' && first[0] != '\n' {
			return l.reader.Peek(l.reader.Buffered())
		}
		_, _ = l.reader.Discard(1)
	}
}

// exchange answers the request whose head has been read, and reports whether the connection goes on.
func (l *lane) exchange(handler http.Handler) bool {
	s := l.server
	if l.left = int(l.request.ContentLength); l.left > l.reader.Buffered() {
		l.renewed = time.Time{}
		_ = l.conn.SetReadDeadline(time.Now().Add(s.options.Patience))
	}
	handler.ServeHTTP(l, l.request)
	if l.left > 0 { // as net/http does, to keep the connection of a request that was turned away unread
		_, _ = io.Copy(io.Discard, l)
	}
	now, goesOn := time.Now(), l.left == 0 && !s.isDraining()
	if now.Sub(l.dated) > time.Second {
		l.dated, l.date = now, now.UTC().AppendFormat(l.date[:0], http.TimeFormat)
	}
	sent := s.abort.Err() == nil && l.flush(goesOn) == nil
	if l.left == 0 && !l.watch.Stop() { // after the reply, as it waits for another thread
		l.renewed = time.Time{}
		<-l.watched // it has lifted the deadline
		_ = l.conn.SetReadDeadline(time.Unix(1, 0))
		<-l.watched // it has stopped reading
	}
	if now.Sub(l.renewed) > time.Second {
		l.renewed = time.Now()
		_ = l.conn.SetReadDeadline(l.renewed.Add(idleTimeout))
	}
	return sent && goesOn && !s.isDraining() // checked after the deadline is set, which could undo the wake-up
}

// Read reads the request's body.
func (l *lane) Read(p []byte) (int, error) {
	if l.left == 0 {
		return 0, io.EOF
	}
	n, err := l.reader.Read(p[:min(len(p), l.left)])
	if l.left -= n; l.left == 0 {
		l.watch.Reset(watchAfter)
		return n, nil
	}
	return n, err
}

// watchClient cancels the request if its connection ends before exchange interrupts the read.
// A request may wait for its model long past the deadline for reading it.
func (l *lane) watchClient() {
	_ = l.conn.SetReadDeadline(time.Time{})
	l.watched <- struct{}{}
	if _, err := l.reader.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		l.leave()
	}
	l.watched <- struct{}{}
}

// Header is that of the reply.
func (l *lane) Header() http.Header { return l.header }

// WriteHeader notes the reply's status.
func (l *lane) WriteHeader(status int) { l.status = status }

// Write takes the whole of the reply's body, which is sent once the handler returns.
// It does not copy one that is too large for the handler to reuse.
func (l *lane) Write(p []byte) (int, error) {
	if len(p) > maxPooledBytes {
		l.body = p
	} else {
		l.body = append(l.body, p...)
	}
	return len(p), nil
}

// SetWriteDeadline may give the client a second more than it is asked to.
func (l *lane) SetWriteDeadline(deadline time.Time) error {
	if deadline.Before(l.writeBy) {
		return nil
	}
	l.writeBy = deadline.Add(time.Second)
	return l.conn.SetWriteDeadline(l.writeBy)
}

func (l *lane) flush(goesOn bool) (err error) {
	out := strconv.AppendInt(append(l.out[:0], "HTTP/1.1 "...), int64(l.status), 10)
	out = append(append(out, ' '), http.StatusText(l.status)...)
	out = append(append(out, "\r\nDate: "...), l.date...)
	out = strconv.AppendInt(append(out, "\r\nContent-Length: "...), int64(len(l.body)), 10)
	delete(l.header, "Content-Length")
	for key, values := range l.header { // all are the handler's own words, so none needs escaping
		for _, value := range values {
			out = append(append(append(append(out, "\r\n"...), key...), ": "...), value...)
		}
	}
	if !goesOn {
		out = append(out, "\r\nConnection: close"...)
	}
	out = append(out, "\r\n\r\n"...)
	if len(l.body) <= firstReadBytes {
		out, l.body = append(out, l.body...), l.body[:0]
		_, err = l.conn.Write(out)
	} else {
		_, err = (&net.Buffers{out, l.body}).WriteTo(l.conn.Conn)
		l.body = nil // an idle connection must stay small
	}
	l.out = out
	clear(l.header)
	return err
}
