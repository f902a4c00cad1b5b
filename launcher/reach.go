package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
)

// launching is the state of the launches that wait for hosts. No rank of a world
// starts until all its hosts have answered.
type launching struct {
	queue       []*launch // the first is being reached
	awaited     map[*host]bool
	unreachable grievances
	settle      *time.Timer

	first      *launch
	alone      bool           // the first launch has only one host
	hostsBind  bool           // some have a binding of their own
	hardware   *hardwareTable // nil unless we do the placing
	identities map[string]*host
	forAgents  *wire.Job
	stopper    func() *process.Stopper // waits until signals are ours
	portClaims []*os.File
}

// settleTime is how long a failed launch waits to hear of the next host, so
// that hosts with one cause make one message.
const settleTime = 300 * time.Millisecond

func (j *job) beginFirst(l *launch) (err error) {
	j.first, j.awaited, j.identities = l, map[*host]bool{}, map[string]*host{}
	for _, h := range j.roster.hosts {
		j.hostsBind = j.hostsBind || h.Binding != ""
	}
	if j.Mode != cmdline.Launch || j.hostsBind || j.ShowPlan || j.OpenMPI || j.TopologyRoot != "" || !j.Policy.IsDefaultInHost() || j.Policy.AssignsByHardware() {
		if j.hardware, err = j.roster.newHardwareTable(j.wantsDevices(), j.forwarded()); err != nil {
			return err
		}
	}
	for _, warning := range j.roster.warnings {
		j.console.Say(warning)
	}
	hosts, err := j.wanted(l)
	if err != nil {
		return err
	}
	j.queue, j.alone = []*launch{l}, len(hosts) == 1
	if j.Mode != cmdline.Launch && j.TopologyRoot != "" {
		for _, h := range hosts {
			if h.hardware = hosts[0].hardware; h.hardware == nil || h.share != nil {
				j.hardware.describe(h, rankmap.Host{Topology: j.hardware.captured})
			}
		}
		j.reached()
		return nil
	}
	j.reach(hosts)
	if j.console.ErrorsGoToTerminal() {
		j.after(time.Second, j.showProgress)
	}
	return nil
}

func (j *job) wanted(l *launch) (hosts []*host, err error) {
	if j.Mode != cmdline.ShowTopology {
		return l.wanted()
	}
	return j.roster.hosts, nil
}

func (j *job) wantsDevices() bool {
	return j.Policy.NeedsDevices() || j.hostsBind || j.Mode != cmdline.Launch && !j.JSON || j.Mode == cmdline.ShowTopology || j.ShowPlan
}

