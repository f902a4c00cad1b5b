// Package launcher has the modes, and the loop that runs a job: it gives the job's state
// machine each event in turn, and carries out the effects. Nothing on the loop blocks.
// Whatever might is a task, which runs beside it and ends with an event.
package launcher

import (
	"context"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/fleet"
	"gompiexec/launcher/job"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/process"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/usage"
)

type loop struct {
	*cmdline.Request
	id     string
	began  time.Time
	events *wire.Queue[job.Event]

	signals  <-chan os.Signal
	stopper  func() *process.Stopper // waits until signals are ours
	console  *streams.Console
	terminal streams.Terminal
	planner  *plan.Planner
	dialer   fleet.Dialer
	fleet    *fleet.Fleet
	input    *streams.Forwarder
	pool     *poolClaim
	ports    portClaims
	senders  sync.Map // of preloaded files, by world
	stat     statServer

	// These are for --restarts.
	attempt      int
	seed         uint64
	inputStart   int64
	replacements plan.Replacements
	current      atomic.Pointer[fleet.Fleet] // for other goroutines
	endAgents    func()                      // nil unless we hold them between attempts
	stopping     context.Context             // ends when the job does
	cancel       context.CancelFunc

	// These are for a job of a sweep.
	swept     *plan.Surroundings // its hosts; nil outside one
	findSpare func(lost machines.Host) (spare machines.Host, found bool)
	measures  bool
	measured  *usage.Job
	hasOpened bool

	timers    []*time.Timer // the long ones
	forAgents *wire.Job
	flushing  bool
}

func newLoop(request *cmdline.Request, dialer fleet.Dialer) *loop {
	l := &loop{Request: request, id: strconv.Itoa(os.Getpid()), events: wire.NewQueue[job.Event](), dialer: dialer, ports: portClaims{}}
	l.stopping, l.cancel = context.WithCancel(context.Background())
	if request.Restarts > 0 {
		l.seed, l.inputStart = rand.Uint64()|1<<60, streams.InputOffset()
	}
	l.console = streams.NewConsole(request.Output, streams.Events{
		Taken:  func(host wire.HostID, m *wire.OutputTaken) { l.current.Load().Send([]wire.HostID{host}, m) },
		Failed: func(name string, err error) { l.events.Put(job.StreamFailed{Action: "write to " + name, Err: err}) },
	})
	return l
}

// runJob takes a dialer only in a simulation.
func runJob(request *cmdline.Request, dialer fleet.Dialer) int {
	l := newLoop(request, dialer)
	if request.Mode == cmdline.Launch {
		l.signals, l.stopper = subscribe(request.Output.RawTerminal)
	}
	if request.Mode == cmdline.Launch && request.Output.RawTerminal {
		if !streams.InputIsTerminal() {
			Complain(errors.New("--pty needs a terminal for our stdin"))
			return wire.StatusUsage
		}
		defer l.terminal.Restore()
		l.events.Put(job.Resized(streams.TerminalSize()))
	}
	return l.runMachine()
}

// runMachine returns the job's status.
func (l *loop) runMachine() int {
	defer func() {
		for _, timer := range l.timers {
			timer.Stop()
		}
		l.ports.releaseAll()
	}()
	var secret [16]byte
	if _, err := unix.Getrandom(secret[:], 0); err != nil {
		Complain(err)
		return wire.StatusFailure
	}
	machine := job.New(job.Config{
		Request: l.Request, Measures: l.measures, Secret: hex.EncodeToString(secret[:]),
		ErrorsOnTerminal: l.console.ErrorsGoToTerminal() && l.swept == nil, InputOnTerminal: streams.InputIsTerminal(),
	})
	for events := []job.Event{job.Begun{}}; ; events = l.await() {
		for _, event := range events {
			if prepared, ok := event.(job.Prepared); ok {
				l.planner = prepared.Planner
			}
			for _, effect := range machine.Step(event) {
				if exit, ok := effect.(job.Exit); ok {
					return exit.Status
				}
				l.carryOut(effect)
			}
		}
	}
}

// await waits for events. It may return none.
func (l *loop) await() []job.Event {
	if l.flushing && !l.console.Busy() { // so it follows any failure to write
		l.flushing = false
		l.events.Put(job.Finished{Task: job.Flushing})
	}
	select {
	case <-l.events.Ready():
		return l.events.TakeAll()
	case signal := <-l.signals:
		return l.signalEvents(signal.(unix.Signal))
	case <-l.console.Idle():
		return nil
	}
}

