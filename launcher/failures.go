package launcher

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// This file has the ways in which a rank can end or fail.

// complaint is a line of ours about a failure. One about a rank waits for that rank's own
// error text.
type complaint struct {
	text         string
	about        *pmi.Proc
	asked, ready bool
	// provisional is set while we know only that the rank's program did not finalize.
	provisional bool
	setsStatus  bool
}

// maxComplaints is how many ranks we name for one kind of trouble.
const maxComplaints = 20

// announce says the complaints whose turn has come, and asks for the others' last words.
func (j *job) announce() {
	for _, c := range j.complaints {
		if c.about == nil || j.hostOf(*c.about).gone {
			c.ready = true
		} else if !c.asked {
			c.asked = true
			j.fleet.Send([]int{j.hostOf(*c.about).agent}, &wire.AskLastWords{Proc: *c.about})
		}
	}
	for ; len(j.complaints) > 0 && (j.complaints[0].ready || j.concluded); j.complaints = j.complaints[1:] {
		if c := j.complaints[0]; c.text != "" {
			j.console.Say(c.text)
		}
	}
	for _, message := range j.lostHosts.take() {
		j.console.Say(message)
	}
}

func (j *job) heardLastWords(p pmi.Proc) {
	for _, c := range j.complaints {
		c.ready = c.ready || c.about != nil && *c.about == p
	}
	j.announce()
}

func (j *job) hostOf(p pmi.Proc) *host { return j.agents[j.worlds[p.World].index.At(p.Rank).Host] }

// leave records the end of a rank, and reports whether others wait for it in a fence.
func (j *job) leave(p pmi.Proc, status syscall.WaitStatus) (deserted bool) {
	w := j.worlds[p.World]
	w.ended[p.Rank], w.statuses[p.Rank] = true, status
	j.hostOf(p).live--
	j.live--
	_, hasLeft := j.disconnected[p]
	return !hasLeft && j.root.Leave(p)
}

const notFinalized = "exited without calling MPI_Finalize"

func (j *job) rankExited(exit wire.Exit) {
	if j.worlds[exit.Proc.World].ended[exit.Proc.Rank] {
		return
	}
	deserted := j.leave(exit.Proc, exit.Status)
	// A rank that has finalized can fail without holding up the others.
	fatal := deserted || exit.Stage != pmi.Finalized
	status, what := exitStatus(exit.Status), ""
	switch {
	case exit.Status.Signaled():
		what = "was killed by " + signalName(exit.Status.Signal())
	case status != 0:
		what = fmt.Sprintf("exited with status %d", status)
	case !exit.Clean():
		status, what = wire.StatusFailure, notFinalized
	}
	_, disconnected := j.disconnected[exit.Proc]
	switch {
	case disconnected:
		if !exit.ByUs && what != "" {
			j.revise(exit.Proc, status, what)
		}
	case j.killed() || j.interrupted: // its end is our doing
	case exit.Status.Signal() == unix.SIGTERM && j.access.Launcher == wire.LaunchSlurm:
		// scancel reaches ranks before it reaches us. The others keep their grace.
		j.record(status, j.describe(exit.Proc)+" "+what)
		j.interrupt(unix.SIGTERM, "")
	case what != "":
		j.rankFailed(exit.Proc, status, what, fatal)
	case deserted:
		j.deserted(exit.Proc)
	}
	j.finishIfIdle()
}

// rankDisconnected fails a rank whose first process may run on. That may yet give a
// better status.
func (j *job) rankDisconnected(p pmi.Proc) {
	if j.killed() || j.interrupted || j.worlds[p.World].ended[p.Rank] {
		return
	}
	j.root.Leave(p)
	c := j.rankFailed(p, wire.StatusFailure, "ran a program that "+notFinalized, true)
	c.provisional, j.disconnected[p] = true, c
}

func (j *job) revise(p pmi.Proc, status int, what string) {
	c := j.disconnected[p]
	if c == nil || !c.provisional {
		return
	}
	if c.setsStatus {
		j.status = status
	}
	c.provisional, c.text = false, j.describe(p)+" "+what
	if c.ready && !slices.Contains(j.complaints, c) && status != wire.StatusFailure { // the first line has gone out
		j.console.Say(c.text)
	}
}

func (j *job) deserted(p pmi.Proc) {
	if !j.killed() && !j.interrupted && (!j.failed || !j.KeepGoing) {
		j.rankFailed(p, wire.StatusFailure, "exited without joining the fence that other ranks wait in", true)
	}
}

func (j *job) rankFailed(p pmi.Proc, status int, what string, fatal bool) *complaint {
	c := &complaint{text: j.describe(p) + " " + what, about: &p}
	first := j.recordComplaint(status, c)
	if !j.KeepGoing {
		if fatal {
			j.finish(wire.KillRunning)
		}
		return c
	}
	if j.rankFailures++; !first && j.rankFailures <= maxComplaints {
		j.complaints = append(j.complaints, c)
		j.announce()
	}
	return c
}

func (j *job) agentFailed(h *host, m *wire.Failed) {
	if m.Proc != nil {
		j.fail(m.Status, j.describe(*m.Proc)+" "+m.Cause)
	} else {
		j.fail(m.Status, h.name()+": "+m.Cause)
	}
}

func (j *job) aborted(m *pmi.Abort) {
	if j.interrupted {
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
	j.revise(m.Proc, status, what) // the program's end may overtake its last request
	j.recordComplaint(status, &complaint{text: j.describe(m.Proc) + " " + what, about: &m.Proc})
	j.finish(wire.KillRunning)
}
