package sockets

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// A host is silent when its kernel sends us nothing. A heartbeat between
// processes would also stop for a starved host or a suspended launcher, and a
// false alarm destroys days of work. So one end turns on TCP keep-alives, and
// both ends watch their kernel's count of the segments that it has received.

// KeepAlive makes the kernel probe often, and never give up before AwaitSilence does.
func KeepAlive(conn *net.TCPConn, limit time.Duration) {
	const maxProbes = 127
	interval := ProbeInterval(limit)
	_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: interval, Interval: interval, Count: maxProbes})
}

// ProbeInterval is how often to probe a host that may be silent for the limit.
func ProbeInterval(limit time.Duration) time.Duration {
	return (limit / 100).Truncate(time.Second) + time.Second
}

// maxBackoff is the longest that TCP waits before it sends again.
const maxBackoff = 2 * time.Minute

// AwaitSilence returns true once the host at the other end of a connection has
// been silent for the limit, or false when ctx ends. The connection may belong
// to another process, such as sshd. Where the kernel does not tell, it only
// waits for ctx. It calls ping when the connection is quiet but the host answers.
func AwaitSilence(ctx context.Context, local, remote netip.AddrPort, limit time.Duration, ping func()) bool {
	// Silence is counted in ticks, so time that we spend suspended is none.
	tick := min(max(limit/30, 250*time.Millisecond), 5*time.Second)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var segments uint32
	var quiet time.Duration
	heard := func() bool {
		a, err := established(local, remote)
		if err != nil {
			return true
		}
		before := segments
		segments = a.tcpInfo().Segs_in
		return segments != before || segments == 0
	}
	// The outage may have begun a whole probe interval after the last segment.
	for deadline := limit + ProbeInterval(limit) - dialTime; ; {
		select {
		case <-ctx.Done():
			return false
		case <-ticker.C:
		}
		quiet += tick
		if heard() {
			quiet, deadline = 0, limit+ProbeInterval(limit)-dialTime
		}
		if quiet < deadline {
			continue
		}
		// After an outage, TCP may go on backing off for minutes.
		if answered := answersDial(ctx, remote); !heard() && (!answered || quiet > limit+maxBackoff) {
			return ctx.Err() == nil
		}
		ping()
		deadline = quiet + min(limit, maxBackoff/4)
	}
}

// dialTime covers a SYN and its first repeat, one second later.
const dialTime = 1300 * time.Millisecond

// answersDial reports whether a new connection to the address is accepted or refused.
func answersDial(ctx context.Context, address netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	for ctx.Err() == nil {
		conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
		if err == nil {
			conn.Close()
		}
		if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			return true
		}
		time.Sleep(100 * time.Millisecond) // the network said no at once; it may be back soon
	}
	return false
}
