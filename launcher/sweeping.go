package launcher

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/process"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/sweep"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/topology"
	"gompiexec/usage"
)

// sweeper is --sweep. Each of its jobs has a loop of its own, and all share one connection to each host.
type sweeper struct {
	*cmdline.Request
	*sweepHosts
	log *sweep.Log // nil without --sweep-log

	waiting []*sweptJob
	running map[*sweptJob]bool
	ended   chan *sweptJob
	status  int // not 0 once no more jobs are to start

	spareAsked   chan spareRequest
	sparesWanted []spareRequest

	notices                  sync.Mutex // is held while the progress is drawn
	saying                   sync.WaitGroup
	began                    time.Time
	total, finished, skipped int // total is 0 if the jobs come as we go
	failed                   []int
}

// sweptJob is one line.
type sweptJob struct {
	sweep.Record
	request *cmdline.Request
	need    sweep.Need
	refusal error
	parts   []sweep.Part
	loop    *loop
}

// lookAhead is how many waiting jobs may fill a gap.
const lookAhead = 256

func runSweep(request *cmdline.Request) error {
	s := &sweeper{Request: request, running: map[*sweptJob]bool{}, ended: make(chan *sweptJob), spareAsked: make(chan spareRequest)}
	var file io.Reader = os.Stdin
	var text []byte
	var err error
	if request.Sweep.File != "-" {
		if text, err = os.ReadFile(request.Sweep.File); err != nil {
			return err
		}
		file = bytes.NewReader(text)
	}
	if request.Sweep.Log != "" {
		if s.log, err = sweep.OpenLog(request.Sweep.Log); err != nil {
			return err
		}
	}
	if s.sweepHosts, err = reachSweepHosts(request); err != nil {
		return err
	}
	defer s.end()
	meet := s.log.Reading()
	err = cmdline.EachJob(request.Sweep.File, bytes.NewReader(text), func(line int, words []string) error {
		s.total++
		if _, hasSucceeded := meet(words); hasSucceeded {
			return nil
		}
		j := s.parse(line, words)
		return errors.Join(j.refusal, s.checkFit(j))
	})
	if err != nil {
		return err
	}
	if s.total == 0 && request.Sweep.File != "-" {
		return errors.New(request.Sweep.File + " has no jobs")
	}
	s.run(file)
	return s.sumUp()
}

func (s *sweeper) parse(line int, words []string) *sweptJob {
	j := &sweptJob{Line: line, Command: words}
	if j.request, j.refusal = s.ParseJob(line, words); j.refusal != nil {
		return j
	}
	j.need = sweep.Need{SlotsPerRank: 1, PerHost: j.request.Policy.PerHost}
	for _, c := range j.request.Commands {
		j.need.Ranks += c.Ranks
		j.need.SlotsPerRank, j.need.GPUsPerRank = max(j.need.SlotsPerRank, c.Policy.Width()), max(j.need.GPUsPerRank, c.Policy.GPUsPerRank)
		if c.Policy.Torch && s.hasGPUs {
			j.need.GPUsPerRank = max(j.need.GPUsPerRank, 1)
		}
	}
	return j
}

// read brings the jobs that have not succeeded, and nil for each that has.
func (s *sweeper) read(file io.Reader) <-chan *sweptJob {
	jobs, meet := make(chan *sweptJob, 16), s.log.Reading()
	go func() {
		defer close(jobs)
		err := cmdline.EachJob(s.Sweep.File, file, func(line int, words []string) error {
			repeat, hasSucceeded := meet(words)
			var j *sweptJob
			if !hasSucceeded {
				j = s.parse(line, words)
				j.Repeat = repeat
			}
			jobs <- j
			return nil
		})
		if err != nil {
			jobs <- &sweptJob{refusal: err}
		}
	}()
	return jobs
}

func (s *sweeper) run(file io.Reader) {
	signals, stopper := subscribe(false)
	stopper()
	s.began = time.Now()
	progress := time.Tick(200 * time.Millisecond)
	for unread := s.read(file); len(s.running) > 0 || s.status == 0 && (unread != nil || len(s.waiting) > 0); s.startAllThatFit() {
		jobs := unread
		if len(s.waiting) >= lookAhead || s.status != 0 {
			jobs = nil
		}
		select {
		case j, more := <-jobs:
			switch {
			case !more:
				unread = nil
			case j == nil:
				s.skipped++
			default:
				s.admit(j)
			}
		case j := <-s.ended:
			s.finish(j)
		case r := <-s.spareAsked:
			s.sparesWanted = append(s.sparesWanted, r)
		case signal := <-signals:
			s.signalled(signal.(syscall.Signal), stopper())
		case <-progress:
			s.showProgress()
		}
	}
}

// admit fails a job at once if it cannot run, which one from stdin or after the loss of a host may not.
func (s *sweeper) admit(j *sweptJob) {
	if err := errors.Join(j.refusal, s.checkFit(j)); err != nil {
		s.say(fmt.Sprintf("job %d: %v", j.Line, err))
		j.Status, j.Started = wire.StatusUsage, time.Now()
		s.record(j)
		return
	}
	s.waiting = append(s.waiting, j)
}

