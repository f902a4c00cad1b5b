package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gompiexec/launcher/check"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/view"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
)

// checker is --check. It has a launch's fleet, but no ranks and so no job: it asks all hosts one
// question after another, and a signal simply ends it.
type checker struct {
	*loop
	report *check.Report
	hosts  []*plan.Host // that still answer
	ctx    context.Context
}

// inspectLimit is how long a host may take to read its programs and libraries.
const inspectLimit = 30 * time.Second

func runCheck(request *cmdline.Request) error {
	c := &checker{loop: newLoop(request, nil), report: check.NewReport(), ctx: context.Background()}
	if request.Timeout > 0 {
		var cancel func()
		c.ctx, cancel = context.WithTimeout(c.ctx, request.Timeout)
		defer cancel()
	}
	if err := c.run(); err != nil {
		return err
	}
	var err error
	if request.JSON {
		err = writeError(view.JSON(os.Stdout, c.report))
	} else {
		err = write(c.report.String())
	}
	if err == nil && !c.report.OK {
		return statusError{errors.New("the launch would fail"), wire.StatusFailure}
	}
	return err
}

func (c *checker) prepare() (err error) {
	if c.Pool != "" {
		c.pool = &poolClaim{post: c.events.Put}
		if _, err := c.pool.join(c.Request); err != nil {
			return err
		}
	}
	c.planner, err = c.newPlanner()
	return err
}

func (c *checker) run() error {
	if err := c.prepare(); err != nil {
		return err
	}
	defer c.dismiss()
	if err := c.logIn(); err != nil || len(c.hosts) == 0 {
		return err
	}
	members := c.inspect(c.describeWorld())
	c.report.Judge(members)
	survey := check.NewSurvey(members)
	for i, m := range members {
		c.fleet.Send([]wire.HostID{m.ID}, survey.Probes[i])
	}
	answers := gatherFrom[*wire.Probed](c, c.hosts, "network", 4*check.ProbeLimit)
	probed := make([]*wire.Probed, len(members))
	for i, m := range members {
		probed[i] = answers[m.ID]
	}
	c.report.JudgeNetwork(survey, probed)
	return nil
}

// logIn reaches the hosts that the launch would.
func (c *checker) logIn() error {
	for first := c.planner.First; c.dialer == nil || first.WantsMore() && c.report.OK; {
		reached := len(c.planner.Enlisted)
		if _, err := first.Wanted(); err != nil {
			return err
		}
		fresh := c.planner.Enlisted[reached:]
		var targets []wire.Target
		for _, h := range fresh {
			targets = append(targets, wire.Target{ID: h.ID, Host: h.Host})
		}
		c.hosts = append(c.hosts, fresh...)
		c.connect(job.Connect{Targets: targets})
		for id, hello := range gatherFrom[*wire.Hello](c, fresh, "login", 0) {
			c.planner.Enlisted[id].Hello = hello
		}
		if c.planner.Survey != nil {
			c.fleet.Send(idsOf(fresh), c.planner.Survey)
			for id, hardware := range gatherFrom[*wire.Hardware](c, fresh, "hardware", inspectLimit) {
				c.planner.Describe(c.planner.Enlisted[id], hardware)
			}
		}
	}
	c.report.Pass("login", plan.Fold(c.hosts))
	return nil
}

// describeWorld puts a rank of the first command on each host, if there can be no plan.
func (c *checker) describeWorld() *wire.World {
	p, err := &plan.Plan{Commands: []wire.Command{c.Commands[0].Command}}, errors.ErrUnsupported
	for _, h := range c.hosts {
		p.Layout = p.Layout.Append(rankmap.Run{Host: int(h.ID), Count: 1})
	}
	if c.report.OK || c.planner.Survey == nil {
		var planned *plan.Plan
		if planned, err = c.planner.First.Plan(); err != nil {
			c.report.Add("plan", check.Failure, err.Error())
		} else {
			p = planned
		}
	}
	for _, warning := range slices.Concat(c.planner.Warnings, p.Warnings) {
		c.report.Add("plan", check.Warning, warning)
	}
	if err == nil {
		c.report.Pass("plan", fmt.Sprintf("%d ranks", p.Layout.Size()))
	}
	w := c.planner.DescribeWorld(p)
	w.Env = c.Env
	if c.Preload.IsWanted() {
		if _, err := findSources(c.Request, w); err != nil {
			c.report.Add("preload", check.Failure, err.Error())
		}
		c.report.Pass("preload", "the files can be read")
	}
	return w
}

