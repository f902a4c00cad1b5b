// Package launcher runs a job. One goroutine owns the job's state, and takes
// every event in turn: frames from agents, signals, timers and queries. It never
// waits for a host or a reader.
//
// A job reaches its hosts, plans and starts its first world, and then runs until
// all ranks have ended or something ends it. Every ending takes the path in
// ending.go, which remembers the first cause.
package launcher

import (
	"encoding/hex"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/fairshare"
	"gompiexec/launcher/agent"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/fleet"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

type job struct {
	*cmdline.Request
	roster *roster
	access wire.Access
	id     string
	secret string // makes the names of its worlds unique, and hard to guess
	began  time.Time

	frames  *wire.Queue[wire.Frame]
	calls   chan func()
	signals <-chan os.Signal
	fleet   *fleet.Fleet
	console *streams.Console
	input   *streams.Forwarder
	root    *pmi.Root

	agents []*host // by number
	worlds []*world
	live   int             // ranks that have not ended
	logged map[string]bool // topics of MPI libraries' messages

	launching
	ending
	suspension
	statistics
	claim *fairshare.Claim // our slots, in a pool
}

// runJob takes a dialer only in a simulation.
func runJob(request *cmdline.Request, dialer fleet.Dialer) int {
	j := &job{
		Request: request, id: strconv.Itoa(os.Getpid()), frames: wire.NewQueue[wire.Frame](), calls: make(chan func(), 16),
		logged: map[string]bool{}, ending: ending{disconnected: map[pmi.Proc]*complaint{}},
	}
	j.console = streams.NewConsole(request.Output, streams.Events{
		Taken:  func(host int, m *wire.OutputTaken) { j.fleet.Send([]int{host}, m) },
		Failed: func(name string, err error) { j.post(func() { j.outputFailed(name, err) }) },
	})
	if err := j.begin(dialer); err != nil {
		j.fail(statusOf(err), err.Error())
	}
	for !j.over() {
		j.step()
	}
	j.conclude()
	return j.status
}

func (j *job) begin(dialer fleet.Dialer) (err error) {
	if j.Mode == cmdline.Launch {
		j.signals, j.stopper = subscribe()
	}
	if j.roster, err = newRoster(j.Request); err != nil {
		return err
	}
	if err := j.joinPool(); err != nil {
		return err
	}
	j.began, j.access = time.Now(), j.roster.access()
	first, err := j.roster.firstLaunch()
	if err != nil {
		return err
	}
	j.confineToShares()
	var secret [16]byte
	if _, err := unix.Getrandom(secret[:], 0); err != nil {
		return err
	}
	j.secret = hex.EncodeToString(secret[:])
	j.root = pmi.NewRoot(func(hosts []int, m pmi.Message) { j.fleet.Send(hosts, &wire.PMI{Message: m}) }, j.KeepGoing)
	if dialer == nil {
		dialer = transport.NewDialer(j.access, j.explain)
	}
	j.fleet = fleet.New(fleet.Config{
		Access: j.access, Dialer: dialer, Up: j.frames.Put,
		Local: func(link wire.Link) { agent.Serve(link, agent.Options{Alone: j.alone}) },
	})
	if j.Timeout > 0 {
		j.after(j.Timeout, j.timedOut)
	}
	return j.beginFirst(first)
}

// step waits for one event.
func (j *job) step() {
	select {
	case <-j.frames.Ready():
		for _, frame := range j.frames.TakeAll() {
			j.handle(frame)
		}
	case call := <-j.calls:
		call()
	case signal := <-j.signals:
		j.signalled(signal)
	case <-j.console.Idle():
	}
}

// post has the job's goroutine make a call. It does not block.
func (j *job) post(call func()) {
	select {
	case j.calls <- call:
	default:
		go func() { j.calls <- call }()
	}
}

func (j *job) after(delay time.Duration, call func()) *time.Timer {
	return time.AfterFunc(delay, func() { j.calls <- call })
}

func (j *job) explain(host, how string) {
	if j.Verbose {
		j.post(func() { j.console.Say(host + ": " + how) })
	}
}

func (j *job) handle(frame wire.Frame) {
	var h *host // nil for what the keeper has merged
	if number := frame.Hosts[0]; number >= 0 {
		h = j.agents[number]
	}
	j.heard++
	switch m := frame.Message.(type) {
	case *wire.Output:
		j.console.Write(streams.Origin{Proc: m.Proc, Host: h.agent, HostName: h.name()}, m)
	case *wire.InputTaken:
		j.input.Taken(h.agent, m)
	case *wire.PMI:
		j.handlePMI(m.Message)
	case *wire.Hello:
		j.greeted(h, m)
	case *wire.Hardware:
		j.surveyed(h, m.Host)
	case *wire.Started:
		j.started(h, m)
	case *wire.Failed:
		j.agentFailed(h, m)
	case *wire.Exited:
		for _, exit := range m.Ranks {
			j.rankExited(exit)
		}
	case *wire.Disconnected:
		j.rankDisconnected(m.Proc)
	case *wire.LastWords:
		j.heardLastWords(m.Proc)
	case *wire.Remains:
		j.noteRemains(h, m)
	case *wire.Signal:
		j.interrupt(m.Signal, "the agent on "+h.name()+" got ")
	case *wire.Suspended:
		j.suspended()
	case *wire.Idle:
		j.noteIdle(m.Ranks)
	case *wire.Usage:
		j.noteUsage(frame.Hosts, m)
	case *wire.Done:
		j.dismiss(h)
	case *wire.Lost:
		j.lost(frame.Hosts, m.Cause)
	}
}

func (j *job) handlePMI(m pmi.Message) {
	switch {
	case m.Abort != nil:
		j.aborted(m.Abort)
	case m.Log != nil:
		if !j.logged[m.Log.Topic] {
			j.console.Print(strings.TrimSuffix(m.Log.Text, "\n") + "\n")
		}
		j.logged[m.Log.Topic] = m.Log.Topic != ""
	case m.Call != nil && m.Call.Spawn != nil:
		j.spawn(m.Call)
	default:
		if deserter := j.root.Handle(m); deserter != nil {
			j.deserted(*deserter)
		}
	}
}

// working returns the agents that have the job and have not ended.
func (j *job) working() (numbers []int) {
	for _, h := range j.agents {
		if h.hasJob && !h.gone {
			numbers = append(numbers, h.agent)
		}
	}
	return numbers
}

// tell sends a message to all working agents, and returns how many those are.
func (j *job) tell(m wire.Message) int {
	numbers := j.working()
	if len(numbers) > 0 {
		j.fleet.Send(numbers, m)
	}
	return len(numbers)
}
