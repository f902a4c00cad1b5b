package launcher

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/topology"
)

// ending is how a job ends. It goes through these in order, and may skip any:
//
//	failed       the first cause has set the status
//	interrupted  ranks have been signalled, and have their grace
//	finishing    agents have been told to finish
//	killed       and to kill what still runs
type ending struct {
	status                                 int
	failed, interrupted, finishing, killed bool

	// The cause is held back until the ranks' last words have been written.
	cause      string
	lostHosts  grievances
	complaints int // rank failures that a job that keeps going has reported

	unfinished int // agents that have the job
	heard      int // frames, as a sign of life
	abandoned  bool
	idle       []pmi.Proc
	idleAsked  int
}

// How long an ending waits, where nothing happens any more.
const (
	causeDelay = time.Second
	// After a signal or a timeout, we end even if a reader or a host is stuck.
	stuckLimit = 3 * time.Second
	// After a failure, an agent may need this long for processes that die slowly.
	killLimit = 15 * time.Second
)

// record remembers the first cause, and reports whether this is it.
func (j *job) record(status int, cause string) bool {
	if j.failed {
		return false
	}
	j.failed, j.status, j.cause = true, status, cause
	j.after(causeDelay, j.announce)
	return true
}

func (j *job) announce() {
	if j.cause != "" {
		j.console.Say(j.cause)
	}
	j.cause = ""
	for _, message := range j.lostHosts.take() {
		j.console.Say(message)
	}
}

// fail ends the job now.
func (j *job) fail(status int, cause string) {
	j.record(status, cause)
	j.kill()
}

func (j *job) kill() {
	if !j.killed {
		j.killed = true
		j.finish()
	}
}

func (j *job) finish() {
	if !j.finishing {
		j.watchEnding(0, -1)
	}
	j.finishing = true
	j.tell(&wire.Finish{Kill: j.killed})
}

func (j *job) finishIfIdle() {
	if j.live == 0 && len(j.queue) == 0 && !j.finishing {
		j.finish()
	}
}

func (j *job) dismiss(h *host) {
	if h.hasJob && !h.gone {
		j.unfinished--
	}
	h.gone = true
}

func (j *job) over() bool { return j.finishing && j.unfinished == 0 }

// watchEnding keeps an ending from hanging. A job that went well waits for its
// reader and its hosts for as long as they take.
func (j *job) watchEnding(quiet time.Duration, progress int64) {
	const tick = 250 * time.Millisecond
	if now := j.console.Progress() + int64(j.heard); now != progress {
		quiet, progress = 0, now
	}
	switch stuck := j.interrupted && quiet >= stuckLimit; {
	case j.console.Busy() && !j.abandoned:
		if stuck {
			j.abandoned, quiet = true, 0
			j.console.Abandon(j.working())
		}
	case stuck || j.killed && quiet >= killLimit:
		for _, number := range j.working() {
			j.lostHosts.add(j.agents[number], "no word that the ranks have ended; they will once the host responds")
			j.dismiss(j.agents[number])
		}
	}
	j.after(tick, func() { j.watchEnding(quiet+tick, progress) })
}

// conclude writes what is left, and then our own last words.
func (j *job) conclude() {
	j.stopStatistics()
	// Connections to hosts that have all ended are left for our exit to close. Where
	// hosts share our CPUs, the ends of their sshds would hold that up.
	if j.fleet != nil && (j.fleet.Dialer.RunsPrograms() || slices.ContainsFunc(j.agents, func(h *host) bool { return !h.gone })) {
		j.fleet.Close()
	}
	j.leavePool()
	j.console.EndOfOutput()
	j.flush()
	if !j.abandoned {
		j.console.CloseFiles()
	}
	for len(j.calls) > 0 { // a write may have failed at the very end
		(<-j.calls)()
	}
	j.reportUsage()
	if j.ShowStatuses {
		j.listStatuses()
	}
	if j.announce(); j.abandoned {
		j.console.Say("some output was dropped, as nothing was reading it")
		time.Sleep(100 * time.Millisecond) // stderr may be stuck too
	}
	j.flush()
}

func (j *job) flush() {
	for j.console.Busy() && !j.abandoned {
		j.step()
	}
}

func (j *job) listStatuses() {
	for _, w := range j.worlds {
		statuses := make([]string, len(w.statuses))
		for rank, status := range w.statuses {
			statuses[rank] = strconv.Itoa(exitStatus(status))
		}
		j.console.Say("exit statuses by rank: " + strings.Join(statuses, " "))
	}
}

func exitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return wire.StatusSignal + int(status.Signal())
	}
	return status.ExitStatus()
}

func signalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", signal)
}

// leave records the end of a rank, and reports whether others wait for it in a fence.
func (j *job) leave(p pmi.Proc, status syscall.WaitStatus) (deserted bool) {
	w := j.worlds[p.World]
	w.ended[p.Rank], w.statuses[p.Rank] = true, status
	j.agents[w.index.At(p.Rank).Host].live--
	j.live--
	return j.root.Leave(p)
}

