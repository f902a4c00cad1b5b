package sockets

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A user's processes find each other through abstract Unix sockets. Those vanish
// with their process, so a kill leaves nothing stale. They have no permissions,
// so both ends ask the kernel who the other is.

var errStranger = errors.New("the socket belongs to another user")

func ownName(name string) string { return "@gompiexec/" + strconv.Itoa(os.Geteuid()) + "/" + name }

// Listen returns a listening socket with a name of this user's.
func Listen(name string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: ownName(name)}), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Accept waits for a call from this user. It fails once the listener is closed.
func Accept(listener *os.File) (*os.File, error) {
	for {
		fd, _, err := accept(listener)
		if err != nil {
			return nil, err
		}
		if isOwn(fd) {
			return os.NewFile(uintptr(fd), listener.Name()), nil
		}
		unix.Close(fd)
	}
}

// accept waits for a connection to a pollable listener, and returns a descriptor
// that does not block. It fails once the listener is closed.
func accept(listener *os.File) (fd int, peer unix.Sockaddr, err error) {
	raw, err := listener.SyscallConn()
	for err == nil {
		var acceptErr error
		err = raw.Read(func(socket uintptr) bool {
			fd, peer, acceptErr = unix.Accept4(int(socket), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			return !errors.Is(acceptErr, unix.EAGAIN)
		})
		if err == nil && acceptErr == nil {
			break
		} else if err == nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
		}
	}
	return fd, peer, err
}

// Dial calls a socket of this user's.
func Dial(name string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Connect(fd, &unix.SockaddrUnix{Name: ownName(name)}); err == nil && !isOwn(fd) {
		err = errStranger
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func isOwn(fd int) bool {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == os.Geteuid()
}

// Find returns the names with a prefix that claim to be this user's.
func Find(prefix string) (names []string, err error) {
	table, err := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(table)) {
		if _, name, found := strings.Cut(strings.TrimSpace(line), " "+ownName(prefix)); found {
			names = append(names, prefix+name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}