func (s *sweeper) startAllThatFit() {
	s.giveSpares()
	for s.status == 0 && len(s.waiting) > 0 && len(s.sparesWanted) == 0 {
		needs := make([]sweep.Need, len(s.waiting))
		for i, j := range s.waiting {
			needs[i] = j.need
		}
		i, parts := s.room.Next(needs)
		if i < 0 {
			return
		}
		j := s.waiting[i]
		s.waiting = slices.Delete(s.waiting, i, i+1)
		j.parts, j.Started, j.loop = parts, time.Now(), newLoop(j.request, s.dialer)
		j.loop.id += "_" + j.request.Output.SweepJob
		j.loop.swept, j.loop.measures, s.running[j] = s.grant(parts), s.log != nil, true
		j.loop.findSpare = func(lost machines.Host) (machines.Host, bool) { return s.askForSpare(j, lost) }
		go func() {
			j.Status = j.loop.runMachine()
			s.ended <- j
		}()
	}
}

func (s *sweeper) finish(j *sweptJob) {
	delete(s.running, j)
	s.room.GiveBack(j.parts)
	hasLost := false
	if p := j.loop.planner; p != nil {
		for _, h := range p.Enlisted {
			j.Hosts = append(j.Hosts, h.Label())
			hasLost = h.Lost && s.lose(h.Host) || hasLost
		}
	}
	if j.Status == wire.StatusSignal+int(syscall.SIGPIPE) && j.loop.console.HasFailed() {
		s.status = j.Status
	}
	if hasLost {
		waiting := s.waiting
		s.waiting = nil
		if !j.loop.hasOpened && s.status == 0 { // it has not run, and may elsewhere
			j.Hosts, waiting = nil, slices.Insert(waiting, 0, j)
		}
		for _, w := range waiting {
			s.admit(w)
		}
		if len(waiting) > 0 && waiting[0] == j {
			return
		}
	}
	if report := j.loop.measured; report != nil {
		j.CPUSeconds = report.CPUSeconds()
		for _, step := range report.Steps {
			j.PeakRSSBytes = max(j.PeakRSSBytes, step.Figures[usage.PeakRSS].Max.Value)
		}
	}
	s.record(j)
}

func (s *sweeper) record(j *sweptJob) {
	s.finished++
	if j.Status != 0 {
		s.failed = append(s.failed, j.Line)
	}
	if s.log == nil {
		return
	}
	j.Seconds = time.Since(j.Started).Seconds()
	if err := s.log.Append(j.Record); err != nil && s.status == 0 {
		s.say("no more jobs start, as the log cannot be written: " + err.Error())
		s.status = wire.StatusFailure
	}
}

func (s *sweeper) signalled(signal syscall.Signal, stopper *process.Stopper) {
	tell := func(event job.Event) {
		for j := range maps.Keys(s.running) {
			j.loop.events.Put(event)
		}
	}
	switch signal {
	case syscall.SIGTSTP:
		if stopper.Accept() {
			tell(job.Relayed{Signal: signal})
			time.Sleep(200 * time.Millisecond) // for that to reach the hosts
			resume := s.dialer.Suspend()
			stopper.Stop()
			resume()
			tell(job.Relayed{Signal: syscall.SIGCONT})
		}
	case syscall.SIGCONT:
		if stopper.Continued() {
			tell(job.Relayed{Signal: signal})
		}
	case syscall.SIGUSR1, syscall.SIGUSR2:
		tell(job.Relayed{Signal: signal})
	default:
		s.status = cmp.Or(s.status, wire.StatusSignal+int(signal))
		tell(job.Signalled{Signal: signal})
	}
}

func (s *sweeper) showProgress() {
	const width = 20
	text := fmt.Sprintf("%d done, %d failed, %d running", s.finished+s.skipped-len(s.failed), len(s.failed), len(s.running))
	if left := s.total - s.skipped - s.finished; s.total > 0 {
		full := width * (s.total - left) / s.total
		text = fmt.Sprintf("%s%s %s of %d", strings.Repeat("█", full), strings.Repeat("·", width-full), text, s.total)
		if s.finished > 0 {
			text += fmt.Sprintf(", %v left", (time.Since(s.began) / time.Duration(s.finished) * time.Duration(left)).Round(time.Second))
		}
	}
	if s.notices.TryLock() { // a terminal that is stopped must not hold up a signal
		go func() {
			defer s.notices.Unlock()
			streams.ShowProgress(text)
		}()
	}
}

func (s *sweeper) say(message string) { s.saying.Go(func() { streams.Say(message) }) }

func (s *sweeper) sumUp() error {
	s.notices.Lock()
	defer s.notices.Unlock()
	s.saying.Wait()
	streams.ShowProgress("")
	if s.failed == nil && s.status == 0 {
		return nil
	}
	slices.Sort(s.failed)
	text := fmt.Sprintf("%d of %d jobs failed: %s", len(s.failed), s.finished, topology.FormatList(s.failed))
	if s.failed == nil {
		text = fmt.Sprintf("%d jobs have ended", s.finished)
	}
	if left := s.total - s.skipped - s.finished; left > 0 {
		text += fmt.Sprintf("; %d have not run", left)
	}
	return statusError{errors.New(text), cmp.Or(s.status, wire.StatusFailure)}
}
