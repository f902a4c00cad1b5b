package pmi

import (
	"io"
	"sync"
	"time"
)

// Socket is a rank's connection. One for PMI-1 or PMI-2 may also have a method Sender,
// which returns the pid that sent what was read last.
type Socket interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
	// Shutdown has reads end after what has been sent so far.
	Shutdown()
}

// Conn is a socket that a rank's requests are being read from.
type Conn struct {
	socket Socket
	done   chan struct{}
}

func newConn(socket Socket) *Conn { return &Conn{socket, make(chan struct{})} }

func (c *Conn) finish() {
	c.socket.Close()
	close(c.done)
}

// Drain returns once all that the rank sent has been acted on, even if a child
// of the rank still holds the other end. An exit status means little before
// that: MPICH 5 sends abort and may then exit 0.
func (c *Conn) Drain() {
	c.socket.Shutdown()
	<-c.done
}

// replier writes whole replies, for the reader and for held requests alike.
type replier struct {
	mu sync.Mutex
	w  io.Writer
}

// write ignores errors: a rank that has gone may still have requests to read.
func (r *replier) write(reply []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, _ = r.w.Write(reply)
}
