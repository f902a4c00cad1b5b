package transport

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

// How an agent is joined to the launcher.
const (
	modeSSH      = "ssh"       // stdin and stdout, over the connection that SSH_CONNECTION names
	modePipe     = "pipe"      // stdin and stdout, over who knows what
	modeListen   = "listen"    // a connection that it waits for, under Slurm
	modeCallBack = "call-back" // the same, once it has called to say where; arguments follow
)

// Uplink is an agent's link to whoever started it.
type Uplink struct {
	wire.Link
	// SlurmSetLimits says that this process has the limits that the site wants for the job.
	SlurmSetLimits bool

	local, remote netip.AddrPort // of the TCP connection beneath, if known
	called        bool           // it is a connection of our own
	bypass        *bypassedLink  // nil unless it is over SSH
}

// OpenUplink takes the arguments that follow AgentOption.
func OpenUplink(args []string) (*Uplink, error) {
	switch {
	case len(args) < 2 || args[0] != Build() && args[0] != Edition():
		return nil, fmt.Errorf("another build of gompiexec, %s, is at this path", Edition())
	case args[1] == modeListen:
		return awaitCallUnderSlurm()
	case args[1] == modeCallBack:
		return callBack(strings.Join(args[2:], " "))
	}
	u := &Uplink{Link: wire.NewLink(standardStreams{os.Stdin, os.Stdout})}
	if remote, local, ok := parseConnection(os.Getenv("SSH_CONNECTION")); ok && args[1] == modeSSH {
		u.local, u.remote, u.bypass = local, remote, newBypassedLink(u.Link)
		u.Link = &bypassListener{bypassedLink: u.bypass, address: local.Addr()}
	}
	_, err := fmt.Printf("\n%s %s\n", marker, os.Getenv("SSH_CONNECTION"))
	return u, err
}

// standardStreams stay open until we exit, and the guard after us.
type standardStreams struct {
	io.Reader
	io.Writer
}

func (standardStreams) Close() error { return nil }

// End delivers what was sent, and returns when this process may exit.
// HungUp is closed once Receive has failed.
func (u *Uplink) End(hungUp <-chan struct{}) {
	if u.bypass != nil {
		// Where hosts share CPUs, our end and sshd's would slow the agents that the
		// launcher still waits for.
		select {
		case <-hungUp:
		case <-time.After(100 * time.Millisecond):
		}
	}
	// Only the hang-up shows that all has left a socket of our own.
	u.Close()
	if u.called || u.bypass != nil && u.bypass.hasMoved() {
		<-hungUp
	}
}

// AwaitSilence returns true if the launcher's host goes silent for the limit.
func (u *Uplink) AwaitSilence(ctx context.Context, limit time.Duration) bool {
	return u.local.IsValid() &&
		sockets.AwaitSilence(ctx, u.local, u.remote, limit, func() { u.Send(wire.Frame{Message: &wire.Ping{}}) })
}

// parseConnection reads the value of SSH_CONNECTION.
func parseConnection(text string) (client, server netip.AddrPort, ok bool) {
	fields := strings.Fields(text)
	if len(fields) != 4 {
		return client, server, false
	}
	client, clientErr := netip.ParseAddrPort(net.JoinHostPort(fields[0], fields[1]))
	server, serverErr := netip.ParseAddrPort(net.JoinHostPort(fields[2], fields[3]))
	return client, server, clientErr == nil && serverErr == nil
}
