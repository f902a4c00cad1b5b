package check

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

// ProbeLimit is how long a call or a look-up may take. It covers one lost packet.
const ProbeLimit = 2500 * time.Millisecond

// Prober answers the calls of a job's other hosts, and makes its own. Nothing passes but a word each
// way, which proves that both know the job's secret and that the call has reached the right host.
type Prober struct {
	mu       sync.Mutex
	secret   string
	listener *net.TCPListener
}

func (p *Prober) word(direction string, callee wire.HostID) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	mac := hmac.New(sha256.New, []byte(p.secret))
	fmt.Fprint(mac, direction, callee)
	return mac.Sum(nil)
}

// Listen returns the port.
func (p *Prober) Listen(ports wire.PortRange, secret string, self wire.HostID) (uint16, error) {
	listener, err := sockets.PortRange(ports).Listen(netip.IPv6Unspecified())
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.secret, p.listener = secret, listener
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				if hears(conn, p.word("call", self)) {
					_, _ = conn.Write(p.word("answer", self))
				}
			}()
		}
	}()
	return uint16(listener.Addr().(*net.TCPAddr).Port), nil
}

// Close stops answering.
func (p *Prober) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		p.listener.Close()
	}
}

func hears(conn net.Conn, word []byte) bool {
	heard := make([]byte, len(word))
	_ = conn.SetDeadline(time.Now().Add(ProbeLimit))
	_, err := io.ReadFull(conn, heard)
	return err == nil && hmac.Equal(heard, word)
}

// Probe does all at once.
func (p *Prober) Probe(m *wire.Probe, lookUp func(context.Context, string) []netip.Addr) *wire.Probed {
	answer := &wire.Probed{Failures: make([]string, len(m.Calls)), Addresses: make([][]netip.Addr, len(m.Names))}
	ctx, cancel := context.WithTimeout(context.Background(), ProbeLimit)
	defer cancel()
	var probing sync.WaitGroup
	for i, call := range m.Calls {
		probing.Go(func() { answer.Failures[i] = p.call(ctx, call) })
	}
	for i, name := range m.Names {
		probing.Go(func() { answer.Addresses[i] = lookUp(ctx, name) })
	}
	probing.Wait()
	return answer
}

func (p *Prober) call(ctx context.Context, call wire.Call) (failure string) {
	conn, err := (&net.Dialer{KeepAlive: -1}).DialTCP(ctx, "tcp", netip.AddrPort{}, call.Address)
	var errno syscall.Errno
	switch {
	case errors.As(err, &errno):
		return errno.Error()
	case errors.Is(err, context.DeadlineExceeded) || os.IsTimeout(err):
		return "no answer"
	case err != nil:
		return err.Error()
	}
	defer conn.Close()
	_, _ = conn.Write(p.word("call", call.Host))
	if !hears(conn, p.word("answer", call.Host)) {
		return "something else answers"
	}
	return ""
}
