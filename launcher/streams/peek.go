package streams

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// offerSize fits the smallest pipe, which tells its writer when it has been emptied.
const offerSize = 4096

func inputKind() uint32 {
	var stat unix.Stat_t
	_ = unix.Fstat(unix.Stdin, &stat)
	return stat.Mode & unix.S_IFMT
}

// peekInput waits for the first bytes of stdin, and leaves them there. It returns none
// at the end of the input, and for a terminal or a device, which cannot do that.
func peekInput() []byte {
	buffer, kind := make([]byte, offerSize), inputKind()
	for {
		var n int
		var err error
		switch kind {
		case unix.S_IFREG:
			n, err = peekFile(buffer)
		case unix.S_IFIFO:
			n, err = peekPipe(buffer)
		case unix.S_IFSOCK:
			n, _, err = unix.Recvfrom(unix.Stdin, buffer, unix.MSG_PEEK)
		}
		if errors.Is(err, unix.EAGAIN) {
			awaitInput()
		} else if !errors.Is(err, unix.EINTR) {
			return buffer[:max(n, 0)] // the next read meets any error again
		}
	}
}

func awaitInput() {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1)
}

func peekFile(buffer []byte) (int, error) {
	offset, err := unix.Seek(unix.Stdin, 0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	return unix.Pread(unix.Stdin, buffer, offset)
}

func peekPipe(buffer []byte) (int, error) {
	var copied [2]int
	if err := unix.Pipe2(copied[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(copied[0])
	defer unix.Close(copied[1])
	if n, err := unix.Tee(unix.Stdin, copied[1], len(buffer), 0); n <= 0 {
		return 0, err
	}
	return unix.Read(copied[0], buffer)
}

// skipInput takes out bytes that peekInput has seen. It does not block, even if another
// process has taken them meanwhile.
func skipInput(n int) {
	if inputKind() == unix.S_IFREG {
		_, _ = unix.Seek(unix.Stdin, int64(n), io.SeekCurrent)
	} else if process.Polled(unix.Stdin, unix.POLLIN) != 0 {
		_, _ = unix.Read(unix.Stdin, make([]byte, n))
	}
}
