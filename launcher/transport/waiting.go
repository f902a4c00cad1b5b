package transport

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/crypto/ssh"

	"gompiexec/launcher/wire"
)

// An agent that a batch system has started waits for one call. The call uses the
// SSH protocol, with the same key at both ends, made from the job's secret.

// jobKey is on P-256, whose tables are built in. Each agent would have to
// compute Ed25519's.
func jobKey(secret string) ssh.Signer {
	seed := sha256.Sum256([]byte(secret))
	seed[0] &= 0x7f // below the order of the curve
	private, _ := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed[:])
	key, _ := ssh.NewSignerFromKey(private)
	return key
}

func (d *Dialer) dialWaiting(ctx context.Context, agent *wire.WaitingAgent) (link wire.Link, err error) {
	address, err := netip.ParseAddrPort(agent.Address)
	if err != nil {
		return nil, errors.New("srun started no agent there\nhint: use the name that Slurm has for the host")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			cancel(err)
		}
	}()
	conn, err := d.connect(ctx, address, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the agent that srun started: %w\nhint: a firewall may be in the way; -launcher ssh needs only the SSH port", err)
	}
	defer d.limit(cancel, "the agent did not answer within %v")()
	key := jobKey(agent.Secret)
	client, channels, requests, err := ssh.NewClientConn(conn, agent.Address, &ssh.ClientConfig{
		Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(key.PublicKey()),
	})
	if err != nil {
		return nil, err
	}
	d.serve(ctx, cancel, client, channels, requests)
	channel, channelRequests, err := client.OpenChannel("agent", nil)
	if err != nil {
		return nil, err
	}
	go ssh.DiscardRequests(channelRequests)
	return wire.NewLink(agentStream{ctx, channelSession(channel)}), nil
}

// awaitCall is the agent's side. It gives up when its stdin ends, as it does
// with the launcher.
func awaitCall() (*Uplink, error) {
	secret := os.Getenv(secretVariable)
	if err := os.Unsetenv(secretVariable); err != nil || secret == "" {
		return nil, errors.New("the job's secret did not arrive")
	}
	// Slurm's name for this host need not resolve. The address that leads to srun will do.
	probe, err := net.Dial("udp", net.JoinHostPort(os.Getenv("SLURM_LAUNCH_NODE_IPADDR"), "9"))
	if err != nil {
		return nil, err
	}
	probe.Close()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: probe.LocalAddr().(*net.UDPAddr).IP})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	fmt.Printf("%s %s %s\n", marker, os.Getenv("SLURMD_NODENAME"), listener.Addr())

	calls := make(chan *Uplink, 1)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		calls <- nil
	}()
	go func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				go admit(conn, jobKey(secret), calls)
			}
		}
	}()
	if uplink := <-calls; uplink != nil {
		return uplink, nil
	}
	return nil, errors.New("the launcher has gone")
}

func admit(conn net.Conn, key ssh.Signer, calls chan<- *Uplink) {
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if !sameKey(offered, key.PublicKey()) {
			return nil, errDenied
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(key)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return // it has closed the connection
	}
	_ = conn.SetDeadline(time.Time{})
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		if channel, channelRequests, err := offer.Accept(); err == nil {
			go ssh.DiscardRequests(channelRequests)
			calls <- &Uplink{Link: wire.NewLink(channel), local: tcpAddress(conn.LocalAddr()), remote: tcpAddress(conn.RemoteAddr())}
		}
	}
}