func (l *loop) carryOut(effect job.Effect) {
	switch e := effect.(type) {
	case job.Write:
		l.console.Write(streams.Origin{Proc: e.Output.Proc, Host: e.Host.ID, HostName: e.Host.Label()}, e.Output)
	case job.Send:
		l.fleet.Send(e.Hosts, e.Message)
	case job.Say:
		l.console.Say(e.Text)
	case job.Print:
		l.console.Print(e.Text)
	case job.After:
		events := l.events // and not all of the loop, which a sweep is to forget
		timer := time.AfterFunc(e.Delay, func() { events.Put(e.Timer) })
		if e.Delay >= l.Timeout && l.Timeout > 0 {
			l.timers = append(l.timers, timer)
		}
	case job.Task:
		l.begin(e)
	case job.Connect:
		l.connect(e)
	case job.GiveJob:
		l.giveJob(e.Hosts)
	case job.ReadHints:
		go func() {
			hints, err := l.planner.ReadHints(e.Spawn, e.Dir)
			l.events.Put(job.HintsRead{Hints: hints, Err: err})
		}()
	case job.Show:
		l.show(e.Plan)
	case job.Open:
		l.open(e.World)
	case job.Retire:
		l.ports.release(e.World)
		l.senders.Delete(e.World)
	case job.ForwardInput:
		fleet := l.fleet
		l.input = streams.Forward(l.input, e.Hosts, func(m *wire.Input) { fleet.Send(e.Hosts, m) },
			func(err error) { l.events.Put(job.StreamFailed{Action: "read stdin", Err: err}) })
	case job.InputTaken:
		if l.input != nil {
			l.input.Taken(e.Host, &e.InputTaken)
		}
	case job.Wants:
		l.passOnWants(e.Host, e.Wants)
	case job.Answer:
		l.stat.answer(e.Caller, l.completed(e.Usage))
	case job.Charge:
		l.pool.charge(e.Seconds)
	case job.Watch:
		waits, stuck := l.console.Busy(), e.CheckReader && l.console.ReaderIsStuck(job.WatchTick, e.Patient)
		time.AfterFunc(job.WatchTick, func() { l.events.Put(job.Watched{OutputWaits: waits, ReaderIsStuck: stuck, Attempt: e.Attempt}) })
	case job.Abandon:
		l.console.Abandon(e.Hosts)
	case job.Dismiss:
		go l.fleet.Close()
		l.fleet, l.forAgents, l.attempt = nil, nil, l.attempt+1
	case job.Recover:
		l.began = time.Now()
		go func() { l.postPlanner(l.recoverHosts(e)) }()
	case job.Close:
		l.close(e.Usage)
	}
}

func (l *loop) connect(e job.Connect) {
	if l.dialer == nil {
		direct := transport.NewDialer(l.accessOf(l.planner), l.explain)
		l.dialer = direct
		if l.accessOf(l.planner).Lasts {
			l.dialer, l.endAgents = fleet.Lasting(direct)
		}
	}
	if attempt := l.attempt; l.fleet == nil {
		l.fleet = fleet.New(fleet.Config{
			Access: l.accessOf(l.planner), Dialer: l.dialer, TakesOver: l.KeepGoing, Local: l.serveHere(e.Alone),
			Up: func(f wire.Frame) {
				f.Job = attempt
				l.events.Put(job.Received(f))
			},
		})
		l.current.Store(l.fleet)
	}
	l.fleet.Connect(e.Targets)
}

func (l *loop) accessOf(p *plan.Planner) wire.Access {
	access := p.Access
	access.Lasts = access.Lasts || l.Restarts > 0 || l.swept != nil
	return access
}

func (l *loop) serveHere(alone bool) func(wire.Link) {
	return func(link wire.Link) { agent.Serve(link, agent.Options{Alone: alone, Warm: l.swept != nil}) }
}

func (l *loop) explain(host, how string) {
	if l.Verbose {
		l.events.Put(job.Noted{Text: host + ": " + how})
	}
}

func (l *loop) giveJob(hosts []*plan.Host) {
	if l.forAgents == nil {
		l.forAgents = &wire.Job{
			ID: l.id, Restart: l.attempt, Unset: l.Unset, Interface: l.Interface, KeepGoing: l.KeepGoing, FaultTolerant: l.FaultTolerant, Grace: l.Grace, Backtrace: l.Backtrace, AllFrames: l.Verbose,
			HostTimeout: l.planner.Access.Timeout, InBatch: l.planner.Access.Batch != "", InFiles: l.InFiles, NoHostnames: l.NoHostnames,
			Output: l.console.Settings(len(l.planner.Enlisted)), Apinfo: l.Apinfo, FinalUsage: l.ReportUsage || l.measures || l.Pool != "",
		}
		if l.Restarts > 0 {
			l.forAgents.MarkSeed = l.markSeed(l.attempt)
		}
	}
	for _, h := range hosts {
		if !h.Hello.Local && l.forAgents.Env == nil { // a local agent has all this already
			withEnv := *l.forAgents
			withEnv.Env, withEnv.Limits = agent.Forwardable(l.planner.Access), wire.Limits(process.OwnLimits())
			l.forAgents = &withEnv
		}
	}
	l.fleet.Send(idsOf(hosts), l.forAgents)
}