func (j *job) rankExited(exit wire.Exit) {
	if j.worlds[exit.Proc.World].ended[exit.Proc.Rank] {
		return
	}
	deserted := j.leave(exit.Proc, exit.Status)
	// A rank that has finalized can fail without holding up the others.
	fatal := deserted || exit.Stage != pmi.Finalized
	switch status := exitStatus(exit.Status); {
	case j.killed || j.interrupted: // its end is our doing
	case exit.Status.Signal() == unix.SIGTERM && j.access.Launcher == wire.LaunchSlurm:
		// scancel reaches ranks before it reaches us. The others keep their grace.
		j.record(status, j.describe(exit.Proc)+" was killed by SIGTERM")
		j.interrupt(unix.SIGTERM, "")
	case exit.Status.Signaled():
		j.rankFailed(exit.Proc, status, "was killed by "+signalName(exit.Status.Signal()), fatal)
	case status != 0:
		j.rankFailed(exit.Proc, status, fmt.Sprintf("exited with status %d", status), fatal)
	case !exit.Clean():
		j.rankFailed(exit.Proc, wire.StatusFailure, "exited without calling MPI_Finalize", fatal)
	case deserted:
		j.deserted(exit.Proc)
	}
	j.finishIfIdle()
}

func (j *job) deserted(p pmi.Proc) {
	if !j.killed && !j.interrupted && (!j.failed || !j.KeepGoing) {
		j.rankFailed(p, wire.StatusFailure, "exited without joining the fence that other ranks wait in", true)
	}
}

func (j *job) rankFailed(p pmi.Proc, status int, what string, fatal bool) {
	const maxComplaints = 20
	cause := j.describe(p) + " " + what
	first := j.record(status, cause)
	if !j.KeepGoing {
		if fatal {
			j.kill()
		}
		return
	}
	if j.complaints++; !first && j.complaints <= maxComplaints {
		j.announce()
		j.console.Say(cause)
	}
}

func (j *job) agentFailed(h *host, m *wire.Failed) {
	if m.Proc != nil {
		j.fail(m.Status, j.describe(*m.Proc)+" "+m.Cause)
	} else {
		j.fail(m.Status, h.name()+": "+m.Cause)
	}
}

func (j *job) aborted(m *pmi.Abort) {
	status := m.Code & 0xff
	if status == 0 && m.Code != 0 {
		status = wire.StatusFailure
	}
	cause := fmt.Sprintf("%s called MPI_Abort with code %d", j.describe(m.Proc), m.Code)
	// Some libraries leave it to us to show their error. Others send a filler.
	if text := strings.TrimSpace(m.Text); text != "" && text != "abort" && text != "N/A" && !strings.Contains(text, "called MPI_Abort") {
		cause += ": " + text
	}
	if !j.interrupted {
		j.fail(status, cause)
	}
}

// lost takes the hosts that a link was lost to. The first is to blame.
func (j *job) lost(numbers []int, cause string) {
	hosts, mattered := make([]*host, len(numbers)), false
	for i, number := range numbers {
		hosts[i] = j.agents[number]
		mattered = mattered || hosts[i].used && !hosts[i].gone
		j.dismiss(hosts[i])
	}
	if !mattered {
		if len(j.queue) > 0 && (len(j.worlds) == 0 || j.awaited[hosts[0]]) {
			j.unreachable.add(hosts[0], cause)
		}
	} else if j.record(wire.StatusLaunchFailure, "") || !j.killed || j.lostHosts.causes != nil {
		j.lostHosts.add(hosts[0], cause)
	}
	for _, h := range hosts {
		j.answered(h)
		j.writeOff(h)
	}
	if mattered && !j.KeepGoing && !j.interrupted {
		j.kill()
	}
	j.finishIfIdle()
}

// writeOff ends the ranks of a lost host.
func (j *job) writeOff(h *host) {
	for _, w := range j.worlds {
		for _, rank := range w.Layout.On(h.agent) {
			if !w.ended[rank.Rank] {
				j.leave(pmi.Proc{World: w.ID, Rank: rank.Rank}, syscall.WaitStatus(unix.SIGKILL))
			}
		}
	}
}

// outputFailed is silent about a closed pipe, as other commands are.
func (j *job) outputFailed(name string, err error) {
	switch {
	case errors.Is(err, unix.EPIPE):
		j.fail(wire.StatusSignal+int(unix.SIGPIPE), "")
	case j.interrupted && errors.Is(err, unix.EIO): // the terminal has hung up, and ranks still have their grace
	default:
		j.fail(wire.StatusFailure, fmt.Sprintf("cannot write to %s: %v", name, err))
	}
}

// timedOut gives ranks little time, unless --grace says otherwise: it is often
// a hang that is being cut short.
func (j *job) timedOut() {
	if j.finishing && j.live == 0 && !j.console.Busy() {
		return
	}
	if j.record(wire.StatusTimeout, fmt.Sprintf("the job timed out after %v", j.Timeout)) && j.root.Fencing() {
		j.idleAsked = j.tell(&wire.AskIdle{})
	}
	if !j.GraceIsGiven {
		j.Grace = time.Second
	}
	j.interrupt(unix.SIGTERM, "")
}

// noteIdle adds to a timeout's cause the ranks that a fence is waiting for.
func (j *job) noteIdle(ranks []pmi.Proc) {
	for _, p := range ranks {
		if j.root.Awaits(p) {
			j.idle = append(j.idle, p)
		}
	}
	if j.idleAsked--; j.idleAsked > 0 || j.idle == nil {
		return
	}
	var numbers []int
	var hosts []*host
	for _, p := range j.idle {
		numbers, hosts = append(numbers, p.Rank), append(hosts, j.agents[j.worlds[p.World].index.At(p.Rank).Host])
	}
	slices.Sort(numbers)
	who := "rank " + topology.FormatList(numbers)
	if len(numbers) > 1 {
		who = "ranks " + topology.FormatList(numbers)
	}
	j.cause = strings.TrimPrefix(j.cause+fmt.Sprintf("; the others were waiting in a fence for %s on %s", who, foldNames(hosts)), "; ")
}
