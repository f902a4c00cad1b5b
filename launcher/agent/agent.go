// Package agent does one host's part of a job: it places and starts ranks,
// serves them PMI, carries their streams, and leaves nothing behind. The same
// code runs inside the launcher for this host, and over SSH for others.
package agent

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/check"
	"gompiexec/launcher/guard"
	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/tracer"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
	"gompiexec/topology"
	"gompiexec/usage"
)

// Options says where an agent runs.
type Options struct {
	// Remote is set in a process other than the launcher's, whose ranks must be
	// given the launcher's environment, resource limits and umask.
	Remote bool
	// Warm is set in a process that may serve further jobs.
	Warm bool
	// SlurmSetLimits is set in a process that srun has started for this job.
	SlurmSetLimits bool
	// Signals brings those that a remote agent's process gets.
	Signals <-chan unix.Signal
	// Alone is set if the job has no other host, so that nobody needs to know
	// who this one is.
	Alone bool
	// StandIn, in a simulation, gives a rank's side of its talk with PMI in place
	// of a process. The agent then touches nothing on this machine.
	StandIn func(rank int) io.ReadWriter
}

type agent struct {
	Options
	link   wire.Link
	number int // of this host

	job       *wire.Job
	guard     *guard.Guard
	tree      *tree.Tree // nil in a simulation
	store     *pmi.Host
	pmix      *sockets.Loopback // nil if the host has no loopback
	collector *streams.Collector
	feeder    *streams.Feeder
	meter     *usage.Meter
	prober    check.Prober
	name      string // of this host
	exits     *wire.Exits
	worlds    map[int]*world    // those with ranks here, until they are retired
	planned   []rankmap.Binding // for the next world

	starting      sync.WaitGroup // worlds whose ranks are being started
	explaining    sync.WaitGroup // why they could not be
	begun, killed atomic.Bool
	hasSpawned    atomic.Bool
	beginFinish   func() // may be called again
	arrivals      arrivals
	oom           oomKills
	reservation   atomic.Pointer[os.File] // of a port
	// These are held for reading while a rank starts, and while a dying one's stack is read.
	registering, tracing sync.RWMutex
	stopWatching         func() // nil without --backtrace

	mu        sync.Mutex
	all, live map[pmi.Proc]*rank
}

// Serve runs one job. It returns when the job is finished or the launcher is
// lost, with every rank ended and nothing left behind.
func Serve(link wire.Link, options Options) {
	a := &agent{Options: options, link: link, all: map[pmi.Proc]*rank{}, live: map[pmi.Proc]*rank{}, worlds: map[int]*world{}}
	a.exits = wire.NewExits(a.send)
	a.send(a.hello())

	finished := make(chan struct{})
	a.beginFinish = sync.OnceFunc(func() {
		go func() {
			defer close(finished)
			a.finish()
		}()
	})
	go func() {
		for {
			frame, err := link.Receive()
			if err != nil {
				break
			}
			if m, ok := frame.Message.(*wire.Finish); ok {
				a.stopPreloading()
				a.urge(m.Urgency)
				a.beginFinish()
			} else {
				a.handle(frame)
			}
		}
		select {
		case <-finished:
		default:
			a.stopPreloading()
			a.abandon()
			a.beginFinish()
		}
	}()
	for waiting := true; waiting; {
		select {
		case s := <-options.Signals:
			a.takeOwnSignal(s)
		case <-finished:
			waiting = false
		}
	}
	a.reservation.Load().Close()
	a.exits.Flush()
	a.send(&wire.Done{})
}

// send leaves it to the link to say who we are.
func (a *agent) send(m wire.Message) { a.link.Send(wire.Frame{Message: m}) }

