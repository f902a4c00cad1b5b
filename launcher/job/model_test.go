package job

import (
	"fmt"
	"slices"
	"syscall"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// modelAgent answers as an agent does, one message or step of a rank at a time.
type modelAgent struct {
	*history
	id       wire.HostID
	up, down []wire.Message
	ranks    []*modelRank

	hasJob, finishing bool
	ended             bool // it has said Done, or is lost
	gone              bool // the launcher knows, or is about to
	owesInput         bool
}

type step int

const (
	reads step = iota // stdin, which flows once every host has taken its part
	fences
	fetches
	spawns
	exits
)

type modelRank struct {
	proc    pmi.Proc
	size    int
	script  []step
	waits   bool
	inFence bool // and its host has not arrived
	arrived bool
	left    bool // PMI
	dead    bool
}

func (a *modelAgent) move() bool {
	for first := a.IntN(3); ; first = 0 {
		switch {
		case first <= 0 && len(a.up) > 0:
			a.deliver()
		case first <= 1 && len(a.down) > 0 && !a.ended:
			m := a.down[0]
			a.down = a.down[1:]
			a.receive(m)
		case a.runRank():
		case first > 0:
			continue
		default:
			return false
		}
		return true
	}
}

func (a *modelAgent) deliver() {
	frame := Received{Job: a.attempt, Hosts: []wire.HostID{a.id}, Message: a.up[0]}
	a.up = a.up[1:]
	switch frame.Message.(type) {
	case *wire.Exited, *wire.PMI:
		if a.keeper {
			frame.Hosts[0] = wire.Keeper
		}
	case *wire.Done:
		a.gone = true
	}
	a.step(frame)
}

func (a *modelAgent) send(m wire.Message) {
	if !a.ended {
		a.up = append(a.up, m)
	}
}

func (a *modelAgent) sendPMI(m pmi.Message) { a.send(&wire.PMI{Message: m}) }

func (a *modelAgent) receive(message wire.Message) {
	switch m := message.(type) {
	case *wire.Survey:
		a.send(&wire.Hardware{Topology: a.hardware})
	case *wire.World:
		a.require(a.hasJob, "a world comes before the job")
		a.start(m)
	case *wire.Cancel:
		a.kill(func(r *modelRank) bool { return r.proc.World == m.World })
	case *wire.Signal:
		switch m.Signal {
		case syscall.SIGTSTP:
			a.send(&wire.Suspended{})
		case syscall.SIGTERM, syscall.SIGINT:
			a.kill(func(*modelRank) bool { return !a.oneIn(4) })
		}
	case *wire.Finish:
		a.finishing = true
		a.kill(func(*modelRank) bool { return m.Urgency >= wire.KillRunning })
		a.require(!slices.ContainsFunc(a.ranks, func(r *modelRank) bool { return !r.dead }), "a job finishes gently while ranks run")
		a.send(&wire.Done{})
		a.ended = true
	case *wire.Query:
		a.send(&wire.Usage{ID: m.ID})
	case *wire.AskIdle:
		a.send(&wire.Idle{})
	case *wire.AskLastWords:
		a.send(&wire.LastWords{Proc: m.Proc})
	case *wire.PMI:
		a.receivePMI(m.Message)
	}
}

func (a *modelAgent) receivePMI(m pmi.Message) {
	if m.Call != nil {
		a.sendPMI(pmi.Message{Reply: &pmi.Reply{ID: m.Call.ID, To: m.Call.From}})
	}
	for _, r := range a.ranks {
		if m.Release != nil && m.Release.Fence.Members[0].World == r.proc.World && r.arrived {
			r.waits, r.arrived = false, false
		} else if m.Reply != nil && m.Reply.To == r.proc {
			a.require(r.waits || r.left, "a request is answered twice")
			r.waits = false
		}
	}
}

func (a *modelAgent) start(m *wire.World) {
	places := m.Layout.On(int(a.id))
	for _, place := range places {
		r := &modelRank{proc: pmi.Proc{World: m.ID, Rank: place.Rank}, size: m.Layout.Size()}
		if m.Input.Rank == wire.AllRanks {
			r.script = append(r.script, reads)
		}
		for _, s := range []step{spawns, fetches, fences, spawns, fetches, exits} {
			if s == fences || s == exits || a.oneIn(6+10*m.ID) {
				r.script = append(r.script, s)
			}
		}
		a.ranks = append(a.ranks, r)
	}
	switch {
	case places == nil:
	case a.faults > 0 && a.oneIn(20-min(m.ID, 1)*15):
		a.send(&wire.Failed{Status: wire.StatusNotFound, Unstarted: &m.ID})
		a.kill(func(r *modelRank) bool { return r.proc.World == m.ID })
	default:
		a.send(&wire.Started{World: m.ID})
		if m.Input.Rank == wire.AllRanks {
			a.send(&wire.InputTaken{})
		}
	}
}

func (a *modelAgent) kill(chosen func(*modelRank) bool) {
	for _, r := range a.ranks {
		if !r.dead && chosen(r) {
			a.exit(r, wire.Exit{Status: syscall.WaitStatus(syscall.SIGKILL), ByUs: true})
		}
	}
}

func (a *modelAgent) exit(r *modelRank, exit wire.Exit) {
	r.dead, r.left, exit.Proc = true, true, r.proc
	a.arriveIfComplete(r)
	a.send(&wire.Exited{Ranks: []wire.Exit{exit}})
}

func (a *modelAgent) failRank() {
	if len(a.ranks) == 0 {
		return
	}
	switch r, kind := a.ranks[a.IntN(len(a.ranks))], a.IntN(5); {
	case r.left:
	case kind == 0:
		a.sendPMI(pmi.Message{Abort: &pmi.Abort{Proc: r.proc, Code: 7}})
	case kind == 1:
		a.send(&wire.Disconnected{Proc: r.proc})
		r.left, r.waits, r.script = true, false, []step{exits}
		a.arriveIfComplete(r)
	case kind == 2: // it is no MPI program, and only the others' fence makes that a failure
		a.exit(r, wire.Exit{Stage: pmi.NotStarted})
	default:
		a.exit(r, wire.Exit{Status: syscall.WaitStatus((2 + a.IntN(4)) << 8), Stage: pmi.Running})
	}
}

func (a *modelAgent) runRank() bool {
	for i, start := 0, a.IntN(len(a.ranks)+1); i < len(a.ranks) && !a.ended; i++ {
		r := a.ranks[(start+i)%len(a.ranks)]
		if r.dead || r.waits || r.script[0] == reads && slices.ContainsFunc(a.agents, func(a *modelAgent) bool { return a.owesInput }) {
			continue
		}
		next := r.script[0]
		r.script, r.waits = r.script[1:], next != reads
		call := &pmi.Call{ID: len(r.script), From: r.proc}
		switch next {
		case fences:
			r.inFence = true
			a.sendPMI(pmi.Message{Waiting: &pmi.Waiting{Fence: r.fence(), Host: int(a.id)}})
			a.arriveIfComplete(r)
		case fetches:
			call.Fetch = &pmi.Proc{World: r.proc.World, Rank: a.IntN(r.size)}
			a.sendPMI(pmi.Message{Call: call})
		case spawns:
			call.Spawn = &pmi.Spawn{Commands: []pmi.SpawnCommand{{Args: []string{"child"}, Ranks: 1 + a.IntN(3)}}}
			if a.oneIn(4) {
				call.Spawn.Commands[0].Hosts = fmt.Sprint("n", 1+a.IntN(hostCount+1))
			}
			a.sendPMI(pmi.Message{Call: call})
		case exits:
			if r.left {
				a.exit(r, wire.Exit{Status: 9 << 8, Stage: pmi.Running})
			} else {
				a.exit(r, wire.Exit{Stage: pmi.Finalized})
			}
		}
		return true
	}
	return false
}

func (r *modelRank) fence() pmi.Fence {
	return pmi.Fence{Members: []pmi.Span{{World: r.proc.World, Count: r.size}}}
}

// arriveIfComplete follows pmi.Host: in a job that keeps going, a rank that has left is not waited for.
func (a *modelAgent) arriveIfComplete(member *modelRank) {
	var in []*modelRank
	for _, r := range a.ranks {
		if r.proc.World != member.proc.World {
			continue
		}
		if r.inFence {
			in = append(in, r)
		} else if !r.left || !a.job.KeepGoing {
			return
		}
	}
	for _, r := range in {
		r.inFence, r.arrived = false, true
	}
	if in != nil {
		a.sendPMI(pmi.Message{Arrival: &pmi.Arrival{Fence: member.fence(), Hosts: []int{int(a.id)}}})
	}
}
