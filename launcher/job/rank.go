package job

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// rankPhase is where a rank stands. It may skip the second.
type rankPhase uint8

const (
	alive        rankPhase = iota
	disconnected           // its MPI program has ended without finalizing, and its script runs on
	exited
)

type rank struct {
	phase  rankPhase
	status syscall.WaitStatus
}

const notFinalized = "exited without calling MPI_Finalize"

func (j *Job) rankExited(exit wire.Exit) {
	w := j.worlds[exit.Proc.World]
	before := w.ranks[exit.Proc.Rank].phase
	if before == exited {
		return
	}
	j.diagnose(exit)
	if before == alive && exit.Stage != pmi.Finalized && !w.excused {
		j.bereave(exit.Proc)
	}
	j.survivors.endedWell = j.survivors.endedWell || exit.Clean() && before == alive
	if signal := exit.Status.Signal(); signal == unix.SIGUSR1 || signal == unix.SIGUSR2 { // which we have passed on
		j.attempts.isFinal = true
	}
	deserted := j.endRank(exit.Proc, exit.Status)
	status, what := exitStatus(exit.Status), ""
	switch {
	case exit.Status.Signaled():
		what = "was killed by " + wire.SignalName(exit.Status.Signal())
	case status != 0:
		what = fmt.Sprintf("exited with status %d", status)
	case !exit.Clean():
		status, what = wire.StatusFailure, notFinalized
	}
	if what != "" {
		what += exit.Explanation
	}
	switch {
	case before == disconnected:
		if !exit.ByUs && what != "" {
			j.tolerates(status)
			j.verdict.revise(exit.Proc, status, j.describe(exit.Proc)+" "+what)
		}
	case j.excuses(exit.Proc):
	case exit.Status.Signal() == unix.SIGTERM && j.planner.Access.Batch != "":
		// A batch system's TERM may reach ranks before it reaches us. The others keep their grace.
		j.verdict.record(status, j.describe(exit.Proc)+" "+what)
		j.interrupt(unix.SIGTERM, "")
	case j.IsErrand && exit.Status.Exited() && status != 0: // it has said why
		j.verdict.record(status, "")
	case what != "" && isDeath(exit) && j.tolerates(status):
		j.verdict.addFurther(j.complaint(exit.Proc, what))
	case what != "":
		// A rank that has finalized can fail without holding up the others.
		j.rankFailed(j.complaint(exit.Proc, what), status, deserted || exit.Stage != pmi.Finalized)
	case deserted:
		j.deserted(exit.Proc)
	}
	j.retireIfEnded(w)
}

// excuses reports whether a rank's end is our own doing.
func (j *Job) excuses(p pmi.Proc) bool {
	return j.killing() || j.interrupted() || j.worlds[p.World].excused
}

// rankDisconnected fails a rank whose first process may run on. That may yet give a
// better status.
func (j *Job) rankDisconnected(p pmi.Proc) {
	if !j.isAlive(p) || j.excuses(p) {
		return
	}
	j.worlds[p.World].ranks[p.Rank].phase = disconnected
	j.root.Leave(p)
	c := j.complaint(p, "ran a program that "+notFinalized)
	j.verdict.mayRevise(c)
	j.bereave(p)
	if j.tolerates(wire.StatusFailure) {
		j.verdict.addFurther(c)
		return
	}
	j.rankFailed(c, wire.StatusFailure, true)
}

func (j *Job) deserted(p pmi.Proc) {
	switch {
	case j.excuses(p) || j.policy == tellSurvivors:
	case !j.verdict.failed || j.policy == endJob:
		j.rankFailed(j.complaint(p, "exited without joining the fence that other ranks wait in"), wire.StatusFailure, true)
	}
}

func (j *Job) complaint(p pmi.Proc, what string) *complaint {
	return &complaint{text: j.describe(p) + " " + what, about: &p, host: j.hostOf(p)}
}

func (j *Job) rankFailed(c *complaint, status int, holdsUpOthers bool) {
	first := j.verdict.recordComplaint(status, c)
	switch {
	case j.policy != endJob && !first:
		j.verdict.addFurther(c)
	case j.policy == endJob && holdsUpOthers:
		j.finish(wire.KillRunning)
	}
}

func (j *Job) aborted(m *pmi.Abort) {
	if j.interrupted() || j.worlds[m.Proc.World].excused {
		return
	}
	status := m.Code & 0xff
	if status == 0 && m.Code != 0 {
		status = wire.StatusFailure
	}
	what := fmt.Sprintf("called MPI_Abort with code %d", m.Code)
	// Some libraries leave it to us to show their error. Others send a filler.
	if text := strings.TrimSpace(m.Text); text != "" && text != "abort" && text != "N/A" && !strings.Contains(text, "called MPI_Abort") {
		what += ": " + text
	}
	c := j.complaint(m.Proc, what)
	j.verdict.revise(m.Proc, status, c.text) // the program's end may overtake its last request
	j.verdict.recordComplaint(status, c)
	j.finish(wire.KillRunning)
}

func (j *Job) listStatuses() {
	for _, w := range j.worlds {
		statuses := make([]string, len(w.ranks))
		for i, r := range w.ranks {
			statuses[i] = strconv.Itoa(exitStatus(r.status))
		}
		j.say("exit statuses by rank: " + strings.Join(statuses, " "))
	}
}

func exitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return wire.StatusSignal + int(status.Signal())
	}
	return status.ExitStatus()
}
