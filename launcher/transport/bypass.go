package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"sync"
	"time"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/transport/encrypted"
	"gompiexec/launcher/wire"
)

// sshd is the slowest part of a bulk transfer, so a busy link moves to a
// connection straight to the agent. The dialler sends Bypass, the agent answers
// with a port, and the dialler calls. Once the agent has admitted the call it
// says Moved, and the dialler does the same. If the call fails, as behind a
// firewall, the link stays where it is. The SSH session stays open in any case:
// its end and its silence still end the job.

// A link is busy when it carries so much input and output in so little time, or begins
// a file of that size.
const (
	busyBytes = 1 << 20
	busyTime  = 50 * time.Millisecond
)

// farDelay is the round trip from which our windows set the pace, and not sshd.
const farDelay = 5 * time.Millisecond

// bypassedLink is the part that both ends share.
type bypassedLink struct {
	first  wire.Link
	second chan wire.Link // for the reader, before the other end can say Moved
	in     wire.Link      // the reader's own

	mu     sync.Mutex
	out    wire.Link
	closed bool
}

func newBypassedLink(first wire.Link) *bypassedLink {
	return &bypassedLink{first: first, second: make(chan wire.Link, 1), in: first, out: first}
}

func (l *bypassedLink) Send(f wire.Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out.Send(f)
}

// move sends all further frames over another link, unless we have closed.
func (l *bypassedLink) move(to wire.Link) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.out.Send(wire.Frame{Message: &wire.Moved{}})
		l.out = to
	}
}

func (l *bypassedLink) hasMoved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.out != l.first
}

func (l *bypassedLink) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.out.Close()
	l.first.Close()
}

// bypassCaller is the dialler's end.
type bypassCaller struct {
	*bypassedLink
	dialer         *Dialer
	ctx            context.Context
	host           string
	client, server netip.AddrPort // of SSH, as the agent sees them
	secret         string

	loadMu sync.Mutex
	asked  bool
	bytes  int
	since  time.Time
}

// withBypass takes a link over SSH, and its agent's greeting.
func (d *Dialer) withBypass(ctx context.Context, host string, link wire.Link, greeting string) wire.Link {
	client, server, ok := parseConnection(greeting)
	if !ok || d.SSHOnly {
		return link
	}
	return &bypassCaller{bypassedLink: newBypassedLink(link), dialer: d, ctx: ctx, host: host, client: client, server: server}
}

func (c *bypassCaller) Send(f wire.Frame) {
	c.count(f)
	c.bypassedLink.Send(f)
}

func (c *bypassCaller) count(f wire.Frame) {
	c.loadMu.Lock()
	defer c.loadMu.Unlock()
	if c.asked || !c.isWorthIt(f) {
		return
	}
	c.asked = true
	// Behind a proxy or NAT we have no such connection, and the agent's address
	// may mean another machine to us.
	if delay, err := sockets.RoundTrip(c.client, c.server); err == nil && delay < farDelay {
		c.secret = rand.Text()
		c.bypassedLink.Send(wire.Frame{Message: &wire.Bypass{Secret: c.secret, Among: c.dialer.Ports}})
	}
}

func (c *bypassCaller) isWorthIt(f wire.Frame) bool {
	switch m := f.Message.(type) {
	case *wire.Job:
		return m.FaultTolerant // news of a death would wait for sshd twice
	case *wire.Open:
		return f.Job > 1 // it has served a job, and may serve many more
	case *wire.FilePart:
		if m.Left >= busyBytes {
			return true
		}
	}
	if f.StreamBytes() == 0 {
		return false
	}
	if time.Since(c.since) > busyTime {
		c.bytes, c.since = 0, time.Now()
	}
	c.bytes += f.StreamBytes()
	return c.bytes >= busyBytes
}

func (c *bypassCaller) Receive() (wire.Frame, error) {
	for {
		f, err := c.in.Receive()
		if err != nil && c.in != c.first && !errors.Is(err, encrypted.ErrForged) {
			// The session knows the cause, and ends only when the host has cleaned up.
			c.Close()
			_, err = c.first.Receive()
			return f, cmp.Or(err, errLost)
		}
		switch m := f.Message.(type) {
		case *wire.Bypass:
			go c.call(m.Port)
		case *wire.Moved:
			c.in = <-c.second
			if c.in == nil {
				return f, errLost
			}
			c.move(c.in)
			c.dialer.explain(c.host, "bulk data now bypasses sshd")
		default:
			c.count(f)
			return f, err
		}
	}
}

func (c *bypassCaller) call(port uint16) {
	defer close(c.second)
	c.loadMu.Lock()
	secret := c.secret
	c.loadMu.Unlock()
	ctx, cancel := context.WithCancelCause(c.ctx)
	conn, err := c.dialer.call(ctx, cancel, netip.AddrPortFrom(c.server.Addr(), port), secret)
	if err != nil {
		c.dialer.explain(c.host, "bulk data stays with sshd: "+err.Error())
		return
	}
	link := wire.NewLink(calledAgent{ctx, conn})
	context.AfterFunc(ctx, link.Close)
	c.second <- link
}

// bypassListener is the agent's end.
type bypassListener struct {
	*bypassedLink
	address netip.Addr // that SSH came to
	conn    *encrypted.Conn
}

func (l *bypassListener) Receive() (wire.Frame, error) {
	for {
		f, err := l.in.Receive()
		switch m := f.Message.(type) {
		case *wire.Bypass:
			go l.listen(m)
		case *wire.Moved:
			l.in = <-l.second
			go func() { // nothing more comes, until the session ends
				_, _ = l.first.Receive()
				l.conn.Drop()
			}()
		default:
			return f, err
		}
	}
}

func (l *bypassListener) listen(m *wire.Bypass) {
	listener, err := sockets.PortRange(m.Among).Listen(l.address)
	if err != nil {
		return
	}
	l.Send(wire.Frame{Message: &wire.Bypass{Port: tcpAddress(listener.Addr()).Port()}})
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	conn, err := encrypted.Await(ctx, listener, m.Secret)
	if err != nil {
		return
	}
	link := wire.NewLink(conn)
	l.conn = conn
	l.second <- link
	l.move(link)
}
