package streams

import (
	"errors"
	"io"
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

// Forwarder sends our stdin to hosts, as fast as the slowest takes it. It only offers
// the first bytes, and reads on once a rank has read those. So a job that reads no
// input takes none, as a "while read" loop around it needs.
type Forwarder struct {
	mu       sync.Mutex
	changed  sync.Cond
	sent     int
	taken    map[wire.HostID]int // by host, for those that want more
	atOldest int                 // how many hosts have taken only oldest
	oldest   int
	offered  int // bytes that are sent, and still in stdin
	consumed int // bytes of the offer that are not

	ended chan struct{}
	spare []byte // read when no host was left; set before ended is closed
}

// Forward starts to read stdin, after an earlier attempt's Forwarder if that is not nil. Nothing waits
// for it: a read may never return.
func Forward(earlier *Forwarder, hosts []wire.HostID, send func(*wire.Input), failed func(error)) *Forwarder {
	f := &Forwarder{taken: map[wire.HostID]int{}, atOldest: len(hosts), ended: make(chan struct{})}
	f.changed.L = &f.mu
	for _, host := range hosts {
		f.taken[host] = 0
	}
	go func() {
		defer close(f.ended)
		earlier.Wait()
		if InputIsTerminal() {
			// In the background a read then fails, instead of stopping the job.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var mask unix.Sigset_t
			_ = unix.PthreadSigmask(unix.SIG_BLOCK, process.SignalSet(unix.SIGTTIN), &mask)
			defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil) }()
		}
		if earlier != nil && len(earlier.spare) > 0 && InputOffset() < 0 {
			f.spare = earlier.spare
			if !f.awaitRoom(len(f.spare)) {
				return
			}
			send(&wire.Input{Data: slices.Clone(f.spare)})
			f.spare = nil
		} else if offer := peekInput(); len(offer) > 0 {
			f.mu.Lock()
			f.sent, f.offered = len(offer), len(offer)
			f.mu.Unlock()
			send(&wire.Input{Offered: true, Data: offer})
		}
		// What lies a window back has been taken by every host, and can be overwritten.
		// Most jobs have no input, and never need the whole ring.
		ring := make([]byte, wire.WideChunk)
		for at, n := 0, 0; f.awaitRoom(n); at += n {
			if at+wire.WideChunk > len(ring) {
				at = 0
				if len(ring) == wire.WideChunk {
					ring = make([]byte, inputWindow+2*wire.WideChunk)
				}
			}
			var err error
			if n, err = readInput(ring[at : at+wire.WideChunk]); err != nil {
				failed(err)
				return
			}
			if !f.isWanted() {
				f.spare = ring[at : at+n]
				return
			}
			// A local agent would recycle a slice with the capacity of one of wire's buffers.
			send(&wire.Input{Data: ring[at : at+n : at+wire.WideChunk]})
			if n == 0 {
				return
			}
		}
	}()
	return f
}

// Wait returns when a Forwarder, if it is not nil, reads no more.
func (f *Forwarder) Wait() {
	if f != nil {
		<-f.ended
	}
}

func (f *Forwarder) isWanted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.taken) > 0
}

// InputOffset returns where our stdin stands, or -1 unless it is a regular file.
func InputOffset() int64 {
	if inputKind() != unix.S_IFREG {
		return -1
	}
	offset, _ := unix.Seek(unix.Stdin, 0, io.SeekCurrent)
	return offset
}

// SeekInput goes back to such a place.
func SeekInput(offset int64) { _, _ = unix.Seek(unix.Stdin, offset, io.SeekStart) }

func readInput(buffer []byte) (int, error) {
	for {
		n, err := unix.Read(unix.Stdin, buffer)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			awaitInput()
		case errors.Is(err, unix.EIO) && InputIsTerminal():
			time.Sleep(100 * time.Millisecond) // no event tells when we are in the foreground again
		case errors.Is(err, unix.EBADF), errors.Is(err, unix.EISDIR): // nohup's stdin is open for writing
			return 0, nil
		case errors.Is(err, unix.EIO) && inputKind() == unix.S_IFCHR: // a terminal that hung up
			return 0, nil
		default:
			return n, err
		}
	}
}

// awaitRoom books n more bytes as sent, and reports whether any host wants more.
func (f *Forwarder) awaitRoom(n int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.sent += n; len(f.taken) > 0 && (f.offered > 0 || f.sent-f.oldest >= inputWindow); {
		f.changed.Wait()
	}
	return len(f.taken) > 0
}

// Taken takes a host's answer.
func (f *Forwarder) Taken(host wire.HostID, m *wire.InputTaken) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before, wanted := f.taken[host]
	if !wanted {
		return
	}
	if n := min(f.offered, before+m.Bytes-f.consumed); n > 0 {
		skipInput(n)
		f.offered, f.consumed = f.offered-n, f.consumed+n
		f.changed.Signal()
	}
	f.taken[host] += m.Bytes
	if m.Closed {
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
