package launcher

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/view"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/usage"
)

// stat is --stat: it asks this user's running launchers.
func stat(request *cmdline.Request) error {
	s := &request.Stat
	if s.Watch {
		return watch(s)
	}
	jobs, problems := gather(s, s.Ranks || s.Table.NeedsDetail() || request.JSON)
	var err error
	switch {
	case request.JSON:
		err = writeError(view.JSON(os.Stdout, jobs))
	case len(jobs) == 0:
	case s.Ranks:
		for i, job := range jobs {
			err = cmp.Or(err, write(job.RankTable(i == 0 && !s.Table.NoHeader, 0)))
		}
	default:
		err = write(s.Table.Format(jobs))
	}
	if problems != nil {
		return statusError{errors.Join(problems...), wire.StatusFailure}
	}
	if len(jobs) == 0 && !request.JSON {
		Complain(errors.New("you have no running jobs on this host"))
	}
	return err
}

// gather returns the jobs that were asked for, with just the steps that were.
func gather(s *cmdline.StatRequest, detail bool) (jobs []*usage.Job, problems []error) {
	names, err := sockets.Find(statPrefix)
	if err != nil {
		return nil, []error{err}
	}
	socketsOf := map[int][]string{}
	for _, name := range names {
		id, _, _ := strings.Cut(strings.TrimPrefix(name, statPrefix), "/")
		if number, err := strconv.Atoi(id); err == nil {
			socketsOf[number] = append(socketsOf[number], name)
		}
	}
	wanted := s.Jobs
	if wanted == nil {
		for _, id := range slices.Sorted(maps.Keys(socketsOf)) {
			wanted = append(wanted, cmdline.JobStep{Job: id, Step: -1})
		}
	}
	answers, failures := make([]*usage.Job, len(wanted)), make([]error, len(wanted))
	var asking sync.WaitGroup
	for i, w := range wanted {
		asking.Go(func() { answers[i], failures[i] = ask(socketsOf[w.Job], detail) })
	}
	asking.Wait()

	jobs = []*usage.Job{}
	for i, job := range answers {
		w := wanted[i]
		switch {
		case errors.Is(failures[i], os.ErrDeadlineExceeded):
			problems = append(problems, fmt.Errorf("the launcher of job %d does not answer; it may be suspended", w.Job))
		case job == nil && s.Jobs != nil:
			problems = append(problems, fmt.Errorf("you have no running job %d on this host\nhint: ask on the launching host; --stat alone lists your jobs", w.Job))
		case job == nil: // it has just ended
		case w.Step >= len(job.Steps) && job.Silent == nil:
			problems = append(problems, fmt.Errorf("job %d has no step %d", w.Job, w.Step))
		default:
			if w.Step >= 0 || !s.AllSteps {
				job.Steps = slices.DeleteFunc(job.Steps, func(step usage.Step) bool { return step.Step != max(w.Step, 0) })
			}
			jobs = append(jobs, job)
			if job.Silent != nil {
				problems = append(problems, fmt.Errorf("job %d: no answer from %s, whose ranks are left out", w.Job, machines.Fold(job.Silent)))
			}
		}
	}
	return jobs, problems
}

func ask(names []string, detail bool) (job *usage.Job, err error) {
	request := []byte{0}
	if detail {
		request[0] = 1
	}
	for _, name := range names { // only one can be ours
		if conn, dialErr := sockets.Dial(name); dialErr == nil {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(answerLimit + time.Second))
			if _, err = conn.Write(request); err == nil {
				err = json.NewDecoder(conn).Decode(&job)
			}
			return job, err
		}
	}
	return nil, nil
}

// watch redraws the ranks each second, until the jobs end or Ctrl-C.
func watch(s *cmdline.StatRequest) error {
	const home, eraseLine, eraseBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	// These switch to a screen of our own, with no cursor and no wrapping.
	const enter, leave = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
	if !term.IsTerminal(unix.Stdout) {
		return errors.New("--watch needs a terminal\nhint: --ranks prints the same once")
	}
	s.AllSteps = true
	jobs, problems := gather(s, true)
	if len(jobs) == 0 {
		return statusError{cmp.Or(errors.Join(problems...), errors.New("you have no running jobs on this host")), wire.StatusFailure}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGWINCH)
	fmt.Print(enter)
	defer fmt.Print(leave)
	for ; len(jobs) > 0; jobs, problems = gather(s, true) {
		_, height, _ := term.GetSize(unix.Stdout)
		var screen strings.Builder
		for _, job := range jobs {
			fmt.Fprintf(&screen, "job %s: %q, %v, CPU efficiency %.0f%%, imbalance %.0f%%\n", job.ID, job.Program,
				time.Duration(job.Seconds)*time.Second, 100*job.Efficiency(), 100*job.Imbalance())
			screen.WriteString(job.RankTable(true, max(1, (cmp.Or(height, 24)-1-len(problems))/len(jobs)-2)))
		}
		for _, problem := range problems {
			fmt.Fprintln(&screen, problem)
		}
		fmt.Print(home + strings.ReplaceAll(screen.String(), "\n", eraseLine+"\n") + eraseBelow)
		select {
		case signal := <-signals:
			if signal != unix.SIGWINCH {
				return nil
			}
		case <-time.After(time.Second):
		}
	}
	return nil
}
