package streams

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

const inputWindow = 2 << 20

// InputIsTerminal reports whether our stdin is a terminal. Ranks cannot share
// that, as they are not in its foreground process group.
func InputIsTerminal() bool {
	_, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	return err == nil
}

// Forwarder sends our stdin to hosts, as fast as the slowest takes it.
type Forwarder struct {
	mu       sync.Mutex
	changed  sync.Cond
	sent     int
	taken    map[int]int // by host, for those that want more
	atOldest int         // how many hosts have taken only oldest
	oldest   int
}

// Forward starts to read stdin. Nothing waits for it: a read may never return.
func Forward(hosts []int, send func(*wire.Input), failed func(error)) *Forwarder {
	f := &Forwarder{taken: map[int]int{}, atOldest: len(hosts)}
	f.changed.L = &f.mu
	for _, host := range hosts {
		f.taken[host] = 0
	}
	go func() {
		if InputIsTerminal() {
			// In the background a read then fails, instead of stopping the job.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var ttin, mask unix.Sigset_t
			ttin.Val[0] = 1 << (unix.SIGTTIN - 1)
			_ = unix.PthreadSigmask(unix.SIG_BLOCK, &ttin, &mask)
			defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil) }()
		}
		// What lies a window back has been taken by every host, and can be overwritten.
		// Most jobs have no input, and never need the whole ring.
		ring := make([]byte, wire.WideChunk)
		for at, n := 0, 0; f.awaitRoom(n); at += n {
			if at+wire.WideChunk > len(ring) {
				if at = 0; len(ring) == wire.WideChunk {
					ring = make([]byte, inputWindow+2*wire.WideChunk)
				}
			}
			var err error
			if n, err = readInput(ring[at : at+wire.WideChunk]); err != nil {
				failed(err)
				return
			}
			// A local agent would recycle a slice with the capacity of one of wire's buffers.
			if send(&wire.Input{Data: ring[at : at+n : at+wire.WideChunk]}); n == 0 {
				return
			}
		}
	}()
	return f
}

func readInput(buffer []byte) (int, error) {
	for {
		n, err := unix.Read(unix.Stdin, buffer)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1)
		case errors.Is(err, unix.EIO) && InputIsTerminal():
			time.Sleep(100 * time.Millisecond) // no event tells when we are in the foreground again
		case errors.Is(err, unix.EBADF), errors.Is(err, unix.EISDIR): // nohup's stdin is open for writing
			return 0, nil
		case errors.Is(err, unix.EIO) && isCharacterDevice(unix.Stdin): // a terminal that hung up
			return 0, nil
		default:
			return n, err
		}
	}
}

func isCharacterDevice(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR
}

// awaitRoom books n more bytes as sent, and reports whether any host wants more.
func (f *Forwarder) awaitRoom(n int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.sent += n; len(f.taken) > 0 && f.sent-f.oldest >= inputWindow; {
		f.changed.Wait()
	}
	return len(f.taken) > 0
}

// Taken takes a host's answer.
func (f *Forwarder) Taken(host int, m *wire.InputTaken) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before, wanted := f.taken[host]
	if !wanted {
		return
	}
	if f.taken[host] += m.Bytes; m.Closed {
		delete(f.taken, host)
	}
	if before == f.oldest {
		f.atOldest--
	}
	if f.atOldest > 0 {
		return
	}
	for _, taken := range f.taken {
		if f.atOldest == 0 || taken < f.oldest {
			f.oldest, f.atOldest = taken, 1
		} else if taken == f.oldest {
			f.atOldest++
		}
	}
	f.changed.Signal()
}

// Feeder writes input to the ranks of one host that read it.
type Feeder struct {
	queue *wire.Queue[[]byte]
	mu    sync.Mutex
	pipes []*os.File
}

// NewFeeder returns a Feeder that keeps input until it runs.
func NewFeeder() *Feeder { return &Feeder{queue: wire.NewQueue[[]byte]()} }

// Open returns a descriptor for one more rank's stdin, which the caller closes,
// and a function to call when the rank has ended.
func (f *Feeder) Open() (fd int, ended func(), err error) {
	ours, theirs, err := process.Pipe(true)
	if err != nil {
		return -1, nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pipes = append(f.pipes, ours)
	return theirs, func() { ours.Close() }, nil
}

// Put takes the next input.
func (f *Feeder) Put(m *wire.Input) {
	if len(m.Data) == 0 {
		f.queue.Close()
	} else {
		f.queue.Put(m.Data)
	}
}

// Run feeds the ranks that were opened, until the input ends or none reads it.
func (f *Feeder) Run(send func(wire.Message)) {
	for wide := false; len(f.pipes) > 0; {
		data, _, err := f.queue.Take()
		if len(data) >= wire.Chunk && !wide && len(f.pipes) <= widePipes {
			wide = true
			f.widen()
		}
		f.pipes = slices.DeleteFunc(f.pipes, func(pipe *os.File) bool {
			failure := err
			if failure == nil {
				_, failure = pipe.Write(data)
			}
			if failure != nil {
				pipe.Close()
			}
			return failure != nil
		})
		send(&wire.InputTaken{Bytes: len(data), Closed: len(f.pipes) == 0})
		wire.Recycle(data)
	}
	f.queue.Close()
}

func (f *Feeder) widen() {
	for _, pipe := range f.pipes {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { widen(int(fd)) })
		}
	}
}
