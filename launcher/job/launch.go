package job

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// launchPhase is where a world stands before any of its ranks starts.
type launchPhase int

const (
	requested    launchPhase = iota // by a spawn
	readingHints                    // waits for HintsRead
	described                       // its hosts are named
	reaching                        // waits until they have all answered
	showing                         // waits for Showing
	planned
	opening // waits for Opening
	opened
	ended // it has started, or failed
)

type launch struct {
	*plan.Launch
	phase launchPhase
	call  *pmi.Call // the spawn that asks for it, if any

	wanted  []*plan.Host
	awaited map[wire.HostID]bool
	answers int // that came once a host had failed
	plan    *plan.Plan
	world   *wire.World
}

// settleTime is how long a failed launch waits to hear of the next host, so
// that hosts with one cause make one message.
const settleTime = 300 * time.Millisecond

func (j *Job) queueSpawn(call *pmi.Call) {
	j.launches = append(j.launches, &launch{call: call})
}

// advanceLaunches goes on until the first launch has to wait.
func (j *Job) advanceLaunches() {
	for len(j.launches) > 0 {
		l := j.launches[0]
		switch {
		case l.phase == ended:
			j.launches = j.launches[1:]
		case j.phase != running || j.interrupted():
			j.dropLaunch(l)
		case l.phase == requested:
			j.readSpawn(l)
		case l.phase == described:
			j.reach(l)
		case l.phase == reaching && len(l.awaited) == 0:
			j.place(l)
		case l.phase == planned:
			l.phase, l.world = opening, j.describeWorld(l)
			j.emitForLaunch(Open{l.world})
		case l.phase == opened:
			if !j.failIfUnreachable(l) {
				l.phase = ended
				j.startWorld(l)
			}
		default:
			return
		}
	}
}

func (j *Job) emitForLaunch(task Effect) {
	j.attempts.tasks++
	j.emit(task)
}

// dropLaunch ends a launch that will not start.
func (j *Job) dropLaunch(l *launch) {
	if l.phase >= opening {
		j.emit(Retire{l.world.ID})
	}
	l.phase = ended
	if l.call != nil {
		j.root.Reply(&pmi.Reply{ID: l.call.ID, To: l.call.From, Failed: true})
	}
}

// failLaunch ends the job, unless the launch was a spawn: its caller may have a way out.
func (j *Job) failLaunch(l *launch, status int, err error) {
	switch {
	case l.call != nil:
		j.say(fmt.Sprintf("%s cannot spawn: %v", j.describe(l.call.From), err))
	case status == wire.StatusLaunchFailure: // another attempt may have other hosts
		j.verdict.record(status, err.Error())
		j.finish(wire.KillRunning)
	default:
		j.fail(status, err.Error())
	}
	j.dropLaunch(l)
}

func (j *Job) readSpawn(l *launch) {
	if !j.isAlive(l.call.From) || !plan.HasHints(l.call.Spawn) {
		j.hintsRead(HintsRead{})
		return
	}
	l.phase = readingHints
	j.emitForLaunch(ReadHints{l.call.Spawn, j.commandOf(l.call.From).Dir})
}

func (j *Job) hintsRead(e HintsRead) {
	if len(j.launches) == 0 {
		return
	}
	l, err := j.launches[0], e.Err
	if !j.isAlive(l.call.From) {
		j.dropLaunch(l)
		return
	}
	if err == nil {
		l.Launch, err = j.planner.Spawn(l.call.Spawn, l.call.From, j.commandOf(l.call.From), e.Hints)
	}
	l.phase = described
	if err != nil {
		j.failLaunch(l, wire.StatusUsage, err)
	}
}

// reach dials the hosts that have no agent yet.
func (j *Job) reach(l *launch) {
	var err error
	if l.wanted, err = l.Wanted(); err != nil {
		j.failLaunch(l, wire.StatusUsage, err)
		return
	}
	l.phase, l.awaited = reaching, map[wire.HostID]bool{}
	if j.planner.NeedsNoHosts() {
		return
	}
	for _, h := range l.wanted { // a spawn may be the first to need their hardware
		if int(h.ID) < len(j.hosts.byID) && !h.Lost && h.Topology() == nil && j.planner.Survey != nil {
			l.awaited[h.ID] = true
			j.send([]wire.HostID{h.ID}, j.planner.Survey)
		}
	}
	var targets []wire.Target
	for _, h := range j.planner.Enlisted[len(j.hosts.byID):] {
		j.hosts.add(h)
		l.awaited[h.ID], targets = true, append(targets, wire.Target{ID: h.ID, Host: h.Host})
	}
	if targets != nil {
		j.emit(Connect{targets, len(j.hosts.byID) == 1})
	}
}

