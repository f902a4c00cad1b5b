package sockets

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Loopback is a TCP listener that admits only this user. Every user of the host
// can reach its port, so it asks the kernel who owns the other end. It uses plain
// system calls to spare a launch the probing that package net does first.
type Loopback struct {
	listener *os.File
	Address  netip.AddrPort
}

// ListenLoopback listens on a free port.
func ListenLoopback() (*Loopback, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), // accepted sockets inherit it
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}),
		unix.Listen(fd, unix.SOMAXCONN))
	bound, nameErr := unix.Getsockname(fd)
	if err = errors.Join(err, nameErr); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &Loopback{os.NewFile(uintptr(fd), "loopback"), addrPort(bound)}, nil
}

// Serve starts serve for each connection of this user's, until Close.
func (l *Loopback) Serve(serve func(*os.File)) {
	for {
		fd, peer, err := accept(l.listener)
		if err != nil {
			return
		}
		if l.isOwn(addrPort(peer)) {
			go serve(os.NewFile(uintptr(fd), "loopback"))
		} else {
			unix.Close(fd)
		}
	}
}

// isOwn wants the socket established, as a closed one would claim to be root's. gVisor and some
// seccomp filters leave only /proc to ask. WSL 1 tells nothing at all, so there the caller's
// own secret has to do.
func (l *Loopback) isOwn(peer netip.AddrPort) bool {
	if a, err := established(peer, l.Address); err == nil {
		return a.uid() == os.Geteuid()
	}
	fs, _ := procfs.NewDefaultFS()
	table, err := fs.NetTCP()                              //nolint:staticcheck // deprecated for netlink, which has just failed
	tells := err != nil && !errors.Is(err, os.ErrNotExist) // we may only be out of descriptors
	is := func(ip net.IP, port uint64, a netip.AddrPort) bool {
		return ip.Equal(a.Addr().AsSlice()) && port == uint64(a.Port())
	}
	for _, row := range table {
		if row.St == stateEstablished && is(row.LocalAddr, row.LocalPort, peer) && is(row.RemAddr, row.RemPort, l.Address) {
			return int(row.UID) == os.Geteuid()
		}
		tells = tells || is(row.LocalAddr, row.LocalPort, l.Address)
	}
	return !tells
}

// Close stops listening.
func (l *Loopback) Close() { l.listener.Close() }

func addrPort(address unix.Sockaddr) netip.AddrPort {
	v4 := address.(*unix.SockaddrInet4)
	return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), uint16(v4.Port))
}
