package transport

import (
	"context"
	"errors"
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
	modeSSH    = "ssh"    // stdin and stdout, over the connection that SSH_CONNECTION names
	modePipe   = "pipe"   // stdin and stdout, over who knows what
	modeListen = "listen" // a connection that it waits for
)

// Uplink is an agent's link to whoever started it.
type Uplink struct {
	wire.Link
	local, remote netip.AddrPort // of the TCP connection beneath, if known
	overSSH       bool
}

// OpenUplink takes the arguments that follow AgentOption.
func OpenUplink(args []string) (*Uplink, error) {
	if len(args) != 2 || args[0] != Build() {
		return nil, errors.New("another build of gompiexec is at this path")
	}
	u := &Uplink{}
	switch args[1] {
	case modeSSH:
		u.remote, u.local, u.overSSH = parseConnection(os.Getenv("SSH_CONNECTION"))
	case modeListen:
		return awaitCall()
	}
	_, err := fmt.Printf("\n%s %s\n", marker, os.Getenv("SSH_CONNECTION"))
	u.Link = wire.NewLink(standardStreams{os.Stdin, os.Stdout})
	return u, err
}

// standardStreams stay open until we exit, and the guard after us.
type standardStreams struct {
	io.Reader
	io.Writer
}

func (standardStreams) Close() error { return nil }

// Linger is how long an agent that is done may wait for the launcher to hang up.
// A launcher waits for srun, and so for srun's agents.
func (u *Uplink) Linger() time.Duration {
	if u.overSSH {
		return 100 * time.Millisecond
	}
	return 0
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
