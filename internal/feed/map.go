package feed

import "context"

// Map applies fn to several items at once, and keeps their order.
func Map[In any, Out Item](in *Stream[In], step Step, fn func(context.Context, In) (Out, error)) *Stream[Out] {
	s := in.pipeline.stage(step, computing)
	if workers, _ := s.settings(); workers == 0 {
		return transform(in, s, func(next func() (In, error)) (out Out, err error) {
			item, err := next()
			if err != nil {
				return out, err
			}
			return fn(in.ctx, item)
		})
	}
	q := newQueue[Out](in.pass, s)
	in.goroutines.Go(func() {
		room := func() bool { return len(q.slots) == 0 || q.fits(s.workers+s.depth) }
		for place := q.takeWorker(room, s.hasWorker); place != nil; place = q.takeWorker(room, s.hasWorker) {
			item, err := pull(s, in)
			if err != nil {
				var none Out
				s.freeWorker()
				q.fill(place, none, err)
				return
			}
			in.goroutines.Go(func() {
				defer s.freeWorker()
				start := s.begin()
				out, err := fn(in.ctx, item)
				s.end(start)
				q.fill(place, out, err)
			})
		}
	})
	return &Stream[Out]{pass: in.pass, stage: s, next: q.pop}
}

// takeWorker waits for a free worker and a place in the queue. It is nil if the pass ended first.
func (q *queue[T]) takeWorker(room, free func() bool) *slot[T] {
	s := q.stage
	s.mu.Lock()
	defer s.mu.Unlock()
	for q.awaitRoom(room) && q.await(free) {
		if room() { // another source may have taken it meanwhile
			s.running++
			return q.reserve()
		}
	}
	return nil
}

// hasWorker needs the lock.
func (s *stage) hasWorker() bool { return s.running < s.workers }

func (s *stage) freeWorker() { s.update(func() { s.running-- }) }

// Prefetch runs the stages before it on a goroutine of their own, and keeps items ready.
func Prefetch[T Item](in *Stream[T], step Step) *Stream[T] {
	s := in.pipeline.stage(step, buffering)
	if _, depth := s.settings(); depth == 0 {
		return &Stream[T]{pass: in.pass, stage: s, next: func() (T, error) { return pull(s, in) }}
	}
	q := newQueue[T](in.pass, s)
	takePlace := func() *slot[T] {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !q.awaitRoom(func() bool { return len(q.slots) == 0 || q.fits(s.depth) }) {
			return nil
		}
		return q.reserve()
	}
	in.goroutines.Go(func() {
		for place := takePlace(); place != nil; place = takePlace() {
			item, err := pull(s, in)
			if q.fill(place, item, err); err != nil {
				return
			}
		}
	})
	return &Stream[T]{pass: in.pass, stage: s, next: q.pop}
}
