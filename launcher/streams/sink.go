package streams

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// How long other ranks' lines wait for one whose start has been shown.
const (
	holdTime         = 5 * time.Second
	terminalHoldTime = time.Second
)

// maxHeld bounds what waits so. It is off its host's window, so that its ranks do not wait too.
const maxHeld = 64 << 20

const writeSize = 64 << 10

// item is something to write: a rank's output, or a notice of ours.
type item struct {
	*wire.Output
	notice  bool
	label   []byte // for each line
	arrived time.Time
	done    func() // gives back its buffer and its part of the window; nil once it has been held
}

type source struct {
	proc   pmi.Proc
	stream wire.Stream
	notice bool
}

func (i item) source() source { return source{i.Proc, i.Stream, i.notice} }

// sink writes to one file, keeping the lines of different ranks apart. Its
// goroutine runs only while there is something to write.
type sink struct {
	console  *Console
	name     string
	file     destination
	terminal bool
	probe    int // its descriptor, unless it is a regular file
	writes   atomic.Int64
	reading  reading

	mu      sync.Mutex
	queue   []item
	running bool
	more    chan struct{}

	// The writing goroutine's own.
	last     source
	midLine  bool
	holding  bool // the last line is open, and others wait for its end
	held     []item
	heldCost int             // of the items that were held and are not yet written
	overdue  map[source]bool // those whose open line has had its time
	buffer   []byte
	failed   atomic.Bool
}

func (s *sink) put(i item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, i)
	if s.running {
		notify(s.more)
		return
	}
	s.running = true
	s.console.writers.Add(1)
	go s.run()
}

func (s *sink) run() {
	defer s.console.writerDone()
	for {
		s.mu.Lock()
		batch := s.queue
		s.queue = nil
		s.mu.Unlock()
		if len(batch) == 0 && len(s.held) == 0 {
			if s.rest() {
				return
			}
			continue
		}
		if len(batch) == 0 {
			s.awaitEndOfLine()
		}
		s.writeAll(batch)
	}
}

// rest lets go of the file, and reports whether there is still nothing to write.
func (s *sink) rest() bool {
	s.check(s.file.release())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = len(s.queue) > 0
	return !s.running
}

func (s *sink) awaitEndOfLine() {
	limit := holdTime
	if s.terminal {
		limit = terminalHoldTime
	}
	select {
	case <-s.more:
	case <-time.After(time.Until(s.held[0].arrived.Add(limit))):
		s.stopHolding()
	case <-s.console.closing: // the line's rank is gone
		s.holding = false
	}
}

// stopHolding lets no further piece of the open line hold others up.
func (s *sink) stopHolding() {
	if s.overdue == nil {
		s.overdue = map[source]bool{}
	}
	s.holding, s.overdue[s.last] = false, true
}

func (s *sink) writeAll(batch []item) {
	for len(batch) > 0 || !s.holding && len(s.held) > 0 {
		if !s.holding && len(s.held) > 0 {
			batch, s.held = slices.Concat(s.held, batch), nil
		}
		i := batch[0]
		if s.holding && (i.notice || i.source() != s.last && i.done != nil && s.heldCost+i.Cost() > maxHeld) {
			s.stopHolding() // a notice of ours must not overtake what is held
			continue
		}
		batch[0], batch = item{}, batch[1:]
		if s.holding && i.source() != s.last {
			s.hold(i)
			continue
		}
		s.format(i) // it copies or writes the data
		if i.done != nil {
			i.done()
		} else {
			s.heldCost -= i.Cost()
		}
	}
	s.flush()
}

// hold keeps a copy of the item, since its buffer may be much larger.
func (s *sink) hold(i item) {
	if i.done != nil {
		copied := *i.Output
		copied.Data = bytes.Clone(i.Data)
		i.done()
		i.Output, i.done, s.heldCost = &copied, nil, s.heldCost+copied.Cost()
	}
	s.held = append(s.held, i)
}

// holdsOthers reports whether other lines should wait for the end of the item's last.
func (s *sink) holdsOthers(i item) bool {
	if !i.Open {
		delete(s.overdue, i.source())
		return false
	}
	lineStart := 0
	if bytes.IndexByte(i.Data, '\n') >= 0 { // only the forward search is fast on data without lines
		lineStart = bytes.LastIndexByte(i.Data, '\n') + 1
		delete(s.overdue, i.source())
	}
	// A line that is drawn again and again, as a progress bar is, has no end in sight.
	return !s.overdue[i.source()] && bytes.IndexByte(i.Data[lineStart:], '\r') < 0
}

func (s *sink) format(i item) {
	// Unlabelled bytes stay exact. Elsewhere a line is ended before another intrudes.
	newline, data := "\n", i.Data
	if s.terminal && s.console.options.RawTerminal {
		newline = "\r\n"
		if !i.Raw {
			data = bytes.ReplaceAll(data, []byte("\n"), []byte(newline))
		}
	}
	if s.isShared() && len(data) > 0 && data[len(data)-1] != '\n' {
		data = append(slices.Clip(data), '\n')
	}
	if s.midLine && i.source() != s.last && len(data) > 0 && (i.label != nil || i.notice || s.terminal) {
		s.buffer, s.midLine = append(s.buffer, newline...), false
	}
	s.holding = s.holdsOthers(i)
	if len(data) == 0 {
		return
	}
	switch {
	case i.label != nil:
		for line := range bytes.Lines(data) {
			if !s.midLine {
				s.buffer = append(s.buffer, i.label...)
			}
			s.buffer, s.midLine = append(s.buffer, line...), false
			if len(s.buffer) >= writeSize {
				s.flush()
			}
		}
	case len(s.buffer)+len(data) >= writeSize/2:
		s.flush()
		s.write(data)
	default:
		s.buffer = append(s.buffer, data...)
	}
	s.last, s.midLine = i.source(), data[len(data)-1] != '\n'
}

func (s *sink) isShared() bool { return s.console.options.SweepJob != "" && s.file.path == "" }

func (s *sink) flush() {
	s.write(s.buffer)
	s.buffer = s.buffer[:0]
}

// write uses the system call itself: os.Stdout would answer a closed pipe by
// killing us before we have cleaned up.
func (s *sink) write(data []byte) {
	if s.isShared() && len(data) > 0 {
		defer takeTurn(s.file.fd)()
	}
	for len(data) > 0 && !s.failed.Load() {
		fd, err := s.file.acquire()
		if err == nil {
			var n int
			n, err = unix.Write(fd, data[:min(len(data), wire.LineStart+wire.WideChunk)])
			data = data[max(n, 0):]
			s.writes.Add(1)
		}
		if errors.Is(err, unix.EAGAIN) { // someone who shares the file made it non-blocking
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
		} else if !errors.Is(err, unix.EINTR) {
			s.check(err)
		}
	}
}

func (s *sink) check(err error) {
	if err != nil && !s.failed.Swap(true) {
		s.console.events.Failed(s.name, err)
	}
}

// destination is a file to write to. One with a path is opened when needed, so
// that a job may have more output files than descriptors.
type destination struct {
	fd       int // -1 while closed
	path     string
	keepOpen bool
}

func (d *destination) acquire() (fd int, err error) {
	if d.fd < 0 {
		d.fd, err = unix.Open(d.path, unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0)
	}
	return d.fd, err
}

func (d *destination) release() error {
	if d.keepOpen {
		return nil
	}
	return d.close()
}

// close is where NFS reports a full disk.
func (d *destination) close() error {
	if d.fd < 0 || d.path == "" {
		return nil
	}
	defer func() { d.fd = -1 }()
	return unix.Close(d.fd)
}