// answered is for a host that is ready for ranks, or lost.
func (j *Job) answered(h *host) {
	if len(j.launches) == 0 || j.launches[0].phase != reaching {
		return
	}
	l := j.launches[0]
	delete(l.awaited, h.ID)
	if l.call == nil && j.hosts.counts[lost] > 0 {
		l.answers++
		j.after(settleTime, settleTimer, l.answers)
	}
}

func (j *Job) settled(answers int) {
	if len(j.launches) > 0 && j.launches[0].call == nil && j.launches[0].answers == answers {
		clear(j.launches[0].awaited)
	}
}

func (j *Job) showProgress() {
	if len(j.launches) == 0 || j.launches[0].call != nil || len(j.launches[0].awaited) == 0 {
		return
	}
	var hosts []*plan.Host
	for id := range j.launches[0].awaited {
		hosts = append(hosts, j.hosts.byID[id].Host)
	}
	j.say(fmt.Sprintf("waiting for %d of %d hosts: %s", len(hosts), len(j.hosts.byID), plan.Fold(hosts)))
}

func (j *Job) failIfUnreachable(l *launch) bool {
	var causes, behind plan.Causes
	for _, h := range l.wanted {
		if !h.Lost {
			continue
		}
		if cause := j.hosts.byID[h.ID].lossCause; cause != "" {
			causes.Add(h, cause)
		} else {
			behind.Add(h, "it is out of reach")
		}
	}
	if !causes.Any() {
		causes = behind
	}
	if !causes.Any() {
		return false
	}
	j.failLaunch(l, wire.StatusLaunchFailure, errors.New(strings.Join(causes.Take(), "\n")))
	return true
}

func (j *Job) place(l *launch) {
	if j.failIfUnreachable(l) {
		return
	}
	if j.Mode != cmdline.ShowTopology {
		if l.WantsMore() {
			l.phase = described
			return
		}
		var err error
		if l.plan, err = l.Plan(); err != nil {
			j.failLaunch(l, wire.StatusUsage, err)
			return
		}
		j.warn(l.plan.Warnings)
	}
	l.phase = planned
	if j.Mode != cmdline.Launch || j.ShowPlan {
		l.phase = showing
		j.emitForLaunch(Show{l.plan})
	}
}

func (j *Job) warn(warnings []string) {
	for _, warning := range warnings {
		if !j.Quiet {
			j.say(warning)
		}
	}
}

func (j *Job) launchTaskFinished(e Finished) {
	if len(j.launches) == 0 {
		return
	}
	switch l := j.launches[0]; {
	case e.Err != nil:
		j.failLaunch(l, wire.StatusFailure, e.Err)
	case j.Mode != cmdline.Launch:
		l.phase = ended
	case e.Task == Showing:
		l.phase = planned
	default:
		l.phase = opened
	}
}

func (j *Job) attemptSuffix() string {
	if j.attempts.number == 0 {
		return ""
	}
	return "-" + strconv.Itoa(j.attempts.number)
}

func (j *Job) describeWorld(l *launch) *wire.World {
	id := len(j.worlds)
	m := j.planner.DescribeWorld(l.plan)
	// Open MPI 5 takes the number after the @ as half of its job id.
	m.ID, m.Name, m.Env = id, "gompiexec-"+j.Secret+j.attemptSuffix()+"@"+strconv.Itoa(id+1), j.Env
	if j.Policy.Torch && l.call == nil {
		m.Torch = j.planner.DescribeTorch(m.Layout)
	}
	if j.MemoryKinds != "" {
		m.Preput = []pmi.Pair{{Key: "PMI_mpi_memory_alloc_kinds", Value: j.MemoryKinds}}
	}
	if l.call != nil {
		m.Parent, m.Preput, m.Universe = &l.call.From, append(m.Preput, l.call.Spawn.Preput...), j.worlds[0].Universe
		if m.Universe >= 0 {
			m.Universe = max(m.Universe, j.planner.Held()+m.Layout.Size())
		}
	} else {
		m.Universe = cmp.Or(j.Universe, max(l.plan.Slots, m.Layout.Size()))
	}
	return m
}
