package fairshare

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Watcher tells a waiting job when to try again.
type Watcher struct {
	dir    string
	woken  chan struct{}
	timer  *time.Timer
	events *os.File // nil until needed, or if the kernel has no watches left
	queued atomic.Bool
}

const (
	// lookInterval is for changes that give no sign, as those of other hosts on NFS.
	lookInterval = time.Second
	// The kernel reports a closed file just before it lets go of its locks.
	secondLook = 5 * time.Millisecond
)

// Watch returns a Watcher, which must be closed.
func (c *Claim) Watch() *Watcher {
	w := &Watcher{dir: c.pool.dir, woken: make(chan struct{}, 1)}
	w.timer = time.AfterFunc(lookInterval, w.wake)
	return w
}

// Woken signals when the job's turn may have come.
func (w *Watcher) Woken() <-chan struct{} { return w.woken }

func (w *Watcher) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// Await arranges for the next signal. A job behind another of its user's waits
// for that one alone, so a sweep of a thousand jobs does not wake them all.
func (w *Watcher) Await(standing Standing) {
	if standing.behind.path != "" {
		if w.timer.Stop(); !w.queued.Swap(true) {
			go w.awaitJob(standing.behind)
		}
		return
	}
	if w.timer.Reset(lookInterval); w.events != nil {
		return
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return
	}
	w.events = os.NewFile(uintptr(fd), "inotify")
	_, _ = unix.InotifyAddWatch(fd, w.dir, unix.IN_CLOSE_WRITE|unix.IN_ATTRIB|unix.IN_DELETE)
	w.wake() // for what happened before the watch
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := w.events.Read(buffer); err != nil {
				return
			}
			w.wake()
			time.AfterFunc(secondLook, w.wake)
		}
	}()
}

func (w *Watcher) awaitJob(b lockedByte) {
	if file, _, err := openOwned(b.path, unix.O_RDONLY); err == nil {
		_ = lockByte(file, unix.F_OFD_SETLKW, unix.F_RDLCK, b.offset)
		file.Close()
	}
	w.queued.Store(false)
	w.wake()
}

// Close stops the watching.
func (w *Watcher) Close() {
	if w.timer.Stop(); w.events != nil {
		go w.events.Close() // it takes the kernel milliseconds
	}
}
