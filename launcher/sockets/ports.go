package sockets

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// PortRange is the TCP ports that a firewall lets through. The zero value is any.
type PortRange struct{ First, Last uint16 }

// ParsePortRange reads "FIRST:LAST", or MPICH's "FIRST,LAST".
func ParsePortRange(text string) (PortRange, error) {
	firstText, lastText, _ := strings.Cut(strings.Replace(text, ",", ":", 1), ":")
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || first > last || first == 0 && last > 0 {
		return PortRange{}, fmt.Errorf("%q is not a range of ports such as 50000:50100", text)
	}
	return PortRange{uint16(first), uint16(last)}, nil
}

func (r PortRange) String() string { return fmt.Sprintf("%d:%d", r.First, r.Last) }

// Listen listens on a free port of the range.
func (r PortRange) Listen(address netip.Addr) (listener *net.TCPListener, err error) {
	count := int(r.Last-r.First) + 1
	for i, start := 0, rand.N(count); i < count; i++ {
		port := r.First + uint16((start+i)%count)
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, port)))
		if !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
	}
	return nil, fmt.Errorf("every port of %v is in use", r)
}

// Reserve keeps a free port of the range from all but a program that asks for it with SO_REUSEADDR,
// until the file is closed.
func (r PortRange) Reserve() (port uint16, reservation *os.File, err error) {
	var bound syscall.Sockaddr
	count := int(r.Last-r.First) + 1
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, err
	}
	for i, start := 0, rand.N(count); i < count && bound == nil; i++ {
		if syscall.Bind(fd, &syscall.SockaddrInet4{Port: int(r.First) + (start+i)%count}) == nil {
			bound, _ = syscall.Getsockname(fd)
		}
	}
	if bound == nil {
		_ = syscall.Close(fd)
		return 0, nil, fmt.Errorf("every port of %v is in use", r)
	}
	return uint16(bound.(*syscall.SockaddrInet4).Port), os.NewFile(uintptr(fd), "port"), syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
}
