package job

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/pmi"
	"gompiexec/stacks"
	"gompiexec/topology"
	"gompiexec/usage"
)

// idleRanks gathers the ranks that a fence was waiting for when the time ran out.
type idleRanks struct {
	awaited map[wire.HostID]bool
	ranks   []pmi.Proc
}

func (j *Job) timeoutCause() string { return fmt.Sprintf("the job timed out after %v", j.Timeout) }

// timedOut gives ranks little time, unless --grace says otherwise: it is often
// a hang that is being cut short. Once they have ended, it limits only the work of
// their children, and never a reader.
func (j *Job) timedOut() {
	switch {
	case j.interrupted():
		return
	case j.phase >= finishing && len(j.worlds) > 0 && j.planner.Held() == 0:
		j.ending.pressure = expired
		j.finish(wire.Hurry)
		return
	}
	if j.verdict.record(wire.StatusTimeout, j.timeoutCause()) && j.root.Fencing() {
		j.ending.idle.awaited = map[wire.HostID]bool{}
		for _, id := range j.hosts.in(working) {
			j.ending.idle.awaited[id] = true
		}
		j.tell(&wire.AskIdle{})
	}
	if len(j.worlds) > 0 && !j.killing() && (j.StateOnTimeout || !j.NoStacksOnTimeout) {
		m := wire.Query{Detail: j.StateOnTimeout}
		if !j.NoStacksOnTimeout {
			m.Stacks = &stacks.Options{All: j.Verbose, Samples: 2, Patience: 1500 * time.Millisecond}
		}
		j.query(m, theTimeout)
	} else {
		j.endForTimeout()
	}
}

// showHang follows the line about the timeout.
func (j *Job) showHang(report *usage.Job) {
	j.verdict.due = true
	j.announce()
	if j.StateOnTimeout {
		j.emit(Print{report.RankTable(true, 0)})
	}
	if tree := report.Stacks.Draw(j.Verbose); tree != "" {
		j.emit(Print{tree})
	}
	if report.Silent != nil {
		j.say("no answer from " + machines.Fold(report.Silent) + ", whose ranks are left out")
	}
}

func (j *Job) endForTimeout() {
	switch {
	case j.interrupted():
	case j.GraceIsGiven:
		j.passOn(syscall.SIGTERM, j.Grace)
	default:
		j.passOn(syscall.SIGTERM, time.Second)
	}
}

// noteIdle takes a host's ranks that are in no fence.
func (j *Job) noteIdle(h *host, ranks []pmi.Proc) {
	idle := &j.ending.idle
	if !idle.awaited[h.ID] {
		return
	}
	idle.ranks = append(idle.ranks, slices.DeleteFunc(slices.Clone(ranks), func(p pmi.Proc) bool { return !j.root.Awaits(p) })...)
	delete(idle.awaited, h.ID)
	if len(idle.awaited) > 0 || len(idle.ranks) == 0 {
		return
	}
	var numbers []int
	var hosts []*plan.Host
	for _, p := range idle.ranks {
		numbers, hosts = append(numbers, p.Rank), append(hosts, j.hostOf(p).Host)
	}
	slices.Sort(numbers)
	who := "rank "
	if len(numbers) > 1 {
		who = "ranks "
	}
	text := fmt.Sprintf("the others were waiting in a fence for %s on %s", who+topology.FormatList(numbers), plan.Fold(hosts))
	if unsaid := j.verdict.unsaid; len(unsaid) > 0 {
		unsaid[0].text += "; " + text
	} else {
		j.say(text)
	}
}
