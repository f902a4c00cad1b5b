package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"gompiexec/launcher/transport/encrypted"
	"gompiexec/launcher/wire"
)

// An agent that a batch system has started waits for one call, from whoever
// knows the job's secret.

func (d *Dialer) dialWaiting(ctx context.Context, agent *wire.WaitingAgent) (wire.Link, error) {
	address, err := netip.ParseAddrPort(agent.Address)
	if err != nil {
		return nil, errors.New(cmp.Or(agent.Failure, "srun started no agent there\nhint: use the name that Slurm has for the host"))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	conn, err := d.call(ctx, cancel, address, agent.Secret)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the agent that the batch system started: %w\nhint: a firewall may be in the way; --port-range chooses the ports, and -launcher ssh needs none", err)
	}
	link := wire.NewLink(calledAgent{ctx, conn})
	local, remote := conn.Ends()
	go d.watch(ctx, cancel, local, remote, func() { link.Send(wire.Frame{Message: &wire.Ping{}}) })
	return link, nil
}

// call connects to an agent that listens, for as long as ctx lasts. If it fails, it cancels.
func (d *Dialer) call(ctx context.Context, cancel context.CancelCauseFunc, address netip.AddrPort, secret string) (conn *encrypted.Conn, err error) {
	tcp, err := d.connect(ctx, address, 0)
	if err == nil {
		defer d.limit(cancel, "no answer within %v")()
		conn, err = encrypted.Call(tcp, encrypted.Proof{Secret: secret})
	}
	if err != nil {
		cancel(err)
		return nil, context.Cause(ctx)
	}
	return conn, nil
}

// calledAgent hangs up at the end of the stream, which the agent waits for.
type calledAgent struct {
	ctx context.Context
	*encrypted.Conn
}

func (a calledAgent) Read(data []byte) (int, error) {
	n, err := a.Conn.Read(data)
	if err == nil {
		return n, nil
	}
	a.Drop()
	if errors.Is(err, encrypted.ErrForged) {
		return n, err
	}
	return n, cmp.Or(context.Cause(a.ctx), errLost)
}

// addressTowards returns the address of ours that leads to a host. It sends nothing.
func addressTowards(host string) (netip.Addr, error) {
	probe, err := net.Dial("udp", net.JoinHostPort(host, "9"))
	if err != nil {
		return netip.Addr{}, err
	}
	defer probe.Close()
	return probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}

var errLauncherGone = errors.New("the launcher has gone")

// awaitCall is the agent's side. It gives up at the end of the lifeline.
func awaitCall(listener *net.TCPListener, secret string, lifeline io.Reader) (*Uplink, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, lifeline)
		cancel(errLauncherGone)
	}()
	conn, err := encrypted.Await(ctx, listener, secret)
	if err != nil {
		return nil, err
	}
	u := &Uplink{Link: wire.NewLink(conn), called: true}
	u.local, u.remote = conn.Ends()
	return u, nil
}
