package wire

import (
	"bufio"
	"io"
	"sync"
)

// Link is one end of a connection. Send never blocks, so nothing that is stuck
// can hold up a signal or a failure; the streams bound their own traffic with
// windows. A sender must not change a message afterwards.
type Link interface {
	Send(Frame)
	// Receive is for one goroutine. Its error is final.
	Receive() (Frame, error)
	// Close delivers what was sent, and then ends the connection.
	Close()
}

// Queue passes items to one reader, and has no limit.
type Queue[T any] struct {
	mu     sync.Mutex
	items  []T
	closed bool
	ready  chan struct{}
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] {
	return &Queue[T]{ready: make(chan struct{}, 1)}
}

// Put adds an item, unless the queue is closed.
func (q *Queue[T]) Put(item T) {
	q.change(func() {
		if !q.closed {
			q.items = append(q.items, item)
		}
	})
}

// Close lets the reader take what is there, and then stop.
func (q *Queue[T]) Close() { q.change(func() { q.closed = true }) }

func (q *Queue[T]) change(apply func()) {
	q.mu.Lock()
	apply()
	q.mu.Unlock()
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// Take waits for an item, and also tells whether more are there. It returns
// io.EOF once the queue is closed and empty.
func (q *Queue[T]) Take() (item T, more bool, err error) {
	for {
		q.mu.Lock()
		if len(q.items) > 0 {
			defer q.mu.Unlock()
			item, q.items[0] = q.items[0], item
			q.items = q.items[1:]
			return item, len(q.items) > 0, nil
		}
		closed := q.closed
		q.mu.Unlock()
		if closed {
			return item, false, io.EOF
		}
		<-q.ready
	}
}

// Ready signals when TakeAll may have something.
func (q *Queue[T]) Ready() <-chan struct{} { return q.ready }

// TakeAll returns what is there, without waiting.
func (q *Queue[T]) TakeAll() (items []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items, q.items = q.items, nil
	return items
}

// MemoryLink is a link within this process. Nothing is encoded or copied, which
// a launch on this host alone would notice.
type MemoryLink struct {
	In   *Queue[Frame]
	Out  func(Frame) // must not block
	Done func()
}

// Send calls Out.
func (l MemoryLink) Send(f Frame) { l.Out(f) }

// Close calls Done.
func (l MemoryLink) Close() { l.Done() }

// Receive takes from In.
func (l MemoryLink) Receive() (Frame, error) {
	f, _, err := l.In.Take()
	return f, err
}

type streamLink struct {
	in      *bufio.Reader
	out     *Queue[Frame]
	written chan struct{}
}

// NewLink returns a link over a byte stream, which the link will close.
func NewLink(stream io.ReadWriteCloser) Link {
	l := &streamLink{bufio.NewReader(stream), NewQueue[Frame](), make(chan struct{})}
	go func() {
		defer close(l.written)
		defer stream.Close()
		defer l.out.Close()
		// Frames that are ready together leave in one write. After an error it
		// is the reader that reports the loss.
		for w := bufio.NewWriter(stream); ; {
			f, more, err := l.out.Take()
			if err != nil || WriteFrame(w, f) != nil || !more && w.Flush() != nil {
				return
			}
		}
	}()
	return l
}

func (l *streamLink) Send(f Frame)            { l.out.Put(f) }
func (l *streamLink) Receive() (Frame, error) { return ReadFrame(l.in) }

func (l *streamLink) Close() {
	l.out.Close()
	<-l.written
}
