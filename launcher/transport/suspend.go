package transport

import (
	"context"
	"io"
	"maps"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// With ClientAliveInterval, sshd probes a client that has sent nothing for that long, and
// drops it after a few probes. Ctrl-Z stops the built-in client with us, and no other process
// has its keys. So before we stop, we encrypt a supply of requests that mean nothing, and a
// helper sends them for us. A whole request answers a probe, and any byte puts off the
// next (wait_until_can_do_something in OpenSSH's serverloop.c).

// KeepAliveOption makes this program call KeepAlive.
const KeepAliveOption = "--internal-keep-alive"

const (
	// supplySize lasts for 14 hours where sshd probes every second, and 11 days at 15 s.
	supplySize = 128 << 10
	// requestSize is at least that of one request, under any cipher.
	requestSize = 128
)

// divertible is a connection whose writes can go to a file for a time.
type divertible struct {
	mu      sync.Mutex
	socket  *net.TCPConn
	file    *os.File // nil unless diverted
	written int64    // to the file
}

func (d *divertible) Write(data []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.file == nil {
		return d.socket.Write(data)
	}
	n, err := d.file.WriteAt(data, d.written) // the file's own offset is how far it has been sent
	d.written += int64(n)
	return n, err
}

// divert fills a file with requests, and returns it. It gives up on a client that is stuck.
func (d *divertible) divert(client ssh.Conn) *os.File {
	const patience = 200 * time.Millisecond
	deadline := time.Now().Add(patience)
	fd, err := unix.MemfdCreate("requests", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), "requests")
	for !d.mu.TryLock() {
		time.Sleep(time.Millisecond)
		if time.Now().After(deadline) {
			file.Close()
			return nil
		}
	}
	d.file, d.written = file, 0
	d.mu.Unlock()

	filled := make(chan struct{})
	go func() {
		defer close(filled)
		for d.lacksRequests(file) {
			if _, _, err := client.SendRequest("keepalive@openssh.com", false, nil); err != nil {
				return
			}
		}
	}()
	select {
	case <-filled:
	case <-time.After(5 * patience): // it is in a key exchange
	}
	return file
}

func (d *divertible) lacksRequests(file *os.File) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.file == file && d.written < supplySize
}

// restore sends what the helper has not, since the cipher lets no packet be skipped.
func (d *divertible) restore() {
	d.mu.Lock()
	go func() {
		defer d.mu.Unlock()
		_, _ = io.Copy(d.socket, d.file) // the reader reports a lost connection
		d.file.Close()
		d.file = nil
	}()
}

// clients is the connections of the built-in client.
type clients struct {
	mu    sync.Mutex
	conns map[ssh.Conn]*divertible
}

// add keeps a connection for as long as ctx lasts.
func (c *clients) add(ctx context.Context, client ssh.Conn, conn *divertible) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns == nil {
		c.conns = map[ssh.Conn]*divertible{}
	}
	c.conns[client] = conn
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.conns, client)
	})
}

func (c *clients) all() map[ssh.Conn]*divertible {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.conns)
}

// Suspend keeps the built-in client's connections alive until resume is called.
func (d *Dialer) Suspend() (resume func()) {
	var diverted []*divertible
	var files []uintptr
	var mu sync.Mutex
	var filling sync.WaitGroup
	for client, conn := range d.clients.all() {
		filling.Go(func() {
			file := conn.divert(client)
			if file == nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			diverted = append(diverted, conn)
			if raw, err := conn.socket.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) {
					if socket, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
						files = append(files, uintptr(socket), file.Fd())
					}
				})
			}
		})
	}
	filling.Wait()
	stopHelper := startKeepAlive(files)
	return func() {
		stopHelper()
		for _, conn := range diverted {
			conn.restore()
		}
	}
}

// startKeepAlive takes pairs of a socket, which it closes, and a file of requests.
func startKeepAlive(pairs []uintptr) (stop func()) {
	if pairs == nil {
		return func() {}
	}
	for i := 0; i < len(pairs); i += 2 {
		defer unix.Close(int(pairs[i]))
	}
	ours, theirs, err := process.Pipe(true)
	if err != nil {
		return func() {}
	}
	defer unix.Close(theirs)
	ended := make(chan struct{})
	pid, err := process.Start(&process.Spec{
		Path: process.Self, Args: []string{os.Args[0], KeepAliveOption, strconv.Itoa(len(pairs) / 2)}, Dir: "/",
		Files: append([]uintptr{uintptr(theirs), process.Closed, process.Closed}, pairs...), Sys: syscall.SysProcAttr{Setsid: true},
		Changed: func(status syscall.WaitStatus, _ *syscall.Rusage) {
			if !status.Stopped() {
				close(ended)
			}
		},
	})
	return func() {
		ours.Close()
		if err == nil {
			_ = unix.Kill(pid, unix.SIGCONT) // in case someone has stopped it
			<-ended
		}
	}
}

// KeepAlive is the helper. Its argument is the number of pairs of descriptors, from 3
// on. It ends with its stdin, and so with a launcher that is killed.
func KeepAlive(pairsText string) error {
	const tick = 100 * time.Millisecond
	pairs, err := strconv.Atoi(pairsText)
	if err != nil {
		return err
	}
	drips := make([]drip, pairs)
	for {
		if n, _ := unix.Poll([]unix.PollFd{{Events: unix.POLLIN}}, int(tick.Milliseconds())); n > 0 {
			return nil
		}
		for i := range drips {
			socket, file := 3+2*i, 4+2*i
			unread, _ := unix.IoctlGetInt(socket, unix.TIOCINQ)
			if n := drips[i].due(unread, time.Now()); n > 0 {
				_, _ = unix.Sendfile(socket, file, nil, n)
			}
		}
	}
}

// drip spends one connection's requests. It answers two probes, and from then on sends
// single bytes at half the time between those.
type drip struct {
	unread int
	sent   time.Time
	period time.Duration
}

// due returns how many bytes to send, given how many the server has sent.
func (d *drip) due(unread int, now time.Time) int {
	const shortest, probeSize = 400 * time.Millisecond, 256
	switch {
	case d.period > 0 && now.Sub(d.sent) >= d.period:
		d.sent = now
		return 1
	case d.period > 0 || unread == d.unread:
		return 0
	case unread > d.unread+probeSize: // output, which may leave no room for a probe
		d.period = shortest
	case !d.sent.IsZero():
		d.period = max(shortest, now.Sub(d.sent)/2)
	}
	d.unread, d.sent = unread, now
	return requestSize
}