// handle must not block.
func (a *agent) handle(frame wire.Frame) {
	switch m := frame.Message.(type) {
	case *wire.Survey:
		go a.survey(m)
	case *wire.Sweep: // no job follows, so this alone may block
		_ = guard.Sweep(strconv.FormatUint(uint64(process.MarkOf(m.Mark)), 10), tree.Sweep)
	case *wire.Job:
		if err := a.begin(m, int(frame.Hosts[0])); err != nil {
			a.fail(err)
		}
	}
	if a.job == nil {
		return
	}
	switch m := frame.Message.(type) {
	case *wire.World:
		a.addWorld(m)
	case *wire.Cancel:
		go a.worlds[m.World].cancel()
	case *wire.Retire:
		a.retire(m.World)
	case *wire.Bindings:
		a.planned = m.ByLocalRank
	case *wire.AskLastWords:
		go a.sendLastWords(m.Proc)
	case *wire.Offer:
		a.passOnFiles(m.World, m)
	case *wire.FilePart:
		a.passOnFiles(m.World, m)
	case *wire.Inspect:
		go a.inspect(m)
	case *wire.Probe:
		go func() { a.send(a.prober.Probe(m, lookUp)) }()
	case *wire.AskLibraries:
		if w := a.worlds[m.World]; w != nil {
			a.explaining.Go(w.sendMissingLibraries)
		}
	case *wire.AskIdle:
		a.send(&wire.Idle{Ranks: a.idleRanks()})
	case *wire.Query:
		go a.answer(m, a.name)
	case *wire.TerminalSize:
		a.collector.Resize(*m)
	case *wire.PMI:
		a.store.Handle(m.Message)
	case *wire.OutputTaken:
		a.collector.Taken(m)
	case *wire.Input:
		a.feeder.Put(m)
	case *wire.Signal:
		if endsJob(m.Signal) {
			a.stopPreloading()
		}
		a.signalRanks(m.Signal, fromLauncher)
		if m.Signal == unix.SIGTSTP {
			a.send(&wire.Suspended{})
		}
	}
}

func (a *agent) fail(err error) {
	a.send(&wire.Failed{Status: wire.StatusLaunchFailure, Cause: err.Error()})
}

func (a *agent) survey(m *wire.Survey) {
	t, err := topology.ReadHost()
	if err != nil {
		a.fail(err)
		return
	}
	if m.Devices {
		t.ReadDevices("/")
		t.ReadMIG(process.Output)
	}
	answer := &wire.Hardware{Topology: t, Env: rankmap.DeviceEnv(os.Environ())}
	if m.Torch {
		if answer.Store, err = a.offerStore(m); err != nil {
			a.fail(err)
			return
		}
	}
	a.send(answer)
}

// begin prepares for ranks, while the launcher may still be reaching other hosts.
func (a *agent) begin(job *wire.Job, number int) (err error) {
	config := pmi.Config{
		Number: number, KeepGoing: job.KeepGoing, Leftover: func(string, bool) {}, Joined: func() {},
		Send: a.sendPMI, Programs: a, Hardware: func() pmi.Hardware { return pmi.Hardware{} },
	}
	a.collector, a.feeder = streams.NewCollector(job.Output, a.send), streams.NewFeeder()
	if a.StandIn == nil {
		process.AdoptOrphans()
		process.ReserveThreads()
		if !a.SlurmSetLimits {
			process.RaiseLockedMemory()
		}
		mark := process.NewMark()
		if job.MarkSeed != 0 {
			mark = process.MarkOf(job.MarkSeed + uint64(number))
		}
		if a.guard, err = guard.New(mark); err != nil {
			return err
		}
		config.Dir, config.Leftover, config.Joined = a.guard.Dir, a.guard.Note, a.guard.NoteMPI
		config.Hardware = func() pmi.Hardware { return readHardware(a.guard.Dir) }
		a.tree = tree.New(tree.Config{Mark: a.guard.Mark, Grace: job.Grace, Stalled: a.collector.Stalled, Report: func(m *wire.Remains) { a.send(m) }})
		a.meter = usage.NewMeter("/", a.tree.Processes)
		a.oom.countLater()
		a.pmix, _ = sockets.ListenLoopback() // without it, PMI-1 and PMI-2 still work
	}
	a.store = pmi.NewHost(config)
	if a.pmix != nil {
		go a.pmix.Serve(func(socket *os.File) { a.store.ServePMIx(sockets.Conn{File: socket}) })
	}
	a.job, a.number, a.arrivals.last = job, number, map[unix.Signal][2]time.Time{}
	if job.Backtrace {
		a.stopWatching = tracer.Watch(a.noteEnd)
	}
	a.begun.Store(true)
	return nil
}

// liveRanks returns those whose end has not been reported.
func (a *agent) liveRanks() []*rank {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.live))
}

// idleRanks returns the live ranks that are in no fence.
func (a *agent) idleRanks() (idle []pmi.Proc) {
	for _, r := range a.liveRanks() {
		if r.client.Stage() != pmi.InFence {
			idle = append(idle, r.proc)
		}
	}
	return idle
}

// readHardware is for the first rank that asks, and saves each a scan of 10 to 25 ms.
func readHardware(dir string) (h pmi.Hardware) {
	if t, err := topology.ReadHost(); err == nil {
		h.Topology, h.XML = t, t.HwlocXML("/")
	}
	h.XMLFile = sync.OnceValue(func() string {
		path := filepath.Join(dir, "hwloc.xml")
		if h.XML == "" || os.WriteFile(path, []byte(h.XML), 0o600) != nil {
			return ""
		}
		return path
	})
	return h
}
