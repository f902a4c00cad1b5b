package streams

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

const (
	readSize = 64 << 10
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
)

// A pump borrows a buffer only to read, so idle ranks cost no memory.
var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// pump reads one stream of one rank, and sends it in whole lines.
type pump struct {
	*Collector
	file    *os.File
	proc    pmi.Proc
	stream  wire.Stream
	maxLine int
	delay   time.Duration

	pending []byte    // read but not sent
	due     time.Time // when to send it without its newline, if not zero
	open    bool      // the start of the current line has been sent
}

func newPump(c *Collector, proc pmi.Proc, stream wire.Stream, worldSize int) *pump {
	p := &pump{Collector: c, proc: proc, stream: stream, delay: promptDelay}
	p.maxLine = min(max(lineBudget/worldSize, 64<<10), 1<<20)
	if worldSize == 1 && proc.World == 0 {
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
		if p.sendLines(n); finished {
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
		buffer := readBuffers.Get().(*[readSize]byte)
		defer readBuffers.Put(buffer)
		if n, readErr = unix.Read(int(fd), buffer[:]); n > 0 {
			if len(p.pending) < n { // else a long line is growing
				p.pending = append(wire.Buffer(len(p.pending)+n), p.pending...)
			}
			p.pending = append(p.pending, buffer[:n]...)
		}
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

func (p *pump) sendLines(fresh int) {
	p.bytes.Add(int64(fresh))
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
	case fresh%stdioBlock == 0:
		p.due = time.Time{}
	case p.due.IsZero():
		p.due = time.Now().Add(p.delay)
	}
}

// emit sends so many bytes. The end of an open line does not wait for the
// window, which may be full of the lines that wait for it.
func (p *pump) emit(n int, open bool) {
	m := &wire.Output{Proc: p.proc, Stream: p.stream, Open: open, Data: p.pending[:n]}
	p.windows[p.stream].take(m.Cost(), !p.open || open)
	p.pending, p.open, p.due = append([]byte(nil), p.pending[n:]...), open, time.Time{}
	p.send(m)
}
