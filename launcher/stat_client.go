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
	answers, failures := make([][]*usage.Job, len(wanted)), make([]error, len(wanted))
	var asking sync.WaitGroup
	for i, w := range wanted {
		asking.Go(func() { answers[i], failures[i] = ask(socketsOf[w.Job], query) })
	}
	asking.Wait()

	jobs = []*usage.Job{}
	for i, w := range wanted {
		if errors.Is(failures[i], os.ErrDeadlineExceeded) {
			problems = append(problems, fmt.Errorf("the launcher of job %d does not answer; it may be suspended", w.Job))
		} else if answers[i] == nil && s.Jobs != nil { // else it has just ended
			problems = append(problems, fmt.Errorf("you have no running job %d on this host\nhint: for another host's, write HOST:JOB; --stat alone lists your jobs", w.Job))
		}
		for _, job := range answers[i] {
			if w.Step >= len(job.Steps) && job.Silent == nil {
				problems = append(problems, fmt.Errorf("job %s has no step %d", job.ID, w.Step))
				continue
			}
			if w.Step >= 0 || !s.AllSteps {
				job.Steps = slices.DeleteFunc(job.Steps, func(step usage.Step) bool { return step.Step != max(w.Step, 0) })
			}
			job.Stacks.Keep(func(m stacks.Member) bool { return w.Step < 0 || m.Step == w.Step })
			jobs = append(jobs, job)
			if job.Silent != nil {
				problems = append(problems, fmt.Errorf("job %s: no answer from %s, whose ranks are left out", job.ID, machines.Fold(job.Silent)))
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

// ask takes the sockets of one launcher, of which a sweep has one for each job.
func ask(names []string, query wire.Query) ([]*usage.Job, error) {
	reports, failures := make([]*usage.Job, len(names)), make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		conn, err := sockets.Dial(name)
		if err != nil { // it has ended, or is another user's
			continue
		}
		asking.Go(func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(job.QueryLimit(query) + time.Second))
			if failures[i] = json.NewEncoder(conn).Encode(query); failures[i] == nil {
				failures[i] = json.NewDecoder(conn).Decode(&reports[i])
			}
		})
	}
	asking.Wait()
	reports = slices.DeleteFunc(reports, func(r *usage.Job) bool { return r == nil })
	if len(reports) == 0 {
		return nil, errors.Join(failures...)
	}
	slices.SortFunc(reports, func(a, b *usage.Job) int { return cmp.Or(len(a.ID)-len(b.ID), cmp.Compare(a.ID, b.ID)) })
	return reports, errors.Join(failures...)
}
