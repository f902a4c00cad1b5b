package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/sshconfig"
)

// The built-in client is the fast path. Hydra pays for an OpenSSH process and a
// costly key exchange for each host; this pays for neither.

// connectTimeout allows three lost SYNs.
const connectTimeout = 10 * time.Second

// sshMayManage is a failure where the system's ssh knows more ways: other name
// services, login methods or algorithms. A failed host key check is never one.
type sshMayManage struct{ error }

func (e sshMayManage) Unwrap() error { return e.error }

// dialBuiltIn takes a check only if our own files of keys are not to be used.
func (d *Dialer) dialBuiltIn(ctx context.Context, host string, config sshconfig.Host, check *keyCheck) (link wire.Link, err error) {
	addresses, err := resolve(ctx, config)
	if err != nil {
		return nil, sshMayManage{errors.New("cannot resolve the host name\nhint: check its spelling, and that ssh HOST works")}
	}
	if d.isThisHost(config, addresses) {
		return nil, ErrLocal
	}
	if check == nil {
		if check, err = d.checker(ctx, config, d.AcceptNew); err != nil {
			return nil, err
		}
	}
	d.explain(host, "through the built-in SSH client")
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			cancel(err)
		}
	}()
	client, err := retry(ctx, d.Timeout, func() (ssh.Conn, error) { return d.login(ctx, cancel, config, check, addresses) })
	if err != nil {
		return nil, err
	}
	s, greeting, err := d.bootstrap(ctx, cancel, host, func(_ context.Context, script string) (*session, error) {
		return execute(client, forLoginShell(script))
	}, modeSSH)
	if err != nil {
		return nil, err
	}
	return d.withBypass(ctx, host, wire.NewLink(agentStream{ctx, s}), greeting), nil
}

// keyExchanges puts P-256 before Curve25519, for which sshd has only portable
// code: that saves 16 hosts about 8% of their start. The post-quantum exchange stays first.
func keyExchanges() []string {
	first := []string{ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeECDHP256}
	return append(first, slices.DeleteFunc(ssh.SupportedAlgorithms().KeyExchanges, func(name string) bool { return slices.Contains(first, name) })...)
}

func tcpAddress(address net.Addr) netip.AddrPort { return address.(*net.TCPAddr).AddrPort() }

// watch cancels if the host goes silent.
func (d *Dialer) watch(ctx context.Context, cancel context.CancelCauseFunc, local, remote netip.AddrPort, ping func()) {
	if sockets.AwaitSilence(ctx, local, remote, d.Timeout, ping) {
		cancel(fmt.Errorf("silent for %v\nhint: the host or its network is down; --host-timeout sets how long we wait", d.Timeout))
	}
}

func (d *Dialer) login(ctx context.Context, cancel context.CancelCauseFunc, config sshconfig.Host, check *keyCheck, addresses []netip.Addr) (ssh.Conn, error) {
	signers := d.signers(ctx, config)
	attempt := newAttempt(config, signers)
	defer attempt.takeTurn()()
	if len(signers) == 0 || attempt.wasRefused() {
		return nil, sshMayManage{refused{user: config.User}}
	}
	supported := ssh.SupportedAlgorithms()
	settings := &ssh.ClientConfig{
		Ciphers: config.Ciphers.Filter(supported.Ciphers), MACs: config.MACs.Filter(supported.MACs),
		KeyExchanges:      config.KeyExchanges.Filter(keyExchanges()),
		User:              config.User,
		HostKeyCallback:   check.verify,
		HostKeyAlgorithms: config.HostKeyAlgorithms.Filter(check.algorithms()),
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(signers...)},
	}
	if min(len(settings.Ciphers), len(settings.MACs), len(settings.KeyExchanges), len(settings.HostKeyAlgorithms)) == 0 {
		return nil, sshMayManage{errors.New("ssh_config allows none of our algorithms")}
	}

	port, err := strconv.ParseUint(config.Port, 10, 16)
	if err != nil {
		return nil, sshMayManage{fmt.Errorf("the port %q is not a number", config.Port)}
	}
	var conn *net.TCPConn
	for _, address := range addresses {
		if conn, err = d.connect(ctx, netip.AddrPortFrom(address, uint16(port)), config.ConnectTimeout); err == nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to port %d: %w", port, err)
	}
	defer d.limit(cancel, "the SSH server did not answer within %v")()
	raw, _ := conn.SyscallConn()
	out := &divertible{socket: conn}
	client, channels, requests, err := ssh.NewClientConn(&quickConn{TCPConn: conn, raw: raw, out: out}, check.name, settings)
	switch {
	case err == nil:
		d.serve(ctx, cancel, client, channels, requests)
		d.clients.add(ctx, client, out)
		return client, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case check.failure != nil:
		return nil, check.failure
	case check.accepted == nil && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)):
		return nil, errDropped
	case errors.Is(err, x509.IncorrectPasswordError): // the key itself was welcome
		return nil, sshMayManage{refused{user: config.User}}
	case check.accepted != nil:
		attempt.remember(shortRefusal)
		return nil, sshMayManage{refused{config.User, attempt}}
	}
	return nil, sshMayManage{errors.New(strings.TrimPrefix(err.Error(), "ssh: "))}
}

