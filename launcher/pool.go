package launcher

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/fairshare"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
	"gompiexec/topology"
	"gompiexec/usage"
)

// joinPool waits for slots, which then are the job's hosts. Nothing else is
// going on yet, so it may block.
func (j *job) joinPool() error {
	if j.Pool == "" {
		return nil
	}
	if j.Machines != nil || j.Policy.Rankfile != nil || slices.ContainsFunc(j.Commands, func(c cmdline.Command) bool { return c.Hosts != nil || c.Arch != "" }) {
		return errors.New("in a pool, the pool chooses the hosts\nhint: leave out -host, -machinefile, -arch and --rankfile, or use --pool ''")
	}
	pool, err := fairshare.Open(j.Pool, process.UserNames())
	if err != nil {
		return err
	}
	if j.Mode != cmdline.Launch {
		state, err := pool.Look()
		if err == nil {
			j.Machines = state.Hosts
		}
		return err
	}
	request := j.poolRequest()
	if j.claim, err = pool.Join(request); err != nil {
		return err
	}
	if err := j.awaitTurn(); err != nil {
		return err
	}
	for _, share := range j.claim.Shares {
		host := share.Host
		host.Slots, host.Counted = len(share.Numbers)/request.SlotsPerRank, true
		host.MaxSlots = host.Slots
		j.Machines = append(j.Machines, host)
	}
	return nil
}

func (j *job) poolRequest() fairshare.Request {
	r := fairshare.Request{SlotsPerRank: max(1, j.Policy.CPUsPerRank), PerHost: j.Policy.PerHost, Timeout: j.Timeout, PID: os.Getpid()}
	if bind := j.Policy.Bind; bind.To == rankmap.Objects && bind.Level <= topology.Core {
		r.SlotsPerRank = max(r.SlotsPerRank, bind.Count)
	}
	if args := j.Commands[0].Args; args != nil {
		r.Program = args[0]
	}
	for _, c := range j.Commands {
		if c.Ranks == 0 {
			r.Ranks = 0 // the whole pool
			break
		}
		r.Ranks += c.Ranks
	}
	return r
}

func (j *job) awaitTurn() error {
	watcher := j.claim.Watch()
	defer watcher.Close()
	var deadline, refresh <-chan time.Time
	if j.PoolWaitIsGiven {
		deadline = time.After(j.PoolWait)
	}
	if j.console.ErrorsGoToTerminal() {
		refresh = time.Tick(5 * time.Second)
	}
	for first, said := true, ""; ; first = false {
		standing, started, err := j.claim.Try()
		for _, warning := range standing.Warnings {
			if first {
				j.console.Say(warning.Error())
			}
		}
		if started || err != nil {
			return err
		}
		if now := describeStanding(standing); now != said && refresh != nil {
			said = now
			j.console.Say("waiting: " + now)
		}
		watcher.Await(standing)
		select {
		case <-watcher.Woken():
		case <-refresh:
		case <-deadline:
			return statusError{fmt.Errorf("no turn within %v: %s", j.PoolWait, describeStanding(standing)), wire.StatusTimeout}
		case s := <-j.signals:
			if err := j.signalledInQueue(s.(syscall.Signal)); err != nil {
				return err
			}
		}
	}
}

func (j *job) signalledInQueue(s syscall.Signal) error {
	switch s {
	case unix.SIGTSTP:
		return j.claim.StandAside(j.stopper().Stop)
	case unix.SIGCONT:
		j.continued()
		return nil
	case unix.SIGUSR1, unix.SIGUSR2:
		return nil
	default:
		return statusError{fmt.Errorf("got %s, and left the queue", signalName(s)), wire.StatusSignal + int(s)}
	}
}

func describeStanding(s fairshare.Standing) string {
	why := fmt.Sprintf("the job needs %d slots, and %d are free", s.Needed, s.Free)
	if s.Place > 1 {
		why = fmt.Sprintf("next is a job of %s's, which needs %d slots while %d are free", s.Next.User, s.Next.Slots(), s.Free)
	}
	return fmt.Sprintf("place %d of %d in the queue; %s", s.Place, s.Waiting, why)
}

// confineToShares gives each slot of a host its part of the cores, so that jobs
// that share the host and bind their ranks do not meet.
func (j *job) confineToShares() {
	if j.claim == nil || j.Policy.Bind.To == rankmap.Nothing || !j.Policy.ChoosesCPUs() && !j.OpenMPI {
		return
	}
	for _, share := range j.claim.Shares {
		if h := j.roster.byKey[share.Key()]; h != nil {
			h.share = func(t *topology.Topology) topology.Set { return rankmap.SlotCPUs(t, share.Slots, share.Numbers) }
		}
	}
}

// chargePool records the job's CPU time now and then, at gaps that grow with its
// age, so that a kill loses about a twentieth of it.
func (j *job) chargePool() {
	const shortest, longest = 100 * time.Millisecond, time.Minute
	if j.claim == nil {
		return
	}
	j.after(min(max(time.Since(j.began)/20, shortest), longest), func() {
		if j.finishing {
			return
		}
		j.query(false, func(report *usage.Job) {
			if j.claim != nil {
				j.claim.Charge(report.CPUSeconds())
				j.chargePool()
			}
		})
	})
}

func (j *job) leavePool() {
	if j.claim == nil {
		return
	}
	j.claim.Charge(j.final.CPUSeconds())
	if err := j.claim.Leave(); err != nil {
		j.console.Say(err.Error())
	}
	j.claim = nil
}
