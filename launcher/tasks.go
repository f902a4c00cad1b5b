package launcher

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/pmi"
	"gompiexec/usage"
)

// run does a task beside the loop. Work that cannot block is done at once, which spares a
// small launch the waking of a thread.
func (l *loop) run(task job.Task, mayBlock bool, work func() error) {
	finish := func() { l.events.Put(job.Finished{Task: task, Err: work()}) }
	if mayBlock {
		go finish()
	} else {
		finish()
	}
}

func (l *loop) begin(task job.Task) {
	switch task {
	case job.Joining:
		l.pool = joinPool(l.Request, l.events.Put)
	case job.Preparing:
		l.began = time.Now()
		go l.prepare(l.began)
	case job.Stopping:
		l.stop()
	case job.Releasing:
		l.release()
	case job.Flushing:
		l.console.EndOfOutput()
		l.flushing = true
	}
}

func (l *loop) prepare(began time.Time) {
	planner, err := l.newPlanner()
	if err == nil && l.Warning.Signal != 0 && l.Mode == cmdline.Launch {
		err = l.scheduleWarning(began)
	}
	l.postPlanner(planner, err)
}

func (l *loop) postPlanner(planner *plan.Planner, err error) {
	if err != nil {
		l.events.Put(job.Finished{Task: job.Preparing, Err: err})
	} else {
		l.events.Put(job.Prepared{Planner: planner})
	}
}

func (l *loop) newPlanner() (*plan.Planner, error) {
	var dialer *transport.Dialer
	if l.Policy.SkipLocal {
		dialer = transport.NewDialer(l.Access, nil)
	}
	s := plan.Surroundings{
		Machines: l.Machines, Forwarded: agent.Forwardable, Replacements: &l.replacements,
		IsThisHost: func(h machines.Host) bool { return dialer.IsThisHost(context.Background(), h) },
	}
	if l.swept != nil {
		s.Machines, s.Shares, s.Parts = l.swept.Machines, l.swept.Shares, l.swept.Parts
	}
	if l.pool != nil {
		s.Machines, s.Shares = l.pool.hosts, l.pool.shares
	}
	return plan.New(l.Request, s)
}

func (l *loop) open(w *wire.World) {
	w.APID, w.Secret = strconv.FormatUint(1<<63|rand.Uint64(), 16), 1|rand.Uint64()
	w.ControlPorts = l.ports.claim(w, l.planner.Enlisted)
	l.hasOpened = true
	if w.ID == 0 && l.swept == nil {
		l.stopper()
	}
	if w.ID == 0 && l.attempt == 0 && !l.IsErrand {
		l.stat.listen(w.APID, l.events.Put)
	}
	send := l.fleet.Send
	hasFiles, takesTerminal := l.console.HasFiles(), w.ID == 0 && l.attempt == 0 && l.Output.RawTerminal
	l.run(job.Opening, hasFiles || takesTerminal || l.Preload.IsWanted(), func() error {
		if l.Preload.IsWanted() {
			if err := l.startPreload(w, send); err != nil {
				return err
			}
		}
		if takesTerminal {
			if err := l.terminal.MakeRaw(); err != nil {
				return fmt.Errorf("cannot take the terminal: %w", err)
			}
		}
		if !hasFiles {
			return nil
		}
		for rank := range w.Layout.Ranks() {
			origin := streams.Origin{Proc: pmi.Proc{World: w.ID, Rank: rank.Rank}, Host: wire.HostID(rank.Host), HostName: w.Names[rank.Host]}
			if err := l.console.Create(origin); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *loop) stop() {
	fleet := l.fleet
	l.run(job.Stopping, true, func() error {
		if fleet != nil {
			defer fleet.Dialer.Suspend()()
		}
		if l.terminal.Restore() {
			defer func() { _ = l.terminal.MakeRaw() }()
		}
		if l.pool != nil {
			l.pool.whileStopped(l.stopper().Stop)
		} else {
			l.stopper().Stop()
		}
		return nil
	})
}

// release leaves connections to hosts that have all ended for our exit to close. Where
// hosts share our CPUs, the ends of their sshds would hold that up.
func (l *loop) release() {
	l.stat.close()
	l.cancel()
	closes := l.fleet != nil && (l.swept != nil || l.dialer.RunsPrograms() || !l.fleet.AllEnded())
	l.run(job.Releasing, closes || l.pool != nil || l.endAgents != nil, func() error {
		if closes {
			l.fleet.Close()
		}
		if l.endAgents != nil {
			l.endAgents()
		}
		if l.pool != nil {
			return l.pool.leave()
		}
		return nil
	})
}

func (l *loop) close(report *usage.Job) {
	if report != nil {
		l.measured = l.completed(report)
	}
	if !l.ReportUsage {
		report = nil
	}
	if report != nil && l.UsageFile == "" {
		l.console.Print(report.Summary())
		report = nil
	}
	l.run(job.Closing, l.console.HasFiles() || report != nil, func() error {
		l.console.CloseFiles()
		if report == nil {
			return nil
		}
		if err := os.WriteFile(l.UsageFile, report.SummaryJSON(), 0o666); err != nil {
			return fmt.Errorf("cannot write the usage report: %w", err)
		}
		return nil
	})
}

// completed adds to a report what the job does not know.
func (l *loop) completed(report *usage.Job) *usage.Job {
	report.ID, report.Seconds = l.id, time.Since(l.began).Seconds()
	return report
}
