package streams

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// Options is what the user asked of the output.
type Options struct {
	Label        Pattern
	Files        [2]Pattern // by stream; empty for our own
	Echo         bool       // write to our own stream as well as to the file
	Merged       bool       // stderr goes with stdout
	LineBuffered bool
	SweepJob     string // the job's line, if other jobs share our streams
	RawTerminal  bool   // one rank has our terminal, which does not turn \n into \r\n
	From         []int  // the only ranks to show, in order, if not nil
}

// Events is how a Console reports. The functions must not block.
type Events struct {
	Taken  func(host wire.HostID, m *wire.OutputTaken)
	Failed func(name string, err error)
}

// Console writes the ranks' output, and our own messages. Its methods are for one
// goroutine and never block, but for Create and CloseFiles, which others may call.
type Console struct {
	options   Options
	events    Events
	settings  wire.OutputSettings
	own       [2]*sink
	abandoned bool

	writers atomic.Int32
	idle    chan struct{}
	closing chan struct{}

	endOutput func()

	opening sync.Mutex // is held while a file may block
	paths   map[string]*sink

	mu     sync.Mutex
	files  map[fileID]*sink
	routes map[pmi.Proc][2]*sink // to files
	owed   map[account]int       // written, but not yet given back
}

type fileID struct{ device, inode uint64 }

// account is the window of one stream of one host.
type account struct {
	host   wire.HostID
	stream wire.Stream
}

// NewConsole returns a Console on this process's stdout and stderr.
func NewConsole(options Options, events Events) *Console {
	c := &Console{
		options: options, events: events, idle: make(chan struct{}, 1), closing: make(chan struct{}),
		files: map[fileID]*sink{}, paths: map[string]*sink{}, routes: map[pmi.Proc][2]*sink{}, owed: map[account]int{},
	}
	c.endOutput = sync.OnceFunc(func() { close(c.closing) })
	for stream, fd := range [...]int{unix.Stdout, unix.Stderr} {
		c.own[stream] = c.sinkFor(streamNames[stream], destination{fd: fd, keepOpen: true})
		if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil {
			c.own[stream].terminal = true
			c.settings.Terminal[stream] = options.Files[stream] == ""
			c.settings.Rows, c.settings.Columns = size.Row, size.Col
		}
	}
	// Where the two streams end up alike, one pipe also keeps a rank's order.
	alike := options.Files[0] == options.Files[1] && !strings.Contains(string(options.Label+options.Files[0]), "%s") &&
		(c.own[0] == c.own[1] || options.Files[0] != "" && !options.Echo)
	c.settings.Merged, c.settings.From, c.settings.LineBuffered = options.Merged || alike, options.From, options.LineBuffered
	c.settings.WholeLines = options.SweepJob != ""
	return c
}

// sinkFor gives one sink to each file, however it was named: two would mix lines.
func (c *Console) sinkFor(name string, file destination) *sink {
	var stat unix.Stat_t
	_ = unix.Fstat(file.fd, &stat)
	id := fileID{stat.Dev, stat.Ino}
	if c.files[id] != nil {
		_ = file.close()
		return c.files[id]
	}
	const maxOpen = 256
	probe := file.fd
	if stat.Mode&unix.S_IFMT == unix.S_IFREG {
		probe = -1
	}
	file.keepOpen = len(c.files) < maxOpen || probe >= 0
	_ = file.release()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[id] = &sink{console: c, name: name, file: file, probe: probe, more: make(chan struct{}, 1)}
	return c.files[id]
}

// Settings returns what agents need to know, for a job on so many hosts.
func (c *Console) Settings(hosts int) wire.OutputSettings {
	if c.settings.Window == 0 {
		c.settings.Window = min(max(8<<20/hosts, 64<<10), 2<<20)
	}
	return c.settings
}

// ErrorsGoToTerminal reports whether our stderr is a terminal.
func (c *Console) ErrorsGoToTerminal() bool { return c.own[wire.Stderr].terminal }

// HasFiles reports whether Create has anything to do.
func (c *Console) HasFiles() bool { return c.options.Files != [2]Pattern{} }

