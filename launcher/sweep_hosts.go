package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gompiexec/fairshare"
	"gompiexec/launcher/check"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/fleet"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/sweep"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
)

// sweepHosts is the hosts of a sweep, by their numbers in its room.
type sweepHosts struct {
	room    sweep.Room
	hosts   []plan.Capacity
	hasGPUs bool
	inPool  bool // which then chooses each job's hosts; the room only bounds how many jobs wait there
	dialer  fleet.Dialer
	end     func()
}

// reachSweepHosts logs in to them all, and leaves out those that fail.
func reachSweepHosts(request *cmdline.Request) (*sweepHosts, error) {
	survey := *request
	survey.Mode, survey.Access.Lasts = cmdline.ShowTopology, true
	c := &checker{loop: newLoop(&survey, nil), report: check.NewReport(), ctx: context.Background()}
	if err := c.prepare(); err != nil {
		return nil, err
	}
	err := c.logIn()
	c.dismiss()
	if err != nil {
		return nil, err
	}
	s := &sweepHosts{inPool: request.Pool != "", dialer: c.dialer, end: c.endAgents, hosts: c.planner.Capacities()}
	for _, f := range c.report.Findings {
		if f.Verdict != check.OK {
			Complain(errors.New(machines.Fold(f.Hosts) + ": " + f.Text))
		}
	}
	if len(s.hosts) == 0 {
		s.end()
		return nil, statusError{errors.New("the sweep has no host"), wire.StatusLaunchFailure}
	}
	for _, h := range s.hosts {
		gpus := rankmap.GPUs(h.Hardware)
		s.room.Add(h.Slots, gpus)
		s.hasGPUs = s.hasGPUs || gpus > 0
	}
	return s, nil
}

// checkFit gives a job that may oversubscribe all that there is, if it needs more.
func (s *sweepHosts) checkFit(j *sweptJob) error {
	if j.request == nil {
		return nil
	}
	most := s.room.Most(j.need)
	if j.request.Policy.Oversubscribe == rankmap.Allow && most > 0 && !s.inPool {
		j.need.Ranks = min(j.need.Ranks, most)
	}
	switch {
	case s.inPool && j.need.GPUsPerRank > 0:
		return errors.New("a pool does not keep its jobs' GPUs apart")
	case s.room.CanHold(j.need):
		return nil
	case most >= j.need.Ranks:
		return fmt.Errorf("too few hosts can hold %d of its ranks each", j.need.PerHost)
	}
	return fmt.Errorf("it needs room for %d ranks, and the hosts can hold %d such", j.need.Ranks, most)
}

// grant returns what a job's planner is to know of its parts.
func (s *sweepHosts) grant(parts []sweep.Part) *plan.Surroundings {
	granted := &plan.Surroundings{}
	if s.inPool {
		return granted
	}
	granted.Parts = map[machines.Host]plan.Part{}
	for _, p := range parts {
		h := s.hosts[p.Host]
		granted.Shares = append(granted.Shares, fairshare.Share{Host: h.Host, Numbers: p.Slots})
		granted.Parts[h.Key()] = plan.Part{CPUs: rankmap.SlotCPUs(h.Hardware.Topology, h.Slots, p.Slots), GPUs: rankmap.OnlyGPUs(h.Hardware, p.GPUs)}
		h.Slots, h.Counted, h.MaxSlots = p.Ranks, true, 0
		granted.Machines = append(granted.Machines, h.Host)
	}
	return granted
}

// lose reports whether the host was one of ours to lose.
func (s *sweepHosts) lose(lost machines.Host) bool {
	i := slices.IndexFunc(s.hosts, func(h plan.Capacity) bool { return h.Key() == lost.Key() })
	if i >= 0 && !s.inPool {
		s.room.Lose(i)
	}
	return i >= 0 && !s.inPool
}
