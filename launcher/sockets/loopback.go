package sockets

import (
	"errors"
	"net/netip"
	"os"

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
		// A closed socket would claim to be root's, so it has to be established.
		if a, err := established(addrPort(peer), l.Address); err == nil && a.uid() == os.Geteuid() {
			go serve(os.NewFile(uintptr(fd), "loopback"))
		} else {
			unix.Close(fd)
		}
	}
}

// Close stops listening.
func (l *Loopback) Close() { l.listener.Close() }

func addrPort(address unix.Sockaddr) netip.AddrPort {
	v4 := address.(*unix.SockaddrInet4)
	return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), uint16(v4.Port))
}