// Create makes a rank's output files, empty, so that a bad name fails the job
// before it starts.
func (c *Console) Create(o Origin) error {
	c.opening.Lock()
	defer c.opening.Unlock()
	var route [2]*sink
	for stream, pattern := range c.options.Files {
		if pattern == "" || c.options.Merged && stream == int(wire.Stderr) {
			continue
		}
		path := string(pattern.expand(o, wire.Stream(stream), time.Now()))
		if c.paths[path] == nil {
			_ = os.MkdirAll(filepath.Dir(path), 0o777) // the open tells what is wrong
			fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_CLOEXEC, 0o666)
			if err != nil {
				return fmt.Errorf("cannot create %s: %w", path, err)
			}
			known := len(c.files)
			c.paths[path] = c.sinkFor(path, destination{fd: fd, path: path})
			if len(c.files) > known {
				_ = os.Truncate(path, 0) // fails for a device or a pipe
			}
		}
		route[stream] = c.paths[path]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.routes[o.Proc] = route
	return nil
}

// Write queues a rank's output.
func (c *Console) Write(o Origin, m *wire.Output) {
	if c.abandoned {
		return
	}
	i := item{Output: m, arrived: time.Now()}
	sinks := []*sink{c.own[m.Stream]}
	c.mu.Lock()
	file := c.routes[m.Proc][m.Stream]
	c.mu.Unlock()
	if !m.Raw {
		i.label = c.options.Label.expand(o, m.Stream, i.arrived)
	}
	if file != nil && (c.options.Echo || m.Raw) {
		sinks = append(sinks, file)
	} else if file != nil {
		sinks[0] = file
	}
	from, copies := account{o.Host, m.Stream}, new(atomic.Int32)
	i.done = func() {
		if int(copies.Add(1)) == len(sinks) {
			c.giveBack(from, m.Cost())
			wire.Recycle(m.Data)
		}
	}
	for _, s := range sinks {
		s.put(i)
	}
}

// giveBack opens a window again, a quarter at a time.
func (c *Console) giveBack(a account, cost int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owed[a] += cost
	if c.owed[a] >= c.settings.Window/4 {
		c.events.Taken(a.host, &wire.OutputTaken{Stream: a.stream, Cost: c.owed[a]})
		c.owed[a] = 0
	}
}

// Print queues text for stderr as it is, starting on a line of its own.
func (c *Console) Print(text string) {
	c.own[wire.Stderr].put(item{Output: &wire.Output{Data: []byte(text)}, notice: true, done: func() {}})
}

// Say queues a message of ours.
func (c *Console) Say(message string) {
	if c.options.SweepJob != "" {
		message = "job " + c.options.SweepJob + ": " + message
	}
	c.Print(Message(message))
}

// HasFailed reports whether our stdout could not be written.
func (c *Console) HasFailed() bool { return c.own[wire.Stdout].failed.Load() }

// Message puts our name in front of each line, and defuses control characters.
func Message(message string) string {
	var text strings.Builder
	for line := range strings.SplitSeq(strings.TrimRight(message, "\n"), "\n") {
		text.WriteString("gompiexec: " + strings.Map(printable, strings.TrimSuffix(line, "\r")) + "\n")
	}
	return text.String()
}

func printable(r rune) rune {
	if r < ' ' && r != '\t' || r >= 0x7f && r < 0xa0 {
		return '?'
	}
	return r
}

// Busy reports whether anything is still to be written. If so, Idle will signal.
func (c *Console) Busy() bool { return c.writers.Load() > 0 }

// Idle signals when the Console may have stopped being Busy.
func (c *Console) Idle() <-chan struct{} { return c.idle }

func (c *Console) writerDone() {
	if c.writers.Add(-1) == 0 {
		notify(c.idle)
	}
}

// EndOfOutput says that no more lines will be completed.
func (c *Console) EndOfOutput() { c.endOutput() }

// Abandon drops all further output of ranks, and opens every window for good.
func (c *Console) Abandon(hosts []wire.HostID) {
	c.abandoned = true
	for _, host := range hosts {
		for stream := range streamNames {
			c.events.Taken(host, &wire.OutputTaken{Stream: wire.Stream(stream), Cost: 1 << 50})
		}
	}
}

// CloseFiles closes the output files that have all been written. It leaves them all to our
// exit if one is still being opened.
func (c *Console) CloseFiles() {
	if !c.opening.TryLock() {
		return
	}
	defer c.opening.Unlock()
	for _, s := range c.paths {
		s.mu.Lock()
		idle := !s.running && s != c.own[wire.Stdout] && s != c.own[wire.Stderr]
		s.mu.Unlock()
		if idle {
			s.check(s.file.close())
		}
	}
}
