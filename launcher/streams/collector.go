// Package streams carries the ranks' standard streams. On each host a Collector
// cuts output into lines and a Feeder hands out input. In the launcher a Console
// writes the output and a Forwarder reads the input.
//
// Each direction has a window of bytes that may be on their way. So a slow reader
// slows the writer, memory stays bounded, and other messages never queue for long.
package streams

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// Collector gathers the output of one host's ranks.
type Collector struct {
	settings wire.OutputSettings
	send     func(wire.Message)
	windows  [2]*window

	running   sync.WaitGroup
	finished  atomic.Bool
	refilled  atomic.Bool  // a window has been, since Stalled
	busyReads atomic.Int64 // that found a pipe of the usual size full
	mu        sync.Mutex
	pumps     map[*pump]bool
}

// NewCollector returns a Collector that sends Output messages.
func NewCollector(settings wire.OutputSettings, send func(wire.Message)) *Collector {
	return &Collector{
		settings: settings, send: send, pumps: map[*pump]bool{},
		windows: [2]*window{newWindow(settings.Window), newWindow(settings.Window)},
	}
}

// Open returns a descriptor for a rank's stdout and one for its stderr, which
// the caller closes. They may be the same.
func (c *Collector) Open(proc pmi.Proc, worldSize int) (fds [2]int, err error) {
	if _, wanted := slices.BinarySearch(c.settings.From, proc.Rank); c.settings.From != nil && !wanted {
		null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		return [2]int{null, null}, err
	}
	if fds[0], err = c.open(proc, wire.Stdout, worldSize); err != nil || c.settings.Merged {
		return [2]int{fds[0], fds[0]}, err
	}
	if fds[1], err = c.open(proc, wire.Stderr, worldSize); err != nil {
		unix.Close(fds[0])
	}
	return fds, err
}

func (c *Collector) open(proc pmi.Proc, stream wire.Stream, worldSize int) (theirs int, err error) {
	p := newPump(c, proc, stream, worldSize)
	if c.settings.Terminal[stream] {
		p.file, theirs = openTerminal(c.settings.Rows, c.settings.Columns, true)
	}
	if p.file == nil { // a host has only so many terminals
		if p.file, theirs, err = process.Pipe(false); err != nil {
			return -1, err
		}
	}
	c.start(p)
	return theirs, nil
}

// OpenTerminal returns a descriptor for all three streams of the rank that gets our terminal.
func (c *Collector) OpenTerminal(proc pmi.Proc, size wire.TerminalSize, feeder *Feeder) (theirs int, err error) {
	p := newPump(c, proc, wire.Stdout, 1)
	p.delay, p.raw = 0, true
	if p.file, theirs = openTerminal(size.Rows, size.Columns, false); p.file == nil {
		return -1, errors.New("its host has no terminal to give")
	}
	if err := feeder.alsoFeed(p.file); err != nil {
		p.file.Close()
		unix.Close(theirs)
		return -1, err
	}
	c.start(p)
	return theirs, nil
}

// Resize changes that terminal.
func (c *Collector) Resize(size wire.TerminalSize) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := range c.pumps {
		if raw, err := p.file.SyscallConn(); err == nil && p.raw {
			_ = raw.Control(func(fd uintptr) {
				_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
			})
		}
	}
}

func (c *Collector) start(p *pump) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pumps[p] = true
	c.running.Go(func() {
		p.run()
		p.file.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pumps, p)
	})
}

// openTerminal returns a pseudo-terminal, or nil. An exact one passes output unchanged.
func openTerminal(rows, columns uint16, exact bool) (ours *os.File, theirs int) {
	master, slave, err := pty.Open()
	if err != nil {
		return nil, -1
	}
	defer master.Close()
	defer slave.Close()
	_ = pty.Setsize(master, &pty.Winsize{Rows: rows, Cols: columns})
	if modes, err := unix.IoctlGetTermios(int(slave.Fd()), unix.TCGETS); err == nil && exact {
		modes.Oflag &^= unix.OPOST
		_ = unix.IoctlSetTermios(int(slave.Fd()), unix.TCSETS, modes)
	}
	// The files are ones that block, and would close a descriptor that we had passed on.
	own, ownErr := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	theirs, err = unix.FcntlInt(slave.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if ownErr != nil || err != nil {
		unix.Close(own)
		unix.Close(theirs)
		return nil, -1
	}
	return process.Pollable(own), theirs
}

// Taken opens the window again.
func (c *Collector) Taken(m *wire.OutputTaken) {
	c.refilled.Store(true)
	c.windows[m.Stream].add(m.Cost)
}

// Abandon lets all output flow, when nobody is left to take it.
func (c *Collector) Abandon() {
	for _, w := range c.windows {
		w.add(1 << 60)
	}
}

// Stalled reports whether output has been waiting for a reader since the last call.
func (c *Collector) Stalled() bool {
	return !c.refilled.Swap(false) && (c.windows[wire.Stdout].full() || c.windows[wire.Stderr].full())
}

// AwaitErrors waits until a rank's stderr has been sent to its end. A child may keep that
// open, so there is a limit, to which time that a slow reader costs does not count.
func (c *Collector) AwaitErrors(proc pmi.Proc, limit time.Duration) {
	const step = 5 * time.Millisecond
	stream := wire.Stderr
	if c.settings.Merged {
		stream = wire.Stdout
	}
	isOpen := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for p := range c.pumps {
			if p.proc == proc && p.stream == stream {
				return true
			}
		}
		return false
	}
	for limit > 0 && isOpen() {
		time.Sleep(step)
		if !c.windows[stream].full() {
			limit -= step
		}
	}
}

// Finish sends what the pipes hold now, and returns when all is sent.
func (c *Collector) Finish() {
	c.finished.Store(true)
	c.mu.Lock()
	for p := range c.pumps {
		_ = p.file.SetReadDeadline(time.Unix(1, 0))
	}
	c.mu.Unlock()
	c.running.Wait()
}

// window is bytes that may still be sent. It may be overdrawn.
type window struct {
	mu     sync.Mutex
	opened sync.Cond
	free   int
}

func newWindow(size int) *window {
	w := &window{free: size}
	w.opened.L = &w.mu
	return w
}

func (w *window) take(cost int, wait bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wait && w.free <= 0 {
		w.opened.Wait()
	}
	w.free -= cost
	if w.free > 0 {
		w.opened.Signal()
	}
}

func (w *window) add(cost int) { w.take(-cost, false) }

func (w *window) full() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.free <= 0
}

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
