package sockets

import (
	"errors"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Conn is a rank's connection to us.
type Conn struct{ *os.File }

// Shutdown has reads end after what has been sent so far, whoever holds the other end.
func (c Conn) Shutdown() {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
}

// QuietConn is a Unix socket that halves the context switches of a request.
// Taking data out of such a socket wakes its sender, even one that sleeps in a
// read for our reply. So this only peeks, and takes the data out when it has
// nothing more to read: by then the reply has woken the rank anyway.
type QuietConn struct {
	Conn
	raw    syscall.RawConn // nil where the kernel cannot peek onward
	peeked int             // bytes that we have seen, and that are still in the socket
	sender int             // the pid that sent the last of them
}

// Quiet takes a socket on which nothing has been sent yet.
func Quiet(socket *os.File) *QuietConn {
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) {
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PEEK_OFF, 0), unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1))
		})
	}
	if err != nil {
		raw = nil
	}
	return &QuietConn{Conn: Conn{socket}, raw: raw}
}

// Sender returns the pid that sent what was read last, or 0.
func (s *QuietConn) Sender() int { return s.sender }

func (s *QuietConn) Read(data []byte) (n int, err error) {
	if s.raw == nil {
		return s.File.Read(data)
	}
	const maxPeeked = 2048 // so that the rank's side never fills
	err = s.raw.Read(func(fd uintptr) bool {
		if s.peeked > maxPeeked {
			s.takeOut(fd, data)
		}
		var errno syscall.Errno
		if n, errno = s.receive(fd, data, unix.MSG_PEEK); errno == unix.EAGAIN {
			s.takeOut(fd, data)
		}
		return errno != unix.EAGAIN
	})
	s.peeked += n
	if n == 0 {
		return 0, io.EOF
	}
	return n, err
}

func (s *QuietConn) takeOut(fd uintptr, scratch []byte) {
	for taken := 1; s.peeked > 0 && taken > 0; s.peeked -= taken {
		taken, _ = s.receive(fd, scratch[:min(len(scratch), s.peeked)], 0)
	}
}

// receive cannot block, so the runtime need not stand by to replace its thread.
func (s *QuietConn) receive(fd uintptr, data []byte, flags uintptr) (int, syscall.Errno) {
	var control struct {
		unix.Cmsghdr
		unix.Ucred
	}
	buffer := unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))}
	message := unix.Msghdr{Iov: &buffer, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control)), Controllen: uint64(unsafe.Sizeof(control))}
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&message)), flags)
	if control.Type == unix.SCM_CREDENTIALS {
		s.sender = int(control.Pid)
	}
	return max(int(n), 0), errno
}

// Write first tries a call that cannot block, for the same reason.
func (s *QuietConn) Write(data []byte) (n int, err error) {
	if s.raw == nil {
		return s.File.Write(data)
	}
	_ = s.raw.Control(func(fd uintptr) {
		sent, _, _ := unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		n = max(int(sent), 0)
	})
	if n == len(data) {
		return n, nil
	}
	rest, err := s.File.Write(data[n:])
	return n + rest, err
}
