package streams

import (
	"bytes"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

const (
	// A line may take 1 MiB in a job of up to 8 ranks, down to 64 KiB from 128.
	lineBudget = 8 << 20
	// The start of a line is shown after this long without the rest: it may be a prompt.
	promptDelay         = 200 * time.Millisecond
	terminalPromptDelay = 20 * time.Millisecond
	// C's stdio writes to a pipe in such blocks, which end anywhere in a line.
	// The rest may take hours, and is no prompt.
	stdioBlock = 4096
	// maxPipeContents is the most that a pipe holds for an ordinary user.
	maxPipeContents = 1 << 20
	// widePipes is few: past 64 MiB in all of a user's pipes, new ones get only two pages.
	widePipes = 4
)

// widen gives a busy pipe more room, so that its two ends wake each other less often.
func widen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, maxPipeContents)
	return err == nil
}

// pump reads one stream of one rank, and sends it in whole lines.
type pump struct {
	*Collector
	file    *os.File
	proc    pmi.Proc
	stream  wire.Stream
	maxLine int
	delay   time.Duration
	raw     bool
	chunk   int // how much to read at a time

	pending []byte    // read but not sent
	due     time.Time // when to send it without its newline, if not zero
	open    bool      // the start of the current line has been sent
}

func newPump(c *Collector, proc pmi.Proc, stream wire.Stream, worldSize int) *pump {
	p := &pump{Collector: c, proc: proc, stream: stream, delay: promptDelay, chunk: wire.Chunk}
	p.maxLine = min(max(lineBudget/worldSize, 64<<10), 1<<20)
	if worldSize == 1 && proc.World == 0 && !c.settings.LineBuffered && !c.settings.WholeLines {
		p.delay = 0
	} else if c.settings.Terminal[stream] {
		p.delay = terminalPromptDelay
	}
	return p
}

func (p *pump) run() {
	for lastBytes := 0; lastBytes <= maxPipeContents; {
		_ = p.file.SetReadDeadline(p.due)
		finished := p.finished.Load()
		n, err := p.read(!finished)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// On a starved host, the rest may be there although the time is up.
			if n, err = p.read(false); errors.Is(err, unix.EAGAIN) && !p.finished.Load() {
				p.emit(len(p.pending), true)
				continue
			}
		}
		if err != nil {
			break
		}
		p.sendLines(n)
		if finished {
			lastBytes += n
		}
	}
	if len(p.pending) > 0 || p.open {
		p.emit(len(p.pending), false)
	}
}

// read adds to what is pending.
func (p *pump) read(wait bool) (n int, err error) {
	raw, err := p.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var readErr error
	try := func(fd uintptr) bool {
		n, readErr = p.readChunk(int(fd))
		return !errors.Is(readErr, unix.EAGAIN)
	}
	if wait {
		err = raw.Read(try)
	} else {
		err = raw.Control(func(fd uintptr) { try(fd) })
	}
	if err == nil && n == 0 {
		return 0, io.EOF
	}
	if err == nil {
		err = readErr
	}
	return n, err
}

// readChunk borrows a buffer, so idle ranks cost no memory, and keeps it only if it is well filled.
func (p *pump) readChunk(fd int) (int, error) {
	buffer, start := wire.Buffer(p.chunk), min(len(p.pending), wire.LineStart)
	n, err := unix.Read(fd, buffer[start:start+p.chunk])
	if n > p.chunk/4 && start == len(p.pending) {
		p.pending = append(buffer, p.pending...)[:start+n]
	} else {
		p.pending = append(p.pending, buffer[start:start+max(n, 0)]...)
		wire.Recycle(buffer)
	}
	if n == wire.Chunk && p.chunk == wire.Chunk && p.busyReads.Add(1) <= widePipes && widen(fd) {
		p.chunk = wire.WideChunk
	}
	return n, err
}

func (p *pump) sendLines(fresh int) {
	// Only the forward search is fast on data without lines.
	if p.delay > 0 && bytes.IndexByte(p.pending[len(p.pending)-fresh:], '\n') >= 0 {
		p.emit(bytes.LastIndexByte(p.pending, '\n')+1, false)
	}
	switch {
	case len(p.pending) == 0:
	case p.delay == 0:
		p.emit(len(p.pending), p.pending[len(p.pending)-1] != '\n')
	case len(p.pending) > p.maxLine:
		p.emit(len(p.pending), false)
	case fresh%stdioBlock == 0 || p.settings.LineBuffered || p.settings.WholeLines:
		p.due = time.Time{}
	case p.due.IsZero():
		p.due = time.Now().Add(p.delay)
	}
}

// emit sends so many bytes. The end of an open line does not wait for the
// window, which may be full of the lines that wait for it.
func (p *pump) emit(n int, open bool) {
	m := &wire.Output{Proc: p.proc, Stream: p.stream, Open: open && !p.raw, Raw: p.raw, Data: p.pending[:n]}
	p.windows[p.stream].take(m.Cost(), !p.open || open)
	p.pending, p.open, p.due = append([]byte(nil), p.pending[n:]...), open, time.Time{}
	p.send(m)
}
