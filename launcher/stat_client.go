package launcher

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/view"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/stacks"
	"gompiexec/usage"
)

// stat is --stat: it asks this user's running launchers.
func stat(request *cmdline.Request) error {
	s := &request.Stat
	if s.Watch {
		return watch(s)
	}
	query := wire.Query{Detail: s.Ranks || s.Table.NeedsDetail() || request.JSON}
	if s.Stacks {
		s.AllSteps = true
		query.Stacks = &stacks.Options{All: request.Verbose || request.JSON, Samples: cmp.Or(s.Samples, 3), Patience: 10 * time.Second}
	}
	jobs, problems := gather(s, query)
	var err error
	if request.JSON {
		err = writeError(view.JSON(os.Stdout, jobs))
	} else if len(jobs) > 0 {
		err = write(describeJobs(jobs, s, request.Verbose))
	}
	if problems != nil {
		return statusError{errors.Join(problems...), wire.StatusFailure}
	}
	if len(jobs) == 0 && !request.JSON {
		Complain(errors.New("you have no running jobs on this host"))
	}
	return err
}

func describeJobs(jobs []*usage.Job, s *cmdline.StatRequest, allFrames bool) (text string) {
	width, _, err := term.GetSize(unix.Stdout)
	switch {
	case s.Ranks || s.Stacks:
	case err == nil && s.Table.IsDefault():
		return usage.Overview(jobs, !s.Table.NoHeader, width)
	default:
		return s.Table.Format(jobs)
	}
	for i, job := range jobs {
		if s.Ranks {
			text += job.RankTable((i == 0 || s.Stacks) && !s.Table.NoHeader, 0)
		}
		if s.Stacks {
			text += fmt.Sprintf("job %s: %q\n", job.ID, job.Program) + job.Stacks.Draw(allFrames)
		}
	}
	return text
}

// gather returns the jobs that were asked for, with just the steps that were.
func gather(s *cmdline.StatRequest, query wire.Query) (jobs []*usage.Job, problems []error) {
	names, err := sockets.Find(statPrefix)
	if err != nil {
		return nil, []error{err}
	}
	socketsOf := map[int][]string{}
	for _, name := range names {
		id := parseStatName(name).job
		socketsOf[id] = append(socketsOf[id], name)
	}
	wanted := wantedJobs(s.Jobs, socketsOf)
	answers, failures := make([]*usage.Job, len(wanted)), make([]error, len(wanted))
	var asking sync.WaitGroup
	for i, w := range wanted {
		asking.Go(func() { answers[i], failures[i] = ask(socketsOf[w.Job], query) })
	}
	asking.Wait()

	jobs = []*usage.Job{}
	for i, job := range answers {
		w := wanted[i]
		switch {
		case errors.Is(failures[i], os.ErrDeadlineExceeded):
			problems = append(problems, fmt.Errorf("the launcher of job %d does not answer; it may be suspended", w.Job))
		case job == nil && s.Jobs != nil:
			problems = append(problems, fmt.Errorf("you have no running job %d on this host\nhint: for another host's, write HOST:JOB; --stat alone lists your jobs", w.Job))
		case job == nil: // it has just ended
		case w.Step >= len(job.Steps) && job.Silent == nil:
			problems = append(problems, fmt.Errorf("job %d has no step %d", w.Job, w.Step))
		default:
			if w.Step >= 0 || !s.AllSteps {
				job.Steps = slices.DeleteFunc(job.Steps, func(step usage.Step) bool { return step.Step != max(w.Step, 0) })
			}
			job.Stacks.Keep(func(m stacks.Member) bool { return w.Step < 0 || m.Step == w.Step })
			jobs = append(jobs, job)
			if job.Silent != nil {
				problems = append(problems, fmt.Errorf("job %d: no answer from %s, whose ranks are left out", w.Job, machines.Fold(job.Silent)))
			}
		}
	}
	return jobs, problems
}

// wantedJobs has all if none was named, and all of ours for the id of a job of Slurm's.
func wantedJobs(named []cmdline.JobStep, socketsOf map[int][]string) (wanted []cmdline.JobStep) {
	matching := func(w cmdline.JobStep) (matches []cmdline.JobStep) {
		for _, id := range slices.Sorted(maps.Keys(socketsOf)) {
			if named == nil || parseStatName(socketsOf[id][0]).is(w.Job) {
				matches = append(matches, cmdline.JobStep{Job: id, Step: w.Step})
			}
		}
		return matches
	}
	if named == nil {
		return matching(cmdline.JobStep{Step: -1})
	}
	for _, w := range named {
		if matches := matching(w); matches != nil && socketsOf[w.Job] == nil {
			wanted = append(wanted, matches...)
		} else {
			wanted = append(wanted, w)
		}
	}
	return wanted
}

func ask(names []string, query wire.Query) (report *usage.Job, err error) {
	for _, name := range names { // only one can be ours
		if conn, dialErr := sockets.Dial(name); dialErr == nil {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(job.QueryLimit(query) + time.Second))
			if err = json.NewEncoder(conn).Encode(query); err == nil {
				err = json.NewDecoder(conn).Decode(&report)
			}
			return report, err
		}
	}
	return nil, nil
}