// serve looks after a connection for as long as it lasts.
func (d *Dialer) serve(ctx context.Context, cancel context.CancelCauseFunc, client ssh.Conn, channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	go ssh.DiscardRequests(requests)
	go func() {
		for channel := range channels {
			_ = channel.Reject(ssh.Prohibited, "")
		}
	}()
	go d.watch(ctx, cancel, tcpAddress(client.LocalAddr()), tcpAddress(client.RemoteAddr()), func() {
		go func() { _, _, _ = client.SendRequest("keepalive@openssh.com", false, nil) }()
	})
}

// connect returns a connection that lasts as long as ctx. Its errors leave out
// the address, so that hosts with one cause make one message.
func (d *Dialer) connect(ctx context.Context, address netip.AddrPort, timeout time.Duration) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: cmp.Or(timeout, min(d.Timeout, connectTimeout)), KeepAlive: -1}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if errno := syscall.Errno(0); errors.As(err, &errno) {
		return nil, errno
	} else if err != nil {
		return nil, fmt.Errorf("no answer within %v", dialer.Timeout)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	sockets.KeepAlive(conn, d.Timeout)
	return conn, nil
}

// quickConn acknowledges at once. sshd makes small writes without TCP_NODELAY,
// and each would wait 40 ms for a delayed ACK. The kernel forgets the option.
// It also reads ahead during bulk transfers, which the ssh package does not.
type quickConn struct {
	*net.TCPConn
	raw    syscall.RawConn
	out    *divertible
	buffer []byte
	ahead  []byte
}

const readAhead = 128 << 10

func (c *quickConn) Write(data []byte) (int, error) { return c.out.Write(data) }

func (c *quickConn) Read(data []byte) (n int, err error) {
	if len(c.ahead) == 0 && c.buffer == nil {
		if n, err = c.read(data); n > 16<<10 {
			c.buffer = make([]byte, readAhead)
		}
		return n, err
	}
	if len(c.ahead) == 0 {
		n, err = c.read(c.buffer)
		c.ahead = c.buffer[:n]
	}
	n = copy(data, c.ahead)
	c.ahead = c.ahead[n:]
	return n, err
}

func (c *quickConn) read(data []byte) (int, error) {
	n, err := c.TCPConn.Read(data)
	if n < len(data) { // else more is waiting, and the next read does it
		_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	}
	return n, err
}

// execute does not wait to hear that the command was accepted: that would cost
// a round trip, and a refusal shows as silence.
func execute(client ssh.Conn, command string) (*session, error) {
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return nil, fmt.Errorf("cannot open an SSH session: %w", err)
	}
	go ssh.DiscardRequests(requests)
	if _, err := channel.SendRequest("exec", false, ssh.Marshal(struct{ Command string }{command})); err != nil {
		return nil, err
	}
	return &session{
		stdout: bufio.NewReader(channel), stdin: &channelInput{channel: channel}, stderr: newExcerpt(channel.Stderr(), nil),
		wait: func() error {
			channel.Close()
			return nil
		},
	}, nil
}

// channelInput is a session's stdin. The ssh package lets no write overlap its end.
type channelInput struct {
	mu      sync.Mutex
	channel ssh.Channel
}

func (c *channelInput) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.channel.Write(data)
}

// Close ends the whole session if a write is under way, since nothing else interrupts that.
func (c *channelInput) Close() error {
	if !c.mu.TryLock() {
		return c.channel.Close()
	}
	defer c.mu.Unlock()
	return c.channel.CloseWrite()
}
