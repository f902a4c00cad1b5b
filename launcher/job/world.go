package job

import (
	"fmt"
	"maps"
	"slices"
	"syscall"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// worldPhase is where a world stands once its ranks have been told to start.
type worldPhase int

const (
	starting  worldPhase = iota // not all its hosts have said Started
	started                     // its spawn has been answered
	cancelled                   // its spawn has failed, and its ranks are being killed
	retired                     // its ranks have ended, and it holds nothing
)

type world struct {
	*wire.World
	phase    worldPhase
	index    rankmap.Index
	call     *pmi.Call            // the spawn to answer once it has started
	awaited  map[wire.HostID]bool // the hosts that have yet to start their ranks
	warnings plan.Causes
	ranks    []rank
	// excused is set once it has been cancelled: its ranks' ends fail nothing.
	excused bool
}

func (j *Job) startWorld(l *launch) {
	w := &world{World: l.world, index: l.plan.Layout.Index(), call: l.call, awaited: map[wire.HostID]bool{}}
	w.ranks = make([]rank, w.index.Size())
	for _, run := range w.Layout {
		h := j.hosts.byID[run.Host]
		h.used, w.awaited[h.ID] = true, true
	}
	readers := j.routeInput(w)
	j.planner.Take(w.ID, l.plan)
	j.root.AddWorld(w.Layout)

	j.giveJob(j.hosts.in(greeted))
	j.worlds = append(j.worlds, w)
	alike := map[*rankmap.Placement][]wire.HostID{}
	var placements []*rankmap.Placement
	for _, id := range slices.Sorted(maps.Keys(l.plan.Bindings)) {
		placement := l.plan.Bindings[id]
		if alike[placement] == nil {
			placements = append(placements, placement)
		}
		alike[placement] = append(alike[placement], id)
	}
	for _, placement := range placements {
		j.send(alike[placement], &wire.Bindings{ByLocalRank: placement.Bindings})
	}
	j.tell(w.World)
	if readers != nil {
		j.emit(ForwardInput{readers})
	}
	if w.ID == 0 && j.ErrorsOnTerminal && !j.Output.RawTerminal {
		j.after(initPatience, initTimer, 0)
	}
	if w.ID == 0 && j.Restarts > 0 {
		j.after(steadyTime, steadyTimer, 0)
	}
	if w.ID == 0 && j.Pool != "" {
		j.scheduleCharge(0)
	}
}

// routeInput returns the hosts that we have to send stdin to. A local rank gets the file itself.
func (j *Job) routeInput(w *world) (readers []wire.HostID) {
	if w.ID > 0 || j.InputRank == wire.NoRank {
		return nil
	}
	w.Input.Rank = j.InputRank
	if j.InputRank == wire.AllRanks {
		return wire.HostIDs(w.Layout.Hosts())
	}
	h := j.hosts.byID[w.index.At(j.InputRank).Host]
	if j.Output.RawTerminal {
		w.Input.Terminal = new(j.terminalSize)
	}
	w.Input.Direct = h.Hello.Local && !j.InputOnTerminal
	if w.Input.Direct {
		return nil
	}
	return []wire.HostID{h.ID}
}

func (j *Job) hostStarted(h *host, m *wire.Started) {
	w := j.worlds[m.World]
	if w.phase != starting || !w.awaited[h.ID] {
		return
	}
	for _, warning := range m.Warnings {
		w.warnings.Add(h.Host, warning)
	}
	delete(w.awaited, h.ID)
	if len(w.awaited) > 0 {
		return
	}
	j.warn(w.warnings.Take())
	w.phase = started
	if w.call != nil {
		j.root.Reply(&pmi.Reply{ID: w.call.ID, To: w.call.From, World: w.ID})
	}
	j.retireIfEnded(w)
}

// agentFailed ends the job, unless it is only a spawn that cannot start.
func (j *Job) agentFailed(h *host, m *wire.Failed) {
	cause := h.Label() + ": " + m.Cause
	if m.Proc != nil {
		cause = j.describe(*m.Proc) + " " + m.Cause
	}
	if m.Unstarted == nil || *m.Unstarted == 0 {
		j.cannotStart(h, m)
		if !m.IsNews {
			j.finish(wire.KillRunning)
		}
	} else if w := j.worlds[*m.Unstarted]; w.phase == starting {
		j.cancel(w, cause)
	}
}

// cancel fails a spawn, and kills those of its ranks that have started.
func (j *Job) cancel(w *world, cause string) {
	if !j.killing() {
		j.say(fmt.Sprintf("%s cannot spawn: %s", j.describe(w.call.From), cause))
	}
	w.phase, w.excused = cancelled, true
	j.send(wire.HostIDs(w.Layout.Hosts()), &wire.Cancel{World: w.ID})
	j.root.Reply(&pmi.Reply{ID: w.call.ID, To: w.call.From, Failed: true})
	j.retireIfEnded(w)
}

// endRank records the end of a rank, and reports whether others wait for it in a fence.
func (j *Job) endRank(p pmi.Proc, status syscall.WaitStatus) (deserted bool) {
	w := j.worlds[p.World]
	r := &w.ranks[p.Rank]
	deserted = r.phase == alive && j.root.Leave(p)
	r.phase, r.status = exited, status
	j.planner.Release(p)
	return deserted
}

// retireIfEnded has everyone forget a world, but for what it takes to name its ranks.
func (j *Job) retireIfEnded(w *world) {
	if j.planner.Holds(w.ID) || w.phase == starting || w.phase == retired || j.planner.Held() == 0 && len(j.launches) == 0 {
		return // the last goes with the job
	}
	kept := &wire.World{World: w.World.World, Names: w.Names}
	kept.Preput = nil
	for _, c := range w.Commands {
		kept.Commands = append(kept.Commands, wire.Command{Args: []string{c.Args[0]}, CPUsPerRank: c.CPUsPerRank})
	}
	w.World, w.phase, w.call, w.awaited = kept, retired, nil, nil
	j.root.Retire(w.ID)
	j.tell(&wire.Retire{World: w.ID})
	j.emit(Retire{w.ID})
}

func (j *Job) isAlive(p pmi.Proc) bool { return j.worlds[p.World].ranks[p.Rank].phase == alive }

func (j *Job) hostOf(p pmi.Proc) *host { return j.hosts.byID[j.worlds[p.World].index.At(p.Rank).Host] }

func (j *Job) commandOf(p pmi.Proc) wire.Command {
	w := j.worlds[p.World]
	return w.Commands[w.index.At(p.Rank).App]
}

// describe starts a sentence about a rank, as in "rank 3 on node2 (./app)".
func (j *Job) describe(p pmi.Proc) string {
	spawned := ""
	if p.World > 0 {
		spawned = fmt.Sprintf(" of spawn %d", p.World)
	}
	return fmt.Sprintf("rank %d%s on %s (%s)", p.Rank, spawned, j.hostOf(p).Label(), j.commandOf(p).Args[0])
}
