package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/transport/encrypted"
)

// An agent that has no stdout calls the launcher to say where it listens, and to get the
// secret. Its command line has the launcher's address and public key, and the job's cookie
// admits it. The connection stays open until the agent has been called, so that it notices
// if the launcher goes.

// reception takes those calls.
type reception struct {
	*Dialer
	key   encrypted.Key
	port  uint16
	close context.CancelFunc

	mu      sync.Mutex
	tickets []ticket
}

// ticket is an agent that may call.
type ticket struct {
	ctx    context.Context
	secret string
	called chan<- string
}

func (d *Dialer) openReception() (*reception, error) {
	cookie := os.Getenv(cookieVariable)
	if cookie == "" {
		return nil, errors.New("this is no PBS job: " + cookieVariable + " is not set\nhint: use -launcher ssh")
	}
	listener, err := sockets.PortRange(d.Ports).Listen(netip.IPv6Unspecified())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &reception{Dialer: d, key: encrypted.NewKey(), port: tcpAddress(listener.Addr()).Port(), close: cancel}
	go encrypted.Admit(ctx, listener, encrypted.Proof{Secret: cookie, Key: r.key}, r.answer)
	return r, nil
}

// expect returns the mode for an agent on a host. Its address comes on the channel, and it
// waits for as long as ctx lasts.
func (r *reception) expect(ctx context.Context, host, secret string) (mode string, called <-chan string) {
	us, _ := os.Hostname()
	if address, err := addressTowards(host); err == nil {
		us = address.String()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	address := make(chan string, 1)
	r.tickets = append(r.tickets, ticket{ctx, secret, address})
	return fmt.Sprintf("%s %s %d %x %v %d", modeCallBack, us, r.port, r.key.Public, sockets.PortRange(r.Ports), len(r.tickets)-1), address
}

func (r *reception) answer(conn *encrypted.Conn) {
	defer conn.Drop()
	var number int
	var address string
	_, err := fmt.Fscanln(conn, &number, &address)
	r.mu.Lock()
	tickets := r.tickets
	r.mu.Unlock()
	if err != nil || number < 0 || number >= len(tickets) {
		return
	}
	t := tickets[number]
	defer context.AfterFunc(t.ctx, conn.Drop)()
	_, _ = fmt.Fprintln(conn, t.secret)
	t.called <- address
	_, _ = io.Copy(io.Discard, conn)
}

// callBack is the agent's side. It takes the words of its mode.
func callBack(words string) (*Uplink, error) {
	var host, port, portRange, number string
	var key encrypted.Key
	_, err := fmt.Sscanf(words, "%s %s %x %s %s", &host, &port, &key.Public, &portRange, &number)
	if err != nil {
		return nil, err
	}
	ports, err := sockets.ParsePortRange(portRange)
	if err != nil {
		return nil, err
	}
	tcp, err := net.DialTimeout("tcp", net.JoinHostPort(host, port), connectTimeout)
	if err != nil {
		return nil, fmt.Errorf("cannot call the launcher: %w", err)
	}
	defer tcp.Close()
	conn, err := encrypted.Call(tcp.(*net.TCPConn), encrypted.Proof{Secret: os.Getenv(cookieVariable), Key: key})
	if err != nil {
		return nil, fmt.Errorf("the launcher does not admit this task: %w", err)
	}
	listener, err := ports.Listen(tcpAddress(tcp.LocalAddr()).Addr())
	if err != nil {
		return nil, err
	}
	_, _ = fmt.Fprintln(conn, number, listener.Addr()) // the read meets any error again
	var secret string
	if _, err := fmt.Fscanln(conn, &secret); err != nil {
		return nil, errLauncherGone
	}
	return awaitCall(listener, secret, conn)
}