func (c *checker) inspect(w *wire.World) (members []*check.Member) {
	used := map[wire.HostID]bool{}
	for _, id := range w.Layout.Hosts() {
		used[wire.HostID(id)] = true
	}
	c.hosts = slices.DeleteFunc(c.hosts, func(h *plan.Host) bool { return !used[h.ID] }) // as a host's second name is
	c.giveJob(c.hosts)
	asked := time.Now()
	c.fleet.Send(idsOf(c.hosts), &wire.Inspect{
		World: w, Unchecked: c.Preload.Programs || w.Commands[0].Args[0] == "", MakesDirs: c.Preload.Files != nil, Ports: c.Access.Ports, Secret: rand.Text(),
	})
	facts := gatherFrom[*wire.Facts](c, c.hosts, "setup", inspectLimit)
	for _, h := range c.hosts {
		members = append(members, &check.Member{
			ID: h.ID, Name: h.Label(), NetName: h.Address(), Own: h.Hello.Addresses, Stack: h.Hello.Network, Facts: facts[h.ID], Asked: asked, Answered: time.Now(),
		})
	}
	return members
}

// gatherFrom waits for one message from each of some hosts, for so long unless that is 0. A host
// that sends none is reported, and is asked nothing more.
func gatherFrom[M wire.Message](c *checker, hosts []*plan.Host, subject string, limit time.Duration) map[wire.HostID]M {
	answers, awaited := map[wire.HostID]M{}, map[wire.HostID]bool{}
	for _, h := range hosts {
		if !h.Lost {
			awaited[h.ID] = true
		}
	}
	fail := func(id wire.HostID, cause string) {
		if h := c.planner.Enlisted[id]; awaited[id] {
			c.report.Add(subject, check.Failure, cause, h.Label())
			h.Lost = true
			delete(awaited, id)
		}
	}
	ctx, cancel := context.WithTimeout(c.ctx, cmp.Or(limit, 24*time.Hour)) // a login has a limit of its own
	defer cancel()
	for len(awaited) > 0 && ctx.Err() == nil {
		for _, frame := range c.awaitFrames(ctx) {
			switch m := frame.Message.(type) {
			case *wire.Failed:
				fail(frame.Hosts[0], m.Cause)
			case *wire.Lost:
				for _, id := range frame.Hosts {
					fail(id, m.Cause)
				}
			case M:
				if awaited[frame.Hosts[0]] {
					answers[frame.Hosts[0]] = m
					delete(awaited, frame.Hosts[0])
				}
			}
		}
	}
	for _, h := range hosts {
		fail(h.ID, "it did not answer in time\nhint: it may be down, or one of its file systems may hang")
	}
	c.hosts = slices.DeleteFunc(slices.Clone(c.hosts), func(h *plan.Host) bool { return h.Lost })
	return answers
}

func (c *checker) awaitFrames(ctx context.Context) (frames []wire.Frame) {
	select {
	case <-c.events.Ready():
	case <-ctx.Done():
	}
	for _, event := range c.events.TakeAll() {
		switch e := event.(type) {
		case job.Received:
			frames = append(frames, wire.Frame(e))
		case job.Noted:
			Complain(errors.New(e.Text))
		}
	}
	return frames
}

// dismiss gives the hosts a moment to clean up.
func (c *checker) dismiss() {
	if c.fleet == nil {
		return
	}
	c.fleet.Send(idsOf(c.planner.Enlisted), &wire.Finish{Urgency: wire.KillAll})
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for !c.fleet.AllEnded() && ctx.Err() == nil {
		c.awaitFrames(ctx)
	}
	if c.dialer.RunsPrograms() || c.endAgents != nil {
		c.fleet.Close()
	}
}

func idsOf(hosts []*plan.Host) []wire.HostID {
	ids := make([]wire.HostID, len(hosts))
	for i, h := range hosts {
		ids[i] = h.ID
	}
	return ids
}
