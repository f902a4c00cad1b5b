// Package plan decides where ranks run. A Planner knows the hosts that have been named
// and what they have said of themselves, and its Ledger what ranks hold. The first launch
// and each spawn is a Launch: once the hosts that it wants have answered, it gives a Plan.
//
// Only New and ReadHints read files or the network.
package plan

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"

	"gompiexec/fairshare"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// Planner plans all the worlds of one job.
type Planner struct {
	Ledger
	Access   wire.Access
	First    *Launch
	Warnings []string
	// Survey is what to ask each host, or nil if agents do the default placement themselves.
	Survey *wire.Survey
	// Enlisted is the hosts that a launch has wanted, by ID.
	Enlisted []*Host

	Surroundings
	request    *cmdline.Request
	allocation *machines.Allocation
	// unreadAllocation is the error for a command that would take its hosts from there.
	unreadAllocation error
	named            []*Host // by their numbers in rankmap
	byKey            map[machines.Host]*Host
	byIdentity       map[string]*Host
	hardware         *hardwareTable
	mentioned        machines.List  // by the commands' lists, before any replacement
	firstRanks       []int          // by host
	firstLists       []rankmap.List // before Wanted left out hosts, for spawns to use
}

// Surroundings is what a Planner needs of the launching host.
type Surroundings struct {
	// Machines is the hosts of the machines file or the pool, if there is one.
	Machines machines.List
	// Shares is the slots that a pool has given the job.
	Shares []fairshare.Share
	// Parts is set in a job of a sweep, by the keys of its hosts.
	Parts map[machines.Host]Part
	*Replacements
	IsThisHost func(machines.Host) bool
	// Forwarded gives the variables that remote ranks get from us.
	Forwarded func(wire.Access) []string
}

// New finds the hosts of a request.
func New(request *cmdline.Request, s Surroundings) (p *Planner, err error) {
	s.Replacements = cmp.Or(s.Replacements, &Replacements{})
	p = &Planner{Surroundings: s, request: request, byKey: map[machines.Host]*Host{}, byIdentity: map[string]*Host{}}
	p.allocation, err = machines.FindAllocation(request.BatchSystem)
	if errors.Is(err, machines.ErrNoHosts) {
		p.unreadAllocation = err
	} else if err != nil {
		return nil, err
	}
	p.Access = p.access()
	if p.First, err = p.firstLaunch(); err != nil {
		return nil, err
	}
	p.confineToShares()

	hostsBind := false
	for _, h := range p.named {
		hostsBind = hostsBind || h.Binding != ""
	}
	shown := request.Mode != cmdline.Launch
	if shown || hostsBind || request.ShowPlan || request.OpenMPI || request.TopologyRoot != "" {
		p.survey(hostsBind || shown && !request.JSON || request.Mode == cmdline.ShowTopology || request.ShowPlan)
	}
	p.First.surveyIfNeeded()
	if p.Survey == nil {
		return p, nil
	}
	return p, p.openHardwareTable()
}

func (p *Planner) openHardwareTable() (err error) {
	if p.hardware == nil {
		p.hardware, err = newHardwareTable(p.request, p.Forwarded(p.Access))
	}
	return err
}

// access fills in the launcher: in an allocation, the batch system's own.
func (p *Planner) access() wire.Access {
	access := p.request.Access
	if access.Launcher == wire.LaunchPBS {
		access.Program = cmp.Or(access.Program, nativeProgram(wire.LaunchPBS))
	}
	if a := p.allocation; a != nil {
		native := wire.Launcher(a.System)
		access.Batch = a.System
		if access.Launcher == "" && access.Program == "" {
			if program := nativeProgram(native); program != "" {
				access.Launcher, access.Program = native, program
			}
		}
		if access.Launcher == native {
			access.Allocated = a.Components
		}
	}
	access.Launcher = cmp.Or(access.Launcher, wire.LaunchSSH)
	switch access.Launcher {
	case wire.LaunchSlurm:
		access.Args = slices.Concat(access.Args, p.request.SrunArgs)
	case wire.LaunchSSH, wire.LaunchRSH:
		access.Args = slices.Concat(access.Args, p.request.SSHArgs)
	default:
	}
	return access
}

// nativeProgram returns a batch system's remote shell, if it has one that we can use.
func nativeProgram(l wire.Launcher) string {
	program := l.Programs()[0]
	switch l {
	case wire.LaunchSlurm, wire.LaunchLSF, wire.LaunchSGE:
	case wire.LaunchPBS:
		if os.Getenv("PBS_JOBCOOKIE") == "" { // as after ssh to a host of the job
			return ""
		}
		if strings.HasPrefix(os.Getenv("PBS_VERSION"), "TORQUE") { // the others' pbsdsh cannot name a host
			program = "pbsdsh"
		}
	default:
		return ""
	}
	if _, err := exec.LookPath(program); err != nil {
		return ""
	}
	return program
}

// confineToShares gives each slot of a host its part of the cores, so that jobs
// that share the host and bind their ranks do not meet.
func (p *Planner) confineToShares() {
	if p.Parts == nil && !slices.ContainsFunc(p.request.Commands, func(c cmdline.Command) bool {
		return c.Policy.Bind.To != rankmap.Nothing && (c.Policy.ChoosesCPUs() || c.Policy.OpenMP || p.request.OpenMPI)
	}) {
		return
	}
	for _, share := range p.Shares {
		if h := p.byKey[share.Key()]; h != nil {
			h.share = func(t *topology.Topology) topology.Set { return rankmap.SlotCPUs(t, share.Slots, share.Numbers) }
		}
	}
}

// NeedsNoHosts reports whether a plan is to be shown for captured hardware.
func (p *Planner) NeedsNoHosts() bool {
	return p.request.Mode != cmdline.Launch && p.request.TopologyRoot != ""
}

// enlist gives a host its ID.
func (p *Planner) enlist(h *Host) {
	if h.enlisted {
		return
	}
	h.ID, h.enlisted, p.Enlisted = wire.HostID(len(p.Enlisted)), true, append(p.Enlisted, h)
	if !p.NeedsNoHosts() {
		return
	}
	h.hardware = p.Enlisted[0].hardware
	if h.hardware == nil || h.share != nil {
		p.Describe(h, &wire.Hardware{Topology: p.hardware.captured, Env: rankmap.DeviceEnv(os.Environ())})
	}
}

// findTwins notices two names for one machine.
func (p *Planner) findTwins() {
	for _, h := range p.Enlisted {
		if h.Lost || h.Hello == nil || h.Hello.Identity == "" {
			continue
		}
		if first := p.byIdentity[h.Hello.Identity]; first == nil || first.Lost {
			p.byIdentity[h.Hello.Identity], h.twin = h, nil
		} else if first != h {
			h.twin, first.NetName = first, cmp.Or(first.NetName, h.NetName)
		}
	}
}
