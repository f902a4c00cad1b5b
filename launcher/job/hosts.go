package job

import (
	"cmp"
	"slices"
	"strings"
	"syscall"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// hostPhase is where a host stands. It goes through these in order, and may be lost in any.
type hostPhase int

const (
	dialled hostPhase = iota
	greeted           // its agent has said Hello
	working           // it has the job, and every world
	done
	lost
)

type host struct {
	*plan.Host
	phase     hostPhase
	used      bool   // it has had ranks
	isMute    bool   // it was lost as it did not say Done
	lossCause string // empty if it was lost with its relay
}

// hostTable is the hosts that have been dialled.
type hostTable struct {
	byID   []*host
	counts [lost + 1]int
}

func (t *hostTable) add(h *plan.Host) {
	t.byID = append(t.byID, &host{Host: h})
	t.counts[dialled]++
}

func (t *hostTable) move(h *host, to hostPhase) {
	t.counts[h.phase]--
	t.counts[to]++
	h.phase, h.Lost = to, to == lost
}

func (t *hostTable) in(phase hostPhase) (ids []wire.HostID) {
	for _, h := range t.byID {
		if h.phase == phase {
			ids = append(ids, h.ID)
		}
	}
	return ids
}

// receive takes a frame. Those that relays merge may be from no host in particular.
func (j *Job) receive(frame wire.Frame) {
	j.ending.quiet = 0
	switch m := frame.Message.(type) {
	case *wire.PMI:
		j.handlePMI(m.Message)
	case *wire.Exited:
		for _, exit := range m.Ranks {
			j.rankExited(exit)
		}
	case *wire.Usage:
		j.noteUsage(frame.Hosts, m)
	case *wire.Lost:
		j.hostsLost(frame.Hosts, m.Cause)
	default:
		if h := j.hosts.byID[frame.Hosts[0]]; h.phase < done {
			j.receiveFrom(h, m)
		}
	}
}

func (j *Job) receiveFrom(h *host, message wire.Message) {
	switch m := message.(type) {
	case *wire.Output:
		j.emit(Write{h.Host, m})
	case *wire.InputTaken:
		j.emit(InputTaken{h.ID, *m})
	case *wire.Wants:
		j.emit(Wants{h.ID, m})
	case *wire.Hello:
		j.greet(h, m)
	case *wire.Hardware:
		j.planner.Describe(h.Host, m)
		j.answered(h)
	case *wire.Started:
		j.hostStarted(h, m)
	case *wire.Failed:
		j.agentFailed(h, m)
	case *wire.Disconnected:
		j.rankDisconnected(m.Proc)
	case *wire.LastStack:
		j.noteLastStack(m)
	case *wire.LastWords:
		j.verdict.heardFrom(m.Proc, m.Explanation)
	case *wire.Remains:
		j.noteRemains(h, m)
	case *wire.Signal:
		j.interrupt(m.Signal, "the agent on "+h.Label()+" got ")
	case *wire.Suspended:
		j.confirmSuspension(h)
	case *wire.Idle:
		j.noteIdle(h, m.Ranks)
	case *wire.Done:
		j.hosts.move(h, done)
		j.stopWaitingFor(h)
	}
}

func (j *Job) greet(h *host, hello *wire.Hello) {
	h.Hello = hello
	j.hosts.move(h, greeted)
	if j.phase != running {
		return
	}
	if hello.Local && j.Verbose {
		j.say(h.Name + ": this host")
	}
	if j.planner.Survey != nil {
		j.send([]wire.HostID{h.ID}, j.planner.Survey)
	} else {
		j.answered(h)
	}
	// The agent prepares while others are reached. In a tree, the job would then
	// cross a link once for each host behind it.
	if len(j.hosts.byID) <= j.planner.Access.FanOut && j.Mode == cmdline.Launch {
		j.giveJob([]wire.HostID{h.ID})
	}
}

// giveJob also tells the hosts of the worlds and the deaths that there have been.
func (j *Job) giveJob(ids []wire.HostID) {
	if ids == nil {
		return
	}
	hosts := make([]*plan.Host, len(ids))
	for i, id := range ids {
		hosts[i] = j.hosts.byID[id].Host
		j.hosts.move(j.hosts.byID[id], working)
	}
	j.emit(GiveJob{hosts})
	for _, w := range j.worlds {
		j.send(ids, w.World)
		if w.phase == retired {
			j.send(ids, &wire.Retire{World: w.ID})
		}
	}
	if dead := j.survivors.told; dead != nil {
		j.send(ids, &wire.PMI{Dead: slices.Clip(dead)})
	}
}

// hostsLost takes the hosts that a link was lost to. The first is to blame.
func (j *Job) hostsLost(ids []wire.HostID, cause string) {
	first, mattered := j.hosts.byID[ids[0]], false
	var gone []*host
	for _, id := range ids {
		if h := j.hosts.byID[id]; h.phase < done {
			gone, mattered = append(gone, h), mattered || h.used
			j.hosts.move(h, lost)
		}
	}
	first.lossCause = cmp.Or(first.lossCause, cause)
	if mattered && (j.tolerates(wire.StatusLaunchFailure) || j.verdict.record(wire.StatusLaunchFailure, "") || !j.killing() || j.verdict.lostHosts.Any()) {
		j.verdict.addLost(first.Host, cause)
	}
	if mattered && j.policy == endJob && !j.interrupted() {
		j.finish(wire.KillRunning)
	}
	for _, h := range gone {
		j.stopWaitingFor(h)
	}
}

// stopWaitingFor is for a host that has ended. Whatever can wait for a host is listed here.
func (j *Job) stopWaitingFor(h *host) {
	j.answered(h)
	j.confirmSuspension(h)
	j.noteIdle(h, nil)
	j.verdict.stopWaitingFor(h.ID)
	j.stopQuerying(h)
	if j.Preload.IsWanted() {
		j.emit(Wants{Host: h.ID})
	}
	if !h.used {
		return
	}
	j.emit(InputTaken{h.ID, wire.InputTaken{Closed: true}})
	j.root.LoseHost(int(h.ID))
	for _, p := range j.planner.HeldOn(h.ID) {
		if j.isAlive(p) {
			j.bereave(p)
		}
		j.endRank(p, syscall.WaitStatus(syscall.SIGKILL))
	}
	for _, w := range j.worlds {
		if w.phase == starting && w.awaited[h.ID] && w.call != nil {
			j.cancel(w, h.Label()+" was lost")
		}
		j.hostStarted(h, &wire.Started{World: w.ID})
		j.retireIfEnded(w)
	}
}

func (j *Job) handlePMI(m pmi.Message) {
	switch {
	case m.Abort != nil:
		j.aborted(m.Abort)
	case m.Log != nil:
		if !j.logged[m.Log.Topic] {
			j.emit(Print{strings.TrimSuffix(m.Log.Text, "\n") + "\n"})
		}
		j.logged[m.Log.Topic] = m.Log.Topic != ""
	case m.Call != nil && m.Call.Spawn != nil:
		j.queueSpawn(m.Call)
	default:
		if deserter := j.root.Handle(m); deserter != nil {
			j.deserted(*deserter)
		}
	}
}