// forwarded is the variables that remote ranks get from us. Slurm gives each
// host its own list of GPUs.
func (j *job) forwarded() []string {
	if j.access.Launcher == wire.LaunchSlurm {
		return agent.Forwardable([]string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"})
	}
	return agent.Forwardable(nil)
}

// reach dials the hosts that have no agent yet.
func (j *job) reach(hosts []*host) {
	var targets []wire.Target
	for _, h := range hosts {
		if h.gone {
			j.unreachable.add(h, "it is out of reach")
		} else if h.agent < 0 {
			h.agent, j.agents, j.awaited[h] = len(j.agents), append(j.agents, h), true
			targets = append(targets, wire.Target{Number: h.agent, Host: h.Host})
		}
	}
	if j.fleet.Connect(targets); len(j.awaited) == 0 {
		j.reached()
	}
}

func (j *job) showProgress() {
	if len(j.awaited) > 0 && len(j.worlds) == 0 && !j.finishing {
		hosts := slices.Collect(maps.Keys(j.awaited))
		j.console.Say(fmt.Sprintf("waiting for %d of %d hosts: %s", len(hosts), len(j.agents), foldNames(hosts)))
	}
}

func (j *job) greeted(h *host, hello *wire.Hello) {
	if h.hello = hello; j.finishing {
		return
	}
	if hello.Local {
		j.explain(h.Name, "this host")
	}
	if j.hardware != nil {
		j.fleet.Send([]int{h.agent}, &wire.Survey{Devices: j.wantsDevices()})
	}
	// The agent prepares while others are reached. In a tree, the job would then
	// cross a link once for each host behind it.
	if len(j.agents) <= j.access.FanOut {
		j.giveJob([]*host{h})
	}
	if j.hardware == nil {
		j.answered(h)
	}
}

func (j *job) surveyed(h *host, hardware rankmap.Host) {
	j.hardware.describe(h, hardware)
	j.answered(h)
}

func (j *job) answered(h *host) {
	if !j.awaited[h] {
		return
	}
	delete(j.awaited, h)
	switch {
	case len(j.awaited) == 0:
		j.reached()
	case j.settle != nil:
		j.settle.Reset(settleTime)
	case j.unreachable.causes != nil && len(j.worlds) == 0:
		j.settle = j.after(settleTime, j.reached)
	}
}

func (j *job) giveJob(hosts []*host) {
	if j.Mode != cmdline.Launch {
		return
	}
	if j.forAgents == nil {
		j.forAgents = &wire.Job{
			ID: j.id, Unset: j.Unset, Interface: j.Interface, KeepGoing: j.KeepGoing, HostTimeout: j.access.Timeout, Grace: j.Grace,
			Output: j.console.Settings(len(j.agents)), Apinfo: j.Apinfo, FinalUsage: j.wantsFinalUsage(),
		}
	}
	var numbers []int
	for _, h := range hosts {
		if h.hasJob || h.gone {
			continue
		}
		if !h.hello.Local && j.forAgents.Env == nil { // a local agent has all this already
			withEnv := *j.forAgents
			withEnv.Env, withEnv.Limits = j.forwarded(), process.OwnLimits()
			j.forAgents = &withEnv
		}
		h.hasJob, numbers = true, append(numbers, h.agent)
		j.unfinished++
	}
	j.fleet.Send(numbers, j.forAgents)
}

// reached goes on with the first launch of the queue, now that its hosts have
// answered or failed.
func (j *job) reached() {
	if j.finishing || len(j.queue) == 0 {
		return
	}
	l := j.queue[0]
	var err error
	if messages := j.unreachable.take(); messages != nil {
		err = statusError{errors.New(strings.Join(messages, "\n")), wire.StatusLaunchFailure}
	} else {
		j.findTwins()
		err = j.carryOut(l)
	}
	if err != nil {
		j.launchFailed(l, err)
	}
	if j.queue = j.queue[1:]; len(j.queue) > 0 {
		j.beginSpawn()
	} else {
		j.finishIfIdle()
	}
}

// findTwins notices two names for one machine.
func (j *job) findTwins() {
	for _, h := range j.agents {
		if h.gone || h.hello.Identity == "" {
			continue
		}
		if first := j.identities[h.hello.Identity]; first == nil {
			j.identities[h.hello.Identity] = h
		} else if first != h {
			h.twin, first.NetName = first, cmp.Or(first.NetName, h.NetName)
		}
	}
}

func (j *job) carryOut(l *launch) error {
	if j.Mode == cmdline.ShowTopology {
		return j.show(nil)
	}
	p, err := l.plan(j.hardware != nil)
	if err != nil {
		return err
	}
	for _, warning := range p.warnings {
		j.console.Say(warning)
	}
	if j.Mode == cmdline.DryRun || j.ShowPlan {
		if err := j.show(p); err != nil || j.Mode == cmdline.DryRun {
			return err
		}
	}
	return j.start(l, p)
}

// statusError is an error with an exit status. Others are errors of usage.
type statusError struct {
	error
	status int
}

func statusOf(err error) int {
	own := statusError{status: wire.StatusUsage}
	errors.As(err, &own)
	return own.status
}
