package streams

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

// Feeder writes input to the ranks of one host that read it.
type Feeder struct {
	queue   *wire.Queue[wire.Frame]
	running sync.WaitGroup
	mu      sync.Mutex
	pipes   []*inlet
}

// inlet is our end of a rank's stdin.
type inlet struct {
	*os.File
	mu      sync.Mutex
	stopped bool
}

// interrupt fails every write, now and until resume. The pipe stays open, so that we can
// still ask what was not read.
func (p *inlet) interrupt() { _ = p.SetWriteDeadline(time.Unix(1, 0)) }

func (p *inlet) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.interrupt()
}

func (p *inlet) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		_ = p.SetWriteDeadline(time.Time{})
	}
}

// awaitEmpty is for a pipe of one page. It returns what is unread, which is nothing unless
// the pipe has no reader or we were interrupted.
func (p *inlet) awaitEmpty() (unread int) {
	raw, _ := p.SyscallConn()
	_ = raw.Write(func(fd uintptr) bool { return process.Polled(int(fd), unix.POLLOUT) != 0 })
	_ = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return unread
}

// NewFeeder returns a Feeder that keeps input until it starts.
func NewFeeder() *Feeder { return &Feeder{queue: wire.NewQueue[wire.Frame]()} }

// Open returns a descriptor for one more rank's stdin, which the caller closes,
// and a function that stops feeding it.
func (f *Feeder) Open() (fd int, stop func(), err error) {
	ours, theirs, err := process.Pipe(true)
	if err != nil {
		return -1, nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	pipe := &inlet{File: ours}
	f.pipes = append(f.pipes, pipe)
	return theirs, pipe.stop, nil
}

// alsoFeed takes our side of a terminal, which stays open for its output.
func (f *Feeder) alsoFeed(terminal *os.File) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	_ = raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pipes = append(f.pipes, &inlet{File: process.Pollable(fd)})
	return nil
}

// Put takes the next input.
func (f *Feeder) Put(m *wire.Input) {
	if len(m.Data) == 0 {
		f.queue.Close()
	} else {
		f.queue.Put(wire.Frame{Message: m})
	}
}

// Start feeds the ranks that were opened, until the input ends or none reads it.
func (f *Feeder) Start(send func(wire.Message)) {
	if len(f.pipes) > 0 {
		f.running.Go(func() { f.run(slices.Clone(f.pipes), send) })
	}
}

// Stop returns once the launcher has been told how much was read.
func (f *Feeder) Stop() {
	f.queue.Close()
	for _, pipe := range f.pipes {
		pipe.stop()
	}
	f.running.Wait()
	closeAll(f.pipes)
}

func (f *Feeder) run(pipes []*inlet, send func(wire.Message)) {
	defer f.queue.Close()
	defer func() { closeAll(pipes) }()
	for wide := false; len(pipes) > 0; {
		frame, _, err := f.queue.Take()
		if err != nil {
			send(&wire.InputTaken{Closed: true})
			return
		}
		m := frame.Message.(*wire.Input)
		if m.Offered {
			read := offer(pipes, m.Data)
			send(&wire.InputTaken{Bytes: read, Closed: read < len(m.Data)})
			if read < len(m.Data) {
				return
			}
			continue
		}
		if len(m.Data) >= wire.Chunk && !wide && len(pipes) <= widePipes {
			wide = true
			resize(pipes, maxPipeContents)
		}
		pipes = slices.DeleteFunc(pipes, func(pipe *inlet) bool {
			_, err := pipe.Write(m.Data)
			if err != nil {
				pipe.Close()
			}
			return err != nil
		})
		send(&wire.InputTaken{Bytes: len(m.Data), Closed: len(pipes) == 0})
		wire.Recycle(m.Data)
	}
}

// offer writes the first input, and returns how much of it was read: all, as soon as one
// rank has, or else the most that any had read when they all stopped.
func offer(pipes []*inlet, data []byte) (most int) {
	resize(pipes, offerSize)
	defer resize(pipes, wire.Chunk)
	written := make([]int, len(pipes))
	for i, pipe := range pipes {
		written[i], _ = pipe.Write(data)
	}
	interruptAll := sync.OnceFunc(func() {
		for _, pipe := range pipes {
			pipe.interrupt()
		}
	})
	counts := make(chan int)
	for i, pipe := range pipes {
		go func() { counts <- written[i] - pipe.awaitEmpty() }()
	}
	for range pipes {
		most = max(most, <-counts)
		if most == len(data) {
			interruptAll()
		}
	}
	for _, pipe := range pipes {
		pipe.resume()
	}
	return most
}

func resize(pipes []*inlet, size int) {
	for _, pipe := range pipes {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size) })
		}
	}
}

func closeAll(pipes []*inlet) {
	for _, pipe := range pipes {
		pipe.Close()
	}
}
