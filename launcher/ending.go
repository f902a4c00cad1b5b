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
//	concluded    they have all ended
type ending struct {
	status                                    int
	failed, interrupted, finishing, concluded bool
	urgency                                   wire.Urgency
	expired                                   bool // the timeout came after the ranks' first processes had ended
	impatient                                 bool // the user will not wait for a slow reader

	complaints   []*complaint // that are yet to be said
	disconnected map[pmi.Proc]*complaint
	lostHosts    grievances
	rankFailures int // in a job that keeps going
	cutShort     int // ranks whose processes were killed at work
	saidAwaited  bool

	unfinished int // agents that have the job
	heard      int // frames, as a sign of life
	abandoned  bool
	idle       []pmi.Proc
	idleAsked  int
}

// How long an ending waits, where nothing happens any more.
const (
	causeDelay = time.Second
	// After a signal or a timeout, we end even if a host is stuck.
	stuckLimit = 3 * time.Second
	// After a failure, an agent may need this long for processes that die slowly.
	killLimit = 15 * time.Second
)

// record remembers the first cause, and reports whether this is it.
func (j *job) record(status int, cause string) bool {
	return j.recordComplaint(status, &complaint{text: cause})
}

func (j *job) recordComplaint(status int, c *complaint) bool {
	if j.failed {
		return false
	}
	j.failed, j.status, c.setsStatus = true, status, true
	j.complaints = append(j.complaints, c)
	j.after(causeDelay, j.announce) // most jobs have ended by then, with all their output
	return true
}

// fail ends the job now.
func (j *job) fail(status int, cause string) {
	j.record(status, cause)
	j.finish(wire.KillRunning)
}

func (j *job) kill()        { j.finish(wire.KillAll) }
func (j *job) killed() bool { return j.urgency >= wire.KillRunning }

// finish tells the agents to, unless they have been told as urgently.
func (j *job) finish(urgency wire.Urgency) {
	if j.interrupted && urgency == wire.KillRunning { // the grace was all the time that there is
		urgency = wire.KillAll
	}
	if !j.finishing {
		j.watchEnding(0, -1)
	} else if urgency <= j.urgency && urgency != wire.Hurry {
		return
	}
	j.finishing, j.urgency = true, max(j.urgency, urgency)
	j.tell(&wire.Finish{Urgency: urgency})
}

func (j *job) finishIfIdle() {
	if j.live == 0 && len(j.queue) == 0 {
		j.finish(wire.Settle)
	}
}

func (j *job) dismiss(h *host) {
	if h.hasJob && !h.gone {
		j.unfinished--
	}
	h.gone = true
	if slices.ContainsFunc(j.complaints, func(c *complaint) bool { return c.asked && j.hostOf(*c.about) == h }) {
		j.announce()
	}
}

func (j *job) over() bool { return j.finishing && j.unfinished == 0 }

// watchEnding keeps an ending from hanging. A job that went well waits for its
// reader and its hosts for as long as they take.
func (j *job) watchEnding(quiet time.Duration, heard int) {
	const tick = 250 * time.Millisecond
	if j.interrupted && !j.abandoned && j.console.ReaderIsStuck(tick, !j.impatient) {
		j.abandoned = true
		j.console.Abandon(j.working())
	}
	if j.heard != heard || j.console.Busy() && !j.abandoned {
		quiet, heard = 0, j.heard
	}
	if j.interrupted && quiet >= stuckLimit || j.killed() && quiet >= killLimit {
		for _, number := range j.working() {
			j.lostHosts.add(j.agents[number], "no word that the ranks have ended; they will once the host responds")
			j.dismiss(j.agents[number])
		}
	}
	j.after(tick, func() { j.watchEnding(quiet+tick, heard) })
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
	j.sumUpRemains()
	j.concluded = true
	j.announce()
	if j.abandoned {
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
	} else if j.record(wire.StatusLaunchFailure, "") || !j.killed() || j.lostHosts.causes != nil {
		j.lostHosts.add(hosts[0], cause)
	}
	for _, h := range hosts {
		j.answered(h)
		j.writeOff(h)
	}
	if mattered && !j.KeepGoing && !j.interrupted {
		j.finish(wire.KillRunning)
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
		j.record(wire.StatusSignal+int(unix.SIGPIPE), "")
		j.kill()
	case j.interrupted && errors.Is(err, unix.EIO): // the terminal has hung up, and ranks still have their grace
	default:
		j.fail(wire.StatusFailure, fmt.Sprintf("cannot write to %s: %v", name, err))
	}
}

func (j *job) timeoutCause() string { return fmt.Sprintf("the job timed out after %v", j.Timeout) }

// timedOut gives ranks little time, unless --grace says otherwise: it is often
// a hang that is being cut short. Once they have ended, it limits only the work of
// their children, and never a reader.
func (j *job) timedOut() {
	if j.finishing && j.live == 0 && len(j.worlds) > 0 {
		j.expired = true
		j.finish(wire.Hurry)
		return
	}
	if j.record(wire.StatusTimeout, j.timeoutCause()) && j.root.Fencing() {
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
		numbers, hosts = append(numbers, p.Rank), append(hosts, j.hostOf(p))
	}
	slices.Sort(numbers)
	who := "rank " + topology.FormatList(numbers)
	if len(numbers) > 1 {
		who = "ranks " + topology.FormatList(numbers)
	}
	text := fmt.Sprintf("the others were waiting in a fence for %s on %s", who, foldNames(hosts))
	if len(j.complaints) > 0 {
		j.complaints[0].text += "; " + text
	} else {
		j.console.Say(text)
	}
}
